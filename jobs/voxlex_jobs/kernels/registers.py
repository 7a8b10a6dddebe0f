"""Arithmetic on whole registers, for the few primitives that a compiler will not find itself.

Code is emitted in LLVM's portable vector types at the width of the CPU's registers, and so
compiles for AVX-512, AVX2, NEON and plain SSE alike.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

Value = Any  # an LLVM value
F32, I8, I32, I64 = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Vectors:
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

    @contextmanager
    def across(self, matrix: Value, step: int | None = None) -> Iterator[Value]:
        """Loop over the columns of a matrix, a register at a time."""
        stop, stride = self.width(matrix), I64(step or self.lanes)
        with cgutils.for_range_slice(self.builder, I64(0), stop, stride) as (column, _):
            yield column
