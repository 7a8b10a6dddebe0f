"""Cross-validated Mahalanobis distances with a shrinkage estimate of the noise covariance.

    d_ij = (a_i − a_j)ᵀ Σ⁻¹ (b_i − b_j) / voxels

a is the mean of the training runs and b the held-out run (Walther et al. 2016). Σ comes from the
training runs alone, so b is independent of all else and d is 0 on average where patterns do not
differ. With z the residuals scaled to unit variance, Σ = λI + (1 − λ) zᵀz / freedom, and λ is
Schäfer and Strimmer's (2005), computed as rsatoolbox's `shrinkage_diag` does.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.store import blocks
from voxlex_jobs.patterns.arrays import Columns, Floats, measured, run_mean
from voxlex_jobs.rdm.metrics import distances, products


class Fold(NamedTuple):
    """One fold's patterns and residuals, each voxel in units of its own noise."""

    train: Floats
    """(..., stimulus, voxel)"""
    test: Floats
    residuals: Floats
    """(..., observation, voxel)"""
    freedom: int


def crossnobis(response: Floats, columns: Sequence[Columns]) -> Floats:
    """(run, stimulus, voxel) → (fold, stimulus, other). Fold r holds out run r, and uses the
    distinct voxels `columns[r]`."""
    runs, stimuli, voxels = response.shape
    same = all(len(kept) == voxels for kept in columns)
    simple = same and runs > 2 and 0 < voxels <= (runs - 1) * stimuli and measured(response).all()
    if simple and (result := _downdated(response)) is not None:
        return result
    folds = (
        split(response if same else response.take(kept, axis=2), run)
        for run, kept in enumerate(columns)
    )
    return np.stack([fold_distances(fold) for fold in folds])


def split(response: Floats, run: int) -> Fold:
    """Hold one run out of (run, stimulus, voxel). Noise is as in `folds.noise_scale`."""
    residuals = np.concatenate([response[:run], response[run + 1 :]], dtype=np.float64)
    present, train = measured(residuals), run_mean(residuals)
    seen = present.any(axis=0)
    repeated = present.sum() > seen.sum()
    residuals -= train if repeated else train[seen].mean(axis=0)
    residuals = residuals.reshape(present.size, -1) if present.all() else residuals[present]
    freedom = int(present.sum() - (seen.sum() if repeated else 1))
    squares = np.einsum("nv,nv->v", residuals, residuals)
    noisy = squares > 1e-24 * np.einsum("sv,sv->v", train[seen], train[seen])
    scale = np.sqrt(freedom / np.where(noisy, squares, np.inf))
    residuals *= scale
    return Fold(train * scale, response[run] * scale, residuals, freedom)


def fold_distances(fold: Fold, *, voxels: NDArray[Any] | None = None) -> Floats:
    """One fold's distances, (..., stimulus, stimulus). Give `voxels` where zeros pad that axis."""
    z = fold.residuals
    if z.shape[-1] > z.shape[-2]:
        return streamed_distances([fold], voxels=voxels)
    gram = _transposed(z) @ z
    system, _, _ = _shrink(gram, *_fourth_moments(z), n=z.shape[-2], freedom=fold.freedom)
    whitened = _transposed(np.linalg.solve(system, _transposed(fold.test)))
    return distances(products(fold.train, whitened, voxels=voxels), metric="crossnobis")


def streamed_distances(parts: Iterable[Fold], *, voxels: NDArray[Any] | None = None) -> Floats:
    """`fold_distances` from blocks of voxels, for more voxels than observations.

    By Woodbury's identity aΣ⁻¹bᵀ = (abᵀ − c · azᵀ (λI + c · zzᵀ)⁻¹ zbᵀ) / λ, with
    c = (1 − λ) / freedom. Every term is a sum over voxels, and none is voxel × voxel.
    """
    plain, sums = None, []
    for a, b, z, freedom in parts:  # noqa: B007
        zt = _transposed(z)
        terms = [z @ zt, a @ zt, b @ zt, *_fourth_moments(z)]
        part = products(a, b, voxels=voxels)
        if plain is None:
            plain, sums = part, terms
        else:
            plain, sums = plain.plus(part), [x + y for x, y in zip(sums, terms, strict=True)]
    assert plain is not None
    gram, az, bz, *moments = sums
    system, shrinkage, c = _shrink(gram, *moments, n=gram.shape[-1], freedom=freedom)
    cross = (plain.cross - c * (az @ np.linalg.solve(system, _transposed(bz)))) / shrinkage
    return distances(plain._replace(cross=cross), metric="crossnobis")


def _downdated(response: Floats) -> Floats | None:
    """`crossnobis` of complete runs on all voxels, in time linear in the number of runs.

    With e the residuals about the mean of all runs and k = 1 / (runs − 1), run q's residuals in
    fold r are e_q + k·e_r. So each fold's sums follow from sums over all runs and its own e_r.
    None if one run holds nearly all of a voxel's noise, since subtracting it would lose precision.
    """
    runs, stimuli, voxels = response.shape
    k, n, freedom = 1 / (runs - 1), (runs - 1) * stimuli, (runs - 2) * stimuli
    mean = response.mean(axis=0, dtype=np.float64)
    e = response - mean
    e2, flat = e * e, e.reshape(-1, voxels)
    scatter = flat.T @ flat
    squares = scatter.diagonal() - (1 + k) * e2.sum(axis=1)
    noisy = scatter.diagonal() > 1e-24 * np.einsum("sv,sv->v", mean, mean)
    if (noisy & (squares < 1e-3 * scatter.diagonal())).any():
        return None
    weights = freedom / np.where(noisy, squares, np.inf)

    # The `_fourth_moments`, by the binomial theorem. lengths is (fold, stimulus, run).
    weighted = e * weights[:, None]
    mixed = weighted.swapaxes(0, 1) @ e.transpose(1, 2, 0)
    lengths = (e2 @ weights.T).T + 2 * k * mixed.swapaxes(0, 1)
    lengths += k * k * np.vecdot(weighted, e)[..., None]
    lengths[range(runs), :, range(runs)] = 0
    own = np.einsum("rsv,rsv->rv", e2, e2)
    fourth = own.sum(axis=0) + (runs * k**4 - (1 + k) ** 4) * own
    fourth += 4 * k * np.einsum("rsv,sv->rv", e, np.einsum("rsv,rsv->sv", e, e2))
    fourth += 6 * k * k * np.einsum("rsv,sv->rv", e2, e2.sum(axis=0))
    moments = (
        lengths.reshape(runs, -1),
        np.vecdot(fourth, weights * weights),
        np.full(runs, noisy.sum() * float(freedom) ** 2),
    )

    folds = []
    for some in blocks(runs, max(1, 2**16 // voxels**2)):  # As many as stay in the cache.
        scale = np.sqrt(weights[some, None])
        gram = _transposed(e[some]) @ e[some]
        gram *= -(1 + k)
        gram += scatter
        gram *= scale
        gram *= _transposed(scale)
        system, _, _ = _shrink(gram, *(moment[some] for moment in moments), n=n, freedom=freedom)
        whitened = _transposed(np.linalg.solve(system, _transposed(response[some] * scale)))
        train = (mean - k * e[some]) * scale
        folds.append(distances(products(train, whitened), metric="crossnobis"))
    return np.concatenate(folds)


def _fourth_moments(z: Floats) -> tuple[Floats, Floats, Floats]:
    """Each observation's Σ_v z², then Σ z⁴, and Σ_v (Σ_n z²)². All three add up over voxels."""
    squares = z * z
    lengths, by_voxel = squares @ np.ones(z.shape[-1]), np.ones(z.shape[-2]) @ squares
    fourth = np.vecdot(squares, squares).sum(axis=-1)
    return lengths, fourth, np.vecdot(by_voxel, by_voxel)


def _shrink(
    gram: Floats, lengths: Floats, fourth: Floats, diagonal: Floats, *, n: int, freedom: int
) -> tuple[Floats, Floats, Floats]:
    """λI + c · gram, λ and c. `gram` is zᵀz or zzᵀ: the two have the same sum of squares.

    λ is the summed variance of the correlations between voxels, over their summed squares.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = (np.einsum("...ij,...ij->...", gram, gram) - diagonal) / np.float64(n - 1) ** 2
        products_squared = ((lengths**2).sum(axis=-1) - fourth) / np.float64(n - 1)
        ratio = n * (products_squared - squared) / (freedom**2 * squared)
    shrinkage = np.clip(np.where(squared > 1e-12, ratio, 1), 1e-6, 1)[..., None, None]
    c = (1 - shrinkage) / max(freedom, 1)
    system = gram * c
    index = np.arange(gram.shape[-1])
    system[..., index, index] += shrinkage[..., 0]
    return system, shrinkage, c


def _transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)
