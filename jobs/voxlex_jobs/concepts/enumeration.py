"""All concepts of a context, found in independent parts and put in lectic order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex_jobs.concepts import bitsets, closure
from voxlex_jobs.concepts.bitsets import ONE, Words, lowest_bit, reverse_bits
from voxlex_jobs.concepts.codes import Code
from voxlex_jobs.concepts.limits import MAX_CONCEPTS, MAX_INTENT_BYTES
from voxlex_jobs.concepts.sorting import ascending, positions, sort_with_counts
from voxlex_jobs.kernel import kernel

T = TypeVar("T", bound=np.generic)

#: Bytes reserved for the concepts of all parts. Only the pages that are written take memory.
RESERVE = 1 << 28


@dataclass(frozen=True)
class Part:
    """Some of a search's concepts. If they outgrew their reserve, only `count` is of use."""

    count: int
    codes: Words
    supports: NDArray[np.int32]


@dataclass(frozen=True)
class Concepts:
    """Supports, and intents in a short form that `intents` expands."""

    supports: NDArray[np.int32]
    codes: Words
    code: Code | None
    attributes: int

    def __len__(self) -> int:
        return len(self.supports)

    def intents(self, start: int = 0, stop: int | None = None) -> Words:
        """The intents of a range of concepts, as (concepts, words)."""
        if self.code is None:
            return self.codes[start:stop]
        codes, full = self.codes[start:stop], bitsets.everything(self.attributes)
        intents = np.zeros((len(codes), len(full)), np.uint64)
        self.code.decode(codes, intents)
        if len(codes) and self.supports[start:stop][-1] == 0:
            intents[-1] = full
        return intents

    def find(self, intents: Words) -> NDArray[np.int64]:
        """The number of the concept with each of these closed sets, or −1 if it is too rare."""
        if self.code is None:
            return positions(self.codes, intents)
        coded = len(self) - int(len(self) > 0 and self.supports[-1] == 0)
        codes, complete = self.code.encode(intents)
        numbers = np.where(complete, positions(self.codes[:coded], codes), -1)
        if coded < len(self):
            numbers[bitsets.sizes(intents) == self.attributes] = coded
        return numbers


@dataclass(frozen=True)
class Search:
    """A context made ready for the kernels. `part` may run anywhere, and `join` ends the work."""

    #: Distinct rows over attributes in order of falling support: words, then the row's weight.
    rows: Words
    #: The attribute that each of those stands for.
    order: NDArray[np.intp]
    code: Code
    #: The context itself, (objects, words), and its number of attributes.
    context: Words
    attributes: int
    min_support: int
    limit: int
    #: Whether objects and attributes have changed places, to branch on the smaller side.
    dual: bool

    @classmethod
    def prepare(
        cls, context: Words, attributes: int, *, min_support: int = 0, limit: int = MAX_CONCEPTS
    ) -> Self:
        rows, columns = context, bitsets.transpose(context, attributes)
        dual = min_support == 0 and attributes > 2 * len(context)
        if dual:
            rows, columns = columns, rows
        supports = bitsets.sizes(columns)
        frequent = np.flatnonzero(supports >= max(min_support, 1))
        order = frequent[np.argsort(-supports[frequent], kind="stable")]
        rank = np.full(len(columns), -1)
        rank[order] = np.arange(len(order))
        keys = np.zeros((len(rows), max(1, -(-len(order) // 64))), np.uint64)
        _sort_keys(rows, rank, keys)
        merged = _merge(keys, ascending(keys))
        limit = min(limit, MAX_INTENT_BYTES // (8 * context.shape[1]))
        code = Code.design(columns, frequent)
        return cls(merged, order, code, context, attributes, min_support, limit, dual)

    def part(self, index: int = 0, parts: int = 1, *, capacity: int | None = None) -> Part:
        """Search every `parts`-th branch of the first level."""
        if capacity is None:
            capacity = min(self.limit + 1, RESERVE // parts // (8 * self.code.words + 4))
        part = self._run(index, parts, capacity)
        self._refuse_beyond_limit(part.count)
        return part

    def join(self, parts: Sequence[Part]) -> Concepts:
        """The concepts of all parts, in lectic order."""
        self._refuse_beyond_limit(sum(part.count for part in parts))
        parts = [
            part
            if part.count == len(part.supports)
            else self.part(index, len(parts), capacity=part.count)
            for index, part in enumerate(parts)
        ]
        searched = len(self.code.word)
        empty = int(
            self.min_support == 0 and not (bitsets.sizes(self.rows[:, :-1]) == searched).any()
        )
        codes = _stack([part.codes for part in parts], empty)
        supports = _stack([part.supports for part in parts], empty)
        self._refuse_beyond_limit(len(supports))
        concepts = Concepts(supports, codes, self.code, searched)
        if self.dual:
            extents = concepts.intents()
            codes = bitsets.derive(extents, self.context, self.attributes)
            supports = bitsets.sizes(extents).astype(np.int32)
            concepts, empty = Concepts(supports, codes, None, self.attributes), 0
        # The concept with no objects has no code, and its place is the last in any case.
        sort_with_counts(codes[: len(codes) - empty], supports[: len(codes) - empty])
        return concepts

    def _run(self, index: int, parts: int, capacity: int) -> Part:
        codes = np.empty((capacity + 1, self.code.words), np.uint64)
        supports = np.empty(capacity + 1, np.int32)
        least, width = max(self.min_support, 1), self.rows.shape[1] - 1
        if self.rows[:, -1].sum() < least:
            return Part(0, codes[:0], supports[:0])
        depths = min(len(self.rows), len(self.order)) + 2
        values = np.zeros((len(self.order), self.code.words), np.uint64)
        values[np.arange(len(values)), self.code.word[self.order]] = self.code.value[self.order]
        places = len(self.order) + bitsets.LANES + 1
        shapes = (places, places, (64 * 64, 4), 32, 64 * width, width)
        columns = closure.Columns(*(np.zeros(shape, np.uint64) for shape in shapes))
        count, room = closure.CRAMPED, 8 * self.rows.size + 4096
        while count == closure.CRAMPED:
            arena = np.empty(room, np.uint64)
            arena[: self.rows.size] = self.rows.ravel()
            path = np.zeros((depths, self.code.words), np.uint64)
            found = closure.Found(codes, supports, values, path)
            count = closure.search(
                arena, len(self.rows), least, index, parts, found, columns, self.limit
            )
            room *= 4
        kept = count if count <= capacity else 0
        return Part(count, codes[:kept], supports[:kept])

    def _refuse_beyond_limit(self, count: int) -> None:
        if count > self.limit:
            raise InputError(
                f"The lattice of {len(self.context):,} objects and {self.attributes:,} attributes "
                f"has more than {self.limit:,} concepts. Set min_support above "
                f"{self.min_support:,}, to keep only concepts with at least that many objects, "
                "or use fewer attributes.",
                topic="lattice size",
            )


def _stack(arrays: list[NDArray[T]], blanks: int) -> NDArray[T]:
    """The arrays end to end, then some rows of zeros."""
    return np.concatenate([*arrays, np.zeros((blanks, *arrays[0].shape[1:]), arrays[0].dtype)])


@kernel()
def _sort_keys(rows: Words, rank: NDArray[np.int64], keys: Words) -> None:
    """Write each row as a long number in which the attribute of rank 0 is the highest bit."""
    for row in range(len(rows)):
        for word in range(rows.shape[1]):
            bits = rows[row, word]
            while bits:
                place = rank[word * 64 + lowest_bit(bits)]
                if place >= 0:
                    keys[row, -1 - (place >> 6)] |= ONE << np.uint64(63 - (place & 63))
                bits &= bits - ONE


@kernel()
def _merge(keys: Words, order: NDArray[np.intp]) -> Words:
    """The distinct keys in order, as sets of ranks, each followed by how often it occurs."""
    width, size = keys.shape[1], 0
    merged = np.zeros((len(keys), width + 1), np.uint64)
    for place in range(len(order)):
        differs = place == 0
        for word in range(width):
            differs |= keys[order[place], word] != keys[order[place - 1], word]
        if differs:
            for word in range(width):
                merged[size, word] = reverse_bits(keys[order[place], width - 1 - word])
            size += 1
        merged[size - 1, width] += ONE
    return merged[:size]
