"""Correlations between RDMs.

An RDM is held as its pairs: the upper triangle, row by row, as in SciPy's condensed form.
A missing pair is NaN.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Method = Literal["spearman", "pearson", "rho-a"]
NAMES = {"spearman": "Spearman's rho", "pearson": "Pearson's r", "rho-a": "Spearman's rho-a"}
Floats = NDArray[np.float64]

#: Below this share of its variance, what covariates leave of an RDM is rounding error.
_NOTHING_LEFT = 1e-6


def upper_triangle(stimuli: int) -> NDArray[np.bool_]:
    """The cells of a square matrix that are its pairs."""
    return ~np.tri(stimuli, dtype=bool)


def to_pairs(square: NDArray[Any]) -> NDArray[Any]:
    """(..., stimulus, stimulus) to (..., pair)."""
    size = square.shape[-1]
    flat = square.reshape(*square.shape[:-2], size * size)
    return np.compress(upper_triangle(size).ravel(), flat, axis=-1)


def to_square(pairs: NDArray[Any]) -> NDArray[Any]:
    """(..., pair) to symmetric (..., stimulus, stimulus), with zero on the diagonal."""
    size = count_stimuli(pairs.shape[-1])
    square, upper = np.zeros((*pairs.shape[:-1], size, size), pairs.dtype), upper_triangle(size)
    for at in np.ndindex(pairs.shape[:-1]):
        square[at][upper] = square[at].T[upper] = pairs[at]
    return square


def count_stimuli(pairs: int) -> int:
    """The n for which n(n − 1)/2 is `pairs`."""
    size = (1 + math.isqrt(1 + 8 * pairs)) // 2
    if size * (size - 1) != 2 * pairs:
        raise ValueError(f"{pairs} values are not the pairs of an RDM; see to_pairs")
    return size


def pairs_among(kept: NDArray[np.intp], stimuli: int) -> NDArray[np.intp]:
    """Where the pairs of some stimuli, in rising order, lie among the pairs of all `stimuli`."""
    chosen = np.zeros(stimuli, bool)
    chosen[kept] = True
    return np.flatnonzero(to_pairs(chosen[:, None] & chosen))


def paired_stimuli(pairs: Floats) -> NDArray[np.bool_]:
    """Which stimuli of one RDM are in a pair that is not missing."""
    return np.asarray(to_square(~np.isnan(pairs)).any(axis=0))


def present_mean(values: Floats) -> Floats:
    """The mean along the first axis of the values that are not NaN."""
    count = (~np.isnan(values)).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(count > 0, count, np.nan))


def centred(distances: ArrayLike, *, method: Method) -> Floats:
    """Each RDM's ranks (or values, for Pearson) less their mean, along the last axis."""
    from voxlex_jobs.stats.ranks import rank

    values = np.array(distances, dtype=np.float64) if method == "pearson" else rank(distances)
    if method == "pearson":
        # Taking one of the values away first leaves a constant RDM exactly zero.
        values -= np.fmax.reduce(values, axis=-1, keepdims=True, initial=np.nan)
    present = ~np.isnan(values)
    count = np.maximum(present.sum(axis=-1, keepdims=True), 1)
    values -= np.where(present, values, 0).sum(axis=-1, keepdims=True) / count
    return values


def unit_vectors(distances: ArrayLike, *, method: Method = "spearman") -> Floats:
    """RDMs (..., pair) scaled so that the dot product of two with the same gaps is their rho.

    Spearman's rho is Pearson's r of the average ranks. rho-a divides by the spread that the
    ranks would have without ties, so that a model gains nothing by predicting ties (Schütt et
    al. 2023). A missing pair becomes 0, and a constant RDM becomes all NaN.
    """
    values = centred(distances, method=method)
    missing, length = np.isnan(values), lengths(values, method=method)
    values[missing] = 0
    values /= length
    return values


def lengths(values: Floats, *, method: Method) -> Floats:
    """What turns `centred` RDMs (..., pair) into `unit_vectors`, by division: (..., 1)."""
    present = ~np.isnan(values)
    known = values if present.all() else np.where(present, values, 0)
    squares = np.einsum("...p,...p->...", known, known)[..., None]
    return norms(squares, np.count_nonzero(present, axis=-1, keepdims=True), method=method)


def norms(squares: Floats, pairs: ArrayLike, *, method: Method) -> Floats:
    """`lengths`, given the sums of squares and the numbers of pairs. NaN for a constant RDM."""
    count = np.asarray(pairs, dtype=np.float64)
    spread = (count**3 - count) / 12 if method == "rho-a" else squares
    return np.sqrt(np.where(squares > 0, spread, np.nan))


def covariates_of(model: int, partial: Sequence[int]) -> list[int]:
    """The models that are removed from one: those in `partial`, other than itself."""
    return [other for other in partial if other != model]


def partial_correlation(cross: Floats, among: Floats, partial: Sequence[int]) -> Floats:
    """Correlations with each model once the others in `partial` are removed from both sides.

    `cross` (..., model) holds plain correlations with the models, and `among` (..., model, model)
    those between the models; leading axes broadcast. With b and a the correlations of the brain
    and of the model with the covariates, and C those among the covariates, the result is
    (r − bᵀC⁺a) / √((1 − bᵀC⁺b)(1 − aᵀC⁺a)). It is NaN where the covariates leave nothing.
    """
    result = np.array(cross, dtype=np.float64)
    for model in range(result.shape[-1]):
        if not (removed := covariates_of(model, partial)):
            continue
        # A covariate that is constant has NaN correlations, and removes nothing.
        rows = np.nan_to_num(among[..., removed, :])
        inverse = np.linalg.pinv(rows[..., removed], rtol=1e-10, hermitian=True)
        b, a = np.nan_to_num(cross[..., removed]), rows[..., model]
        ba, bb, aa = (
            np.einsum("...i,...ij,...j->...", x, inverse, y) for x, y in ((b, a), (b, b), (a, a))
        )
        left = np.where(np.maximum(bb, aa) < 1 - _NOTHING_LEFT, (1 - bb) * (1 - aa), np.nan)
        result[..., model] = (cross[..., model] - ba) / np.sqrt(left)
    return result


def by_gaps(brain: Floats, models: Floats) -> Iterator[tuple[list[int], NDArray[np.bool_]]]:
    """Groups of rows of `brain` (rdm, pair), each with the pairs that they and all models have.

    Rows with fewer than three such pairs are left out.
    """
    present = ~np.isnan(brain) & ~np.isnan(models).any(axis=0)
    groups: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(present.sum(axis=1) >= 3).tolist():
        groups.setdefault(np.packbits(present[row]).tobytes(), []).append(row)
    return ((rows, present[rows[0]]) for rows in groups.values())


def compare(
    brain: ArrayLike, models: ArrayLike, *, method: Method = "spearman", partial: Sequence[int] = ()
) -> Floats:
    """The correlation of each RDM in `brain` (..., pair) with `models` (model, pair): (..., model).

    Each is ranked and compared on the pairs that it and all the models have. `partial` lists
    models to remove from each of the others.
    """
    data, predictions = np.asarray(brain, dtype=np.float64), np.asarray(models, dtype=np.float64)
    flat = data.reshape(-1, data.shape[-1])
    rho = np.full((len(flat), len(predictions)), np.nan)
    for rows, present in by_gaps(flat, predictions):
        x = unit_vectors(flat[rows].compress(present, axis=1), method=method)
        y = unit_vectors(predictions.compress(present, axis=1), method=method)
        rho[rows] = partial_correlation(x @ y.T, y @ y.T, partial)
    np.clip(rho, -1, 1, out=rho)
    return rho.reshape(*data.shape[:-1], len(predictions))
