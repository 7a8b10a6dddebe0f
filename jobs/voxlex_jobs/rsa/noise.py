"""Noise that stimuli share within a run, and what it does to a permutation test.

Comparing across runs keeps such noise out of a distance's mean, but not out of its error. If
stimuli are shown in blocks of one category, the errors of a category's pairs rise and fall
together. A model of those categories then correlates with pure noise more widely than with
permuted noise, and the test rejects too often. With Σ the noise correlation between stimuli and
M the model, the correlation's variance is proportional to tr(MΣMΣ), so the excess can be measured.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxlex_jobs.rsa.similarity import Floats, to_pairs, to_square

#: Noise must line up with a model by this many standard errors. What lines up only by chance,
#: as in a randomised design, is exchangeable, and the plain test is exact.
_ALIGNED = 3


def shared_noise(folds: Iterable[tuple[Floats, Floats]]) -> Floats:
    """How much more than average the noise of two stimuli correlates: (stimulus, other).

    Each fold is its training and test patterns (stimulus, voxel), on that fold's voxels; a few
    hundred voxels are enough. A side's noise is what it holds and the other side does not.
    Selecting voxels favours shared noise on the training side, so the two are estimated apart.
    """
    covariances: Any = 0
    for sides in folds:
        a, b = (np.nan_to_num(x - x.sum(axis=1, keepdims=True) / max(x.shape[1], 1)) for x in sides)
        both = a.any(axis=1, keepdims=True) & b.any(axis=1, keepdims=True)
        a, b = a * both, b * both
        cross = a @ b.T
        cross = (cross + cross.T) / 2
        covariances += np.stack([a @ a.T, b @ b.T]) - cross
    variance = np.diagonal(covariances, axis1=1, axis2=2)
    scale = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
    pairs = np.clip(to_pairs(covariances * scale[:, :, None] * scale[:, None, :]), -1, 1)
    return to_square(pairs.mean(axis=0) - pairs.mean())


def inflation(noise: Floats, models: Floats, *, blocks: ArrayLike | None = None) -> Floats:
    """How many times a correlation's variance exceeds that under permutation: (region, model).

    `noise` (region, pair) is from `shared_noise`, and `models` (model, pair) are centred. The
    ratio is tr(MΣMΣ) over its mean for all M of that length. It supposes that the RDM is all
    noise, which is the worst case. It is 1 where noise does not line up with the model.
    """
    ratios = np.ones((len(noise), len(models)))
    noise = noise - noise.mean(axis=1, keepdims=True)
    for column, model in zip(ratios.T, np.nan_to_num(models), strict=True):
        square = _centre(_within(to_square(model), blocks))
        length, m = np.sum(square**2), len(square) - 1
        # To first order, tr(MΣMΣ) grows with the dot product of Σ and M².
        direction = to_pairs(square @ square)
        direction -= direction.mean()
        error = np.linalg.norm(direction) * noise.std(axis=1)
        for region in np.flatnonzero((noise @ direction > _ALIGNED * error) & (length > 1e-12)):
            sigma = _centre(to_square(noise[region]) + np.eye(m + 1))
            usual = (np.trace(sigma) ** 2 + (1 - 2 / m) * np.sum(sigma**2)) / (m * (m + 1) - 2)
            product = square @ sigma
            column[region] = max(1, np.sum(product * product.T) / (length * usual))
    return ratios


def _within(square: Floats, blocks: ArrayLike | None) -> Floats:
    """A model less its mean for each two blocks, which no order within blocks changes."""
    if blocks is None:
        return square
    names, block = np.unique(np.asarray(blocks), return_inverse=True)
    member = np.eye(len(names))[block]
    sizes = member.sum(axis=0)
    means = member.T @ square @ member / np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1)
    return to_square(to_pairs(square - means[np.ix_(block, block)]))


def _centre(square: Floats) -> Floats:
    rows = square.mean(axis=1)
    return np.asarray(square - rows[:, None] - rows + rows.mean())
