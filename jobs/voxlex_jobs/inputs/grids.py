"""Voxel grids, and the one way that two of them are matched: in world coordinates.

Everywhere in voxlex a voxel is its C-order flat index into a grid.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError

#: The space of data for which none was declared.
UNKNOWN = "unknown"
#: Two images hardly overlap below this share of the smaller one's volume.
MIN_OVERLAP = 0.2

_NATIVE = frozenset(
    {UNKNOWN, "", "native", "scanner", "individual", "orig", "anat", "func", "t1w", "t2w"}
    | {"boldref", "sbref", "run", "fsnative", "subject"}
)
# A point midway between two voxels goes to the one further right, forward and up, however the
# image's axes are stored. In mm: above the error of a float32 affine, far below any voxel's size.
_NUDGE = np.array([1.1e-3, 1.3e-3, 1.7e-3])


@dataclass(frozen=True, eq=False)
class Grid:
    """An image's `shape`, its (4, 4) `affine` from indices to mm, and the name of its `space`."""

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]
    space: str = UNKNOWN

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "Grid":
        """The grid of a stored result. Only results whose attrs hold an `affine` have one."""
        if "affine" not in attrs:
            raise InputError(
                "These data have no voxel positions, since they were read from tables. "
                "Use data from read.bids, read.betas or read.mitchell.",
                topic="no voxel positions",
            )
        x, y, z = map(int, attrs["shape"])
        affine = np.array(attrs["affine"], dtype=np.float64).reshape(4, 4)
        return cls((x, y, z), affine, attrs.get("space") or UNKNOWN)

    def attrs(self) -> dict[str, Any]:
        """`affine`, `shape` and `space` as plain JSON values."""
        shape = [int(n) for n in self.shape]
        return {"affine": self.affine.tolist(), "shape": shape, "space": self.space}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def voxel_volume(self) -> float:
        """In mm³."""
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    def same_as(self, other: "Grid") -> bool:
        """Whether a flat index means the same place in both, to within a header's rounding."""
        close = np.allclose(self.affine, other.affine, rtol=0, atol=1e-3)
        return close and tuple(self.shape) == tuple(other.shape)

    def same_lattice(self, other: "Grid") -> bool:
        """Whether `other` is this grid flipped, transposed, cropped or padded, in one space."""
        step = np.linalg.solve(self.affine, other.affine)[:3]
        whole = np.rint(step)
        permutes = all((np.abs(whole[:, :3]).sum(axis=axis) == 1).all() for axis in (0, 1))
        drift = np.abs(step - whole) @ [*other.shape, 1]  # in voxels, at the far corner
        return permutes and bool(drift.max() < 0.01) and same_space(self.space, other.space)

    def same_voxels(self, other: "Grid") -> bool:
        """Whether two grids differ at most in the order and direction of their axes."""
        if self.size != other.size or not self.same_lattice(other):
            return False
        return bool((self.locate(other.world([0, other.size - 1])) >= 0).all())

    def indices(self, voxels: ArrayLike) -> NDArray[np.intp]:
        """The 0-based (i, j, k) of voxels, (n, 3)."""
        return np.stack(np.unravel_index(np.asarray(voxels, dtype=np.intp), self.shape), axis=-1)

    def coords(self, voxels: ArrayLike) -> dict[str, NDArray[np.int32]]:
        """`i`, `j` and `k`, to be stored along `voxel`."""
        return dict(zip("ijk", self.indices(voxels).T.astype(np.int32, order="C"), strict=True))

    def world(self, voxels: ArrayLike) -> NDArray[np.float64]:
        """The centres of voxels in mm, (n, 3)."""
        return self.indices(voxels) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def locate(self, points: ArrayLike) -> NDArray[np.intp]:
        """The voxel that holds each of (n, 3) points in mm, or −1 outside the grid."""
        inverse = np.linalg.inv(self.affine)
        nearest = np.rint((np.asarray(points) + _NUDGE) @ inverse[:3, :3].T + inverse[:3, 3])
        inside = ((nearest >= 0) & (nearest < self.shape)).all(axis=1)
        voxels = np.full(len(nearest), -1, dtype=np.intp)
        voxels[inside] = np.ravel_multi_index(tuple(nearest[inside].astype(np.intp).T), self.shape)
        return voxels


def resample(
    volume: NDArray[Any], source: Grid, target: Grid, voxels: ArrayLike | None = None
) -> NDArray[Any]:
    """The values of `volume`, which lies on `source`, at `voxels` of `target` (by default all).

    Nearest neighbour in world coordinates, and zero outside `source`. The result is flat, and
    may be a view of `volume`.
    """
    flat, same = volume.reshape(-1), source.same_as(target)
    if same and voxels is None:
        return flat
    wanted = np.arange(target.size) if voxels is None else np.asarray(voxels, dtype=np.intp)
    if same:
        return flat[wanted]
    values = np.zeros(len(wanted), dtype=volume.dtype)
    for start in range(0, len(wanted), 2**18):  # Blocks keep the coordinates small.
        found = source.locate(target.world(wanted[start : start + 2**18]))
        values[start : start + len(found)][found >= 0] = flat[found[found >= 0]]
    return values


def match_volume(
    volume: NDArray[Any], source: Grid, target: Grid, voxels: ArrayLike | None = None, *, name: str
) -> NDArray[Any]:
    """`resample` for a mask or atlas called `name`, which is refused if it hardly overlaps.

    Overlap is the shared volume over the smaller of the two, so that a small mask inside the
    data and a thin slab inside an atlas both pass.
    """
    values = resample(volume, source, target, voxels)
    own = np.flatnonzero(volume)
    overlap = int(np.count_nonzero(values)) / max(len(values), 1)
    if overlap < MIN_OVERLAP and len(own):
        # Seen from the other side: how much of the mask lies in the data.
        found = target.locate(source.world(own[:: len(own) // 100_000 + 1]))
        inside = found >= 0 if voxels is None else np.isin(found, voxels)
        overlap = max(overlap, float(inside.mean())) if values.any() else 0.0
    if overlap < MIN_OVERLAP:
        cause = f"hardly overlaps the data ({overlap:.0%})" if len(own) else "is zero everywhere"
        raise InputError(
            f"{name} {cause}. Check that both are in the same space, and that their headers "
            "give the right position.",
            topic="no overlap",
        )
    return values


def is_template(space: str | None) -> bool:
    """Whether a space is shared between subjects: any that is named and is not a native one."""
    return (space or UNKNOWN).lower() not in _NATIVE


def same_space(first: str | None, second: str | None) -> bool:
    """Whether positions in one space mean the same in the other.

    The adult MNI templates, SPM's among them, agree to a few mm and count as one.
    """
    return _family(first) == _family(second)


def require_template(space: str | None, *, purpose: str) -> None:
    """Refuse data in a native or unknown space. `purpose` is such as "A group map"."""
    if not is_template(space):
        raise InputError(
            f"{purpose} needs data in a template space, but the space of these is "
            f"{space or UNKNOWN!r}. Such images overlap a template well enough to give wrong "
            'regions silently. If they are normalised, declare it with `space = "MNI"` in the '
            "step that reads them; otherwise normalise them first.",
            topic="space",
        )


def require_same_space(atlas: str, data: str | None, *, name: str) -> None:
    """Refuse to lay the atlas called `name` over data in another space."""
    if is_template(atlas):
        require_template(data, purpose=f"{name}, which is in {atlas} space,")
    if not same_space(atlas, data):
        raise InputError(
            f"{name} is in {atlas} space and the data are in {data} space. Use an atlas in the "
            "data's space, and declare that with `space` in its read.atlas step.",
            topic="space",
        )


def _family(space: str | None) -> str:
    name = (space or UNKNOWN).lower()
    if name in _NATIVE:
        return "native"
    adult = name.startswith(("mni152", "mni305", "mnicolin", "icbm", "ixi549"))
    return "mni" if adult else name
