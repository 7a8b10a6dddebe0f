"""Threshold-free cluster enhancement (Smith and Nichols 2009), integrated exactly."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.group.kernels import enhance
from voxlex_jobs.maps.geometry import FACES, Neighbourhood


def tfce(values: ArrayLike, ijk: ArrayLike) -> NDArray[np.float64]:
    """TFCE(v) = ∫ extent(v, h)^½ · h² dh, for h from 0 to the value at v.

    `values` is (voxel,) and `ijk` (voxel, 3) holds grid indices. The extent counts the voxels at
    or above h that are joined to v by faces. Negative values are enhanced among themselves and
    stay negative. NaN stays NaN, and joins nothing.
    """
    return enhanced(np.array(values, np.float64), Neighbourhood(ijk, FACES).table())


def enhanced(
    values: NDArray[np.float64], neighbours: NDArray[np.int32], *, negative: bool = True
) -> NDArray[np.float64]:
    """`tfce` given the table of face neighbours. Without `negative`, negative values give 0."""
    out = np.where(np.isnan(values), np.nan, 0.0)
    for sign in (1, -1) if negative else (1,):
        voxels = np.flatnonzero(sign * values > 0)
        enhance(values, voxels[np.argsort(-sign * values[voxels])], neighbours, out)
    return out
