"""Correlations under resampled stimuli.

A draw that holds stimulus i a_i times holds the pair (i, j) a_i·a_j times, and a stimulus is never
paired with its own copy. So a draw is a set of weights on the original pairs. Their order does
not change, and the ranks of a draw follow from running totals of its weights, with no sort.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.kernel import kernel
from voxlex_jobs.rsa.similarity import (
    Floats,
    Method,
    by_gaps,
    centred,
    count_stimuli,
    norms,
    partial_correlation,
)
from voxlex_jobs.stats.permutations import Bootstrap
from voxlex_jobs.stats.ranks import rank

#: Draws worked on side by side, and the most numbers that they may hold for one RDM.
_LANES, _ROOM = 32, 1 << 22


def bootstrap(
    brain: ArrayLike,
    models: ArrayLike,
    *,
    method: Method = "spearman",
    partial: Sequence[int] = (),
    draws: int = 1000,
    seed: int = 0,
) -> Floats:
    """`similarity.compare` for each draw of stimuli with replacement: (1 + draws, ..., model).

    Row 0 is the data as observed. A draw that leaves an RDM constant gives NaN.
    """
    data, predictions = np.asarray(brain, dtype=np.float64), np.asarray(models, dtype=np.float64)
    flat, size = data.reshape(-1, data.shape[-1]), count_stimuli(data.shape[-1])
    resampled = Bootstrap(size, draws, seed=seed)
    counts = np.array(resampled.counts(slice(None)).T, dtype=np.float64, order="C")
    rho = np.full((draws + 1, len(flat), len(predictions)), np.nan)
    for group, present in by_gaps(flat, predictions):
        first, second = (stimuli[present] for stimuli in np.triu_indices(size, 1))
        ours, theirs = (_prepared(rdms[:, present], method) for rdms in (flat[group], predictions))
        lanes = min(_LANES, max(1, _ROOM // len(first)))
        for some in resampled.slices(lanes):
            weights = counts[:, some].take(first, axis=0) * counts[:, some].take(second, axis=0)
            rho[some, group] = _weighted_correlations(ours, theirs, weights, method, partial)
    return rho.reshape(draws + 1, *data.shape[:-1], len(predictions))


def _prepared(rdms: Floats, method: Method) -> NDArray[Any]:
    """Centred values for Pearson; otherwise numbers below the count of pairs, in the same order."""
    return centred(rdms, method=method) if method == "pearson" else rank(rdms).astype(np.uint32) - 1


def _weighted_correlations(
    brain: NDArray[Any],
    models: NDArray[Any],
    weights: Floats,
    method: Method,
    partial: Sequence[int],
) -> Floats:
    """(draw, rdm, model), for `weights` (pair, draw)."""
    count = weights.sum(axis=0)
    levels, x = np.empty_like(weights), np.empty_like(weights)
    y = np.empty((len(models), *weights.shape))

    def centre(rdm: NDArray[Any], out: Floats) -> None:
        if method == "pearson":
            np.subtract(rdm[:, None], rdm @ weights / np.maximum(count, 1), out=out)
        else:
            _centred_ranks(rdm, weights, count, levels, out)

    def products(values: Floats) -> tuple[Floats, Floats]:
        """With each model (draw, model), and the length of `values` (draw)."""
        cross, squares = np.zeros((len(y), len(count))), np.zeros(len(count))
        _accumulate(weights, values, y, cross, squares, np.empty(len(count)))
        # A draw can leave an RDM constant, which for Pearson shows only up to rounding.
        varies = squares > 1e-20 * np.abs(values[:, 0]).max() ** 2
        return cross.T, norms(squares * varies, count, method=method)

    for model, out in zip(models, y, strict=True):
        centre(model, out)
    among, sizes = (np.stack(parts, axis=1) for parts in zip(*map(products, y), strict=True))
    rho = np.empty((len(count), len(brain), len(models)))
    for row, rdm in enumerate(brain):
        centre(rdm, x)
        cross, length = products(x)
        rho[:, row] = cross / length[:, None] / sizes
    among /= sizes[:, :, None] * sizes[:, None, :]
    return partial_correlation(rho, among[:, None], partial)


@kernel()
def _centred_ranks(
    level_of: NDArray[np.uint32], weights: Floats, count: Floats, levels: Floats, out: Floats
) -> None:
    """out[pair, draw]: the pair's average rank in that draw, less the mean rank."""
    pairs, lanes = weights.shape
    for level in range(pairs):
        for draw in range(lanes):
            levels[level, draw] = 0
    for pair in range(pairs):
        level = level_of[pair]
        for draw in range(lanes):
            levels[level, draw] += weights[pair, draw]
    below = out[0]
    for draw in range(lanes):
        below[draw] = -0.5 * count[draw]
    for level in range(pairs):
        for draw in range(lanes):
            tied = levels[level, draw]
            levels[level, draw] = below[draw] + 0.5 * tied
            below[draw] += tied
    for pair in range(pairs):
        level = level_of[pair]
        for draw in range(lanes):
            out[pair, draw] = levels[level, draw]


@kernel()
def _accumulate(
    weights: Floats, x: Floats, y: Floats, cross: Floats, squares: Floats, spare: Floats
) -> None:
    """Add Σ w·x·y over pairs to `cross` (model, draw), and Σ w·x² to `squares` (draw)."""
    pairs, lanes = weights.shape
    for pair in range(pairs):
        for draw in range(lanes):
            spare[draw] = weights[pair, draw] * x[pair, draw]
            squares[draw] += spare[draw] * x[pair, draw]
        for model in range(len(y)):
            for draw in range(lanes):
                cross[model, draw] += spare[draw] * y[model, pair, draw]
