"""Stored contexts and lattices as tables and datasets."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from voxlex.results import Result, Results
from voxlex.store import blocks
from voxlex_jobs.concepts.bitsets import unpack
from voxlex_jobs.concepts.context import load_context
from voxlex_jobs.concepts.storage import Stored, load_lattices

#: The table lists extents while concepts × objects is at most this.
MOST_EXTENT_CELLS = 20_000_000


def context_tables(results: Results, *, most: int | None = None) -> dict[str, pd.DataFrame]:
    """Of each context, the first `most` objects."""
    frames = []
    for result in results:
        for region, name in enumerate(result.read("region")):
            context = load_context(result, region)
            objects, attributes = context.present[:most].shape
            # Labels become pandas' strings before they are repeated, not once for each cell.
            cells = {
                "region": pd.Index([name], dtype=str).repeat(objects * attributes),
                "object": pd.Index(context.objects[:most], dtype=str).repeat(attributes),
                "attribute": pd.Index(context.attributes, dtype=str).take(
                    np.tile(np.arange(attributes), objects)
                ),
                "present": context.present[:most].ravel(),
            }
            frames.append(pd.DataFrame({"subject": None, **result.labels, **cells}))
    return {"context": pd.concat(frames, ignore_index=True)}


def lattice_tables(results: Results, *, most: int | None = None) -> dict[str, pd.DataFrame]:
    """Of each lattice, the first `most` concepts, covers and implications."""
    frames = defaultdict(list)
    for result in results:
        for region, stored in enumerate(load_lattices(result)):
            for name, columns in _columns(result, region, stored, most).items():
                frames[name].append(pd.DataFrame({**stored.labels, **columns}))
    return {name: pd.concat(own, ignore_index=True) for name, own in frames.items()}


def _columns(
    result: Result, region: int, stored: Stored, most: int | None
) -> dict[str, dict[str, object]]:
    lattice, here = stored.lattice, slice(region, region + 1)
    count = min(len(lattice), most or len(lattice))
    spans = blocks(count, 2**24 // (len(stored.attributes) + 1) + 1)
    concepts: dict[str, object] = {
        "concept": np.arange(count),
        "support": lattice.supports[:count],
        "stability": stored.stability[:count],
        "intent": [
            text for span in spans for text in _lists(lattice.intents(span), stored.attributes)
        ],
    }
    if len(lattice) * len(stored.objects) <= MOST_EXTENT_CELLS:
        concepts["extent"] = _lists(lattice.extents(slice(count)), stored.objects)
    for side, names in (("attribute", stored.attributes), ("object", stored.objects)):
        introduced, column = defaultdict(list), np.full(count, "", object)
        for name, concept in zip(
            names, result.read(f"{side}_concept", region=here)[0], strict=False
        ):
            if 0 <= concept < count:
                introduced[concept].append(name)
        column[list(introduced)] = [", ".join(own) for own in introduced.values()]
        concepts[f"own_{side}s"] = column

    tables = {"concepts": concepts}
    if "upper" in result:
        ends = {
            end: result.read(end, region=here, edge=slice(most))[0] for end in ("upper", "lower")
        }
        tables["covers"] = {end: numbers[numbers >= 0] for end, numbers in ends.items()}
    if "premise" in result:
        first = {"region": here, "implication": slice(most)}
        sides = {side: result.read(side, **first)[0] for side in ("premise", "conclusion")}
        used = sides["conclusion"].any(axis=1)
        tables["implications"] = {
            s: _lists(flags[used], stored.attributes) for s, flags in sides.items()
        }
    return tables


def _lists(flags: NDArray[np.bool_], names: NDArray[np.object_]) -> list[str]:
    """Each row's names, with commas between them."""
    rows, columns = np.divmod(np.flatnonzero(flags), max(flags.shape[1], 1))
    words, starts = names[columns].tolist(), np.searchsorted(rows, np.arange(len(flags) + 1))
    return [", ".join(words[start:stop]) for start, stop in pairwise(starts.tolist())]


def with_intents(results: Results) -> xr.Dataset:
    """The stored arrays, with lazy booleans in place of packed intents."""
    import dask.array as da

    from voxlex.stack import ABSENT

    dataset = results.dataset(drop=("packed_intent", "packed_context"))
    leading = [str(name) for name in dataset["support"].dims if name not in ("region", "concept")]
    shape = tuple(dataset.sizes[dim] for dim in ("region", "concept", "attribute"))
    units = {tuple(r.labels.get(name, ABSENT) for name in leading): r for r in results}
    axes = [dataset[name].to_numpy().tolist() for name in (*leading, "region", "attribute")]

    def read(block_info: dict[None, dict[str, list[tuple[int, int]]]]) -> NDArray[np.bool_]:
        *outer, (region, _), (start, stop), _ = block_info[None]["array-location"]
        block = np.zeros((stop - start, shape[2]), np.bool_)
        result = units.get(tuple(axis[at] for axis, (at, _) in zip(axes, outer, strict=False)))
        if result and axes[-2][region] in (own := result.read("region").tolist()):
            at, names = own.index(axes[-2][region]), result.read("attribute")
            packed = result.read(
                "packed_intent", region=slice(at, at + 1), concept=slice(start, stop)
            )
            columns = pd.Index(axes[-1]).get_indexer(pd.Index(names))
            block[: packed.shape[1], columns] = unpack(packed[0], len(names))
        return block.reshape(*[1] * (len(leading) + 1), *block.shape)

    rows = tuple(span.stop - span.start for span in blocks(shape[1], 2**26 // (shape[2] + 1) + 1))
    chunks = (*((1,) * len(axis) for axis in axes[:-1]), rows, (shape[2],))
    intent = da.map_blocks(
        read, chunks=chunks, dtype=np.bool_, meta=np.empty((0,) * len(chunks), np.bool_)
    )
    return dataset.assign(intent=((*leading, "region", "concept", "attribute"), intent))
