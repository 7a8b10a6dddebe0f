"""Concept lattices of boolean arrays, with no workspace.

>>> lattice = concept_lattice(np.array([[1, 0, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]], bool))
>>> [np.flatnonzero(intent).tolist() for intent in lattice.intents()]
[[], [0], [1], [2], [1, 2], [0, 1, 2]]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError
from voxlex_jobs.concepts import bitsets
from voxlex_jobs.concepts.bitsets import Words
from voxlex_jobs.concepts.covers import Covers, Tagged, exact_stability
from voxlex_jobs.concepts.enumeration import Concepts, Part, Search
from voxlex_jobs.concepts.implications import basis_of
from voxlex_jobs.concepts.limits import MAX_CONCEPTS, MAX_CONCEPTS_FOR_EXACT_STABILITY

Flags = NDArray[np.bool_]
Which = slice | list[int] | NDArray[np.integer]


@dataclass(frozen=True)
class ConceptLattice:
    """Concepts in lectic order. Everything beyond intents and supports is computed on demand.

    A concept's number is the rank of its intent read as a binary number, with attribute 0 as the
    lowest bit, as in Figure 1 of Endres et al. (2012). So 0 is the top, and numbers rise downwards.
    """

    #: (objects, words)
    context: Words
    concepts: Concepts
    min_support: int

    @classmethod
    def of(cls, search: Search, parts: Sequence[Part]) -> Self:
        return cls(search.context, search.join(parts), search.min_support)

    def __len__(self) -> int:
        return len(self.concepts)

    @property
    def supports(self) -> NDArray[np.int32]:
        """The number of objects in each extent."""
        return self.concepts.supports

    @cached_property
    def packed_intents(self) -> Words:
        """(concepts, words), where attribute a is bit a % 64 of word a // 64."""
        return self.concepts.intents()

    def intents(self, which: Which = slice(None)) -> Flags:
        """(concepts, attributes)"""
        return bitsets.unpack(self.packed_intents[which], self.concepts.attributes)

    def extents(self, which: Which = slice(None)) -> Flags:
        """(concepts, objects)"""
        intents, objects = np.ascontiguousarray(self.packed_intents[which]), len(self.context)
        return bitsets.unpack(bitsets.derive(intents, self._columns, objects), objects)

    @cached_property
    def covers(self) -> NDArray[np.int32]:
        """(edges, 2): each concept and one directly below it, sorted."""
        return np.column_stack([self._covers.upper, self._covers.lower])

    @property
    def stability_is_exact(self) -> bool:
        return self.min_support == 0 and len(self) <= MAX_CONCEPTS_FOR_EXACT_STABILITY

    @cached_property
    def stability(self) -> NDArray[np.float64]:
        """The chance that a concept's intent stays closed when each object is kept with chance ½.

        A lower bound unless `stability_is_exact`.
        """
        if self.stability_is_exact:
            return exact_stability(self.packed_intents, self.supports)
        return self._covers.stability_bound

    @cached_property
    def object_concepts(self) -> NDArray[np.int64]:
        """The concept that introduces each object, or −1 if `min_support` removed it."""
        return self.concepts.find(self.context)

    @cached_property
    def attribute_concepts(self) -> NDArray[np.int64]:
        """The concept that introduces each attribute, or −1 if `min_support` removed it."""
        closures = bitsets.derive(self._columns, self.context, self.concepts.attributes)
        return self.concepts.find(closures)

    def implications(self) -> tuple[Flags, Flags]:
        """The canonical basis: premises, and what each adds, both (implications, attributes).

        With `min_support`, only implications whose premise holds for that many objects.
        """
        attributes = self.concepts.attributes
        premises, closures = basis_of(self.context, attributes, self.min_support)
        return bitsets.unpack(premises, attributes), bitsets.unpack(closures ^ premises, attributes)

    def tagged(self) -> Tagged:
        """What tasks need to find the covers block by block."""
        return Tagged.of(self.context, self.concepts, self.min_support)

    @cached_property
    def _columns(self) -> Words:
        return bitsets.transpose(self.context, self.concepts.attributes)

    @cached_property
    def _covers(self) -> Covers:
        return self.tagged().covers()


def concept_lattice(
    context: ArrayLike, *, min_support: int = 0, max_concepts: int = MAX_CONCEPTS
) -> ConceptLattice:
    """The formal concepts of an (objects, attributes) cross table (Ganter and Wille 1999).

    `min_support` keeps the concepts with at least that many objects: the iceberg lattice. More than
    `max_concepts` raise InputError.
    """
    table = np.asarray(context)
    if table.ndim != 2 or (table.dtype != bool and not np.isin(table, (0, 1)).all()):
        raise InputError("A context is an (objects, attributes) array of booleans, or of 0 and 1.")
    if min_support < 0 or min_support != int(min_support):
        raise InputError(f"min_support is a number of objects, and cannot be {min_support}.")
    rows, least = bitsets.pack(table.astype(bool, copy=False)), int(min_support)
    search = Search.prepare(rows, table.shape[1], min_support=least, limit=max_concepts)
    return ConceptLattice.of(search, [search.part()])
