"""Noise that stimuli share within a run, and what it does to a permutation test.

Comparing across runs keeps such noise out of a distance's mean, but not out of its error. If
stimuli are shown in blocks of one category, the errors of a category's pairs rise and fall
together. A model of those categories then correlates with pure noise more widely than with
permuted noise, and the test rejects too often. With Σ the noise correlation between stimuli and
M the model, the correlation's variance is proportional to tr(MΣMΣ), so the excess can be measured.
"""

import numpy as np
from numpy.typing import ArrayLike

from voxlex_jobs.rsa.similarity import Floats, to_pairs, to_square

#: Noise must line up with a model by this many standard errors. What lines up only by chance,
#: as in a randomised design, is exchangeable, and the plain test is exact. A strong signal can
#: pass too, through voxel selection or runs that differ in gain.
_ALIGNED = 3


def inflation(noise: Floats, models: Floats, *, blocks: ArrayLike | None = None) -> Floats:
    """How many times a correlation's variance exceeds that under permutation: (region, model).

    `noise` (region, pair) is from `rdm.noise.shared_noise`, and `models` (model, pair) are centred.
    The ratio is tr(MΣMΣ) over its mean for all M of that length. It supposes that the RDM is
    all noise, which is the worst case. It is 1 where noise does not line up with the model.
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
