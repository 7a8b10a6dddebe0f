"""Average ranks, for NumPy callers and for other kernels.

Values are dealt into equal-width buckets, which puts each within a few places of its rank.
Comparing every value with its neighbours then settles the rest in loops that vectorise. Where
ties or outliers crowd a bucket, the buckets are heap-sorted instead.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.kernel import REORDER, kernel

#: The fullest bucket for which comparing neighbours beats sorting.
_CROWDED = 48


def rank(values: ArrayLike) -> NDArray[np.float64]:
    """Ranks from 1 along the last axis. Ties share their mean rank, and NaN stays NaN."""
    data = np.array(values, dtype=np.float64, order="C", ndmin=1)
    ranks = np.empty_like(data)
    if size := data.shape[-1]:
        spare, work = rank_scratch(size, np.float64)
        for row, out in zip(data.reshape(-1, size), ranks.reshape(-1, size), strict=True):
            rank_into(row, out, spare, work)
    return ranks


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's rho of two vectors, over the places where neither is NaN.

    NaN if fewer than two places remain, or if either vector is constant there.
    """
    both = np.array([first, second], dtype=np.float64)
    both = both[:, ~np.isnan(both).any(axis=0)]
    x, y = rank(both) - (both.shape[1] + 1) / 2
    scale = np.sqrt((x @ x) * (y @ y))
    return float(x @ y / scale) if scale else np.nan


def rank_scratch(size: int, dtype: type[np.floating]) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """The `spare` and `work` arrays of `rank_into`, for up to `size` values of type `dtype`."""
    return np.empty(size, dtype), np.empty(5 * size + 2, np.uint32)


@kernel()
def rank_into(
    values: NDArray[Any], out: NDArray[Any], spare: NDArray[Any], work: NDArray[np.uint32]
) -> None:
    """Write the ranks of the contiguous vector `values` to `out`, allocating nothing.

    `out` is another array of floats. `spare` and `work` come from `rank_scratch`, and serve one
    thread. Ranks are those of `rank`.
    """
    size = len(values)
    bucket, place, doubled = work[:size], work[size : 2 * size], work[2 * size : 3 * size]
    starts = work[3 * size : 5 * size + 2]
    missing = _choose_buckets(values, bucket, 2 * size)
    fullest = _deal(values, bucket, place, starts, spare)
    present = size - missing
    if fullest <= _CROWDED and not missing:
        _compare_neighbours(spare, doubled, fullest)
        for i in range(size):
            out[i] = 0.5 * doubled[place[i]]
        return

    order = doubled
    for i in range(size):
        order[place[i]] = i
    for b in range(2 * size):
        if starts[b + 1] > starts[b] + 1:
            _heapsort(spare[starts[b] : starts[b + 1]], order[starts[b] : starts[b + 1]])
    first = 0
    for last in range(present):
        if last + 1 == present or spare[last + 1] != spare[last]:
            for i in range(first, last + 1):
                out[order[i]] = 0.5 * (first + last + 2)
            first = last + 1
    for i in range(present, size):
        out[order[i]] = np.nan


@kernel()
def centre_into(
    values: NDArray[Any], out: NDArray[Any], ranked: bool, spare: NDArray[Any], work: NDArray[Any]
) -> None:
    """Write `values`, or their ranks, to `out` less their mean. Arrays are as for `rank_into`."""
    size = len(values)
    if ranked:
        rank_into(values, out, spare, work)
        mean = (size + 1) / 2
    else:
        mean = 0.0
        for i in range(size):
            # Taking one of the values away first leaves a constant vector exactly zero.
            out[i] = values[i] - values[0]
            mean += out[i]
        mean /= size
    for i in range(size):
        out[i] -= mean


@kernel(fastmath=REORDER)
def dot(x: NDArray[Any], y: NDArray[Any]) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel()
def _choose_buckets(values: NDArray[Any], bucket: NDArray[np.uint32], count: int) -> int:
    """Map values to `count` buckets, keeping their order, and NaN to one more. Counts the NaN."""
    # A sample is enough to place the buckets, since the end ones take whatever lies outside.
    low, high = np.inf, -np.inf
    for i in range(0, len(values), 1 + len(values) // 256):
        if np.isfinite(values[i]):
            low, high = min(low, values[i]), max(high, values[i])
    scale = 0.8 * count / (high - low)
    if not 0 < scale < np.inf:
        low, scale = 0.0, 1.0
    missing = 0
    for i in range(len(values)):
        position = (values[i] - low) * scale + 0.1 * count
        position = position if position > 0 else 0.0
        position = position if position < count - 1 else count - 1.0
        absent = values[i] != values[i]
        bucket[i] = np.int32(count if absent else position)
        missing += absent
    return missing


@kernel()
def _deal(
    values: NDArray[Any],
    bucket: NDArray[np.uint32],
    place: NDArray[np.uint32],
    starts: NDArray[np.uint32],
    dealt: NDArray[Any],
) -> int:
    """Counting sort by bucket: `dealt[place[i]] = values[i]`. Returns the fullest one's size."""
    for b in range(len(starts)):
        starts[b] = 0
    for i in range(len(values)):
        place[i] = starts[bucket[i]]
        starts[bucket[i]] = place[i] + 1
    fullest = np.uint32(0)
    for i in range(len(values)):
        fullest = max(fullest, place[i])
    total = np.uint32(0)
    for b in range(len(starts)):
        starts[b], total = total, np.uint32(total + starts[b])
    for i in range(len(values)):
        at = np.uint32(place[i] + starts[bucket[i]])
        place[i] = at
        dealt[at] = values[i]
    return int(fullest + 1)


@kernel()
def _compare_neighbours(dealt: NDArray[Any], doubled: NDArray[np.uint32], reach: int) -> None:
    """Twice the rank of each value, given that any two `reach` or more apart are in order."""
    size = len(doubled)
    for i in range(size):
        doubled[i] = 2 * i + 2
    for gap in range(1, reach):
        later, theirs = dealt[gap:size], doubled[gap:]
        # Two loops, because one that wrote to both ends of a pair would not vectorise.
        for i in range(size - gap):
            doubled[i] += np.uint32(later[i] < dealt[i]) + np.uint32(later[i] <= dealt[i])
        for i in range(size - gap):
            theirs[i] -= np.uint32(later[i] < dealt[i]) + np.uint32(later[i] <= dealt[i])


@kernel()
def _heapsort(keys: NDArray[Any], order: NDArray[np.uint32]) -> None:
    """Sort `keys` in place, moving `order` with them."""
    unheaped, end = len(keys) // 2, len(keys)
    while end > 1:
        if unheaped:
            unheaped -= 1
            key, index = keys[unheaped], order[unheaped]
        else:
            end -= 1
            key, index = keys[end], order[end]
            keys[end], order[end] = keys[0], order[0]
        hole = unheaped
        while 2 * hole + 1 < end:
            child = 2 * hole + 1
            if child + 1 < end and keys[child + 1] > keys[child]:
                child += 1
            if keys[child] <= key:
                break
            keys[hole], order[hole] = keys[child], order[child]
            hole = child
        keys[hole], order[hole] = key, index
