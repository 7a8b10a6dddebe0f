"""Inference on the mean of the subjects' own correlations, or of differences between them.

Values are (subject, effect), with NaN where a subject lacks the effect.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.rsa.similarity import Floats, present_mean
from voxlex_jobs.stats.permutations import FEW, SignFlips, count_reaching


class Interval(NamedTuple):
    """Each is (effect)."""

    mean: Floats
    se: Floats
    low: Floats
    high: Floats
    #: Two-sided, from the t distribution on which the interval rests.
    p: Floats


def sign_flip_test(
    values: Floats, *, permutations: int = 10_000, seed: int = 0, two_sided: bool = False
) -> tuple[Floats, Floats]:
    """p that each effect's mean is above zero (or not zero), alone and corrected over all effects.

    The correction uses the largest Σ±x / √Σx², which orders the flips as the t statistic does.
    Both are NaN with fewer than two subjects.
    """
    tested = (~np.isnan(values)).sum(axis=0) >= 2
    p = np.full((2, values.shape[1]), np.nan)
    if tested.any():
        x = np.nan_to_num(values[:, tested])
        x /= np.maximum(np.linalg.norm(x, axis=0), 1e-12)
        flips = SignFlips(len(x), permutations, seed=seed, enumerate_up_to=FEW)
        side = np.abs if two_sided else np.positive
        observed, counts = side(x.sum(axis=0)), np.zeros((2, x.shape[1]))
        for rows in flips.slices(max(16, (1 << 18) // max(x.shape))):
            null = side(flips[rows].astype(np.float64) @ x)
            counts[0] += count_reaching(null, observed)
            counts[1] += count_reaching(null.max(axis=1, keepdims=True), observed)
        p[:, tested] = counts / len(flips)
    return p[0], p[1]


class Resampled(NamedTuple):
    """What `interval` needs of some subjects' bootstrap draws. Those of other subjects add."""

    #: (draw, effect): the sum over subjects of each draw's distance from the mean draw.
    moved: Floats
    #: (effect): the sum over subjects of each one's own variance over draws.
    own: Floats

    @classmethod
    def of(cls, draws: Floats) -> "Resampled":
        """From (draw, subject, effect)."""
        # A draw can leave a model constant. Such draws say nothing, so the rest weigh more.
        usable = np.maximum((~np.isnan(draws)).mean(axis=0), 1e-9)
        moved = np.nan_to_num((draws - present_mean(draws)) / np.sqrt(usable))
        return cls(moved.sum(axis=1), (moved**2).mean(axis=0).sum(axis=0))

    @classmethod
    def total(cls, parts: Iterable["Resampled"]) -> "Resampled":
        return reduce(lambda a, b: cls(a.moved + b.moved, a.own + b.own), parts)

    def variance(self, subjects: NDArray[np.intp], stimuli: int) -> Floats:
        """What the choice of stimuli adds to the variance of a mean over `subjects` (effect).

        Whatever is peculiar to one subject is already in the spread between subjects, so only
        the covariance between two subjects' draws counts (Schütt et al. 2023). The bootstrap
        understates a correlation's variance in a small sample, hence Fisher's n − 3.
        """
        together = (self.moved**2).mean(axis=0)
        couples = np.maximum(subjects * (subjects - 1), 1)
        shared = np.where(subjects > 1, (together - self.own) / couples, together)
        return np.asarray(np.maximum(shared, 0) * stimuli / (stimuli - 3))


def interval(values: Floats, *, resampled: Resampled | None = None, stimuli: int = 0) -> Interval:
    """A 95% t interval for each effect's mean over subjects and, if `resampled`, over `stimuli`.

    The bootstrap variance of a mean over subjects is known without drawing: with the small-sample
    factor it is s²/n. Two variances combine with Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtr, stdtrit

    count, mean = (~np.isnan(values)).sum(axis=0), present_mean(values)
    freedom = np.where(count > 1, count - 1.0, np.nan)
    variance = present_mean((values - mean) ** 2) / freedom
    with np.errstate(divide="ignore", invalid="ignore"):
        if resampled is not None:
            added = resampled.variance(count, stimuli)
            spread = np.nan_to_num(variance**2 / freedom) + added**2 / (stimuli - 1)
            variance = np.where(count > 0, np.nan_to_num(variance) + added, np.nan)
            freedom = np.where(spread > 0, variance**2 / spread, stimuli - 1)
        se = np.sqrt(variance)
        reach = stdtrit(freedom, 0.975) * se
        return Interval(mean, se, mean - reach, mean + reach, 2 * stdtr(freedom, -abs(mean) / se))
