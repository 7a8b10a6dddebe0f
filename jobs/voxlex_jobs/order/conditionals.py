"""Equations 8 to 10 of Endres et al. (2012): do ratings follow the order of attribute sets?

Both tests count how often one *item* (a stimulus, or a pair of them) is rated at least as high as
another that the attributes put below it. Items with the same attributes form a *group*, and
shuffling stimuli changes which items a group holds but not the order between groups. So that order
is found once. A shuffle then takes items by rising rating, and adds up the counts so far of the
groups below each, or keeps those sums for all groups at once. Where groups are small, it is quicker
to compare their items directly, for many shuffles side by side.
"""

from dataclasses import dataclass
from functools import partial
from math import erfc
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError
from voxlex_jobs.concepts.bitsets import Words, pack
from voxlex_jobs.kernels.tiles import aligned_zeros, round_up
from voxlex_jobs.order.kernels import (
    LANES,
    Indices,
    count_by_groups,
    count_by_items,
    count_by_table,
    find_subsets,
)
from voxlex_jobs.stats.permutations import Orders, p_value

Floats = NDArray[np.float64]

#: Up to this many groups, the order between them may be held as a square table.
TABLE_GROUPS = 1024
MAX_GROUPS = 100_000
MAX_COMPARABLE_GROUPS = 200_000_000


@dataclass(frozen=True)
class Conditional:
    """One test, ready for any shuffle of the stimuli."""

    #: The group of the item made of two stimuli: (stimuli, stimuli).
    groups: Indices
    #: The groups below group g, itself included, are `below[starts[g] : starts[g + 1]]`.
    starts: NDArray[np.int64]
    below: Indices
    #: How often an item of each group is compared with itself.
    itself: Indices
    #: The two stimuli of each rated item, by rising rating, and where each run of ties ends.
    items: Indices
    ends: NDArray[np.int64]
    #: Whether every item is rated, so that shuffles leave the number of comparisons alone.
    complete: bool
    #: Comparisons that each one made here stands for.
    multiplicity: int

    @classmethod
    def familiarity(cls, context: ArrayLike, ratings: ArrayLike) -> Self:
        """Equation 8: fam(g₁) ≥ fam(g₂) given g₁′ ⊆ g₂′, for g₁ ≠ g₂. Ratings are (stimuli,)."""
        intents, intent = _distinct(context)
        _refuse_many(len(intents))
        sets, each = pack(~intents), np.arange(len(intent))
        starts, below = _subsets(sets, sets[None])
        groups = np.broadcast_to(intent[:, None], (len(intent), len(intent))).astype(np.uint32)
        rated = _by_rating(each, each, np.asarray(ratings, np.float64))
        return cls(groups, starts, below, np.ones(len(sets), np.uint32), *rated, 1)

    @classmethod
    def similarity(cls, context: ArrayLike, ratings: ArrayLike, *, itself: bool = False) -> Self:
        """Equation 10: sim(g₁, g₂) ≥ sim(f₁, f₂) given (g₁, g₂) ≥ (f₁, f₂) by equation 9.

        Pairs are ordered, of two different stimuli. Ratings are symmetric, (stimuli, stimuli).
        With `itself`, each pair is also compared with itself, as the paper seems to do.
        """
        intents, intent = _distinct(context)
        _refuse_many(len(intents) * (len(intents) + 1) // 2)
        # Reversing both pairs changes nothing, so the upper pair is taken one way round only.
        first, second = np.triu_indices(len(intents))
        a, b = intents[first], intents[second]
        sets = np.stack(
            [pack(np.hstack([x & y, ~x & ~y, ~x | y, x | ~y])) for x, y in [(a, b), (b, a)]]
        )
        starts, below = _subsets(sets[0], sets)
        table = np.empty((len(intents), len(intents)), np.uint32)
        table[first, second] = table[second, first] = np.arange(len(first))
        pairs = np.triu_indices(len(intent), 1)
        rated = _by_rating(*pairs, np.asarray(ratings, np.float64)[pairs])
        own = np.full(len(first), not itself, np.uint32)
        return cls(
            np.ascontiguousarray(table[np.ix_(intent, intent)]), starts, below, own, *rated, 2
        )

    def count(self, orders: Indices) -> NDArray[np.int64]:
        """(orders, 2): how many comparisons hold, and how many there are.

        In an order, stimulus s gets the attributes of stimulus `order[s]`.
        """
        kinds, size = len(self.itself), len(self.items)
        # The work of a shuffle for each kernel, in the time of summing one group.
        work = min(size, len(self.ends) * kinds) * (len(self.below) / kinds + 10)
        tally = partial(count_by_groups, self.groups, self.starts, self.below)
        if kinds <= TABLE_GROUPS and size * (1 + kinds / 32) < work:
            above = aligned_zeros((kinds + 1, round_up(kinds, 16)), np.uint32)
            np.add.at(above, (self.below, np.repeat(np.arange(kinds), np.diff(self.starts))), 1)
            work = size * (4 + kinds / 32)
            tally = partial(count_by_table, self.groups, above, above[-1])
        tally = partial(tally, self.itself, self.items)
        # Were all ratings tied, every comparison would hold.
        made = tally(self.ends[-1:], orders[:1] if self.complete else orders)
        # Ranks and counts take 16 bits, and a vector makes about 50 comparisons in that time.
        direct = self.complete and size < 2**14 and made[:1].sum() < 50 * work
        held = self._count_by_items(orders) if direct else tally(self.ends, orders)
        return np.asarray(np.column_stack(np.broadcast_arrays(held, made)) * self.multiplicity)

    def _count_by_items(self, orders: Indices) -> NDArray[np.int64]:
        (first, second), stimuli = self.items.T, len(self.groups)
        ranks = np.zeros((stimuli, stimuli), np.int16)
        rank = np.searchsorted(self.ends, np.arange(len(first)), side="right")
        ranks[first, second] = ranks[second, first] = rank
        group = self.groups[first, second]
        order = np.argsort(group)
        bounds = np.searchsorted(group[order], np.arange(len(self.itself) + 1))
        inverses = np.zeros((-(-len(orders) // LANES) * LANES, stimuli), np.uint32)
        inverses[np.arange(len(orders))[:, None], orders] = np.arange(stimuli)
        inverses = np.ascontiguousarray(inverses.reshape(-1, LANES, stimuli).swapaxes(1, 2))
        members, scratch = self.items[order], aligned_zeros((len(order) + 1, LANES), np.int16)
        held = count_by_items(ranks, members, bounds, self.starts, self.below, inverses, scratch)
        return np.asarray(held[: len(orders)] - int(self.itself[group].sum()))


@dataclass(frozen=True)
class OrderResult:
    """A row of the paper's Table 1. All are NaN if no two items are comparable."""

    comparisons: int
    #: How often the conditional holds, and the mean and standard deviation of that under shuffling.
    mu: float
    mu0: float
    sigma0: float
    z: float
    #: One-sided: by the paper's z-test, and by permutation.
    p_z: float
    p: float

    @classmethod
    def of(cls, counts: NDArray[np.int64]) -> Self:
        """From `Conditional.count`, whose first order is the data as observed."""
        shares = counts[counts[:, 1] > 0, 0] / counts[counts[:, 1] > 0, 1]
        if not counts[0, 1] or len(shares) < 2:
            return cls(0, *[np.nan] * 6)
        mu, mu0, sigma0 = float(shares[0]), float(shares[1:].mean()), float(shares[1:].std())
        z = (mu - mu0) / sigma0 if np.ptp(shares[1:]) else np.nan
        return cls(
            int(counts[0, 1]), mu, mu0, sigma0, z, erfc(z / 2**0.5) / 2, float(p_value(shares))
        )


def order_test(conditional: Conditional, *, permutations: int = 1000, seed: int = 0) -> OrderResult:
    """Compare a conditional with shuffles of the stimuli against their attribute sets."""
    orders = Orders(len(conditional.groups), permutations, seed=seed)
    counts = [conditional.count(orders[rows]) for rows in orders.slices(4096)]
    return OrderResult.of(np.concatenate(counts))


def _distinct(context: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    table = np.asarray(context, np.bool_)
    _, first, which = np.unique(pack(table), axis=0, return_index=True, return_inverse=True)
    return table[first], which.ravel()


def _by_rating(
    first: NDArray[np.intp], second: NDArray[np.intp], ratings: Floats
) -> tuple[Indices, NDArray[np.int64], bool]:
    order = np.argsort(ratings)[: np.count_nonzero(~np.isnan(ratings))]
    ends = np.append(np.flatnonzero(np.diff(ratings[order])) + 1, len(order))
    return np.column_stack([first, second])[order].astype(np.uint32), ends, len(order) == len(first)


def _refuse_many(groups: int, most: int = MAX_GROUPS) -> None:
    if groups > most:
        raise InputError(
            "The stimuli have too many different sets of attributes to be put in order: more than "
            f"{MAX_GROUPS:,} kinds of item, or {MAX_COMPARABLE_GROUPS:,} comparable pairs of "
            "kinds. Use fewer attributes or fewer stimuli.",
            topic="limit",
        )


def _subsets(sets: Words, others: Words) -> tuple[NDArray[np.int64], Indices]:
    """For each set the indices of its subsets among `others`, once for each of its layers."""
    starts, layers = np.zeros(len(sets) + 1, np.int64), np.ascontiguousarray(others.swapaxes(1, 2))
    below = np.empty(min(others[..., 0].size * len(sets), MAX_COMPARABLE_GROUPS), np.uint32)
    find_subsets(sets, layers, starts, below)
    _refuse_many(int(starts.max()), len(below))
    return starts, below[: starts[-1]].copy()
