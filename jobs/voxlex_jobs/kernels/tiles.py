"""Small matrix products inside kernels, one register tile at a time.

A searchlight multiplies scattered rows, and a permutation test reduces each product as soon as it
exists. BLAS would need a copy before the first and a pass over memory after the second.

A tile is 6 rows of 64 bytes, written in LLVM's portable vector types: 6 registers with AVX-512,
12 with AVX2 and 24 with NEON. Each sum runs in the order of `rows`, whatever the CPU.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

TILE_ROWS = 6
TILE_BYTES = 64


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.number]) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no row of a tile straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + TILE_BYTES, np.uint8)
    start = -raw.ctypes.data % TILE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_tile(
    _: Any, left: Any, i: Any, right: Any, j: Any, rows: Any, out: Any, at: Any
) -> Any:
    """`out[at:at+6, j:j+w] = left[rows, i:i+6].T @ right[rows, j:j+w]`, where w fills 64 bytes.

    The three matrices are C-contiguous and of one float type. Bounds are not checked.
    """
    if not all(
        a.layout == "C" and a.ndim == 2 and a.dtype == out.dtype for a in (left, right, out)
    ):
        return None
    signature = types.void(left, types.intp, right, types.intp, rows, out, types.intp)
    size = out.dtype.bitwidth // 8
    lanes = TILE_BYTES // size

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        a, b, picked, c = (
            context.make_array(signature.args[n])(context, builder, values[n]) for n in (0, 2, 4, 5)
        )
        first, column, top = values[1], values[3], values[6]
        vector = ir.VectorType(context.get_value_type(out.dtype), lanes)
        multiply_add = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{lanes}f{8 * size}",
        )
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)

        def address(matrix: Any, row: Any, offset: Any) -> Any:
            start = builder.mul(row, builder.extract_value(matrix.shape, 1))
            return builder.gep(matrix.data, [builder.add(start, offset)])

        def whole(pointer: Any) -> Any:
            return builder.bitcast(pointer, vector.as_pointer())

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(TILE_ROWS)]
        with cgutils.for_range(builder, picked.nitems) as loop:
            row = builder.load(builder.gep(picked.data, [loop.index]))
            row = context.cast(builder, row, rows.dtype, types.intp)
            line = builder.load(whole(address(b, row, column)), align=size)
            factors = address(a, row, first)
            for n, total in enumerate(sums):
                factor = builder.load(builder.gep(factors, [first.type(n)]))
                single = builder.insert_element(vector(ir.Undefined), factor, ir.IntType(32)(0))
                spread = builder.shuffle_vector(single, single, everywhere)
                builder.store(
                    builder.call(multiply_add, [spread, line, builder.load(total)]), total
                )
        for n, total in enumerate(sums):
            target = address(c, builder.add(top, top.type(n)), column)
            builder.store(builder.load(total), whole(target), align=size)

    return signature, emit
