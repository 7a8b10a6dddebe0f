"""The numbers of a FIMI file, which may hold tens of millions."""

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import signed
from voxlex_jobs.kernel import kernel

NEWLINE, SPACE, TAB, DIGIT_ZERO = b"\n \t0"


def parse_transactions(text: bytes) -> tuple[NDArray[np.int32], NDArray[np.int64], int]:
    """Each number's line from 0, the numbers, and the line from 1 of the first fault, or 0."""
    most = len(text) // 2 + 1
    rows, items = np.empty(most, np.int32), np.empty(most, np.int64)
    count, fault = _parse(np.frombuffer(text + b"\n", np.uint8), rows, items)
    return rows[:count], items[:count], fault


@kernel()
def _parse(
    text: NDArray[np.uint8], rows: NDArray[np.int32], items: NDArray[np.int64]
) -> tuple[int, int]:
    count = line = digits = number = 0
    for byte in text:
        if DIGIT_ZERO <= byte <= DIGIT_ZERO + 9 and digits < 18:
            number = number * 10 + signed(byte) - DIGIT_ZERO
            digits += 1
        elif byte in (SPACE, NEWLINE, TAB):
            if digits:
                rows[count], items[count] = line, number
                count += 1
            line += byte == NEWLINE
            digits = number = 0
        else:
            return count, line + 1
    return count, 0
