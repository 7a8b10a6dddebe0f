"""The three vector primitives of skip-gram training: `errors`, `update` and `prefetch`.

They work on a tile: two input rows against up to `TILE` output rows. The tile's dot products
stay in registers, so each number loaded feeds several multiply-adds. They are written in LLVM's
portable vector types at the width of the CPU's registers, and so compile for AVX-512, AVX2, NEON
and plain SSE alike. The tile is the same everywhere; only the rounding differs.

They can be called only from kernels, and check nothing. Matrices are C-ordered float32 whose
rows are a multiple of `PAD` long.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

#: Output rows in a tile: the centre word and the paper's eight negatives.
TILE = 9
#: Floats in a cache line, and in the widest register.
PAD = 16
#: Floats that hold one tile's errors, in whole registers.
SLOT = 32

Value = Any  # an LLVM value
F32, I8, I32, I64 = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Emitter:
    """Emits arithmetic on registers of float32, for the arguments of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        triple, _, features = context.codegen().magic_tuple()
        features = features.split(",")
        self.lanes = 16 if "+avx512f" in features else 8 if "+avx" in features else 4
        self.registers = 16 if triple.startswith("x86") and self.lanes < 16 else 32
        self.type = ir.VectorType(F32, self.lanes)
        self.builder = builder

        def unpack(kind: Any, value: Value) -> Value:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value)
            wanted = types.float32 if isinstance(kind, types.Float) else types.int64
            return context.cast(builder, value, kind, wanted)

        self.arguments = [unpack(*pair) for pair in zip(signature.args, arguments, strict=True)]

    def width(self, matrix: Value) -> Value:
        return self.builder.extract_value(matrix.shape, 1)

    def row(self, matrix: Value, index: Value) -> Value:
        return self.at(matrix.data, self.builder.mul(index, self.width(matrix)))

    def rows(self, matrix: Value, indices: Value, start: Value, count: int) -> list[Value]:
        first = self.at(indices.data, start)
        numbers = (self.builder.load(self.at(first, j)) for j in range(count))
        return [self.row(matrix, self.builder.zext(number, I64)) for number in numbers]

    def at(self, pointer: Value, offset: Value) -> Value:
        return self.builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def load(self, pointer: Value, offset: Value, kind: Any = None) -> Value:
        address = self.builder.bitcast(self.at(pointer, offset), (kind or self.type).as_pointer())
        return self.builder.load(address, align=1)

    def store(self, value: Value, pointer: Value, offset: Value) -> None:
        address = self.builder.bitcast(self.at(pointer, offset), self.type.as_pointer())
        self.builder.store(value, address, align=1)

    def constant(self, number: float) -> Value:
        return self.type([F32(number)] * self.lanes)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(list(lanes)))

    def repeat(self, *scalars: Value) -> Value:
        """A register filled with these numbers in turn."""
        vector = self.constant(0)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, I32(lane))
        return self.shuffle(vector, vector, [lane % len(scalars) for lane in range(self.lanes)])

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """a·b + c."""
        kind = ir.FunctionType(self.type, [self.type] * 3)
        name = f"llvm.fmuladd.v{self.lanes}f32"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), [a, b, c]
        )

    def totals(self, vectors: list[Value]) -> list[Value]:
        """Registers whose lanes are the sums of `vectors`, in order."""
        even, odd = range(0, 2 * self.lanes, 2), range(1, 2 * self.lanes, 2)
        for _ in range(self.lanes.bit_length() - 1):
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [
                self.builder.fadd(self.shuffle(a, b, even), self.shuffle(a, b, odd))
                for a, b in pairs
            ]
        return vectors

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

    @contextmanager
    def across(self, matrix: Value, step: int | None = None) -> Iterator[Value]:
        """Loop over the columns of a matrix, a register at a time."""
        stop, stride = self.width(matrix), I64(step or self.lanes)
        with cgutils.for_range_slice(self.builder, I64(0), stop, stride) as (column, _):
            yield column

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
        v = Emitter(*call)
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
        v = Emitter(*call)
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
        v = Emitter(*call)
        matrix, index = v.arguments
        row = v.row(matrix, index)
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(v.builder.module, kind, "llvm.prefetch.p0")
        with v.across(matrix, PAD) as column:
            address = v.builder.bitcast(v.at(row, column), I8.as_pointer())
            v.builder.call(function, [address, I32(1), I32(3), I32(1)])  # write, keep, data

    return types.void(matrix, index), generate
