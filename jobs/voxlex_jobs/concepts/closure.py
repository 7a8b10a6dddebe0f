"""Kernels that visit every closed set once: Close-by-One over shrinking sub-contexts.

Attributes are numbered by falling support. The branch that adds attribute j may go on to add only
attributes below j, its *candidates*. Those above j are *forbidden*: an extent that lies inside one
of them belongs to another branch. So rows that agree on the candidates can be merged, keeping
their total weight and the forbidden attributes that they share, as in LCM (Uno et al. 2004).

`search` works on such rows while there are more than 64, and `_search_word` takes over where an
extent fits one word. Both keep their own stacks, since numba cannot cache recursive functions.
Indices in the inner loops are unsigned, which spares numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import (
    LANES,
    ONE,
    ZERO,
    Words,
    count_bits,
    lowest_bit,
    signed,
    supersets,
)
from voxlex_jobs.kernel import kernel

#: What `search` returns when its arena is too small.
CRAMPED = -1


class Found(NamedTuple):
    """Where concepts go. Those past the end of the arrays are only counted."""

    #: (capacity, code words) and (capacity,)
    codes: Words
    supports: NDArray[np.int32]
    #: Attribute a enters a code as `code[word[a]] |= value[a]`.
    word: Words
    value: Words
    #: The code of the intent at each depth of the search: (depths, code words).
    path: Words


class Columns(NamedTuple):
    """The stack of `_search_word`. A node's columns are its candidates, then its forbidden ones."""

    extents: Words
    attributes: Words
    #: Per depth: where its candidates start, the next one, where they end, where its columns end,
    #: and the rows that have any forbidden attribute.
    frames: Words
    #: Bit b of each row's weight.
    planes: Words
    #: Zero between uses: one word per attribute, and one bit per attribute.
    spread: Words
    seen: Words


@kernel(inline="always")
def _emit(found: Found, depth: np.uint64, support: int, count: int) -> None:
    if count < len(found.supports):
        found.supports[u(count)] = support
        for part in range(found.path.shape[1]):
            found.codes[u(count), part] = found.path[depth, part]


@kernel(inline="always")
def _extend(found: Found, depth: np.uint64, attribute: np.uint64) -> None:
    """Start the intent below `depth` as the one at `depth` and one more attribute."""
    for part in range(found.path.shape[1]):
        found.path[depth + ONE, part] = found.path[depth, part]
    found.path[depth + ONE, found.word[attribute]] |= found.value[attribute]


@kernel(inline="always")
def _weigh(extent: np.uint64, planes: Words, used: int) -> int:
    total: int = count_bits(extent & planes[0])
    for plane in range(1, used):
        total += count_bits(extent & planes[plane]) << plane
    return total


@kernel(inline="always")
def _is_inside(extent: np.uint64, extents: Words, start: np.uint64, stop: np.uint64) -> bool:
    """Whether any of `extents[start:stop]` holds `extent`. It reads up to LANES words further."""
    hits = ZERO
    while start + u(LANES) < stop:
        hits |= supersets(extents, start, extent)
        start += u(LANES)
    return bool(hits | supersets(extents, start, extent) & (ONE << (stop - start)) - ONE)


@kernel()
def _search_word(
    rows: Words,
    size: int,
    bound: int,
    least: int,
    found: Found,
    columns: Columns,
    depth: np.uint64,
    count: int,
    limit: int,
) -> int:
    """Emit the concept of up to 64 rows and all below it. Attributes under `bound` are candidates.

    `rows` is flat: each row's words, then its weight. Returns the new count.
    """
    extents, attributes, frames, planes, spread, seen = columns
    width, used, total = len(seen), 1, 0
    planes[:] = 0
    for row in range(size):
        bit, weight = ONE << u(row), rows[u(row * (width + 1) + width)]
        total += signed(weight)
        while weight:
            planes[u(lowest_bit(weight))] |= bit
            used = max(used, lowest_bit(weight) + 1)
            weight &= weight - ONE
        for word in range(width):
            bits = rows[u(row * (width + 1) + word)]
            seen[word] |= bits
            while bits:
                spread[u(word * 64 + lowest_bit(bits))] |= bit
                bits &= bits - ONE

    extent = ~ZERO >> u(64 - size)
    start = stop = end = tainted = ZERO
    for word in range(width):
        bits, seen[word] = seen[word], ZERO
        while bits:
            attribute = u(word * 64 + lowest_bit(bits))
            column, spread[attribute] = spread[attribute], ZERO
            bits &= bits - ONE
            extents[end], attributes[end] = column, attribute
            if attribute >= u(bound):
                tainted |= column
                end += u(column & (column - ONE) != 0)
            elif column == extent:
                found.path[depth, found.word[attribute]] |= found.value[attribute]
            else:
                stop = end = end + ONE
    _emit(found, depth, total, count)
    count += 1

    floor, fresh, at = depth, True, ZERO
    while count <= limit:
        if fresh:
            # A candidate that is too rare, or inside a forbidden column, stays so all the way down.
            at = stop
            for place in range(stop - start):
                column = extents[stop - ONE - place]
                inside = (column & (column - ONE) == 0) & (column & tainted != 0)
                inside |= _is_inside(column, extents, stop, end)
                if least > 1:
                    inside |= _weigh(column, planes, used) < least
                extents[at - ONE] = column
                attributes[at - ONE] = attributes[stop - ONE - place]
                at -= u(not inside)
            start, fresh = at, False
        if at == stop:
            if depth == floor:
                break
            depth -= ONE
            start, at, stop = frames[depth, 0], frames[depth, 1], frames[depth, 2]
            end, tainted = frames[depth, 3], frames[depth, 4]
            continue

        extent, attribute = extents[at], attributes[at]
        at += ONE
        if _is_inside(extent, extents, at, stop):
            continue

        _extend(found, depth, attribute)
        top = end
        for other in range(start, at - ONE):
            column = extents[other] & extent
            if column == extent:
                attribute = attributes[other]
                found.path[depth + ONE, found.word[attribute]] |= found.value[attribute]
            else:
                extents[top], attributes[top] = column, attributes[other]
                top += u(column != 0)
        _emit(found, depth + ONE, _weigh(extent, planes, used), count)
        count += 1
        if top == end:
            continue

        frames[depth, 0], frames[depth, 1], frames[depth, 2] = start, at, stop
        frames[depth, 3], frames[depth, 4] = end, tainted
        start, stop = end, top
        for other in range(at, start):
            # A forbidden column of one row can only forbid that row, which `tainted` records.
            column = extents[other] & extent
            extents[top] = column
            tainted |= column
            top += u(column & (column - ONE) != 0)
        end, fresh = top, True
        depth += ONE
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
    width, bound = len(columns.seen), len(found.word)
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
                    found.path[depth, found.word[other]] |= found.value[other]
                if support == total or support < least:
                    lives[depth, other >> 6] ^= ONE << u(other & 63)
            if depth or part == 0:
                _emit(found, u(depth), total, count)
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
        _extend(found, u(depth), u(attribute))
        if kept <= 64:
            count = _search_word(
                arena[free:], kept, attribute, least, found, columns, u(depth + 1), count, limit
            )
        else:
            frames[depth, 0], frames[depth, 1] = start, size
            frames[depth, 2], frames[depth, 3] = bound, attribute
            start, size, bound, fresh = free, kept, attribute, True
            depth += 1
    return count
