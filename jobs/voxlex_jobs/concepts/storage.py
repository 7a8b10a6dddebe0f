"""Lattices as stored arrays, and back. `kinds.LatticeKind` describes the arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Output, Unit
from voxlex.results import Result
from voxlex.store import Array, blocks
from voxlex_jobs.concepts.context import attribute_names
from voxlex_jobs.concepts.covers import Covers
from voxlex_jobs.concepts.enumeration import Concepts
from voxlex_jobs.concepts.lattice import ConceptLattice

#: The intents that are expanded and written at a time stay in the processor's cache.
CHUNK_BYTES = 2 << 20


def write_concepts(unit: Unit, lattices: Sequence[ConceptLattice], part: int, parts: int) -> None:
    """Write every `parts`-th chunk of intents and supports."""
    intent, support = _concept_arrays(unit, lattices)
    for region, lattice in enumerate(lattices):
        here = slice(region, region + 1)
        for span in blocks(intent.shape[1], intent.chunks[1])[part::parts]:
            intents = lattice.concepts.intents(span.start, span.stop)
            size = span.stop - span.start
            intent[here, span] = _pad(intents, (size, intent.shape[2]), 0)[None]
            support[here, span] = _pad(lattice.supports[span], (size,), -1)[None]


def lattice_output(
    unit: Unit,
    context: Result,
    lattices: Sequence[ConceptLattice],
    blocks_of_covers: Sequence[Sequence[Covers]],
    *,
    implications: bool,
) -> Output:
    """All else that a unit stores, one lattice for each of the context's regions."""
    covers = [Covers.join(own) for own in blocks_of_covers]
    intent, support = _concept_arrays(unit, lattices)
    arrays: dict[str, Any] = {"packed_intent": intent, "support": support}

    def add(name: str, dims: Sequence[str], each: Sequence[NDArray[Any]], fill: float) -> None:
        shape = tuple(np.max([values.shape for values in each], axis=0))
        arrays[name] = (("region", *dims), np.stack([_pad(values, shape, fill) for values in each]))

    add("packed_context", ["object", "word"], [own.context for own in lattices], 0)
    add("object_concept", ["object"], [own.object_concepts for own in lattices], -1)
    add("attribute_concept", ["attribute"], [own.attribute_concepts for own in lattices], -1)
    exact = [own.stability_is_exact for own in lattices]
    if covers:
        add("upper", ["edge"], [own.upper for own in covers], -1)
        add("lower", ["edge"], [own.lower for own in covers], -1)
    if covers or any(exact):
        bounds = [own.stability_bound for own in covers]
        bounds = bounds or [np.full(len(own), np.nan) for own in lattices]
        pairs = zip(lattices, bounds, strict=True)
        stability = [own.stability if own.stability_is_exact else bound for own, bound in pairs]
        add("stability", ["concept"], stability, np.nan)
    totals: dict[str, list[Any]] = {
        "concepts": [len(own) for own in lattices],
        "edges": [len(own.lower) for own in covers] or [np.nan] * len(lattices),
    }
    if implications:
        bases = [own.implications() for own in lattices]
        add("premise", ["implication", "attribute"], [basis[0] for basis in bases], False)
        add("conclusion", ["implication", "attribute"], [basis[1] for basis in bases], False)
        totals["implications"] = [len(basis[0]) for basis in bases]

    regions, widths = context.read("region"), [own.concepts.attributes for own in lattices]
    kinds = ["exact" if sure else "lower bound" if covers else "none" for sure in exact]
    return Output(
        arrays=arrays,
        coords={
            "region": regions,
            "object": context.read("object"),
            "attribute": np.array(attribute_names(context, max(widths)), object),
        },
        metrics={name: sum(values) for name, values in totals.items()},
        tables={
            "lattices": {"region": regions, "attributes": widths, **totals, "stability": kinds}
        },
    )


@dataclass(frozen=True)
class Stored:
    """One region's stored lattice. `lattice` gives extents, and whatever else was not stored."""

    labels: dict[str, Any]
    objects: NDArray[np.object_]
    attributes: NDArray[np.object_]
    lattice: ConceptLattice
    #: NaN if the lattice is large and has no covers.
    stability: NDArray[np.float64]


def load_lattices(result: Result) -> list[Stored]:
    """The lattice of each region: `load_lattices(workspace.results("lattice").one())`."""
    sizes, stored = result.manifest["tables"]["lattices"], []
    objects, attributes = result.read("object"), result.read("attribute")
    for region, name in enumerate(result.read("region")):
        count, width = (sizes[column]["values"][region] for column in ("concepts", "attributes"))
        here, words = slice(region, region + 1), slice(max(1, -(-width // 64)))
        own = {"region": here, "concept": slice(count)}
        intents = result.read("packed_intent", word=words, **own)[0]
        concepts = Concepts(result.read("support", **own)[0], intents, None, width)
        context = result.read("packed_context", region=here, word=words)[0]
        lattice = ConceptLattice(context, concepts, result.attrs["min_support"])
        known = "stability" in result
        stability = result.read("stability", **own)[0] if known else np.full(count, np.nan)
        labels = {**result.labels, "region": name}
        stored.append(Stored(labels, objects, attributes[:width], lattice, stability))
    return stored


def _concept_arrays(unit: Unit, lattices: Sequence[ConceptLattice]) -> tuple[Array, Array]:
    regions, concepts = len(lattices), max(map(len, lattices))
    words = max(lattice.context.shape[1] for lattice in lattices)
    rows = max(CHUNK_BYTES // (8 * words), 1024)
    shape, dims = (regions, concepts, words), ("region", "concept", "word")
    return (
        unit.array("packed_intent", dims, shape, np.uint64, chunks=(1, rows, words)),
        unit.array("support", dims[:2], shape[:2], np.int32, chunks=(1, rows)),
    )


def _pad(values: NDArray[Any], shape: tuple[int, ...], fill: float) -> NDArray[Any]:
    if values.shape == shape:
        return values
    padded = np.full(shape, fill, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded
