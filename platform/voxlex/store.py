"""Zarr v3 arrays whose every chunk is checked against the result's manifest.

Jobs read and write chunks through numcodecs, in their own thread. zarr-python passes each array
through one shared event loop, which holds the GIL for about 30 ms a unit. The stores are
ordinary all the same, and `voxlex.stack` opens them for users through zarr-python.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_hexdigest

from voxlex_catalog.errors import DamagedError
from voxlex_catalog.manifest import ArrayInfo
from voxlex_catalog.storage import Storage

VOXEL_CHUNK = 4096
CHUNK_BYTES = 16 << 20

#: The checksum and size of each file that the running task has written.
written: ContextVar[dict[str, tuple[str, int]]] = ContextVar("written")


@dataclass(frozen=True)
class Store:
    """One Zarr group: a draft being written, or a result with its checksums."""

    storage: Storage
    folder: str
    checksums: Mapping[str, str] = field(default_factory=dict)

    def put(self, path: str, data: bytes) -> None:
        self.storage.write(f"{self.folder}/{path}", data)
        written.get()[path] = xxh3_64_hexdigest(data), len(data)

    def get(self, path: str) -> bytes:
        try:
            data = self.storage.read(f"{self.folder}/{path}")
            if xxh3_64_hexdigest(data) == self.checksums[path]:
                return data
        except FileNotFoundError:
            pass
        raise DamagedError(f"{self.storage.url}/{self.folder}/{path}")

    def describe(self, path: str, node: str, **metadata: Any) -> None:
        document = {"zarr_format": 3, "node_type": node, **metadata}
        self.put(f"{path}zarr.json", json.dumps(document, allow_nan=False).encode())


@dataclass(frozen=True)
class Array:
    """A stored array, indexed by slices. Any task may write whole chunks of a draft's array."""

    store: Store
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    attrs: Mapping[str, Any]
    compress: bool = True

    @classmethod
    def new(
        cls,
        store: Store,
        name: str,
        dims: Sequence[str],
        shape: Sequence[int],
        dtype: np.dtype[Any],
        chunks: Sequence[int] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> "Array":
        if len(dims) != len(shape):
            raise ValueError(f"{name} has the dimensions {dims} but the shape {shape}")
        dtype = np.dtype(object) if dtype.kind in "UOT" else dtype.newbyteorder("<")
        sizes = tuple(int(size) for size in shape)
        chunks = chunks or default_chunks(dims, sizes, dtype.itemsize)
        chunks = tuple(max(1, int(min(pair))) for pair in zip(chunks, sizes, strict=True))
        return cls(store, name, tuple(dims), sizes, dtype, chunks, attrs or {})

    @classmethod
    def stored(cls, store: Store, name: str, info: ArrayInfo) -> "Array":
        dims, shape, chunks = tuple(info["dims"]), tuple(info["shape"]), tuple(info["chunks"])
        return cls(store, name, dims, shape, np.dtype(info["dtype"]), chunks, info["attrs"])

    def cut(self, length: int) -> "Array":
        """The first rows, for an array whose length was only bounded when writing began."""
        return replace(self, shape=(length, *self.shape[1:]))

    def __setitem__(self, where: slice | tuple[slice, ...], values: ArrayLike) -> None:
        """Write whole chunks. Only the chunk that ends the array, or its `cut`, may be short."""
        region = self._region(where)
        for span, size, end in zip(region, self.chunks, self.shape, strict=True):
            if span.start % size or (span.stop % size and span.stop != end):
                raise ValueError(f"{self.name}{region} is not whole chunks of {self.chunks}")
        block = np.asarray(values)
        if block.shape != tuple(len(span) for span in region):
            raise ValueError(f"{self.name}{region} cannot hold the shape {block.shape}")
        for path, in_chunk, in_block in self._pieces(region):
            chunk = np.asarray(block[in_block], self.dtype, order="C")
            if chunk.shape != self.chunks:
                whole = np.full(self.chunks, "" if self._text else 0, self.dtype)
                whole[in_chunk] = chunk
                chunk = whole
            self.store.put(path, self._encode(chunk.reshape(-1)))

    def __getitem__(self, where: slice | tuple[slice, ...]) -> NDArray[Any]:
        region = self._region(where)
        block = np.empty([len(span) for span in region], self.dtype)
        for path, in_chunk, in_block in self._pieces(region):
            data = self.store.get(path)
            if block.shape == self.chunks == block[in_block].shape and not self._text:
                self._blosc.decode(data, out=block.reshape(-1))
            else:
                block[in_block] = self._decode(data).reshape(self.chunks)[in_chunk]
        return block

    def chunk_paths(self) -> list[str]:
        return [path for path, _, _ in self._pieces(self._region(()))]

    def seal(self, attrs: Mapping[str, Any]) -> ArrayInfo:
        """Write the array's Zarr metadata, and give its entry in the manifest."""
        encoding = {"name": "bytes", "configuration": {"endian": "little"}}
        blosc = {"cname": "lz4", "clevel": int(self.compress), "shuffle": "bitshuffle"}
        sizes = {"typesize": self.dtype.itemsize, "blocksize": 0}
        fill = {"O": "", "f": "NaN", "b": False}.get(self.dtype.kind, 0)
        self.store.describe(
            f"{self.name}/",
            "array",
            shape=self.shape,
            data_type="string" if self._text else self.dtype.name,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
            fill_value=fill,
            codecs=[
                {"name": "vlen-utf8", "configuration": {}} if self._text else encoding,
                {"name": "blosc", "configuration": blosc | sizes},
            ],
            attributes=attrs,
            dimension_names=self.dims,
        )
        return ArrayInfo(
            dims=list(self.dims),
            shape=list(self.shape),
            dtype=self.dtype.name,
            chunks=list(self.chunks),
            attrs=dict(attrs),
        )

    @property
    def _text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def _blosc(self) -> Any:
        from numcodecs import Blosc

        return Blosc("lz4", clevel=int(self.compress), shuffle=Blosc.BITSHUFFLE)

    def _encode(self, flat: NDArray[Any]) -> bytes:
        from numcodecs import VLenUTF8

        return bytes(self._blosc.encode(VLenUTF8().encode(flat) if self._text else flat))

    def _decode(self, data: bytes) -> NDArray[Any]:
        from numcodecs import VLenUTF8

        raw = self._blosc.decode(data)
        return np.asarray(VLenUTF8().decode(raw)) if self._text else np.frombuffer(raw, self.dtype)

    def _region(self, where: slice | tuple[slice, ...]) -> list[range]:
        slices = where if isinstance(where, tuple) else (where,)
        slices += (slice(None),) * (len(self.shape) - len(slices))
        region = [range(size)[part] for size, part in zip(self.shape, slices, strict=True)]
        if not all(isinstance(span, range) and span.step == 1 for span in region):
            raise IndexError(f"{self.name} is indexed by slices with a step of 1, not by {where}")
        return region

    def _pieces(
        self, region: list[range]
    ) -> Iterator[tuple[str, tuple[slice, ...], tuple[slice, ...]]]:
        """Each chunk that a region touches, with their overlap as seen from either."""
        axes = [list(_overlaps(*pair)) for pair in zip(region, self.chunks, strict=True)]
        for piece in product(*axes):
            path = ".".join([f"{self.name}/c", *(str(axis[0]) for axis in piece)])
            yield path, tuple(axis[1] for axis in piece), tuple(axis[2] for axis in piece)


def _overlaps(span: range, size: int) -> Iterator[tuple[int, slice, slice]]:
    if span:
        for number in range(span.start // size, (span.stop - 1) // size + 1):
            first = number * size
            low, high = max(span.start, first), min(span.stop, first + size)
            yield (
                number,
                slice(low - first, high - first),
                slice(low - span.start, high - span.start),
            )


def default_chunks(dims: Sequence[str], shape: Sequence[int], itemsize: int) -> list[int]:
    """Blocks of voxels that hold all else whole, halved along the longest axis while large."""
    chunks = list(shape)
    if "voxel" in dims and prod(shape) > 8 * shape[dims.index("voxel")]:
        chunks[dims.index("voxel")] = min(VOXEL_CHUNK, shape[dims.index("voxel")])
    while prod(chunks) * itemsize > CHUNK_BYTES:
        longest = chunks.index(max(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return chunks


def blocks(length: int, size: int) -> list[slice]:
    """Consecutive slices of `size` that cover `length`: work is split by the data's shape alone."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
