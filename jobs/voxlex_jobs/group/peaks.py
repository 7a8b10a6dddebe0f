"""Clusters of significant voxels, and their peaks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.maps.geometry import AROUND, Neighbourhood


class Peak(NamedTuple):
    #: From 1, in the order of the clusters' highest peaks.
    cluster: int
    #: How many voxels the cluster has.
    size: int
    #: The peak's place in the map.
    column: int


def find_peaks(
    t: NDArray[np.float64],
    significant: NDArray[np.bool_],
    voxels: NDArray[np.intp],
    grid: Grid,
    *,
    per_cluster: int = 3,
    apart_mm: float = 8,
) -> list[Peak]:
    """The highest local maxima of |t| in each cluster, more than `apart_mm` from each other.

    A cluster is a set of `significant` voxels of one sign that are joined by faces. `t` and
    `significant` are (voxel,), at the flat indices `voxels` of `grid`.
    """
    if not (columns := np.flatnonzero(significant)).size:
        return []
    flat, height = voxels[columns], np.abs(t[columns])
    cluster = np.zeros(len(columns), np.intp)
    for side in (t[columns] > 0, t[columns] <= 0):
        volume = np.zeros(grid.shape, bool)
        volume.flat[flat[side]] = True
        cluster[side] = ndimage.label(volume)[0].flat[flat[side]] + cluster.max()
    near = Neighbourhood(grid.indices(flat), AROUND).table()
    higher = (near >= 0) & (cluster[near] == cluster[:, None]) & (height[near] > height[:, None])
    tops, points = np.flatnonzero(~higher.any(axis=1)), grid.world(flat)

    chosen: dict[int, list[int]] = {}
    for top in tops[np.lexsort((*points[tops].T, -height[tops]))]:
        own = chosen.setdefault(cluster[top], [])
        if len(own) < per_cluster and all(
            np.linalg.norm(points[own] - points[top], axis=1) > apart_mm
        ):
            own.append(top)
    sizes = np.bincount(cluster)
    return [
        Peak(number, int(sizes[label]), int(columns[top]))
        for number, (label, own) in enumerate(chosen.items(), 1)
        for top in own
    ]
