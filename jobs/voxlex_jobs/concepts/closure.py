"""Kernels that visit every closed set once: Close-by-One over shrinking sub-contexts.

Attributes are numbered by falling support. The branch that adds attribute j may go on to add only
attributes below j, its *candidates*. Those above j are *forbidden*: an extent that lies inside one
of them belongs to another branch. So rows that agree on the candidates can be merged, keeping
their total weight and the forbidden attributes that they share, as in LCM (Uno et al. 2004).

`search` works on such rows, and `_search_word` takes over where an extent fits one word and the
candidates another. There, closing an extent is a few vector comparisons. Both keep their own
stacks, since numba cannot cache recursive functions.
Indices in the inner loops are unsigned, which spares numba's test for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import (
    LANES,
    ONE,
    ZERO,
    Words,
    compare,
    count_bits,
    lowest_bit,
    signed,
)
from voxlex_jobs.kernel import kernel

#: What `search` returns when its arena is too small, and `_search_word` given over 64 candidates.
CRAMPED = -1


class Found(NamedTuple):
    """Where concepts go. The last row is spare, and those that would reach it are only counted."""

    #: (capacity + 1, code words) and (capacity + 1,)
    codes: Words
    supports: NDArray[np.int32]
    #: What each attribute adds to a code: (attributes, code words).
    values: Words
    #: The code of the intent at each depth of the search: (depths, code words).
    path: Words


class Columns(NamedTuple):
    """The scratch space of `_search_word`."""

    #: The rows that have each candidate, and then each forbidden attribute.
    extents: Words
    attributes: Words
    #: Concepts yet to be extended: extent, intent, candidates and place in `Found`.
    stack: Words
    #: Bit b of each row's weight.
    planes: Words
    #: Zero between uses: one word per attribute, and one bit per attribute.
    spread: Words
    seen: Words


@kernel(inline="always")
def _unite(target: Words, at: Any, source: Words, row: Any, values: Words, attribute: Any) -> None:
    """Write a code with one more attribute."""
    for part in range(u(values.shape[1])):
        target[at, part] = source[row, part] | values[attribute, part]


@kernel(inline="always")
def _emit(found: Found, depth: int, support: int, count: int) -> np.uint64:
    at = u(min(count, len(found.supports) - 1))
    found.supports[at] = support
    for part in range(found.path.shape[1]):
        found.codes[at, part] = found.path[depth, part]
    return at


@kernel(_nrt=False)
def _search_word(
    rows: Words,
    size: int,
    bound: int,
    least: int,
    found: Found,
    columns: Columns,
    depth: int,
    count: int,
    limit: int,
) -> int:
    """Emit the concept of up to 64 rows and all below it. Attributes under `bound` are candidates.

    `rows` is flat: each row's words, then its weight. Returns the new count.
    """
    extents, attributes, stack, planes, spread, seen = columns
    codes, supports, values, path = found
    width, used, total = len(seen), ONE, 0
    planes[:] = 0
    for row in range(size):
        bit, weight = ONE << u(row), rows[u(row * (width + 1) + width)]
        total += signed(weight)
        while weight:
            planes[u(lowest_bit(weight))] |= bit
            used = max(used, u(lowest_bit(weight) + 1))
            weight &= weight - ONE
        for word in range(width):
            bits = rows[u(row * (width + 1) + word)]
            seen[word] |= bits
            while bits:
                spread[u(word * 64 + lowest_bit(bits))] |= bit
                bits &= bits - ONE

    everyone = ~ZERO >> u(64 - size)
    stop = end = tainted = ZERO
    for word in range(width):
        bits, seen[word] = seen[word], ZERO
        while bits:
            attribute = u(word * 64 + lowest_bit(bits))
            column, spread[attribute] = spread[attribute], ZERO
            bits &= bits - ONE
            extents[end], attributes[end] = column, attribute
            if attribute >= u(bound):
                # A forbidden column of one row can only forbid that row, which `tainted` records.
                tainted |= column
                end += u(column & (column - ONE) != 0)
            elif column == everyone:
                _unite(path, depth, path, depth, values, attribute)
            else:
                stop = end = end + ONE
    if stop > 64:
        return CRAMPED
    for lane in range(LANES):
        extents[end + u(lane)] = 0

    stack[0, 0], stack[0, 1], stack[0, 2] = everyone, 0, ~ZERO >> (u(64) - stop) if stop else ZERO
    stack[0, 3], top, count = _emit(found, depth, total, count), ONE, count + 1
    # Whether a candidate leads anywhere cannot be predicted, so it decides no branch: its concept
    # is written in any case, and kept by moving `count` and `top` past it.
    while top and count <= limit:
        top -= ONE
        parent, intent, candidates, source = (
            stack[top, 0],
            stack[top, 1],
            stack[top, 2],
            stack[top, 3],
        )
        later, alive = candidates, ZERO
        while later:
            place, bit = u(lowest_bit(later)), later & -later
            later ^= bit
            extent = parent & extents[place]
            closed = meets = forbidden = block = ZERO
            while block < stop:
                every, some = compare(extents, block, extent)
                closed, meets, block = (
                    closed | every << block,
                    meets | some << block,
                    block + u(LANES),
                )
            while block < end:
                forbidden, block = forbidden | compare(extents, block, extent)[0], block + u(LANES)
            support, plane = count_bits(extent & planes[0]), ONE
            while plane < used:
                support, plane = (
                    support + (count_bits(extent & planes[plane]) << signed(plane)),
                    plane + ONE,
                )

            # A candidate that is too rare, or inside a forbidden column, stays so all the way down.
            forbidden |= closed & ~(intent | candidates) | u(support < least)
            forbidden |= u(extent & (extent - ONE) == 0) & u(extent & tainted != 0)
            kept = u(forbidden | closed & later == 0)
            at = u(min(count, len(supports) - 1))
            supports[at] = support
            _unite(codes, at, codes, source, values, attributes[place])
            implied = closed & ~(intent | bit) & -kept
            while implied:
                _unite(codes, at, codes, at, values, attributes[u(lowest_bit(implied))])
                implied &= implied - ONE
            below = alive & meets & ~closed
            stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3] = extent, closed, below, at
            count, top = count + signed(kept), top + (kept & u(below != 0))
            alive |= bit & -u(forbidden == 0)
    return count


@kernel(inline="always")
def _below(bound: int, word: int) -> np.uint64:
    """The bits of a word that stand for attributes under `bound`."""
    if word != bound >> 6:
        return ~ZERO if word < bound >> 6 else ZERO
    return (ONE << u(bound & 63)) - ONE


@kernel()
def _deliver(rows: Words, size: int, width: int, bound: int, table: Words) -> int:
    """Fill `table` with each candidate's support and rows, and return the weight of all rows."""
    span, total = (size + 63) // 64 + 1, 0
    table[: bound * span] = 0
    for row in range(size):
        weight, bit = rows[u(row * (width + 1) + width)], ONE << u(row & 63)
        total += signed(weight)
        for word in range((bound + 63) >> 6):
            bits = rows[u(row * (width + 1) + word)] & _below(bound, word)
            while bits:
                at = (word * 64 + lowest_bit(bits)) * span
                table[u(at)] += weight
                table[u(at + 1 + (row >> 6))] |= bit
                bits &= bits - ONE
    return total


@kernel()
def _restrict(rows: Words, column: Words, attribute: int, live: Words, child: Words) -> int:
    """Copy to `child` the rows in `column`, merged. Their number, or 0 if the branch is forbidden.

    Rows are sorted by their lowest attributes first, so those that can merge are neighbours.
    """
    width, last = u(len(live)), u(attribute >> 6)
    below = _below(attribute, attribute >> 6)
    size = top = ZERO
    for block in range(len(column)):
        members = column[block]
        while members:
            row = u(block * 64 + lowest_bit(members)) * (width + ONE)
            members &= members - ONE
            differs = ONE
            if size:
                differs = (rows[row + last] ^ child[top + last]) & live[last] & below
                for word in range(last):
                    differs |= (rows[row + word] ^ child[top + word]) & live[word]
            if differs:
                top = size * (width + ONE)
                size += ONE
                for word in range(width):
                    child[top + word] = rows[row + word] & live[word]
                child[top + width] = rows[row + width]
            else:
                for word in range(last, width):
                    child[top + word] &= rows[row + word]
                child[top + width] += rows[row + width]

    for word in range(last, width):
        shared = live[word] & ~below if word == last else live[word]
        row = ZERO
        while shared and row < size:
            shared &= child[row * (width + ONE) + word]
            row += ONE
        if shared:
            return 0
    return signed(size)


@kernel()
def search(
    arena: Words,
    size: int,
    least: int,
    part: int,
    parts: int,
    found: Found,
    columns: Columns,
    limit: int,
) -> int:
    """Emit the concepts of support `least` ≥ 1 or more, in every `parts`-th first-level branch.

    `arena` starts with `size` sorted rows: each row's words, then its weight. Part 0 also emits
    the top concept. Returns the count, which passes `limit` if the search gave up, or CRAMPED.
    """
    width, bound = len(columns.seen), len(found.values)
    lives = np.empty((len(found.path), width), np.uint64)
    frames = np.empty((len(found.path), 4), np.int64)
    depth = start = count = attribute = 0
    fresh = True
    while count <= limit:
        table, span = start + size * (width + 1), (size + 63) // 64 + 1
        free = table + bound * span
        if fresh:
            if free + size * (width + 1) > len(arena):
                return CRAMPED
            total = _deliver(arena[start:], size, width, bound, arena[table:])
            lives[depth] = ~ZERO
            for other in range(bound):
                support = signed(arena[table + other * span])
                if support == total:
                    _unite(found.path, depth, found.path, depth, found.values, other)
                if support == total or support < least:
                    lives[depth, other >> 6] ^= ONE << u(other & 63)
            if depth or part == 0:
                _emit(found, depth, total, count)
                count += 1
            attribute, fresh = -1, False

        attribute += 1
        if attribute == bound:
            if depth == 0:
                break
            depth -= 1
            start, size = frames[depth, 0], frames[depth, 1]
            bound, attribute = frames[depth, 2], frames[depth, 3]
            continue
        bit = ONE << u(attribute & 63)
        if not lives[depth, attribute >> 6] & bit or (depth == 0 and attribute % parts != part):
            continue

        column = arena[table + attribute * span + 1 : table + (attribute + 1) * span]
        lives[depth, attribute >> 6] ^= bit
        kept = _restrict(arena[start:], column, attribute, lives[depth], arena[free:])
        lives[depth, attribute >> 6] ^= bit
        if kept == 0:
            continue
        _unite(found.path, depth + 1, found.path, depth, found.values, attribute)
        counted = CRAMPED
        if kept <= 64:
            counted = _search_word(
                arena[free:], kept, attribute, least, found, columns, depth + 1, count, limit
            )
        if counted != CRAMPED:
            count = counted
        else:
            frames[depth, 0], frames[depth, 1] = start, size
            frames[depth, 2], frames[depth, 3] = bound, attribute
            start, size, bound, fresh = free, kept, attribute, True
            depth += 1
    return count
