"""Sorting rows of words as long numbers, by way of NumPy's vectorised sort of short ones."""

from itertools import pairwise

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, lowest_bit, reverse_bits, signed, sizes
from voxlex_jobs.kernel import kernel

#: Ciura's gaps for Shell sort, continued by a factor of 2.25.
GAPS = np.array([1, 4, 10, 23, 57, 132, 301, *(int(701 * 2.25**power) for power in range(20))])


def ascending(numbers: Words) -> NDArray[np.int64]:
    """The order that sorts (rows, words), where the last word is the highest.

    A key holds the start of its row above the row's index. Rows that tie on it are compared whole.
    """
    rows, index_bits = len(numbers), len(numbers).bit_length()
    sample = numbers[:: len(numbers) // 256 + 1]
    mean_gap = 64 * sample.size // (int(sizes(sample).sum()) + 1)
    rice = mean_gap.bit_length() - 1 if mean_gap >= 8 and numbers.shape[1] > 1 else 0
    keys = np.empty(len(numbers), np.uint64)
    _make_keys(numbers, rice, u(index_bits), keys)
    keys.sort()
    probes = np.arange(1, rows, rows // 256 + 1)
    if not rice and np.count_nonzero(keys[probes] ^ keys[probes - 1] < 1 << index_bits) > 64:
        _next_keys(numbers, u(index_bits), keys)
        keys.sort()
    _settle_ties(numbers, u(index_bits), keys)
    return keys.view(np.int64)


def sort_with_counts(numbers: Words, counts: NDArray[np.int32]) -> None:
    """Sort distinct rows and their counts, in place.

    To fetch rows by an order costs a cache miss each. So single words are dealt into buckets by
    their top bits, which makes room for the count to travel inside the key.
    """
    if numbers.shape[1] == 1 and (rows := len(numbers)):
        words, bits = numbers.ravel(), int(counts.max()).bit_length()
        used = int(np.bitwise_or.reduce(words) | ONE << u(63))
        top = max(bits - (used & -used).bit_length() + 1, 1)
        if 1 << top < rows // 64:
            keys, ends = np.empty(rows, np.uint64), np.zeros(1 << top, np.int64)
            _deal(words, counts, u(top), ends, keys)
            for start, stop in pairwise([0, *np.unique(ends).tolist()]):
                keys[start:stop].sort()
            _collect(words, counts, u(top), u(bits), ends, keys)
            return
    order = ascending(numbers)
    numbers[:], counts[:] = numbers.take(order, 0), counts.take(order)


@kernel()
def _deal(
    words: Words, counts: NDArray[np.int32], top: np.uint64, ends: NDArray[np.int64], keys: Words
) -> None:
    for word in words:
        ends[word >> u(64) - top] += 1
    start = 0
    for bucket in range(len(ends)):
        ends[bucket], start = start, start + ends[bucket]
    for row in range(len(words)):
        place = ends[words[row] >> u(64) - top]
        ends[words[row] >> u(64) - top] = place + 1
        keys[u(place)] = words[row] << top | u(counts[row])


@kernel()
def _collect(
    words: Words,
    counts: NDArray[np.int32],
    top: np.uint64,
    bits: np.uint64,
    ends: NDArray[np.int64],
    keys: Words,
) -> None:
    for bucket in range(len(ends)):
        for row in range(u(ends[bucket - 1] if bucket else 0), u(ends[bucket])):
            counts[row] = keys[row] & (ONE << bits) - ONE
            words[row] = u(bucket) << u(64) - top | keys[row] >> bits << bits >> top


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
    width, low, room = numbers.shape[1], (1 << rice) - 1, 64 - signed(index_bits)
    for row in range(len(numbers)):
        key = ZERO if rice else numbers[row, width - 1]
        used = passed = 0
        for word in range(width if rice else 0):
            bits = reverse_bits(numbers[row, width - 1 - word])
            while bits and used < room:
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
        stop, head, differs = start, keys[start] >> index_bits, ZERO
        while stop < len(keys) and keys[stop] >> index_bits == head:
            keys[stop] ^= head << index_bits
            for part in range(numbers.shape[1] if stop > start else 0):
                differs |= numbers[keys[stop], part] ^ numbers[keys[start], part]
            stop += 1
        level = 0
        while differs and GAPS[level] < stop - start:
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
