"""RDMs of spheres, a batch at a time, for one block of the brain."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernels.tiles import TILE_BYTES, TILE_ROWS, aligned_zeros, round_up
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask
from voxlex_jobs.rdm import crossnobis
from voxlex_jobs.rdm.distances import sides, standardized
from voxlex_jobs.rdm.options import Method
from voxlex_jobs.searchlight.kernels import METRICS, add_crossnobis, sphere_rdms

#: From spheres (sphere, step), which hold columns or −1, to their distances (sphere, pair).
Measure = Callable[[NDArray[np.int32]], Floats]


def measure(
    response: Floats, method: Method, *, rows: Columns, pairs: Columns, kept: Mask, least: int
) -> Measure:
    """Prepare `response` (run, stimulus, voxel) for spheres, doing once what acts on single voxels.

    `pairs` (2, pair) are places in `rows`, the stimuli to compare, with the first the smaller.
    Fold f uses a sphere's voxels that are `kept[f]`, and is left out with fewer than `least`.
    """
    if method.noise == "shrinkage":
        response = standardized(response, method)
        return lambda spheres: _whitened(response, spheres, rows, pairs, kept, least)

    train, test = sides(response, method)
    metric = METRICS.index(method.metric)

    @cache
    def packed(dtype: Any) -> tuple[Floats, Floats, NDArray[np.uint32], Floats]:
        width = round_up(round_up(len(rows), TILE_ROWS), TILE_BYTES // dtype().itemsize)
        left = _by_voxel(train, rows, width, dtype)
        right = left if test is train else _by_voxel(test, rows, width, dtype)
        cells = (pairs * width + pairs[::-1]).astype(np.uint32, order="C")
        return left, right, cells, aligned_zeros((3, width, width), dtype)

    def distances(spheres: NDArray[np.int32], dtype: Any) -> tuple[Floats, Mask]:
        left, right, cells, squares = packed(dtype)
        out, level = np.empty((len(spheres), pairs.shape[1]), dtype), np.zeros(len(spheres), bool)
        scratch = squares, np.zeros((4, left.shape[2]), dtype), np.empty_like(spheres[0])
        sphere_rdms(
            left, right, len(rows), metric, spheres, kept, least, cells, *scratch, out, level
        )
        return out, level

    def quickly(spheres: NDArray[np.int32]) -> Floats:
        out, level = distances(spheres, np.float32)
        # Patterns that are nearly level, or nearly equal, differ only in their last digits.
        close = 0.05 * math.sqrt(spheres.shape[1]) if method.metric == "euclidean" else 2e-3
        if (doubtful := level | (out.min(axis=1) < close)).any():
            out = out.astype(np.float64)
            out[doubtful] = distances(spheres[doubtful], np.float64)[0]
        return out

    if _precision(method, pairs.shape[1]) is np.float32:
        return quickly
    return lambda spheres: distances(spheres, np.float64)[0]


def _precision(method: Method, pairs: int) -> type[np.floating]:
    """Single precision, which is twice as fast, wherever it moves rho by no more than about 1e-5.

    Rounding can swap two nearly equal distances, and each swap moves rho by up to 12 / pairs².
    Voxels that are not centred would lose digits to their baseline.
    """
    safe = pairs >= 1000 and method.standardize == "voxel" and method.metric != "crossnobis"
    return np.float32 if safe else np.float64


def _by_voxel(patterns: Floats, rows: Columns, width: int, dtype: type[np.floating]) -> Floats:
    """(fold, stimulus, voxel) → (fold, voxel, width), so that a voxel is read in one piece."""
    out = aligned_zeros((len(patterns), patterns.shape[2], width), dtype)
    for start in range(0, patterns.shape[2], 512):
        part = slice(start, start + 512)
        out[:, part, : len(rows)] = patterns[:, rows, part].swapaxes(1, 2)
    return out


def _whitened(
    response: Floats,
    spheres: NDArray[np.int32],
    rows: Columns,
    pairs: Columns,
    kept: Mask,
    least: int,
) -> Floats:
    """Crossnobis with each sphere's own noise covariance."""
    columns, places = np.unique(spheres, return_inverse=True)
    nearby, sums = response.take(columns, axis=2), np.zeros((2, len(spheres), pairs.shape[1]))
    for run in range(len(response)):
        inside = ((columns >= 0) & kept[run, columns])[places]
        voxels = inside.sum(axis=1)
        inside[voxels < least] = voxels[voxels < least] = 0
        train, test, z, freedom = crossnobis.split(nearby, run)
        fold = crossnobis.Fold(train[rows], test[rows], z, freedom)
        # A voxel × voxel covariance is dear for large spheres, unless residuals are as many.
        if spheres.shape[1] <= max(2 * len(z), 256):
            products = crossnobis.subset_products(fold, np.where(inside, places, -1))
        else:
            each = (fold.take(own[has]) for own, has in zip(places, inside, strict=True))
            products = np.stack([crossnobis.fold_products(own) for own in each])
        add_crossnobis(products, voxels, pairs.astype(np.uint32, order="C"), sums)
    return np.asarray(sums[0] / np.where(sums[1] > 0, sums[1], np.nan))
