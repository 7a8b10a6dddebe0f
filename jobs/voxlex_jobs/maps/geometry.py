"""Which of a mask's voxels lie near each other."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: Steps to the voxels that share a face, and to those that share a face, an edge or a corner.
FACES = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
AROUND = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


class Neighbourhood:
    """Finds the voxels at fixed `steps` (step, 3) from each of the voxels at `ijk` (voxel, 3)."""

    def __init__(self, ijk: ArrayLike, steps: ArrayLike) -> None:
        ijk, steps = np.asarray(ijk, dtype=np.intp), np.asarray(steps, dtype=np.intp)
        margin = np.abs(steps).max(axis=0)
        inside = ijk - ijk.min(axis=0) + margin
        shape = inside.max(axis=0) + margin + 1
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        #: Each voxel's cell in a padded box, and what each step adds to a cell.
        self.cells, self.offsets = inside @ strides, steps @ strides
        #: The voxel in each cell, or −1.
        self.voxel_at = np.full(shape.prod(), -1, np.int32)
        self.voxel_at[self.cells] = np.arange(len(ijk))

    def table(self, voxels: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.int32]:
        """(voxel, step): the voxel that each step leads to, or −1."""
        return np.asarray(self.voxel_at.take(self.cells[voxels, None] + self.offsets))


def sphere_steps(affine: ArrayLike, radius_mm: float, ijk: ArrayLike) -> NDArray[np.intp]:
    """The steps (step, 3) of at most `radius_mm`, short of those too long for the voxels `ijk`.

    Lengths are taken in world coordinates, so voxels may be of any shape.
    """
    axes = np.asarray(affine, dtype=np.float64)[:3, :3]
    # Headers hold single precision, in which two steps of 2.4 mm come to more than 4.8.
    radius = radius_mm * (1 + 1e-6)
    reach = np.minimum(radius * np.linalg.norm(np.linalg.inv(axes), axis=1), np.ptp(ijk, axis=0))
    reach = reach.astype(np.intp)
    steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    return np.asarray(steps[np.linalg.norm(steps @ axes.T, axis=1) <= radius])
