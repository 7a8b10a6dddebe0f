"""Where a table starts, below any title or comments, and what its columns are called."""

import re
from collections.abc import Collection
from itertools import pairwise

from voxlex.problems import InputError, note
from voxlex_jobs.inputs.labels import STIMULUS_COLUMNS, fold
from voxlex_jobs.inputs.numbers import is_number, is_text
from voxlex_jobs.inputs.sheets import Sheet

# Enough of a wide row to tell names from values.
_GLANCE = 64
_GAPS = re.compile(r"[\s_-]+")
_COMMENT = re.compile(r"\s*#(?!\d)")  # "#1" is a label.

Row = list[str]


def name_key(name: str) -> str:
    """A column's name without case or gaps: `Trial Type` is `trial_type`."""
    return _GAPS.sub("", fold(name))


def find_header(sheet: Sheet, *, optional: bool, expect: Collection[str]) -> tuple[Row | None, int]:
    """The names of the columns (None if an `optional` header is absent), and the first data row."""
    first = 0
    while first < len(sheet.rows) - 1 and _COMMENT.match(sheet.rows[first]):
        first += 1
    names, start = _search(sheet, first, optional, set(map(name_key, expect)))
    if start - (names is not None) > first:
        title = " ".join(sheet.cells(first)).strip()[:60]
        note("title", f"{sheet.place(first)}: {title!r} was skipped as a title.")
    return names, start


def _search(sheet: Sheet, first: int, optional: bool, expected: set[str]) -> tuple[Row | None, int]:
    count = 5 if len(sheet.rows[-1]) > 10_000 else 30
    rows = [sheet.cells(row) for row in range(first, min(first + count, len(sheet.rows)))]
    widths = sorted(map(len, rows[len(rows) // 2 :]))
    usual = max(widths[len(widths) // 2], min(max(map(len, rows)), 2))
    # A title fills one cell, or is narrower than the table.
    wide = (i for i, row in enumerate(rows) if len(row) >= usual and _filled(row) >= min(usual, 2))
    top = next(wide, 0)
    corner = usual <= 2 and len(rows[0]) == 2 and not rows[0][0]
    if top and corner and not _heads(rows[top], rows[top + 1 :]):
        top = 0  # One named column beside the row names, as pandas writes it.

    for index, row in enumerate(rows[: top + 4]):
        if _is_expected(row[:_GLANCE], expected, at_top=index == top):
            return _with_row_names(sheet, row, rows[index + 1 :]), first + index + 1

    gap = top + 2 < len(rows) and sheet.lines[first + top + 1] > sheet.lines[first + top] + 1
    if gap and all(map(is_text, rows[top + 1])) and _heads(rows[top + 1], rows[top + 2 :]):
        top += 1  # A title as wide as the table, set off by an empty line.
    if _heads(rows[top], rows[top + 1 :]):
        return rows[top], first + top + 1
    if top and any(map(is_number, rows[top][1:_GLANCE])) and _filled(above := rows[top - 1]) > 1:
        # The header is narrower than its rows: R's, or a fault that the caller will report.
        names = _with_row_names(sheet, above, rows[top:])
        valued = is_text(above[0]) and any(map(is_number, above[:_GLANCE]))
        if not optional or (not valued and (names != above or _heads(names, rows[top:]))):
            return names, first + top
    if first and not top:
        names = _uncommented(sheet.cells(first - 1))
        if len(names) >= max(usual, 2) and (
            sheet.delimiter != " " or len(names) == max(map(len, rows))
        ):
            return names, first
    if not optional or _heads_alike(sheet.place(first + top), rows[top], rows[top + 1 :]):
        return rows[top], first + top + 1
    # With no header between them, a short row that holds a number is data like the rest.
    return None, first + next((i for i in range(top) if any(map(is_number, rows[i]))), top)


def _uncommented(cells: Row) -> Row:
    name = cells[0].lstrip("# ")
    return [name, *cells[1:]] if name else cells


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdigit()


def _is_expected(row: Row, expected: set[str], *, at_top: bool) -> bool:
    """Two expected names mark a header. One may be a mere label, if it is beside values."""
    named = [name_key(cell) in expected for cell in row]
    if sum(named) != 1:
        return any(named)
    if not any(map(is_number, row)):
        return at_top
    return at_top and named[0] and (fold(row[0]) == "stimulus" or not any(map(_is_fraction, row)))


def _heads(row: Row, below: list[Row]) -> bool:
    """Whether a row names the columns below it: words over numbers, or an empty corner."""
    words = numbers = 0
    for column, cell in enumerate(row[:_GLANCE]):
        cells = [other[column] for other in below[:8] if column < len(other)]
        if sum(map(is_number, cells)) > sum(map(is_text, cells)):
            words += is_text(cell)
            numbers += is_number(cell)
    # Stimuli may be words and numbers mixed, so one word does not outweigh measurements.
    if words and words >= numbers and not (words == 1 and any(map(_is_fraction, row[:_GLANCE]))):
        return True
    return bool(below) and not row[0] and all(other[0] for other in below)


def _heads_alike(place: str, row: Row, below: list[Row]) -> bool:
    """Whether a row that is shaped like the others is a header: of words alone, or of numbers."""
    # After numbered columns, that of the labels may be the last of thousands.
    beyond = row[_GLANCE:] if row and is_number(row[0]) else []
    row = [*row[:_GLANCE], *(cell for cell in beyond if fold(cell) in STIMULUS_COLUMNS)]
    rest = [cell for cell in row if fold(cell) not in STIMULUS_COLUMNS]
    named = len(rest) < len(row)
    if not any(map(is_number, row)):
        if not named and len(row) > 1:
            note("no header", f"{place} names no column `stimulus`, so it was read as data.")
        return named and all(map(is_text, rest))
    cells = rest if named else row[1:]
    whole = all(cell.isdecimal() and len(cell) < 19 for cell in cells)
    if not (below and whole and (named or not is_number(row[0]))):
        return False
    numbers = list(map(int, cells))
    values = [_is_fraction(c) for other in below[:8] for c in other[1:_GLANCE] if is_number(c)]
    fractions = 2 * sum(values) > len(values)
    counts = numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))
    sure = fractions or (counts and len(cells) > 2) or "stimulus" in map(fold, row)
    if named and sure and len(set(numbers)) == len(numbers):
        return True
    if len(cells) > 2 and counts and fractions:
        return True
    rises = all(a < b for a, b in pairwise(numbers)) and fractions and all(values)
    pair = len(cells) == 2 and counts and (named or (numbers == [0, 1] and rises))
    if pair or (len(cells) > 2 and (counts or rises)):
        raise InputError(
            f"{place}: {', '.join(row[:4])}... could be the names of the columns or the first row "
            "of data. Give the table a header in which the labels' column is called `stimulus`.",
            topic="unclear header",
        )
    return False


def _with_row_names(sheet: Sheet, names: Row, below: list[Row]) -> Row:
    """R's `write.table` gives the column of row names no cell in the header."""
    if not (below and all(len(row) == len(names) + 1 for row in below)):
        return names
    labels = [row[0] for row in below]
    if set(labels) <= set(names):
        return ["", *names]
    # Between commas, one cell too many may instead be a decimal comma, unless there are points.
    points = any(_is_fraction(cell) for row in below for cell in row[:_GLANCE])
    if sheet.delimiter not in ("\t", " ", ";", *[","] * points):
        return names
    if labels == [str(n + 1) for n in range(len(labels))]:
        return ["", *names]
    # Under `stimulus`, the labels are where they belong, and it is the last name that is missing.
    if fold(names[0]) in STIMULUS_COLUMNS[:4] and not is_text(below[0][1]):
        return names
    if not all(map(is_text, labels)):
        if any(map(_is_fraction, labels)) or len(set(labels)) < len(labels):
            return names
        if not any(map(is_text, labels)):
            raise InputError(
                f"{sheet.path}: the header is one cell short, so either the first numbers are R's "
                "row names or the last column has no name. Add the name that is missing, or write "
                "the table with row.names = FALSE.",
                topic="unclear header",
            )
    return ["", *names]
