"""Every distance, as a formula of inner products.

Inner products add up over blocks of voxels, so a whole brain never has to be in memory. The
formulas take arrays or numbers, and the searchlight's kernels compile the same ones.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from voxlex_jobs.patterns.arrays import Floats

Metric = Literal["correlation", "cosine", "euclidean", "crossnobis"]


class Products(NamedTuple):
    """Sums over voxels for two sets of patterns, a and b, each (stimulus, voxel)."""

    cross: Floats
    """(stimulus, stimulus): a_i · b_j."""
    squares: Floats
    """(side, stimulus): a_i · a_i, and b_i · b_i."""
    sums: Floats
    voxels: int

    def plus(self, other: "Products") -> "Products":
        """The products over both sets of voxels."""
        return Products(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]


def products(left: Floats, right: Floats) -> Products:
    """The `Products` of two sets of patterns."""
    sides = [left] if right is left else [left, right]
    squares, sums = [np.vecdot(x, x) for x in sides], [x.sum(axis=1) for x in sides]
    return Products(left @ right.T, np.array(squares), np.array(sums), left.shape[1])


def distances(products: Products, *, metric: Metric) -> Floats:
    """The distance from each a_i to each b_j: (stimulus, stimulus), NaN where undefined."""
    cross, squares, sums, voxels = products
    if not voxels:
        return np.full_like(cross, np.nan)
    if metric == "crossnobis":
        return crossnobis_distances(cross, voxels)
    if metric == "euclidean":
        return np.asarray(euclidean(cross, squares[0, :, None], squares[-1]))
    shift = sums * (voxels**-0.5 if metric == "correlation" else 0)
    centred = squares - shift * shift
    # All that is left of a level pattern is rounding error.
    scale = 1 / np.sqrt(
        np.where(centred > 32 * np.finfo(cross.dtype).eps * squares, centred, np.nan)
    )
    return np.asarray(angular(cross, shift[0, :, None] * shift[-1], scale[0, :, None] * scale[-1]))


def crossnobis_distances(cross: Floats, voxels: int) -> Floats:
    """From inner products (..., stimulus, stimulus) of patterns whose noise was normalised."""
    own = np.diagonal(cross, axis1=-2, axis2=-1)
    both = own[..., :, None], own[..., None, :], cross, cross.swapaxes(-1, -2)
    return np.asarray(crossnobis(*both, voxels or np.nan))


def angular(cross: Any, shifts: Any, scales: Any) -> Any:
    """1 − Pearson's r, given Σa · Σb / voxels and 1 / the product of the centred lengths.

    With no shift it is the cosine distance.
    """
    return np.float32(1) - (cross - shifts) * scales


def euclidean(cross: Any, left: Any, right: Any) -> Any:
    """‖a − b‖, given a · b, a · a and b · b."""
    return np.sqrt(np.maximum(left + right - (cross + cross), np.float32(0)))


def crossnobis(ii: Any, jj: Any, ij: Any, ji: Any, voxels: Any) -> Any:
    """(a_i − a_j) · (b_i − b_j) / voxels, given the four inner products."""
    return (ii + jj - ij - ji) / voxels
