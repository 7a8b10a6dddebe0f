"""What a line diagram shows: which concepts, their order, and their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from voxlex.results import Result, Results, describe
from voxlex_jobs.concepts.lattice import ConceptLattice
from voxlex_jobs.concepts.storage import load_lattices
from voxlex_jobs.selection.rule import ALL

#: Of a step with many subjects and regions.
MOST_DIAGRAMS = 6


@dataclass(frozen=True)
class Diagram:
    #: Each box's concept number, attributes and objects.
    numbers: list[int]
    attributes: list[list[str]]
    objects: list[list[str]]
    #: (boxes, boxes): whether the first lies strictly above the second.
    above: NDArray[np.bool_]
    #: What was left out, if anything.
    remark: str
    #: Square grey pictures by object.
    pictures: Mapping[str, NDArray[np.uint8]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        lattice: ConceptLattice,
        objects: Sequence[str],
        attributes: Sequence[str],
        *,
        labels: Literal["reduced", "full"] = "reduced",
        most: int = 40,
        stability: NDArray[np.float64] | None = None,
        pictures: Mapping[str, NDArray[np.uint8]] | None = None,
    ) -> Self:
        """The whole lattice, or the top and the most stable of the rest.

        A reduced label puts an attribute at the highest boxes that have it, and an object at the
        lowest. In a whole lattice there is one of each.
        """
        shown, remark = np.arange(len(lattice)), ""
        if len(lattice) > most:
            stability = lattice.stability if stability is None else stability
            # A concept with no objects is stable only by convention. Many others round to 1.
            merit = np.where(lattice.supports > 0, np.nan_to_num(stability), -1)
            merit[0] = np.inf
            shown = np.sort(np.lexsort((-lattice.supports, -merit))[:most])
            best = "largest" if np.isnan(stability).all() else "most stable"
            remark = f"The {most} {best} of {len(lattice):,} concepts"
        intents, extents = lattice.intents(shown), lattice.extents(shown)
        above = (intents.astype(np.float32) @ ~intents.T == 0) & (shown[:, None] != shown)
        if labels == "reduced":
            intents = intents & (above.T.astype(np.float32) @ intents == 0)
            extents = extents & (above.astype(np.float32) @ extents == 0)
        named = (
            [[names[at] for at in np.flatnonzero(row).tolist()] for row in flags]
            for names, flags in ((attributes, intents), (objects, extents))
        )
        return cls(shown.tolist(), next(named), next(named), above, remark, pictures or {})

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Pairs of boxes with none between them."""
        above = self.above.astype(np.float32)
        return [(int(a), int(b)) for a, b in np.argwhere(self.above & (above @ above == 0))]


def stored_diagrams(results: Results) -> Iterator[tuple[str, Diagram]]:
    """The first few of a step's diagrams, with captions."""
    return islice((pair for result in results for pair in _diagrams(result)), MOST_DIAGRAMS)


def _diagrams(result: Result) -> Iterator[tuple[str, Diagram]]:
    pictures, style = {}, result.parameters["labels"]
    if "thumbnail" in result:
        pictured = result.read("object")[result.read("pictured")]
        pictures = dict(zip(pictured, result.read("thumbnail"), strict=True))
    for stored in load_lattices(result):
        diagram = Diagram.of(
            stored.lattice,
            stored.objects.tolist(),
            stored.attributes.tolist(),
            labels=style,
            most=result.parameters["diagram_concepts"],
            stability=stored.stability,
            pictures=pictures,
        )
        least = result.attrs["min_support"]
        whose = describe({k: v for k, v in stored.labels.items() if (k, v) != ("region", ALL)})
        sentences = [
            f"Concept lattice{whose and f' of {whose}'}, with {style} labels",
            f"Only concepts with at least {least:,} objects" * bool(least),
            diagram.remark,
            "A concept has the attributes above it and the objects below it" * (style == "reduced"),
        ]
        yield " ".join(f"{sentence}." for sentence in sentences if sentence), diagram
