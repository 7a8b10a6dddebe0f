"""Kernels for the order tests. `conditionals.Conditional` describes their arrays."""

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, signed
from voxlex_jobs.kernel import kernel

Indices = NDArray[np.uint32]

#: Shuffles that `count_by_items` compares side by side.
LANES = 256


@kernel()
def find_subsets(sets: Words, layers: Words, starts: NDArray[np.int64], below: Indices) -> None:
    size = layers.shape[2]
    inside = np.zeros(-(-size // 8) * 8, np.uint8)
    eights, found = inside.view(np.uint64), 0
    for group in range(len(sets)):
        for layer in range(len(layers)):
            inside[:size] = 1
            for word in range(sets.shape[1]):
                outside, others = ~sets[group, word], layers[layer, word]
                for other in range(size):
                    inside[other] &= others[other] & outside == ZERO
            for block in range(len(eights)):
                for other in range(block * 8, block * 8 + 8 if eights[block] else 0):
                    if inside[other] and found < len(below):
                        below[found] = other
                    found += inside[other]
        starts[group + 1] = found
        if found > len(below):
            return


@kernel()
def count_by_groups(
    groups: Indices,
    starts: NDArray[np.int64],
    below: Indices,
    itself: Indices,
    items: Indices,
    ends: NDArray[np.int64],
    orders: Indices,
) -> NDArray[np.int64]:
    """For each order, the comparisons that hold. Ties hold, so tied items are entered together."""
    held = np.zeros(len(orders), np.int64)
    seen, tied = np.empty(len(itself), np.uint32), np.zeros(len(itself), np.uint32)
    met = np.empty(len(items) + 1, np.uint32)
    for shuffle in range(len(orders)):
        order, start, total = orders[shuffle], 0, 0
        seen[:] = 0
        for end in ends:
            kinds = 0
            for item in range(u(start), u(end)):
                group = groups[order[items[item, 0]], order[items[item, 1]]]
                met[u(kinds)] = group
                kinds += tied[group] == 0
                tied[group] += 1
                seen[group] += 1
            for kind in range(kinds):
                group, lower = met[kind], ZERO
                for at in range(u(starts[group]), u(starts[group + u(1)])):
                    lower += seen[below[at]]
                total += signed(tied[group]) * (signed(lower) - signed(itself[group]))
                tied[group] = 0
            start = end
        held[shuffle] = total
    return held


@kernel()
def count_by_table(
    groups: Indices,
    above: Indices,
    beaten: Indices,
    itself: Indices,
    items: Indices,
    ends: NDArray[np.int64],
    orders: Indices,
) -> NDArray[np.int64]:
    """`count_by_groups` with no branch to mispredict: vector additions over all groups.

    Group g is below h `above[g, h]` times. `beaten` is scratch space for one such row.
    """
    held = np.zeros(len(orders), np.int64)
    met = np.empty(len(items), np.uint32)
    for shuffle in range(len(orders)):
        entered = counted = total = ZERO
        beaten[:] = 0
        for item in range(len(items)):
            met[item] = groups[orders[shuffle, items[item, 0]], orders[shuffle, items[item, 1]]]
        for end in ends:
            while entered < u(end):
                group, entered = met[entered], entered + ONE
                for other in range(len(beaten)):
                    beaten[other] += above[group, other]
            while counted < entered:
                group, counted = met[counted], counted + ONE
                total += beaten[group] - itself[group]
        held[shuffle] = total
    return held


@kernel()
def count_by_items(
    ranks: NDArray[np.int16],
    members: Indices,
    bounds: NDArray[np.int64],
    starts: NDArray[np.int64],
    below: Indices,
    inverses: Indices,
    rated: NDArray[np.int16],
) -> NDArray[np.int64]:
    """For each order, the comparisons that hold, those of an item with itself included.

    Here the items keep their groups and the ratings move, so every shuffle makes the same
    comparisons. `ranks` is (stimuli, stimuli). Group g holds `members[bounds[g] : bounds[g + 1]]`.
    `inverses` is (batches, stimuli, LANES), and `rated` (members + 1, LANES) is scratch space.
    """
    held = np.zeros((len(inverses), LANES), np.int64)
    # Lower items go four at a time. The spare last row fills up a four, and is never beaten.
    wins, pending = np.zeros(LANES, np.uint16), 0
    rated[len(members)] = 2**15 - 1
    lower = np.empty(2 * len(members) + 3, np.uint32)
    for batch in range(len(inverses)):
        for item in range(len(members)):
            first, second = inverses[batch, members[item, 0]], inverses[batch, members[item, 1]]
            for lane in range(LANES):
                rated[item, lane] = ranks[first[lane], second[lane]]
        for group in range(len(bounds) - 1):
            size = 0
            for at in range(starts[group], starts[group + 1]):
                for item in range(bounds[below[at]], bounds[below[at] + 1]):
                    lower[size] = item
                    size += 1
            lower[size : size + 3] = len(members)
            for at in range(0, size, 4):
                a, b, c, d = lower[at], lower[at + 1], lower[at + 2], lower[at + 3]
                most = 4 * (bounds[group + 1] - bounds[group])
                if pending + most >= 2**16:
                    pending = _bank(wins, held[batch])
                pending += most
                for item in range(u(bounds[group]), u(bounds[group + 1])):
                    for lane in range(LANES):
                        own = rated[item, lane]
                        first_two = (own >= rated[a, lane]) + (own >= rated[b, lane])
                        wins[lane] += first_two + (own >= rated[c, lane]) + (own >= rated[d, lane])
        pending = _bank(wins, held[batch])
    return held.ravel()


@kernel(inline="always")
def _bank(wins: NDArray[np.uint16], held: NDArray[np.int64]) -> int:
    """Move short counts to long ones before they overflow. Returns what is then pending."""
    for lane in range(LANES):
        held[lane] += wins[lane]
        wins[lane] = 0
    return 0
