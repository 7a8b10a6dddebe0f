"""Kernels of the group test: permuted statistics, and threshold-free cluster enhancement."""

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import REORDER, kernel
from voxlex_jobs.kernels.tiles import TILE_BYTES, TILE_ROWS, multiply_tile

Singles = NDArray[np.float32]
Integers = NDArray[np.int32]

#: Voxels in a strip, whose data stay in the first-level cache while every permutation visits it.
STRIP = 128
_LANES = TILE_BYTES // 4


@kernel(inline="always")
def _sortable(bits: np.int32) -> np.int32:
    """A float's bits as an integer in the same order, and back. Only integer maxima vectorise."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel(fastmath=REORDER)
def tally(
    weights: Singles,
    strips: Singles,
    subjects: Integers,
    two_sided: bool,
    observed: Singles,
    reached: Integers,
    maxima: Singles,
    kept: Singles,
    products: Singles,
) -> None:
    """Partial correlations r = a / √(1 − Σb²) of permuted designs with unit-length data.

    `weights` (column, subject, permutation) are the permuted bases, whose first column gives a
    and the others b. `strips` is (strip, subject, STRIP), and `subjects` counts from 0. Adds to
    `reached` (voxel,) how often r, or |r| if `two_sided`, is at least `observed`, and raises
    `maxima` (permutation,) to its greatest value. The r themselves go to `kept` (permutation,
    voxel) unless that is empty. `products` (column × TILE_ROWS, STRIP) is scratch space.
    """
    columns, count = len(weights), len(maxima)
    for strip in range(len(strips)):
        data, start = strips[strip], strip * STRIP
        bar, counts = observed[start : start + STRIP], reached[start : start + STRIP]
        for first in range(0, count, TILE_ROWS):
            for column in range(columns):
                basis = weights[column]
                for j in range(0, STRIP, _LANES):
                    multiply_tile(basis, first, data, j, subjects, products, column * TILE_ROWS)
            for row in range(min(TILE_ROWS, count - first)):
                if columns > 1:
                    spare = TILE_ROWS + row
                    for v in range(STRIP):
                        products[spare, v] = np.float32(1) - products[spare, v] ** 2
                    for other in range(spare + TILE_ROWS, columns * TILE_ROWS, TILE_ROWS):
                        for v in range(STRIP):
                            products[spare, v] -= products[other, v] ** 2
                    for v in range(STRIP):
                        products[row, v] /= np.sqrt(max(products[spare, v], np.float32(1e-6)))
                top = _sortable(np.float32(maxima[first + row]).view(np.int32))
                for v in range(len(bar)):
                    r = abs(products[row, v]) if two_sided else products[row, v]
                    counts[v] += r >= bar[v]
                    top = max(top, _sortable(np.float32(r).view(np.int32)))
                maxima[first + row] = np.int32(_sortable(top)).view(np.float32)
                if len(kept):
                    out = kept[first + row, start : start + STRIP]
                    for v in range(len(out)):
                        out[v] = products[row, v]


@kernel()
def enhance(
    heights: NDArray[np.float64],
    order: NDArray[np.intp],
    neighbours: Integers,
    out: NDArray[np.float64],
) -> None:
    """Write ∫ √extent(h) · h² dh, from 0 to each height, to `out` at the voxels in `order`.

    `order` lists the voxels of one sign from the greatest magnitude down. `neighbours` (voxel, 6)
    holds −1 for none.

    As the threshold falls, each voxel joins its neighbours' clusters into one and becomes the
    parent of the voxels that last joined them. A cluster keeps its extent from a voxel's height
    down to its parent's, so the integral is a sum of closed forms along the path to the root.
    """
    count = len(order)
    place = np.full(len(heights) + 1, count, np.int32)
    for n in range(count):
        place[order[n]] = n
    # Everything below counts in places in `order`. Finding the earlier neighbours in a pass of its
    # own, with no branch, lets the CPU wait for many cache misses at once.
    earlier, ends = np.empty(6 * count + 1, np.uint32), np.zeros(count + 1, np.uint32)
    cubes, found = np.zeros(count + 1), np.uintp(0)
    for n in range(count):
        v = np.uintp(order[n])
        for side in range(6):
            earlier[found] = other = place[neighbours[v, side]]
            found += np.uintp(other < n)
        ends[n + 1], cubes[n] = found, heights[v] ** 3 / 3

    # `link` is a union-find forest. A root knows its cluster's extent and its newest voxel.
    link, extent = np.empty(count, np.uint32), np.ones(count, np.uint32)
    newest, parent = np.empty(count, np.uint32), np.full(count, count, np.uint32)
    score = np.zeros(count + 1)
    for n in range(count):
        link[n] = root = np.uint32(n)
        for at in range(ends[n], ends[n + 1]):
            top = link[earlier[at]]
            while link[top] != top:
                top = link[top]
            link[earlier[at]] = top
            if top != root:
                parent[newest[top]] = n
                small, root = (root, top) if extent[top] >= extent[root] else (top, root)
                extent[root] += extent[small]
                link[small] = root
        newest[root], score[n] = n, extent[root]
    for n in range(count - 1, -1, -1):
        score[n] = score[parent[n]] + np.sqrt(score[n]) * (cubes[n] - cubes[parent[n]])
        out[order[n]] = score[n]
