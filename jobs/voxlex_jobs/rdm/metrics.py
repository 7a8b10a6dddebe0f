"""Every distance, as a formula of inner products.

Inner products add up over blocks of voxels, so a whole brain never has to be in memory, and they
take any leading axes, so one call serves a batch of folds or of searchlight spheres.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Floats

Metric = Literal["correlation", "cosine", "euclidean", "crossnobis"]


class Products(NamedTuple):
    """Sums over voxels for two sets of patterns, a and b, each (..., stimulus, voxel)."""

    cross: Floats
    """(..., stimulus, stimulus): a_i · b_j."""
    left_squares: Floats
    """(..., stimulus): a_i · a_i."""
    right_squares: Floats
    left_sums: Floats
    """(..., stimulus): the sum of a_i."""
    right_sums: Floats
    voxels: NDArray[Any]
    """(...): how many voxels were summed."""

    def plus(self, other: "Products") -> "Products":
        """The products over both sets of voxels."""
        return Products(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


def products(left: Floats, right: Floats, *, voxels: NDArray[Any] | None = None) -> Products:
    """The `Products` of two sets of patterns. Give `voxels` where zeros pad the voxel axis."""
    squares = np.einsum("...v,...v->...", left, left)
    sums = left.sum(axis=-1)
    return Products(
        left @ right.swapaxes(-1, -2),
        squares,
        squares if right is left else np.einsum("...v,...v->...", right, right),
        sums,
        sums if right is left else right.sum(axis=-1),
        np.asarray(left.shape[-1] if voxels is None else voxels),
    )


def distances(products: Products, *, metric: Metric) -> Floats:
    """The distance from each a_i to each b_j: (..., stimulus, stimulus), NaN where undefined.

    - correlation: 1 − Pearson's r over voxels.
    - cosine: 1 − a_i · b_j / (‖a_i‖ ‖b_j‖).
    - euclidean: ‖a_i − b_j‖.
    - crossnobis: (a_i − a_j) · (b_i − b_j) / voxels, of patterns whose noise was normalised.
    """
    cross = products.cross
    left, right = products.left_squares[..., :, None], products.right_squares[..., None, :]
    voxels = np.where(products.voxels > 0, products.voxels, np.nan).astype(cross.dtype)
    voxels = voxels[..., None, None]
    result: Floats
    if metric == "crossnobis":
        own = np.diagonal(cross, axis1=-2, axis2=-1)
        result = (own[..., :, None] + own[..., None, :] - cross - cross.swapaxes(-1, -2)) / voxels
    elif metric == "euclidean":
        result = np.sqrt(np.maximum(left + right - 2 * cross, 0)) + 0 * voxels
    elif metric == "cosine":
        result = 1 - cross * _inverse_length(left, left) * _inverse_length(right, right)
    else:
        a, b = products.left_sums[..., :, None], products.right_sums[..., None, :]
        result = 1 - (
            (cross - a * (b / voxels))
            * _inverse_length(left - a * a / voxels, left)
            * _inverse_length(right - b * b / voxels, right)
        )
    return result


def _inverse_length(squares: Floats, uncentred: Floats) -> Floats:
    """1 / √squares, or NaN where all that is left of a pattern is rounding error."""
    floor = 32 * np.finfo(squares.dtype).eps * uncentred
    return 1 / np.sqrt(np.where(squares > floor, squares, np.nan))
