"""Inner products under the inverse of a shrunk covariance, for one set of voxels or thousands.

With Σ = UᵀU, aᵀΣ⁻¹b is (U⁻ᵀa)ᵀ(U⁻ᵀb). One Cholesky elimination of [Σ | a | b] leaves both
factors beside U, and nearly all of it is products of register tiles. At the size of a sphere,
LAPACK would spend longer on its calls and copies than on the arithmetic.
"""

from typing import Any

import numpy as np
from numpy import uint64 as u
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.kernel import REORDER, kernel
from voxlex_jobs.kernels.tiles import TILE_BYTES, TILE_ROWS, aligned_zeros, multiply_tile, round_up
from voxlex_jobs.patterns.arrays import Floats

LANES = TILE_BYTES // 8


def whitened_products(
    gram: Floats,
    left: Floats,
    right: Floats,
    sets: NDArray[Any],
    moments: ArrayLike,
    *,
    n: int,
    freedom: int,
) -> tuple[Floats, Floats]:
    """leftᵀ (λI + (1 − λ) gram / freedom)⁻¹ right on each set of rows, and each set's λ.

    `gram` (row, row) is zᵀz or zzᵀ of `n` residuals z, and the two sides are (row, stimulus).
    `sets` (set, place) holds rows or −1. `moments` (2, set) are the sum of squares of zᵀz's
    diagonal, and the sum of z²_nv · z²_nw over residuals n and different voxels v and w.
    The products are (set, stimulus, stimulus).
    """
    stimuli, most = left.shape[1], sets.shape[1]
    width = round_up(round_up(stimuli, TILE_ROWS), LANES)
    work = aligned_zeros((most + 2 * TILE_ROWS, round_up(most, LANES) + 2 * width), np.float64)
    out, shrinkage = np.empty((len(sets), width, width)), np.empty(len(sets))
    gram, left, right, sums = (np.ascontiguousarray(x, float) for x in (gram, left, right, moments))
    rows = np.ascontiguousarray(sets, np.int32)
    _products(gram, left, right, sums, rows, n, freedom, work, out, shrinkage)
    return out[:, :stimuli, :stimuli], shrinkage


@kernel(fastmath=REORDER)
def _products(
    gram: Floats,
    left: Floats,
    right: Floats,
    moments: Floats,
    sets: NDArray[np.int32],
    n: int,
    freedom: int,
    work: Floats,
    out: Floats,
    shrinkage: Floats,
) -> None:
    stimuli, width = left.shape[1], out.shape[1]
    rows, ramp = np.empty(sets.shape[1], np.uint32), np.empty(sets.shape[1], np.uint32)
    for own in range(len(sets)):
        size = 0
        for row in sets[own]:
            rows[size], ramp[size] = row, size
            size += row >= 0
        a = -(-size // LANES) * LANES
        b, squares = a + width, 0.0
        for i in range(u(size)):
            row = rows[i]
            for j in range(i + u(1), u(size)):
                value = work[i, j] = gram[row, rows[j]]
                squares += 2 * value * value
            work[i, i] = gram[row, row]
            squares += work[i, i] ** 2
            for s in range(u(stimuli)):
                work[i, u(a) + s] = left[row, s]
            for s in range(u(stimuli)):
                work[i, u(b) + s] = right[row, s]

        # λ is the summed variance of the correlations between voxels, over their summed squares.
        squares = (squares - moments[0, own]) / (n - 1) ** 2
        ratio = n * (moments[1, own] / (n - 1) - squares) / (freedom**2 * squares)
        shrinkage[own] = min(max(ratio, 1e-6), 1.0) if n > 1 and squares > 1e-12 else 1.0
        share = (1 - shrinkage[own]) / max(freedom, 1)
        for i in range(u(size)):
            for j in range(i // u(LANES) * u(LANES), u(a)):
                work[i, j] = work[i, j] * share if i <= j < u(size) else 0.0
            work[i, i] += shrinkage[own]

        _eliminate(work, ramp[:size], b + width)
        # The same rows, starting at the right side's first column.
        shifted = work.ravel()[b : b + size * work.shape[1]].reshape(size, work.shape[1])
        for j in range(0, stimuli, LANES):
            for i in range(0, stimuli, TILE_ROWS):
                multiply_tile(work, a + i, shifted, j, ramp[:size], out[own], i)


@kernel(fastmath=REORDER)
def _eliminate(work: Floats, ramp: NDArray[np.uint32], stop: int) -> None:
    """Turn the rows `ramp` = 0, 1... of [Σ | x] into [U | U⁻ᵀx]. Only upper triangles count."""
    size, spare = len(ramp), len(work) - TILE_ROWS
    for top in range(0, size, TILE_ROWS):
        first = top // LANES * LANES
        for j in range(first, stop, LANES):
            multiply_tile(work, top, work, j, ramp[:top], work, spare)
        for i in range(u(top), u(min(top + TILE_ROWS, size))):
            taken = u(spare) + i - u(top)
            for k in range(u(top), i):
                factor = work[k, i]
                for j in range(u(first), u(stop)):
                    work[taken, j] += factor * work[k, j]
            scale = 1 / np.sqrt(work[i, i] - work[taken, i])
            for j in range(u(first), u(stop)):
                work[i, j] = (work[i, j] - work[taken, j]) * scale


@kernel(fastmath=REORDER)
def fold_fourth_moments(residuals: Floats, weights: Floats, out: Floats) -> None:
    """Add to `out` each fold's second `moments`, from `residuals` (run, stimulus, voxel) about the
    mean of all runs. `weights` (fold, voxel) are the inverse variances."""
    runs, stimuli, voxels = residuals.shape
    for s in range(stimuli):
        for held in range(runs):
            for run in range(runs):
                length = fourth = 0.0
                for v in range(voxels):
                    value = residuals[run, s, v] + residuals[held, s, v] / (runs - 1)
                    square = value * value * weights[held, v]
                    length += square
                    fourth += square * square
                out[held] += (length * length - fourth) * (run != held)
