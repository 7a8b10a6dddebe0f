"""Noise that stimuli share, where it follows their features.

Stimuli shown in one block share noise in every run, and averaging the runs keeps it. If the blocks
are categories, the features of the training stimuli then predict a held-out stimulus's noise. What
varies between repeats has that noise and no signal, so it shows whether this is happening, and
gives the matrix that undoes it.
"""

from dataclasses import dataclass

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats, filled, run_mean
from voxlex_jobs.patterns.load import Patterns

#: Noise follows the features if it does so by this many standard deviations of chance.
ALIGNED = 2
_SHUFFLES = 200


def noise_correlation(response: Floats) -> Floats:
    """The correlation over voxels of what varies between repeats.

    (run, stimulus, voxel) → (stimulus, other). A stimulus without repeats correlates with none.
    """
    residuals, present = filled(response - run_mean(response))
    present &= present.sum(axis=0) > 1
    counts = np.maximum(present.sum(axis=1), 1)[:, None, None]
    residuals -= residuals.sum(axis=1, keepdims=True) / counts
    residuals[~present] = 0
    # Voxels count equally once whitened, so that a few noisy ones cannot decide. Weighing them by
    # their raw noise would play down those that share the most, so the weights are refined.
    correlation: Floats = np.eye(response.shape[1])
    for _ in range(3):
        white = whitener(correlation) @ residuals
        lengths = np.sqrt(np.einsum("rsv,rsv->v", white, white))
        residuals /= np.where(lengths > 0, lengths, np.inf)
        covariance = sum(run @ run.T for run in residuals)
        spread = np.sqrt(np.diagonal(covariance))
        spread = np.where(spread > 0, spread, np.inf)
        correlation = covariance / spread / spread[:, None]
        np.fill_diagonal(correlation, 1)
    return correlation


def alignment(correlation: Floats, features: Floats, *, seed: int = 0) -> float:
    """How far noise correlation follows the inner products of centred features, as a z score."""
    shared, gram = correlation - np.eye(len(correlation)), features @ features.T
    rng = np.random.default_rng(seed)
    orders = (rng.permutation(len(gram)) for _ in range(_SHUFFLES))
    chance = np.array([np.vdot(shared, gram.take(o, axis=0).take(o, axis=1)) for o in orders])
    return float((np.vdot(shared, gram) - chance.mean()) / max(chance.std(), 1e-9))


def whitener(correlation: Floats) -> Floats:
    """The inverse square root: of all the matrices that undo a correlation, the nearest to I."""
    # Taking out each run's mean left no variance along the constant. This puts it back.
    values, vectors = np.linalg.eigh(correlation + 1 / len(correlation))
    matrix: Floats = vectors / np.sqrt(np.maximum(values, 0.01)) @ vectors.T
    return matrix


def whiten(response: Floats, matrix: Floats) -> Floats:
    """Apply a `whitener` to each run of (run, stimulus, voxel), about that run's mean."""
    values, present = filled(response)
    for run, has in zip(values, present, strict=True):
        if has.any():
            mean = run[has].mean(axis=0)
            run[has] = matrix[np.ix_(has, has)] @ (run[has] - mean) + mean
    values[~present] = np.nan
    return values.astype(response.dtype)


@dataclass(frozen=True)
class Whitened(Patterns):
    """Patterns that are whitened as they are read, so that selection sees them whitened too."""

    matrix: Floats

    def read(self, columns: Columns | None = None) -> Floats:
        return whiten(super().read(columns), self.matrix)
