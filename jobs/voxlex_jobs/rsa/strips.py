"""The kernel of the stimulus permutation test: Σ_{i<j} x[o_i, o_j] · y[i, j] for many orders o.

Fetching x[o_i, o_j] one number at a time is what makes other Mantel tests slow. Here sixteen rows
x[o_i] are transposed into a strip, so that one vector load from row o_j of the strip fetches
sixteen pairs. y is stored strip by strip to match. x is held in 16 bits, two columns to a 32-bit
word, which halves both the transposing and the traffic from memory. The two primitives are written
in LLVM's portable vector types for a little-endian CPU, and check nothing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel
from voxlex_jobs.kernels.registers import I32, I64, Vectors
from voxlex_jobs.kernels.tiles import aligned_zeros, round_up
from voxlex_jobs.rsa.similarity import Floats, count_stimuli, to_square, upper_triangle

#: Stimuli in a strip: a cache line of float32.
STRIP = 16


class PermutedProducts:
    """Dot products of reordered RDMs `moving` (a, pair) with `fixed` (b, pair), in float32.

    `moving` is rounded to 16 bits, which holds the centred ranks of 256 stimuli exactly. Other
    values move a correlation by about 5e-5 / √pairs, the same way for every order.
    """

    def __init__(self, moving: Floats, fixed: Floats) -> None:
        size = count_stimuli(moving.shape[1])
        steps, whole = _round(moving)
        self._pieces = 1
        # Few stimuli have so few orders that two can tie by chance, so they get 16 bits more.
        if size <= 2 * STRIP:
            finer, rest = _round(moving - steps * whole)
            self._pieces, steps, whole = 2, np.vstack([steps, finer]), np.vstack([whole, rest])
        # `_dot` reads each number as the upper half of 32 bits.
        self._scales = steps / 2**16
        words = round_up(size, 2 * STRIP) // 2
        self._squares = aligned_zeros((len(whole), size, words), np.float32)
        self._squares.view(np.int16)[..., :size] = to_square(whole)

        padded = round_up(size, STRIP)
        rows = padded * (padded + STRIP) // (2 * STRIP)
        self._strips = aligned_zeros((len(fixed), rows, STRIP), np.float32)
        lower = np.zeros((padded, padded), np.float32)
        for strips, pairs in zip(self._strips, fixed, strict=True):
            lower[:size, :size].T[upper_triangle(size)] = pairs
            columns = [lower[at:, at : at + STRIP] for at in range(0, padded, STRIP)]
            np.concatenate(columns, out=strips)

    def __call__(self, orders: NDArray[np.uint32]) -> Floats:
        """(order, stimulus) to (order, a, b)."""
        count, size, words = self._squares.shape
        # The padding points at stimulus 0, and meets zeros in the fixed RDMs.
        padded = np.zeros((len(orders), round_up(size, STRIP)), np.uint32)
        padded[:, :size] = orders
        out = np.zeros((len(orders), count, len(self._strips)))
        # `_dot` reads two bytes past a row.
        strip = aligned_zeros((words + 1, STRIP), np.float32)
        _products(self._squares, self._strips, padded, strip, out)
        out *= self._scales
        return out if self._pieces == 1 else np.add(*np.split(out, 2, axis=1))


def _round(values: Floats) -> tuple[Floats, NDArray[np.int16]]:
    """Each row as whole multiples of a power of two. A row with NaN has a NaN step."""
    largest = np.abs(values).max(axis=1, keepdims=True)
    steps = np.ldexp(1.0, np.frexp(largest * (1 + 2**-15))[1] - 15) + 0 * largest
    return steps, np.rint(np.nan_to_num(values / steps)).astype(np.int16)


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
    """strip[k, l] = square[orders.flat[start + l], k], for every word k and l < STRIP."""

    def generate(*call: Any) -> None:
        v = Vectors(*call)
        square, orders, start, strip = v.arguments
        for group in range(0, STRIP, v.lanes):
            rows = v.rows(square, orders, v.builder.add(start, I64(group)), v.lanes)
            with v.across(square) as column:
                tile = _transposed(v, [v.load(row, column) for row in rows])
                target = v.at(strip.data, v.builder.mul(column, I64(STRIP)))
                for k, vector in enumerate(tile):
                    v.store(vector, target, k * STRIP + group)

    return types.void(square, orders, start, strip), generate


def _transposed(v: Vectors, tile: list[Any]) -> list[Any]:
    """A square of registers, transposed by the shuffles that CPUs do fastest.

    Interleaving twice transposes each 4 × 4 block in place. Dealing out whole blocks does the rest.
    """
    lanes = range(v.lanes)
    zipped = [n // 4 * 4 + n % 4 // 2 + n % 2 * v.lanes for n in lanes]
    dealt = [n // 4 * 8 + n % 4 for n in lanes]
    stages = [(2, zipped, 2), (1, zipped, 2), (4, dealt, 4), (8, dealt, 4)]
    for apart, pattern, shift in stages[: v.lanes.bit_length() - 1]:
        for row in (row for row in lanes if not row & apart):
            x, y = tile[row], tile[row + apart]
            tile[row] = v.shuffle(x, y, pattern)
            tile[row + apart] = v.shuffle(x, y, [n + shift for n in pattern])
    return tile


@intrinsic
def _dot(_, strip, orders, start, count, strips, at):  # type: ignore[no-untyped-def]
    """2¹⁶ Σ_j (column orders.flat[start + j] of the rows in `strip`) · (row `at` + j of `strips`).

    j runs to `count`, a multiple of 4. Loading from two bytes on gives a word's second column.
    """

    def generate(*call: Any) -> Any:
        v = Vectors(*call)
        strip, orders, start, count, strips, at = v.arguments
        b, words = v.builder, ir.VectorType(I32, v.lanes)
        sums = [cgutils.alloca_once_value(b, v.constant(0)) for _ in range(4)]
        with cgutils.for_range_slice(b, I64(0), count, I64(4)) as (j, _):
            indices = v.at(orders.data, b.add(start, j))
            fixed = v.at(strips.data, b.mul(b.add(at, j), I64(STRIP)))
            for k, total in enumerate(sums):
                index = b.zext(b.load(v.at(indices, k)), I64)
                halves = b.add(b.mul(b.lshr(index, I64(1)), I64(2 * STRIP)), b.and_(index, I64(1)))
                moved = v.at(b.bitcast(strip.data, ir.IntType(16).as_pointer()), halves)
                for lane in range(0, STRIP, v.lanes):
                    x = b.sitofp(
                        b.shl(v.load(moved, 2 * lane, words), words([16] * v.lanes)), v.type
                    )
                    y = v.load(fixed, k * STRIP + lane)
                    b.store(v.fma(x, y, b.load(total)), total)
        w, x, y, z = map(b.load, sums)
        return b.extract_element(v.totals([b.fadd(b.fadd(w, x), b.fadd(y, z))])[0], I32(0))

    return types.float32(strip, orders, start, count, strips, at), generate
