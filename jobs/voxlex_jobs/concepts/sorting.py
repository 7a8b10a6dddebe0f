"""Sorting rows of words as long numbers, by way of NumPy's vectorised sort of short ones."""

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, lowest_bit, reverse_bits, sizes
from voxlex_jobs.kernel import kernel

#: Ciura's gaps for Shell sort, continued by a factor of 2.25.
GAPS = np.array([1, 4, 10, 23, 57, 132, 301, *(int(701 * 2.25**power) for power in range(20))])


def ascending(numbers: Words, rows: int) -> NDArray[np.int64]:
    """The order that sorts the first `rows` of (rows, words), whose last word is the highest.

    A key holds the start of its row above the row's index. Rows that tie on it are compared whole.
    """
    index_bits = len(numbers).bit_length()
    sample = numbers[:: len(numbers) // 256 + 1]
    mean_gap = 64 * sample.size // (int(sizes(sample).sum()) + 1)
    rice = mean_gap.bit_length() - 1 if mean_gap >= 8 and numbers.shape[1] > 1 else 0
    keys = np.empty(len(numbers), np.uint64)
    keys[rows:] = np.arange(rows, len(numbers))
    _make_keys(numbers[:rows], rice, u(index_bits), keys)
    keys[:rows].sort()
    probes = np.arange(1, rows, rows // 256 + 1)
    if not rice and np.count_nonzero(keys[probes] ^ keys[probes - 1] < 1 << index_bits) > 64:
        _next_keys(numbers, u(index_bits), keys[:rows])
        keys[:rows].sort()
    _settle_ties(numbers, u(index_bits), keys[:rows])
    return keys.view(np.int64)


def positions(numbers: Words, wanted: Words) -> NDArray[np.int64]:
    """Where each wanted row is among rows in ascending order, or −1."""
    found = np.empty(len(wanted), np.int64)
    _bisect(numbers, wanted, found)
    return found


@kernel()
def _bisect(numbers: Words, wanted: Words, found: NDArray[np.int64]) -> None:
    for row in range(len(wanted)):
        low, high, found[row] = 0, len(numbers), -1
        while low < high:
            middle, word = (low + high) >> 1, numbers.shape[1] - 1
            while word and numbers[middle, word] == wanted[row, word]:
                word -= 1
            if numbers[middle, word] == wanted[row, word]:
                found[row] = middle
                break
            if numbers[middle, word] < wanted[row, word]:
                low = middle + 1
            else:
                high = middle


@kernel()
def _make_keys(numbers: Words, rice: int, index_bits: np.uint64, keys: Words) -> None:
    """The start of a sparse row would be mostly zeros, so its gaps are Rice-coded instead.

    A gap g becomes g >> rice zeros, a one, and the complement of g's low bits. Order is kept.
    """
    width, low = numbers.shape[1], (1 << rice) - 1
    for row in range(len(numbers)):
        key = ZERO if rice else numbers[row, width - 1]
        used = passed = 0
        for word in range(width if rice else 0):
            bits = reverse_bits(numbers[row, width - 1 - word])
            while bits and used < 64:
                gap = word * 64 + lowest_bit(bits) - passed
                passed += gap + 1
                used += gap >> rice
                if used < 64:
                    key |= u(low + 1 | ~gap & low) << u(63 - rice) >> u(used)
                used += rice + 1
                bits &= bits - ONE
        keys[row] = key >> index_bits << index_bits | u(row)


@kernel()
def _next_keys(numbers: Words, index_bits: np.uint64, keys: Words) -> None:
    """Replace each sorted key's start by its rank, followed by the next bits of its row."""
    rank, head, spare = ZERO, keys[0] >> index_bits, u(64) - index_bits
    for at in range(len(keys)):
        rank += u(keys[at] >> index_bits != head)
        head = keys[at] >> index_bits
        row = keys[at] ^ head << index_bits
        rest = numbers[row, -1] << spare
        if numbers.shape[1] > 1:
            rest |= numbers[row, -2] >> index_bits
        keys[at] = rank << spare | rest >> index_bits >> index_bits << index_bits | row


@kernel()
def _settle_ties(numbers: Words, index_bits: np.uint64, keys: Words) -> None:
    """Reduce sorted keys to their indices, and Shell-sort each run that tied."""
    start = 0
    while start < len(keys):
        stop, head = start, keys[start] >> index_bits
        while stop < len(keys) and keys[stop] >> index_bits == head:
            keys[stop] ^= head << index_bits
            stop += 1
        level = 0
        while GAPS[level] < stop - start:
            level += 1
        for step in range(level):
            gap = GAPS[level - 1 - step]
            for place in range(start + gap, stop):
                moving, at = keys[u(place)], place
                while at - gap >= start:
                    other, word = keys[u(at - gap)], u(numbers.shape[1] - 1)
                    while word and numbers[moving, word] == numbers[other, word]:
                        word -= ONE
                    if numbers[moving, word] >= numbers[other, word]:
                        break
                    keys[u(at)] = other
                    at -= gap
                keys[u(at)] = moving
        start = stop
