"""Spearman's rho between models and ratings of word pairs, its uncertainty, and the choice of β.

Pairs that share a word are not independent: 60 nouns give 1,770 pairs, but only 60 draws from the
nouns that might have been used. Standard errors therefore come from each pair's influence on rho,
summed by word (the dyadic cluster-robust variance of Aronow, Samii and Assenova 2015).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.stats.ranks import rank

Pairs = NDArray[np.intp]

#: A rho over fewer pairs is NaN.
LEAST_PAIRS = 3
#: Each half of the words must hold this many pairs, to choose β on one and score it on the other.
LEAST_PAIRS_IN_HALF = 8


def _centred_ranks(values: Floats) -> Floats:
    return np.asarray((rank(values) - 0.5) / values.shape[-1] - 0.5)


def spearman_rows(models: Floats, ratings: Floats) -> Floats:
    """Spearman's rho of each row with the ratings: (..., pair) and (pair,) → (...)."""
    if len(ratings) < LEAST_PAIRS:
        return np.full(models.shape[:-1], np.nan)
    u, v = _centred_ranks(models), _centred_ranks(ratings)
    scale = np.sqrt((u * u).sum(axis=-1) * (v @ v))
    return np.asarray(u @ v / np.where(scale > 0, scale, np.nan))


def influence(model: Floats, ratings: Floats) -> Floats:
    """The derivative of Spearman's rho by each pair's weight: (pair,), summing to 0.

    More weight on a pair changes the moments of the ranks both directly and by pushing up the
    ranks of the pairs above it. Ties count half.
    """
    n = len(ratings)
    u, v = _centred_ranks(model), _centred_ranks(ratings)
    uu, vv = u @ u, v @ v
    if n < LEAST_PAIRS or not uu * vv > 0:
        return np.full(n, np.nan)

    def above(ranks: Floats, values: Floats) -> Floats:
        _, level = np.unique(ranks, return_inverse=True)
        sums = np.bincount(level, values)
        return np.asarray((sums.sum() - np.cumsum(sums) + sums / 2)[level] / n)

    def moment(a: Floats, b: Floats) -> Floats:
        change = a * b + above(a, b) + above(b, a)
        return np.asarray(change - change.mean())

    return np.asarray(
        (moment(u, v) - (u @ v) / 2 * (moment(u, u) / uu + moment(v, v) / vv)) / np.sqrt(uu * vv)
    )


def standard_error(influences: Floats, pairs: Pairs) -> float:
    """√(Σ ψ_p·ψ_q) over the pairs p, q that share a word, and no less than if none did.

    `influences` is (pair,), and `pairs` is (pair, 2) word numbers.
    """
    if not len(pairs):
        return float("nan")
    first, second = np.sort(pairs, axis=1).T
    distinct = first != second
    by_word = np.bincount(np.r_[first, second[distinct]], np.r_[influences, influences[distinct]])
    # Rows for the same two words were counted under both.
    _, same = np.unique((first * (second.max() + 1) + second)[distinct], return_inverse=True)
    twice = np.bincount(same, influences[distinct])
    return float(np.sqrt(np.maximum(by_word @ by_word - twice @ twice, influences @ influences)))


def interval(rho: float, error: float) -> tuple[float, float]:
    """A 95% interval for a correlation, formed on Fisher's z scale."""
    if not abs(rho) < 1 - 1e-12:
        return rho, rho
    reach = 1.96 * error / (1 - rho**2)
    return float(np.tanh(np.arctanh(rho) - reach)), float(np.tanh(np.arctanh(rho) + reach))


class HeldOut(NamedTuple):
    """Means over the splits."""

    rho: float  # of the chosen candidate, on the half that did not choose it
    each: Floats  # (candidate,): of each candidate, on those same halves
    chosen: Floats  # (candidate,): how often each was chosen


def held_out(
    models: Floats, ratings: Floats, pairs: Pairs, *, splits: int = 200, seed: int = 0
) -> HeldOut:
    """Score a choice among candidates on words that had no part in it.

    `models` is (candidate, seed, pair). Each split halves the words at random, and drops the pairs
    that straddle the halves. Each half in turn picks the candidate with the best mean rho, the
    first in a tie, and the other half scores it. All is NaN if the halves hold too few pairs.
    """
    words, numbered = np.unique(pairs, return_inverse=True)
    numbered = numbered.reshape(-1, 2)
    scores = []
    for split in range(splits):
        side = (np.random.default_rng([seed, split]).permutation(len(words)) % 2)[numbered]
        halves = [(side == half).all(axis=1) for half in (0, 1)]
        if min(map(np.count_nonzero, halves)) >= LEAST_PAIRS_IN_HALF:
            both = [spearman_rows(models[..., own], ratings[own]).mean(axis=1) for own in halves]
            if not np.isnan(both).any():
                scores.append(both)
    if len(scores) < splits / 2:
        nothing = np.full(len(models), np.nan)
        return HeldOut(float("nan"), nothing, nothing)
    rho = np.array(scores)  # (split, half, candidate)
    best = rho.argmax(axis=-1)
    return HeldOut(
        float(np.take_along_axis(rho[:, ::-1], best[..., None], axis=-1).mean()),
        rho.mean(axis=(0, 1)),
        np.bincount(best.ravel(), minlength=len(models)) / best.size,
    )
