"""The three vector primitives of skip-gram training: `errors`, `update` and `prefetch`.

They work on a tile: two input rows against up to `TILE` output rows. The tile's dot products
stay in registers, so each number loaded feeds several multiply-adds. The tile is the same on
every CPU, whatever the width of its registers, so only the rounding differs.

They can be called only from kernels, and check nothing. Matrices are C-ordered float32 whose
rows are a multiple of `PAD` long.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxlex_jobs.kernels.registers import I8, I32, I64, Value, Vectors

#: Output rows in a tile: the centre word and the paper's eight negatives.
TILE = 9
#: Floats in a cache line, and in the widest register.
PAD = 16
#: Floats that hold one tile's errors, in whole registers.
SLOT = 32


class _Tile(Vectors):
    """Emits the pieces of a tile."""

    def logistic(self, x: Value) -> Value:
        """σ(x) = ½ + ½·tanh(x/2), by the [7/6] Padé approximant, within 6e-5 everywhere."""
        for comparison, limit in ((">", 9.94), ("<", -9.94)):
            bound = self.constant(limit)
            x = self.builder.select(self.builder.fcmp_ordered(comparison, x, bound), bound, x)
        square = self.builder.fmul(x, x)

        def polynomial(*coefficients: float) -> Value:
            value = self.constant(coefficients[0])
            for coefficient in coefficients[1:]:
                value = self.fma(value, square, self.constant(coefficient))
            return value

        above = polynomial(1 / 256, 378 / 64, 17325 / 16, 135135 / 4)
        below = polynomial(28 / 64, 3150 / 16, 62370 / 4, 135135)
        return self.fma(x, self.builder.fdiv(above, below), self.constant(0.5))

    def dots(self, matrix: Value, xs: list[Value], ys: list[Value]) -> list[Value]:
        """For each y, for each x, a register whose lanes sum to x·y."""
        sums = [[cgutils.alloca_once_value(self.builder, self.constant(0)) for _ in xs] for _ in ys]
        with self.across(matrix) as column:
            parts = [self.load(x, column) for x in xs]
            for y, row in zip(ys, sums, strict=True):
                other = self.load(y, column)
                for part, total in zip(parts, row, strict=True):
                    self.builder.store(self.fma(part, other, self.builder.load(total)), total)
        return [self.builder.load(total) for row in sums for total in row]

    def for_count(self, count: Value, emit: Callable[[int], None]) -> None:
        """Emit one unrolled body for each size of tile, and jump to the one for `count`."""
        done = self.builder.append_basic_block()
        switch = self.builder.switch(count, done)
        for size in range(1, TILE + 1):
            block = self.builder.append_basic_block()
            switch.add_case(I64(size), block)
            self.builder.position_at_end(block)
            emit(size)
            self.builder.branch(done)
        self.builder.position_at_end(done)


@intrinsic
def errors(_, inputs, a, b, outputs, targets, labels, start, count, rate_a, rate_b, out, slot):  # type: ignore[no-untyped-def]
    """out[slot, 2j + i] = rate_i · (label_j − σ(x_i · y_j)), for j < count ≤ TILE.

    x is rows `a` and `b` of `inputs`. y_j is row `targets[start + j]` (uint32) of `outputs`, and
    its label is `labels[start + j]` (uint8), of which `SLOT` must be readable from `start`.
    """

    def generate(*call: Any) -> None:
        v = _Tile(*call)
        inputs, a, b, outputs, targets, labels, start, count, rate_a, rate_b, out, slot = (
            v.arguments
        )
        xs, rates = [v.row(inputs, a), v.row(inputs, b)], v.repeat(rate_a, rate_b)

        def emit(size: int) -> None:
            ys = v.rows(outputs, targets, start, size)
            fit = (v.registers - 4) // 2
            sums = [s for j in range(0, size, fit) for s in v.dots(inputs, xs, ys[j : j + fit])]
            for n, scores in enumerate(v.totals(sums)):
                half = v.lanes // 2
                given = v.load(v.at(labels.data, start), n * half, ir.VectorType(I8, half))
                twice = v.shuffle(given, given, [lane // 2 for lane in range(v.lanes)])
                error = v.builder.fsub(v.builder.uitofp(twice, v.type), v.logistic(scores))
                v.store(v.builder.fmul(rates, error), v.row(out, slot), n * v.lanes)

        v.for_count(count, emit)

    arguments = inputs, a, b, outputs, targets, labels, start, count, rate_a, rate_b, out, slot
    return types.void(*arguments), generate


@intrinsic
def update(_, inputs, a, b, outputs, targets, start, count, steps, slot):  # type: ignore[no-untyped-def]
    """x_i += Σ_j g_ij·y_j and y_j += Σ_i g_ij·x_i, with g_ij = steps[slot, 2j + i].

    The rows are those of `errors`. A row that is named twice receives both of its steps.
    """

    def generate(*call: Any) -> None:
        v = _Tile(*call)
        inputs, a, b, outputs, targets, start, count, steps, slot = v.arguments
        xs = [v.row(inputs, a), v.row(inputs, b)]

        def emit(size: int) -> None:
            ys = v.rows(outputs, targets, start, size)
            g = [v.repeat(v.builder.load(v.at(v.row(steps, slot), n))) for n in range(2 * size)]
            with v.across(inputs) as column:
                x0, x1 = (v.load(x, column) for x in xs)
                moved, pull = x0, v.constant(0)
                for y, g0, g1 in zip(ys, g[::2], g[1::2], strict=True):
                    old = v.load(y, column)
                    moved, pull = v.fma(g0, old, moved), v.fma(g1, old, pull)
                    v.store(v.fma(g1, x1, v.fma(g0, x0, old)), y, column)
                v.store(moved, xs[0], column)
                v.store(v.builder.fadd(v.load(xs[1], column), pull), xs[1], column)

        v.for_count(count, emit)

    return types.void(inputs, a, b, outputs, targets, start, count, steps, slot), generate


@intrinsic
def prefetch(_, matrix, index):  # type: ignore[no-untyped-def]
    """Start bringing a row into the cache, to be written soon."""

    def generate(*call: Any) -> None:
        v = _Tile(*call)
        matrix, index = v.arguments
        row = v.row(matrix, index)
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(v.builder.module, kind, "llvm.prefetch.p0")
        with v.across(matrix, PAD) as column:
            address = v.builder.bitcast(v.at(row, column), I8.as_pointer())
            v.builder.call(function, [address, I32(1), I32(3), I32(1)])  # write, keep, data

    return types.void(matrix, index), generate
