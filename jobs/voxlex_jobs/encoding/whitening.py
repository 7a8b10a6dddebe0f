"""Undoing the noise that stimuli share.

Stimuli shown in one block share noise in every run, and averaging the runs keeps it. If the blocks
are categories, the features of the training stimuli then predict a held-out stimulus's noise. What
varies between repeats has that noise and no signal, so it gives the matrix that undoes it.

That matrix does not see the features, so permuting them stays a valid test. Nor is it shrunk
towards the identity: noise too weak to tell from sampling error still doubles false positives.
"""

from dataclasses import dataclass

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats, Mask, filled, measured, run_mean
from voxlex_jobs.patterns.load import Patterns


def whitener(response: Floats) -> Floats:
    """The inverse square root of the correlation between the stimuli's noise.

    (run, stimulus, voxel) → (stimulus, other). Of all the matrices that undo a correlation, this is
    the nearest to the identity. A stimulus without repeats correlates with none.
    """
    residuals, present = filled(response - run_mean(response))
    counts = present.sum(axis=0)
    repeated, identity = counts > 1, np.eye(len(counts))
    if repeated.sum() < 2:
        return identity
    # Summed products of residuals, over this, estimate the covariance of two means over runs.
    together = present.T.astype(np.float64) @ present
    divisor = np.maximum(np.outer(counts - 1, counts - 1) + together - 1, 1)
    centring = np.diag(repeated) - np.outer(repeated, repeated) / repeated.sum()
    # With about as few samples as stimuli, the smallest eigenvalues are near 0 by chance.
    samples = (counts[repeated].mean() - 1) * response.shape[2]
    floor = max(0.01, 1 / (1 + 8 * samples / repeated.sum()))

    # Voxels count equally once whitened, so that a few noisy ones cannot decide. Weighing them by
    # their raw noise would play down those that share the most, so the weights are refined.
    matrix: Floats = identity
    for _ in range(3):
        white = matrix @ centring @ residuals
        lengths = np.sqrt(np.einsum("rsv,rsv->v", white, white))
        residuals /= np.where(lengths > 0, lengths, np.inf)
        covariance = centring @ (sum(run @ run.T for run in residuals) / divisor) @ centring
        spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        correlation = covariance / spread / spread[:, None]
        np.fill_diagonal(correlation, 1)
        # Centring left no variance along the constant. The second term puts it back.
        values, vectors = np.linalg.eigh(correlation + 1 / len(correlation))
        matrix = vectors / np.sqrt(np.maximum(values, floor)) @ vectors.T
    return matrix


def whiten(response: Floats, matrix: Floats) -> Floats:
    """Apply a `whitener` to each run of (run, stimulus, voxel), about that run's mean.

    Where runs lack stimuli, their rows stay NaN, and the mean over runs is still whitened exactly.
    """
    mean, present = run_mean(response), measured(response)
    about_mean = _about_mean(matrix, measured(mean))
    values: Floats = about_mean @ np.nan_to_num(response - mean, copy=False)
    values[~present] = np.nan
    values += about_mean @ np.nan_to_num(mean) - run_mean(values)
    return values.astype(response.dtype)


def whiten_mean(mean: Floats, matrix: Floats) -> Floats:
    """The `run_mean` of `whiten`, from the `run_mean` (stimulus, voxel) alone."""
    seen = measured(mean)
    values: Floats = _about_mean(matrix, seen) @ np.where(seen[:, None], mean, 0)
    values[~seen] = np.nan
    return values


def _about_mean(matrix: Floats, seen: Mask) -> Floats:
    """`matrix` applied to the departures from the mean of the stimuli that were `seen`."""
    share = seen / seen.sum()
    return np.asarray(matrix * seen + np.outer(seen - matrix @ seen, share))


@dataclass(frozen=True)
class Whitened(Patterns):
    """Patterns that are whitened as they are read, so that selection sees them whitened too."""

    matrix: Floats

    def read(self, columns: Columns | None = None) -> Floats:
        return whiten(super().read(columns), self.matrix)
