"""Many units' stores as one lazy xarray dataset.

Labels become leading dimensions, and every other dimension is joined by its coordinate. What a
unit does not have is NaN (or False, or empty text). Opening reads manifests and coordinates only.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, cast

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from voxlex.problems import InputError
from voxlex.results import Result, Results, describe
from voxlex.store import Store

BLOCK_BYTES = 64 << 20
#: A voxel's number means the same in two units only if these attributes agree.
GRID = ("shape", "affine", "space")
ABSENT = "n/a"


class CheckedStore(MemoryStore):
    """Lets zarr read a result. Left to itself, it gives fill values for a chunk that is lost."""

    def __init__(self, store: Store) -> None:
        super().__init__(read_only=True)
        self._source = store

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        # All of a process's arrays share zarr's one event loop, which a read must not hold up.
        return await asyncio.to_thread(
            self.get_sync, key, prototype=prototype, byte_range=byte_range
        )

    def get_sync(
        self,
        key: str,
        *,
        prototype: BufferPrototype | None = None,
        byte_range: ByteRequest | None = None,
    ) -> Buffer | None:
        assert byte_range is None, "a checksum is of a whole chunk, and no store here has shards"
        prototype = prototype or default_buffer_prototype()
        return prototype.buffer.from_bytes(self._source.get(key))


@dataclass
class Axis:
    """One joined dimension. `places` gives, by unit key, where on it the unit's entries go."""

    size: int
    labels: NDArray[Any] | None
    places: dict[str, NDArray[np.intp]]


@dataclass
class Stacked:
    """One variable, as an array that Dask can slice."""

    name: str
    #: The units that have the variable, by their position along the leading dimensions.
    units: dict[tuple[int, ...], Result]
    leading: dict[str, int]
    axes: dict[str, Axis]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.leading.values(), *(axis.size for axis in self.axes.values()))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, where: tuple[slice, ...]) -> NDArray[Any]:
        spans = [range(size)[part] for size, part in zip(self.shape, where, strict=True)]
        block = np.full([len(span) for span in spans], _filler(self.dtype), self.dtype)
        outer, inner = spans[: len(self.leading)], spans[len(self.leading) :]
        for at in product(*(range(len(span)) for span in outer)):
            if unit := self.units.get(tuple(span[n] for span, n in zip(outer, at, strict=True))):
                self._copy(unit, inner, block[cast("Any", (*at, ...))])
        return block

    def _copy(self, unit: Result, spans: list[range], block: NDArray[Any]) -> None:
        array = unit.array(self.name)
        sources, targets = {}, []
        for (dim, axis), span in zip(self.axes.items(), spans, strict=True):
            target = pd.Index(span).get_indexer(pd.Index(axis.places[unit.key]))
            sources[dim] = np.flatnonzero(target >= 0)
            targets.append(target[sources[dim]])
        if all(map(len, targets)):
            stored = zarr.open_array(CheckedStore(array.store), path=self.name, zarr_format=3)
            picks = tuple(_run(sources[dim]) if dim in sources else 0 for dim in array.dims)
            values = np.asarray(stored.oindex[picks] if picks else stored[...]).astype(self.dtype)
            if _scaled(attrs := array.attrs):
                values = values * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
            block[np.ix_(*targets)] = values


def _run(indices: NDArray[np.intp]) -> Any:
    """A slice where that is the same, since zarr reads slices much faster."""
    whole = indices[-1] - indices[0] == len(indices) - 1
    return slice(int(indices[0]), int(indices[-1]) + 1) if whole else indices


def _scaled(attrs: Any) -> bool:
    return "scale_factor" in attrs or "add_offset" in attrs


def _filler(dtype: np.dtype[Any]) -> Any:
    return {"f": np.nan, "O": ""}.get(dtype.kind, 0)


def stack_arrays(results: Results, drop: Sequence[str] = ()) -> xr.Dataset:
    _require_one_grid(results)
    names = dict.fromkeys(name for result in results for name in result.labels)
    leading = {n: _leading(results, n) for n in names}
    spots = {
        tuple(index.get_loc(result.labels.get(n, ABSENT)) for n, index in leading.items()): result
        for result in results
    }
    dims: dict[str, list[str]] = {}
    for result in results:
        for name, info in result.manifest["arrays"].items():
            if name not in drop and name not in leading:
                dims.setdefault(name, [dim for dim in info["dims"] if dim not in leading])
    axes = {dim: _axis(results, dim) for dim in {dim for each in dims.values() for dim in each}}
    coords: dict[str, Any] = {name: index.to_numpy() for name, index in leading.items()}
    coords |= {dim: axis.labels for dim, axis in axes.items() if axis.labels is not None}
    variables: dict[str, xr.Variable] = {}
    sizes = {name: len(index) for name, index in leading.items()}
    for name in [name for name in dims if name not in coords]:
        own = {dim: axes[dim] for dim in dims[name]}
        units: dict[Any, Result] = {spot: r for spot, r in spots.items() if name in r}
        is_coord = name in next(iter(units.values())).manifest["coords"]
        if is_coord and (merged := _merge(name, list(units.values()), own)) is not None:
            coords[name] = list(own), merged
        else:
            variable = _lazy(name, units, sizes, own)
            (coords if is_coord else variables)[name] = variable
    attrs = {k: v for k, v in results[0].attrs.items() if all(r.attrs.get(k) == v for r in results)}
    grid = {k: v for k, v in results[0].attrs.items() if k in GRID}
    return xr.Dataset(variables, coords, attrs | grid)


def _leading(results: Results, name: str) -> "pd.Index[Any]":
    """In the plan's order, except that run 1 comes first even if the first subject lacks it."""
    labels = list(dict.fromkeys(result.labels.get(name, ABSENT) for result in results))
    numbered = all(isinstance(label, str) and label.isdecimal() for label in labels)
    return pd.Index(sorted(labels, key=int) if numbered else labels)


def _require_one_grid(results: Results) -> None:
    def same(first: Any, second: Any) -> bool:
        if isinstance(first, list) and np.shape(first) == np.shape(second):
            return bool(np.allclose(first, second, atol=1e-3))
        return bool(first == second)

    first = results[0]
    if others := [
        r for r in results if not all(same(first.attrs.get(k), r.attrs.get(k)) for k in GRID)
    ]:
        raise InputError(
            f"In step {results.step!r}, {describe(others[0].labels)} "
            f"lies on another grid than {describe(first.labels)}. Open one subject at a time, "
            "with subject=... or --subject."
        )


def _signature(result: Result, name: str) -> tuple[Any, ...]:
    """Equal for equal arrays, so that the thousand copies of a coordinate are read once."""
    array = result.array(name)
    return array.shape, *(array.store.checksums[path] for path in array.chunk_paths())


def _axis(results: Results, dim: str) -> Axis:
    having = [result for result in results if dim in result.sizes]
    if not all(dim in result for result in having):
        size = max(result.sizes[dim] for result in having)
        positions = np.arange(size)
        return Axis(size, None, {r.key: positions[: r.sizes[dim]] for r in having})
    signatures = {result.key: _signature(result, dim) for result in having}
    distinct = {s: r.read(dim) for s, r in {signatures[r.key]: r for r in having}.items()}
    if len(distinct) == 1:
        (labels,) = distinct.values()
        positions = np.arange(len(labels))
        return Axis(len(labels), labels, dict.fromkeys(signatures, positions))
    labels = pd.unique(np.concatenate(list(distinct.values())))
    labels = labels if labels.dtype.kind == "O" else np.sort(labels)
    index = pd.Index(labels)
    places = {s: index.get_indexer(pd.Index(own)) for s, own in distinct.items()}
    return Axis(len(labels), labels, {key: places[s] for key, s in signatures.items()})


def _merge(name: str, units: list[Result], axes: dict[str, Axis]) -> NDArray[Any] | None:
    """A coordinate such as `i` along `voxel`, if all units agree on it."""
    dtype = units[0].array(name).dtype
    merged = np.full([axis.size for axis in axes.values()], _filler(dtype), dtype)
    seen = np.zeros(merged.shape, bool)
    distinct = {tuple(_signature(r, n) for n in (name, *axes) if n in r): r for r in units}
    for unit in distinct.values():
        at = np.ix_(*(axis.places[unit.key] for axis in axes.values()))
        values = unit.read(name).reshape(merged[at].shape)
        if np.any(seen[at] & (merged[at] != values) & (values == values)):
            return None
        merged[at], seen[at] = values, True
    return merged


def _lazy(
    name: str, units: dict[tuple[int, ...], Result], leading: dict[str, int], axes: dict[str, Axis]
) -> xr.Variable:
    infos = [unit.manifest["arrays"][name] for unit in units.values()]
    dtype = np.result_type(*{info["dtype"] for info in infos})
    shape = [axis.size for axis in axes.values()]
    cells = prod(leading.values()) * prod(shape)
    holes = sum(prod(info["shape"]) for info in infos) < cells
    if dtype.kind in "iu" and (holes or any(_scaled(info["attrs"]) for info in infos)):
        dtype = np.result_type(dtype, np.float32)
    chunks = [max(1, size) for size in shape]
    while prod(chunks) * dtype.itemsize > BLOCK_BYTES:
        chunks[chunks.index(max(chunks))] = -(-max(chunks) // 2)
    lazy = dask.array.from_array(
        Stacked(name, units, leading, axes, dtype),
        chunks=(*[1] * len(leading), *chunks),
        name=False,
        fancy=False,
        getitem=_get,
        meta=np.empty((0,) * (len(leading) + len(axes)), dtype),
    )
    attrs = {k: v for k, v in infos[0]["attrs"].items() if not _scaled([k])}
    return xr.Variable([*leading, *axes], lazy, attrs)


def _get(stacked: Stacked, where: tuple[slice, ...]) -> NDArray[Any]:
    return stacked[where]
