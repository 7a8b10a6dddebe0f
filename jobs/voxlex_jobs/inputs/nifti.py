"""Open a NIfTI-1, NIfTI-2 or Analyze image safely.

`open_image` reads only the header, and refuses one that claims more than the limits or than its
file can hold. Values are streamed a few volumes at a time, and are what nibabel would read.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex_jobs.inputs.entities import stem
from voxlex_jobs.inputs.files import damaged, format_of, open_bytes
from voxlex_jobs.inputs.grids import UNKNOWN, Grid, match_volume

#: A 0.4 mm whole-head volume has 100 million voxels.
MAX_VOXELS = 2**27
MAX_VOLUMES = 100_000
MAX_IMAGE_BYTES = 2**37
# Header extensions lie before the data. Deflate cannot shrink anything more than 1,032 times.
_MAX_OFFSET = 2**28
_DEFLATE = 1040
_MILLIMETRES = {1: 1000.0, 3: 0.001}


@dataclass(frozen=True, eq=False)
class Image:
    """An image whose nibabel `header` has been checked and whose values are still on disk.

    Values are `stored * slope + intercept`. They start `offset` bytes into `data_path`, which is
    `path` itself except in an `.img`/`.hdr` pair.
    """

    path: Path
    data_path: Path
    header: Any
    grid: Grid
    volumes: int
    dtype: np.dtype[Any]
    offset: int
    slope: float
    intercept: float

    def stored(self, *, step: int = 8) -> Iterator[NDArray[Any]]:
        """All volumes as stored, `step` at a time: (volumes, voxels), in the file's F order.

        `file_order` gives the columns of a set of voxels.
        """
        with open_bytes(self.data_path) as stream:
            stream.seek(self.offset)
            for start in range(0, self.volumes, step):
                yield self._read(stream, start, min(step, self.volumes - start))
            stream.read(1)  # At its end a gzip checks its CRC.

    def file_order(self, voxels: NDArray[np.integer[Any]]) -> NDArray[np.intp]:
        """Where voxels, given by their C-order index, lie in a stored volume."""
        shape = self.grid.shape
        return np.asarray(np.ravel_multi_index(np.unravel_index(voxels, shape), shape, order="F"))

    def read(self, volumes: Sequence[int]) -> Iterator[NDArray[Any]]:
        """The values of the given volumes, one (x, y, z) array at a time. Give them in order."""
        with open_bytes(self.data_path) as stream:
            for index in volumes:
                stream.seek(self.offset + index * self.grid.size * self.dtype.itemsize)
                values = self._read(stream, index, 1).reshape(self.grid.shape, order="F")
                scaled = (self.slope, self.intercept) != (1, 0)
                yield values.astype(np.float64) * self.slope + self.intercept if scaled else values
            stream.read(1)

    def volume(self) -> NDArray[Any]:
        """The values of an image that must be a single volume, such as a mask or an atlas."""
        if self.volumes != 1:
            raise InputError(
                f"{self.path} has {self.volumes:,} volumes, where one is needed. "
                "Give a 3D mask or label image, not a time series or a probabilistic atlas.",
                topic="image shape",
            )
        (values,) = self.read([0])
        return values

    def _read(self, stream: BinaryIO, start: int, count: int) -> NDArray[Any]:
        size = self.grid.size * self.dtype.itemsize
        data = stream.read(count * size)
        if len(data) < count * size:
            whole = start + len(data) // size
            raise damaged(self.data_path, f"it ends after {whole} of {self.volumes} volumes")
        values = np.frombuffer(data, self.dtype).reshape(count, -1)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def image_files(path: Path) -> list[Path]:
    """The files of an image, header first: one, or both of an `.img`/`.hdr` pair."""
    extension = format_of(path)
    if extension not in (".img", ".hdr"):
        return [path]
    cut = path.name.lower().rindex(extension)
    name, ending = path.name[:cut], path.name[cut + 4 :]
    halves = (".HDR", ".IMG") if path.name[cut : cut + 4].isupper() else (".hdr", ".img")
    return [path.with_name(name + half + ending) for half in halves]


def other_half(path: Path, *, role: str) -> dict[str, Path]:
    """For a unit's `reads`: the other file of a pair, whose content belongs in the key too."""
    return {f"{role}.pair": file for file in image_files(path) if file != path}


def open_image(path: Path, *, space: str | None = None) -> Image:
    """Read and check an image's header. `space` is the name to give its grid.

    The header's own sform code is not taken as a space: tools set it to MNI on native images.
    """
    if format_of(path) not in (".nii", ".img", ".hdr"):
        raise InputError(
            f"{path} is not named like a NIfTI image. Give a .nii, .nii.gz or .img/.hdr file.",
            topic="file format",
        )
    files = image_files(path)
    header = _read_header(files[0], pair=len(files) == 2)
    try:
        shape = [int(n) for n in header.get_data_shape()]
        dtype, offset = header.get_data_dtype(), header.get_data_offset()
        slope, intercept = header.get_slope_inter()
        affine = np.array(header.get_best_affine(), dtype=np.float64)
    except Exception as error:  # nibabel raises its own, KeyError, ValueError and OverflowError.
        raise damaged(files[0], f"bad header: {error}") from None
    if "xyzt_units" in header:
        affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    elif path.with_name(f"{stem(path)}.mat").exists():
        raise InputError(
            f"{path} is an Analyze image whose position is in a .mat file, as SPM2 wrote them. "
            "Convert it to NIfTI, for example with nibabel's nib-convert.",
            topic="image position",
        )
    if not shape or min(shape) < 1 or not 0 <= offset <= _MAX_OFFSET:
        raise damaged(files[0], f"its header gives the shape {shape} and data offset {offset}")
    x, y, z = [*shape, 1, 1][:3]
    grid = Grid((x, y, z), affine, space or UNKNOWN)
    volumes = math.prod(shape[3:])
    scaling = (1.0, 0.0) if slope is None else (float(slope), float(intercept or 0))
    image = Image(path, files[-1], header, grid, volumes, dtype, offset, *scaling)
    _check(image, shape)
    return image


def read_mask(path: Path, target: Grid) -> NDArray[np.bool_]:
    """A mask on any grid as a flat array over `target`: true where it is neither 0 nor NaN."""
    image = open_image(path)
    volume = image.volume()
    return match_volume((volume != 0) & ~np.isnan(volume), image.grid, target, name=str(path))


def _read_header(path: Path, *, pair: bool) -> Any:
    import nibabel as nib

    with open_bytes(path) as stream:
        block = stream.read(540)
    # Parsed from its fixed part alone, since an extension may claim any length.
    kinds: list[Any] = [nib.Nifti1Header, nib.Nifti2Header]
    if pair:
        kinds = [nib.nifti1.Nifti1PairHeader, nib.nifti2.Nifti2PairHeader, nib.Spm2AnalyzeHeader]
    for kind in kinds:
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            # nifti1.h: in a .nii file, a smaller offset means that the data follow the header.
            if not pair and header["vox_offset"] < kind.single_vox_offset:
                header["vox_offset"] = kind.single_vox_offset
            try:
                header.check_fix(logger=_Silent(), error_level=40)
            except Exception as error:
                raise damaged(path, f"bad header: {error}") from None
            return header
    raise damaged(path, "it does not start with a NIfTI header")


class _Silent:
    def log(self, level: int, message: str) -> None:
        """nibabel would print each repair to a header on standard error."""


def _check(image: Image, shape: list[int]) -> None:
    path, grid = image.path, image.grid
    size = grid.size * image.volumes * image.dtype.itemsize
    if grid.size > MAX_VOXELS or image.volumes > MAX_VOLUMES or size > MAX_IMAGE_BYTES:
        raise InputError(
            f"{path}: the header claims {' × '.join(map(str, shape))} values, {size / 1e9:,.1f} "
            f"GB. The limits are {MAX_VOXELS:,} voxels, {MAX_VOLUMES:,} volumes and "
            f"{MAX_IMAGE_BYTES // 2**30} GiB. Check the header, or crop or split the image.",
            topic="limit",
        )
    if image.dtype.kind not in "iuf" or sum(n > 1 for n in shape[3:]) > 1:
        raise InputError(
            f"{path} holds {image.dtype} values in {len(shape)} dimensions. "
            "Give a 3D or 4D image of real numbers.",
            topic="image shape",
        )
    if not np.isfinite(grid.affine).all() or not grid.voxel_volume > 1e-12:
        raise InputError(
            f"{path}: the header's affine does not place the voxels in space. "
            "Set its sform or qform, or export the image again.",
            topic="image position",
        )
    with open_bytes(image.data_path):
        held = image.data_path.stat().st_size
    if held * (_DEFLATE if image.data_path.suffix.lower() == ".gz" else 1) < image.offset + size:
        raise damaged(image.data_path, f"its {held:,} bytes cannot hold {size:,} bytes of values")
