"""Which voxels of a run are kept, and streaming them out of its image."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from voxlex.problems import InputError, note, some
from voxlex.scratch import scratch
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.inputs.nifti import Image, image_files, read_mask

#: The most of a run that is held at once. A longer run is stored in several chunks along time.
SLAB_BYTES = 48 << 20
#: Volumes are inflated about this many bytes at a time, so that they are masked while in cache.
BATCH_BYTES = 1 << 20
#: Larger masks are not compared while planning.
_SMALL_MASK_BYTES = 2 << 20


def distinct_masks(paths: Iterable[Path]) -> dict[Path, str]:
    """A name for each mask that its byte-for-byte copies share.

    A run depends on the masks of all its subject's runs. Leaving copies out means that a new run
    with the usual mask leaves the other runs' results valid.
    """
    names = {}
    for path in paths:
        names[path] = path.name
        try:
            if len(image_files(path)) == 1 and 0 < path.stat().st_size <= _SMALL_MASK_BYTES:
                names[path] = xxh3_128_hexdigest(path.read_bytes())
        except OSError:
            pass  # Whoever opens it as an image says what is wrong.
    return names


def common_voxels(image: Image, masks: Sequence[Path]) -> NDArray[np.intp]:
    """The voxels inside all of `masks`, of which the first is the run's own; without any, all."""
    grid = image.grid
    if not masks:
        note(
            "no mask",
            f"{image.path} has no brain mask, so all of its {grid.size:,} voxels were kept. "
            "Set `mask` to leave out those outside the brain.",
        )
        return np.arange(grid.size)
    packed = [_packed_mask(path, _stamp(path), grid.shape, grid.affine.tobytes()) for path in masks]
    voxels = np.flatnonzero(np.unpackbits(np.bitwise_and.reduce(packed)).view(bool))
    if not len(voxels):
        raise InputError(
            f"The masks of this subject's runs have no voxel in common: {some(masks, 3)}. "
            "Exclude the run whose mask is wrong, or set `mask`.",
            topic="masks differ",
        )
    if len(voxels) < (own := int(np.bitwise_count(packed[0]).sum())):
        note(
            "masks differ",
            f"{masks[0]}: {own - len(voxels):,} of its {own:,} voxels ({1 - len(voxels) / own:.1%})"
            " are not in the masks of all the subject's runs. Their intersection was kept.",
        )
    return voxels


def slab_volumes(image: Image, voxels: int) -> int:
    """How many volumes to hold at once: all, or else an equal share that fits `SLAB_BYTES`."""
    most = max(1, SLAB_BYTES // (voxels * image.dtype.itemsize))
    return -(-image.volumes // -(-image.volumes // most))


def masked_slabs(
    image: Image, voxels: NDArray[np.intp], *, volumes: int
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """The stored values of `voxels` as (time, voxel) slabs of `volumes`, each with its place.

    The file is read once, as one stream. A slab lasts only until the next is asked for.
    """
    order = image.file_order(voxels)
    step = max(1, BATCH_BYTES // (image.grid.size * image.dtype.itemsize))
    done = 0
    with scratch((volumes, len(voxels)), image.dtype.newbyteorder("=")) as slab:
        for batch in image.stored(step=step):
            while len(batch):
                row = done % volumes
                part, batch = batch[: volumes - row], batch[volumes - row :]
                np.take(part, order, axis=1, out=slab[row : row + len(part)], mode="wrap")
                done += len(part)
                if done % volumes == 0 or done == image.volumes:
                    filled = row + len(part)
                    yield slice(done - filled, done), slab[:filled]


def _stamp(path: Path) -> tuple[tuple[int, int, int], ...]:
    found = [file.stat() for file in image_files(path) if file.exists()]
    return tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in found)


@lru_cache(maxsize=128)
def _packed_mask(
    path: Path, stamp: object, shape: tuple[int, int, int], affine: bytes
) -> NDArray[np.uint8]:
    """Each of a subject's runs needs all its masks, so they are remembered, at a bit a voxel."""
    return np.packbits(read_mask(path, Grid(shape, np.frombuffer(affine).reshape(4, 4))))
