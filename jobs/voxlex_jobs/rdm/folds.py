"""The two sides that each fold compares, and the way folds combine into one matrix.

Making the sides acts on each voxel alone. It can be done once for a block of voxels, whichever
selections or spheres then draw on that block.
"""

from typing import Literal

import numpy as np

from voxlex_jobs.patterns.arrays import Floats, filled, run_mean, zscore

Runs = Literal["cross", "average"]
Standardize = Literal["voxel", "none"]


def fold_patterns(
    response: Floats, *, runs: Runs, standardize: Standardize, noise: bool = False
) -> tuple[Floats, Floats]:
    """(run, stimulus, voxel) → training and test patterns, each (fold, stimulus, voxel), float64.

    With "average" there is one fold, and both sides are the mean of the runs. With "cross", fold r
    has the mean of the other runs and run r, standardised within runs. `noise` then divides both
    by the voxel's noise in the other runs, which is crossnobis with a diagonal covariance.
    """
    if runs == "average":
        mean = run_mean(response)[None]
        mean = zscore(mean) if standardize == "voxel" else mean
        return mean, mean
    test = zscore(response) if standardize == "voxel" else response.astype(np.float64)
    train = other_runs(test)
    if noise:
        scale = noise_scale(test)[:, None, :]
        train *= scale
        test *= scale
    return train, test


def other_runs(response: Floats) -> Floats:
    """For each run, every stimulus's mean over the other runs that have it, or NaN."""
    values, present = filled(response)
    counts = present.sum(axis=0) - present
    np.subtract(values.sum(axis=0), values, out=values)
    values /= np.where(counts > 0, counts, np.nan)[..., None]
    return values


def noise_scale(response: Floats) -> Floats:
    """For each run, 1 / each voxel's noise standard deviation in the other runs: (run, voxel).

    Noise is what varies between repeats of a stimulus. Where the other runs hold no repeat, as
    with two runs, all of their variation stands in for it. A voxel without noise gets 0.
    """
    values, present = filled(response)
    values -= values.sum(axis=(0, 1)) / max(present.sum(), 1)
    values[~present] = 0
    all_sums, squares = values.sum(axis=0), np.einsum("rsv,rsv->rv", values, values)
    all_squares = squares.sum(axis=0)
    scale: Floats = np.zeros_like(squares)
    for run, counts in enumerate(present.sum(axis=0) - present):
        sums = all_sums - values[run]
        if counts.max() < 2:
            sums, counts = sums.sum(axis=0, keepdims=True), counts.sum(keepdims=True)
        explained = np.einsum("sv,sv->v", sums, sums / np.maximum(counts, 1)[:, None])
        residual = all_squares - squares[run] - explained
        freedom = counts.sum() - np.count_nonzero(counts)
        scale[run] = np.sqrt(freedom / np.where(residual > 1e-12 * all_squares, residual, np.inf))
    return scale


def combine(distances: Floats) -> Floats:
    """The RDM of the folds: their `symmetric_mean`, with a diagonal of 0."""
    return hollow(symmetric_mean(distances))


def symmetric_mean(distances: Floats) -> Floats:
    """Symmetrise and average over folds: (..., fold, stimulus, other) → (..., stimulus, other).

    A pair is the mean of the comparisons that exist, and NaN without any. The diagonal is each
    stimulus's distance from itself in other runs.
    """
    known = ~np.isnan(distances)
    total = np.where(known, distances, 0).sum(axis=-3)
    count = known.sum(axis=-3, dtype=distances.dtype)
    count += count.swapaxes(-1, -2)
    mean: Floats = (total + total.swapaxes(-1, -2)) / np.where(count > 0, count, np.nan)
    return mean


def hollow(matrices: Floats) -> Floats:
    """Set the diagonals to 0, in place."""
    diagonal = np.arange(matrices.shape[-1])
    matrices[..., diagonal, diagonal] = 0
    return matrices


def discriminability(mean: Floats) -> float:
    """The share of pairs in a `symmetric_mean` that lie nearer to themselves than to each other.

    It says how reliable the patterns are across runs. Noise gives about ½, even with a selection.
    """
    own = np.diagonal(mean, axis1=-2, axis2=-1)
    first, second = np.triu_indices(mean.shape[-1], 1)
    margin = mean[..., first, second] - (own[..., first] + own[..., second]) / 2
    known = np.count_nonzero(~np.isnan(margin))
    return np.count_nonzero(margin > 0) / known if known else np.nan
