"""Working memory that passes from one task to the next.

The allocator hands large arrays back to the system, which must clear their pages for the next
task. In a virtual machine that can take as long as the task's arithmetic.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

#: The size of a buffer, of which there is at most one per thread. Untouched pages cost nothing.
BUFFER_BYTES = 64 << 20

_idle: list[NDArray[np.uint8]] = []


@contextmanager
def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[NDArray[Any]]:
    """`np.empty`, for an array of which nothing is used after the block."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size > BUFFER_BYTES:
        yield np.empty(shape, dtype)
        return
    try:
        buffer = _idle.pop()
    except IndexError:
        buffer = np.empty(BUFFER_BYTES, np.uint8)
        # glibc reuses blocks up to the size of the largest that has been freed, if that is under
        # 32 MiB (see mallopt). Freeing this one makes it reuse the task's smaller arrays too.
        np.empty(31 << 20, np.uint8)
    yield buffer[:size].view(dtype).reshape(shape)
    # After an error it is not lent again, since another thread may still be writing to it.
    _idle.append(buffer)
