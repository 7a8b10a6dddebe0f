"""The cover relation of a lattice, which its diagram draws, and the stability of its concepts.

Adding an attribute a to a concept (A, B) leads to the concept D with extent A ∩ a′. D is a lower
cover exactly when every attribute that D adds to B leads to D (Lindig 2000). An extent is known by
its *tag*, the sum of one number per object: random in the high bits, and 1 in the low bits so that
those give the support. One pass over A then yields the tags of A ∩ a′ for every a. Tags are drawn
again if two concepts share one, so the result is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import count
from typing import Self

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts import bitsets
from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, count_bits, intersect, lowest_bit, signed
from voxlex_jobs.concepts.enumeration import Concepts
from voxlex_jobs.kernel import kernel

#: Concepts whose intents are expanded at a time.
BATCH = 1 << 14


@dataclass(frozen=True)
class Covers:
    """The lower covers of a range of concepts."""

    #: How many each concept has, and their numbers, rising within each concept.
    counts: NDArray[np.int32]
    lower: NDArray[np.int32]
    #: 1 − Σ 2^(|D| − |A|) over lower covers D (Buzmakov et al. 2014), or 0 if that is negative.
    stability_bound: NDArray[np.float64]

    @classmethod
    def join(cls, blocks: Sequence["Covers"]) -> Self:
        return cls(*(np.concatenate([vars(b)[f.name] for b in blocks]) for f in fields(cls)))

    @property
    def upper(self) -> NDArray[np.int32]:
        """The concept above each of `lower`, if these are the covers of all concepts."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)


@dataclass(frozen=True)
class Tagged:
    """A context's distinct rows with their tags, and a hash table from tags to concepts."""

    concepts: Concepts
    min_support: int
    rows: Words
    columns: Words
    tags: Words
    support_mask: np.uint64
    #: (slots, 2): a tag, and its concept's number above the size of its intent.
    table: Words

    @classmethod
    def of(cls, context: Words, concepts: Concepts, min_support: int) -> Self:
        whole = np.ascontiguousarray(context).view(f"V{8 * context.shape[1]}")[:, 0]
        _, first, weights = np.unique(whole, return_index=True, return_counts=True)
        rows = context[first]
        columns = bitsets.transpose(rows, concepts.attributes)
        mask = u((1 << len(context).bit_length()) - 1)
        for seed in count():
            random = np.random.default_rng(seed).integers(0, 1 << 64, len(rows), np.uint64)
            tags = random & ~mask | weights.astype(np.uint64)
            table = np.zeros((1 << (3 * len(concepts) // 2).bit_length(), 2), np.uint64)
            tagged = cls(concepts, min_support, rows, columns, tags, mask, table)
            if tagged._fill():
                break
        return tagged

    def _fill(self) -> bool:
        full = bitsets.everything(len(self.rows))
        return all(
            _enter(
                self.concepts.intents(at, at + BATCH), at, self.columns, full, self.tags, self.table
            )
            for at in range(0, len(self.concepts), BATCH)
        )

    def covers(self, block: int = 0, blocks: int = 1) -> Covers:
        """The lower covers of one of `blocks` equal ranges of concepts."""
        start, stop = (len(self.concepts) * edge // blocks for edge in (block, block + 1))
        size, full = stop - start, bitsets.everything(len(self.rows))
        counts, bound = np.zeros(size, np.int32), np.ones(size)
        tally = np.zeros(len(self.concepts), np.int32)
        batch = min(BATCH, (1 << 22) // (self.concepts.attributes + 1) + 1)
        buffer, lower = np.empty(batch * (self.concepts.attributes + 1), np.int32), []
        for at in range(0, size, batch):
            intents = self.concepts.intents(start + at, min(start + at + batch, stop))
            context = (self.rows, self.columns, full, self.tags, self.support_mask)
            outputs = (counts[at:], bound[at:], buffer)
            edges = _lower_covers(intents, context, self.table, self.min_support, tally, outputs)
            lower.append(buffer[:edges].copy())
        return Covers(counts, np.concatenate([buffer[:0], *lower]), np.maximum(bound, 0))


def exact_stability(intents: Words, supports: NDArray[np.int32]) -> NDArray[np.float64]:
    """The share of an extent's subsets whose common attributes are exactly its intent.

    σ(A) = 1 − Σ σ(D)·2^(|D| − |A|) over the concepts D below A (Kuznetsov 2007). Takes a whole
    lattice in lectic order, where the concepts below one all come after it.
    """
    stability = np.empty(len(supports))
    holders = bitsets.transpose(intents, 64 * intents.shape[1])
    _stability(intents, holders, bitsets.everything(len(supports)), supports, stability)
    return stability


#: 2^−d. Further powers vanish beside 1.
HALVES = np.append(0.5 ** np.arange(128), 0)


@kernel()
def _stability(
    intents: Words,
    holders: Words,
    full: Words,
    supports: NDArray[np.int32],
    stability: NDArray[np.float64],
) -> None:
    below = np.empty(len(full), np.uint64)
    for concept in range(len(supports) - 1, -1, -1):
        intersect(intents[concept], holders, full, below)
        stability[concept] = lost = 0.0
        for word in range(concept >> 6, len(below)):
            bits = below[word]
            while bits:
                other = word * 64 + lowest_bit(bits)
                lost += stability[other] * HALVES[min(supports[concept] - supports[other], 128)]
                bits &= bits - ONE
        stability[concept] = 1 - lost


@kernel(inline="always")
def _slot(table: Words, tag: np.uint64) -> np.uint64:
    """Where a tag is, or the empty slot where it belongs."""
    mask = u(len(table) - 1)
    slot = tag >> u(32) & mask
    while table[slot, 0] != tag and table[slot, 0] != 0:
        slot = slot + ONE & mask
    return slot


@kernel()
def _enter(
    intents: Words, first: int, columns: Words, full: Words, tags: Words, table: Words
) -> bool:
    """Put concepts in the table. False if a tag is there already."""
    extent = np.empty(len(full), np.uint64)
    for concept in range(len(intents)):
        intersect(intents[concept], columns, full, extent)
        tag, size = ZERO, 0
        for word in range(len(extent)):
            bits = extent[word]
            while bits:
                tag += tags[u(word * 64 + lowest_bit(bits))]
                bits &= bits - ONE
        for word in range(intents.shape[1]):
            size += count_bits(intents[concept, word])
        if tag:
            slot = _slot(table, tag)
            if table[slot, 0]:
                return False
            table[slot, 0], table[slot, 1] = tag, (first + concept) << 32 | size
    return True


@kernel()
def _lower_covers(
    intents: Words,
    context: tuple[Words, Words, Words, Words, np.uint64],
    table: Words,
    min_support: int,
    tally: NDArray[np.int32],
    outputs: tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.int32]],
) -> int:
    """Fill the outputs for some concepts, and return the number of edges."""
    rows, columns, full, tags, support_mask = context
    counts, bound, lower = outputs
    extent, met = np.empty(len(full), np.uint64), np.zeros(rows.shape[1], np.uint64)
    sums, edges = np.zeros(len(columns), np.uint64), 0
    reached = np.empty((len(columns), 2), np.int64)
    for concept in range(len(intents)):
        intersect(intents[concept], columns, full, extent)
        own = ZERO
        for block in range(len(extent)):
            members = extent[block]
            while members:
                row = u(block * 64 + lowest_bit(members))
                members &= members - ONE
                own += tags[row]
                for word in range(len(met)):
                    bits = rows[row, word] & ~intents[concept, word]
                    met[word] |= bits
                    while bits:
                        sums[u(word * 64 + lowest_bit(bits))] += tags[row]
                        bits &= bits - ONE

        support, size, leads, first = signed(own & support_mask), 0, 0, edges
        for word in range(len(met)):
            size += count_bits(intents[concept, word])
            bits, met[word] = met[word], ZERO
            while bits:
                attribute = u(word * 64 + lowest_bit(bits))
                tag, sums[attribute] = sums[attribute], ZERO
                bits &= bits - ONE
                left = signed(tag & support_mask)
                if left < min_support:
                    # This may not be a cover, but to count it only loosens the bound.
                    bound[concept] -= HALVES[min(support - left, 128)]
                else:
                    reached[leads, 0], reached[leads, 1] = table[_slot(table, tag), 1], left
                    leads += 1
        # A cover is complete at the highest attribute that it adds, so covers come in lectic order.
        for lead in range(leads):
            other, added = reached[lead, 0] >> 32, (reached[lead, 0] & 0xFFFFFFFF) - size
            if added > 1:
                tally[other] += 1
            if added == 1 or tally[other] == added:
                lower[edges] = other
                edges += 1
                bound[concept] -= HALVES[min(support - reached[lead, 1], 128)]
        for lead in range(leads):
            if (reached[lead, 0] & 0xFFFFFFFF) - size > 1:
                tally[reached[lead, 0] >> 32] = 0
        # With no smaller extent that has an object, the one cover is the empty extent.
        if edges == first and size < len(columns) and bound[concept] == 1:
            bound[concept] -= HALVES[min(support, 128)]
            if min_support == 0:
                lower[edges] = len(tally) - 1
                edges += 1
        counts[concept] = edges - first
    return edges
