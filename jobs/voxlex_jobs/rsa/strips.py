"""The kernel of the stimulus permutation test: Σ_{i<j} x[o_i, o_j] · y[i, j] for many orders o.

Fetching x[o_i, o_j] one number at a time is what makes other Mantel tests slow. Here sixteen rows
x[o_i] are transposed into a strip, so that one vector load from row o_j of the strip fetches
sixteen pairs. y is stored strip by strip to match. The two primitives are written in LLVM's
portable vector types, and check nothing.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel
from voxlex_jobs.maps.tiles import aligned_zeros, round_up
from voxlex_jobs.rsa.similarity import Floats, count_stimuli, to_square
from voxlex_jobs.vectors import I32, I64, Vectors

#: Stimuli in a strip: a cache line of float32.
STRIP = 16


class PermutedProducts:
    """Dot products of reordered RDMs `moving` (a, pair) with `fixed` (b, pair), in float32."""

    def __init__(self, moving: Floats, fixed: Floats) -> None:
        size = count_stimuli(moving.shape[1])
        padded = round_up(size, STRIP)
        self._squares = aligned_zeros((len(moving), size, padded), np.float32)
        for square, pairs in zip(self._squares, moving, strict=True):
            square[:, :size] = to_square(pairs.astype(np.float32))
        rows = padded * (padded + STRIP) // (2 * STRIP)
        self._strips = aligned_zeros((len(fixed), rows, STRIP), np.float32)
        lower = np.zeros((padded, padded), np.float32)
        for strips, pairs in zip(self._strips, fixed, strict=True):
            lower[:size, :size] = np.tril(to_square(pairs.astype(np.float32)))
            columns = [lower[at:, at : at + STRIP] for at in range(0, padded, STRIP)]
            np.concatenate(columns, out=strips)

    def __call__(self, orders: NDArray[np.uint32]) -> Floats:
        """(order, stimulus) to (order, a, b)."""
        count, size, padded = self._squares.shape
        # The padding points at stimulus 0, and meets zeros in the fixed RDMs.
        whole = np.zeros((len(orders), padded), np.uint32)
        whole[:, :size] = orders
        out = np.zeros((len(orders), count, len(self._strips)))
        strip = aligned_zeros((padded, STRIP), np.float32)
        _products(self._squares, self._strips, whole, strip, out)
        return out


@kernel()
def _products(
    squares: NDArray[np.float32],
    strips: NDArray[np.float32],
    orders: NDArray[np.uint32],
    strip: NDArray[np.float32],
    out: Floats,
) -> None:
    padded = orders.shape[1]
    for a in range(len(squares)):
        square, stored = squares[a], 0
        # Orders are the inner loop, so that this strip of each fixed RDM stays in the cache.
        for first in range(0, padded, STRIP):
            for row in range(len(orders)):
                start = row * padded + first
                _transpose(square, orders, start, strip)
                for b in range(len(strips)):
                    at = b * strips.shape[1] + stored
                    out[row, a, b] += _dot(strip, orders, start, padded - first, strips, at)
            stored += padded - first


@intrinsic
def _transpose(_, square, orders, start, strip):  # type: ignore[no-untyped-def]
    """strip[k, l] = square[orders.flat[start + l], k], for every column k and l < STRIP."""

    def generate(*call: Any) -> None:
        v = Vectors(*call)
        square, orders, start, strip = v.arguments
        half = v.lanes // 2
        low = [lane // 2 + lane % 2 * v.lanes for lane in range(v.lanes)]
        high = [lane + half for lane in low]
        for group in range(0, STRIP, v.lanes):
            rows = v.rows(square, orders, v.builder.add(start, I64(group)), v.lanes)
            with v.across(square) as column:
                tile = [v.load(row, column) for row in rows]
                # Interleaving its two halves log₂ n times transposes a tile of n × n.
                for _ in range(half.bit_length()):
                    pairs = zip(tile[:half], tile[half:], strict=True)
                    tile = [v.shuffle(x, y, lanes) for x, y in pairs for lanes in (low, high)]
                target = v.at(strip.data, v.builder.mul(column, I64(STRIP)))
                for k, vector in enumerate(tile):
                    v.store(vector, target, k * STRIP + group)

    return types.void(square, orders, start, strip), generate


@intrinsic
def _dot(_, strip, orders, start, count, strips, at):  # type: ignore[no-untyped-def]
    """Σ_j strip[orders.flat[start + j]] · (row `at` + j of strips). `count` is a multiple of 4."""

    def generate(*call: Any) -> Any:
        v = Vectors(*call)
        strip, orders, start, count, strips, at = v.arguments
        b = v.builder
        sums = [cgutils.alloca_once_value(b, v.constant(0)) for _ in range(4)]
        with cgutils.for_range_slice(b, I64(0), count, I64(4)) as (j, _):
            indices = v.at(orders.data, b.add(start, j))
            fixed = v.at(strips.data, b.mul(b.add(at, j), I64(STRIP)))
            for k, total in enumerate(sums):
                moved = v.at(strip.data, b.mul(b.zext(b.load(v.at(indices, k)), I64), I64(STRIP)))
                for lane in range(0, STRIP, v.lanes):
                    x, y = v.load(moved, lane), v.load(fixed, k * STRIP + lane)
                    b.store(v.fma(x, y, b.load(total)), total)
        w, x, y, z = map(b.load, sums)
        return b.extract_element(v.totals([b.fadd(b.fadd(w, x), b.fadd(y, z))])[0], I32(0))

    return types.float32(strip, orders, start, count, strips, at), generate
