"""The resampling behind every test: orders, sign flips, bootstrap draws, and their p-values.

A scheme is a lazy sequence of rows, read by slices. Row i depends only on the seed and on i, so
work may be split anywhere. Row 0 is the data as observed. The rest are `count` random rows or,
where there are no more possibilities than that, each of the others once. In both cases p is the
share of rows whose statistic reaches that of row 0, which for m random rows of which b reach it
is (b + 1) / (m + 1) (Phipson and Smyth 2010).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.kernel import kernel

#: An `enumerate_up_to` for cheap statistics. It covers the orders of 8 things and the signs of 15.
FEW = 50_000


class _Scheme:
    """Rows of choices, where choice j lies in `range(radices[j])` and row 0 is all zero."""

    def __init__(self, radices: ArrayLike, count: int, seed: int, stream: int, few: int) -> None:
        self._radices = np.asarray(radices, dtype=np.uint64)
        self._key = np.random.SeedSequence([seed % 2**64, stream]).generate_state(1, np.uint64)[0]
        # 64 real choices already make more rows than anyone can ask for.
        possible = np.prod(self._radices[self._radices > 1][:64], dtype=np.float64)
        #: Whether the rows are all the possibilities, so that p is exact.
        self.exhaustive = bool(possible <= few)
        self._length = int(possible) if self.exhaustive else count + 1

    def __len__(self) -> int:
        return self._length

    def slices(self, size: int) -> list[slice]:
        """Slices of `size` rows that cover the scheme."""
        return [slice(at, min(at + size, len(self))) for at in range(0, len(self), size)]

    def _choices(self, rows: slice) -> NDArray[np.uint32]:
        indices = np.arange(*rows.indices(len(self)), dtype=np.uint64)
        choices = np.empty((len(indices), len(self._radices)), np.uint32)
        _choose(indices, self._radices, self._key, self.exhaustive, choices)
        return choices


class Orders(_Scheme):
    """Permutations of `size` things. `orders[a:b]` is (rows, size), and row 0 is the identity.

    With `blocks`, one label per thing, things only change places within their block. All orders
    are listed if they number at most `count` + 1, or at most `enumerate_up_to`.
    """

    def __init__(
        self,
        size: int,
        count: int,
        *,
        seed: int = 0,
        blocks: ArrayLike | None = None,
        enumerate_up_to: int = 0,
    ) -> None:
        labels = np.zeros(size, int) if blocks is None else np.asarray(blocks)
        if labels.shape != (size,):
            raise ValueError(f"blocks must hold one label for each of the {size} things")
        # Blocks go by their first member, so that renaming them changes nothing.
        _, first, block = np.unique(labels, return_index=True, return_inverse=True)
        self._members = np.argsort(first[block], kind="stable").astype(np.uint32)
        grouped = first[block][self._members]
        within = np.arange(size) - np.searchsorted(grouped, grouped)
        super().__init__(within + 1, count, seed, 1, max(count + 1, enumerate_up_to))

    def __getitem__(self, rows: slice) -> NDArray[np.uint32]:
        orders = self._choices(rows)
        _shuffle(orders, self._members, np.empty_like(self._members))
        return orders


class SignFlips(_Scheme):
    """Signs for `size` subjects. `flips[a:b]` is (rows, size) of ±1, and row 0 is all +1."""

    def __init__(self, size: int, count: int, *, seed: int = 0, enumerate_up_to: int = 0) -> None:
        super().__init__(np.full(size, 2), count, seed, 2, max(count + 1, enumerate_up_to))

    def __getitem__(self, rows: slice) -> NDArray[np.int8]:
        return (1 - 2 * self._choices(rows).astype(np.int8)).astype(np.int8, copy=False)


class Bootstrap(_Scheme):
    """Draws with replacement from `size` things. `draws[a:b]` is (rows, size) of indices.

    Row 0 holds each thing once.
    """

    def __init__(self, size: int, count: int, *, seed: int = 0) -> None:
        super().__init__(np.full(size, size), count, seed, 3, 0)

    def __getitem__(self, rows: slice) -> NDArray[np.uint32]:
        size = len(self._radices)
        return np.asarray((self._choices(rows) + np.arange(size)) % size, dtype=np.uint32)

    def counts(self, rows: slice) -> NDArray[np.int64]:
        """How often each thing was drawn, (rows, size)."""
        draws = self[rows]
        flat = draws + draws.shape[1] * np.arange(len(draws))[:, None]
        return np.bincount(flat.ravel(), minlength=draws.size).reshape(draws.shape)


def count_reaching(
    null: ArrayLike, observed: ArrayLike, *, tolerance: float = 1e-10
) -> NDArray[np.int64]:
    """How many rows of `null` (rows, ...) are at least `observed` (...). Counts of slices add.

    A row within `tolerance` × max(1, |observed|) is a tie that rounding has broken, and counts.
    So does a row whose statistic is NaN, which keeps the test valid.
    """
    short = np.asarray(null) < lowest_tie(observed, tolerance=tolerance)
    return np.asarray((~short).sum(axis=0), dtype=np.int64)


def lowest_tie(observed: ArrayLike, *, tolerance: float = 1e-10) -> NDArray[np.float64]:
    """The smallest statistic that counts as reaching `observed`."""
    values = np.asarray(observed, dtype=np.float64)
    slack = tolerance * np.where(np.isfinite(values), np.maximum(1, np.abs(values)), 0)
    return np.asarray(values - slack)


def p_value(null: ArrayLike, *, tolerance: float = 1e-10) -> NDArray[np.float64]:
    """One-sided p from the statistic of every row of a scheme, (rows, ...). NaN if row 0 is."""
    values = np.asarray(null)
    reached = count_reaching(values, values[0], tolerance=tolerance)
    return np.where(np.isnan(values[0]), np.nan, reached / len(values))


@kernel(inline="always")
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64's output function (Steele, Lea and Flood 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel()
def _choose(
    indices: NDArray[np.uint64],
    radices: NDArray[np.uint64],
    key: np.uint64,
    exhaustive: bool,
    out: NDArray[np.uint32],
) -> None:
    """Each row's choices: the digits of its index, or a random stream that starts from it."""
    step, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for row in range(len(indices)):
        index = indices[row]
        if exhaustive or index == 0:
            for j in range(len(radices)):
                out[row, j] = index % radices[j]
                index //= radices[j]
        else:
            origin = _mix(key + index * step)
            for j in range(len(radices)):
                out[row, j] = ((_mix(origin + np.uint64(j) * step) >> half) * radices[j]) >> half


@kernel()
def _shuffle(
    rows: NDArray[np.uint32], members: NDArray[np.uint32], spare: NDArray[np.uint32]
) -> None:
    """Turn rows of choices into orders, by the inside-out Fisher–Yates shuffle of each block."""
    for row in range(len(rows)):
        for j in range(len(members)):
            other = np.uint32(j - rows[row, j])
            spare[j] = spare[other]
            spare[other] = members[j]
        for j in range(len(members)):
            rows[row, members[j]] = spare[j]
