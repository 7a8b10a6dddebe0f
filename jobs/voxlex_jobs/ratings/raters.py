"""From several raters to one score, and how well they agree. Arrays are (item, rater)."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

#: Two raters are compared if both rated this many items.
MIN_SHARED = 3
#: Among more pairs of raters than this, an evenly spaced sample is compared.
MAX_RATER_PAIRS = 5_000


def trimmed_mean(ratings: NDArray[np.float64], *, trim: int = 1) -> NDArray[np.float64]:
    """Each item's mean without its `trim` highest and lowest ratings (Ruan et al., 2016).

    NaN is no rating. Where that would leave nothing, less is trimmed: two ratings are averaged.
    """
    ordered = np.sort(ratings, axis=1)
    count = np.count_nonzero(~np.isnan(ratings), axis=1, keepdims=True)
    cut = np.clip((count - 1) // 2, 0, trim)
    place = np.arange(ratings.shape[1])
    kept = (place >= cut) & (place < count - cut)
    with np.errstate(invalid="ignore"):
        return np.asarray(ordered.sum(axis=1, where=kept) / kept.sum(axis=1))


def agreement(ratings: NDArray[np.float64]) -> float:
    """The mean over pairs of raters of Spearman's rho, on the items that both rated."""
    from voxlex_jobs.stats.ranks import rank, spearman

    columns = np.ascontiguousarray(ratings.T)
    rated = (~np.isnan(columns)).astype(np.float32)
    shared = rated @ rated.T
    pairs = np.argwhere(np.triu(shared >= MIN_SHARED, 1))

    @cache
    def scores(rater: int) -> NDArray[np.float64]:
        ranks = rank(columns[rater][rated[rater] > 0])
        ranks -= ranks.mean()
        return np.asarray(ranks / (np.linalg.norm(ranks) or np.nan))

    # Raters who judged the very same items need no ranking but their own.
    rho = np.array([
        scores(a) @ scores(b)
        if shared[a, a] == shared[a, b] == shared[b, b]
        else spearman(columns[a], columns[b])
        for a, b in pairs[:: len(pairs) // MAX_RATER_PAIRS + 1]
    ])  # fmt: skip
    return float(np.nanmean(rho)) if np.isfinite(rho).any() else np.nan


def agreement_with_rest(ratings: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each rater, Spearman's rho with the mean of the others. A careless one stands out."""
    from voxlex_jobs.stats.ranks import spearman

    total, count = np.nansum(ratings, axis=1), np.count_nonzero(~np.isnan(ratings), axis=1)
    others = np.where(count > 1, count - 1, np.nan)
    # Rounded, so that equal means stay tied whichever rating was taken out of them.
    return np.array([spearman(own, np.round((total - own) / others, 10)) for own in ratings.T])
