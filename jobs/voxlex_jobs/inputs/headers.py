"""Where a table starts, below any title or comments, and what its columns are called."""

import re
from collections.abc import Collection

from voxlex_jobs.inputs.labels import fold
from voxlex_jobs.inputs.numbers import is_number, is_text
from voxlex_jobs.inputs.sheets import Sheet

# Enough of a wide row to tell names from values.
_GLANCE = 64
_GAPS = re.compile(r"[\s_-]+")


def name_key(name: str) -> str:
    """A column's name without case or gaps: `Trial Type` is `trial_type`."""
    return _GAPS.sub("", fold(name))


def find_header(
    sheet: Sheet, *, header: bool | None, expect: Collection[str]
) -> tuple[list[str] | None, int]:
    """The names of the columns (None if there is no header), and the first row of data."""
    first = 0
    while first < len(sheet.rows) - 1 and _is_comment(sheet.rows[first]):
        first += 1
    count = 5 if len(sheet.rows[-1]) > 10_000 else 30
    rows = [sheet.cells(row) for row in range(first, min(first + count, len(sheet.rows)))]
    widths = sorted(map(len, rows[len(rows) // 2 :]))
    usual = widths[len(widths) // 2]
    for index, row in enumerate(rows):
        # Data whose last values are missing are no title, though they end as early as one.
        valued = 2 < len(row) < usual and is_text(row[0]) and not any(map(is_text, row[2:_GLANCE]))
        if valued and sheet.rows[first + index].count(sheet.separator) + 1 >= usual:
            row.extend([""] * (usual - len(row)))
    # A title fills one cell, or is narrower than the table.
    wide = (i for i, row in enumerate(rows) if len(row) >= usual and _filled(row) >= min(usual, 2))
    top = next(wide, 0)
    corner = usual <= 2 and len(rows[0]) == 2 and not rows[0][0]
    if top and corner and not _heads(rows[top], rows[top + 1 :]):
        top = 0  # One named column beside the row names, as pandas writes it.
    if header is False:
        return None, first + top

    if expected := {name_key(name) for name in expect}:
        for index, row in enumerate(rows[: top + 4]):
            named = sum(name_key(cell) in expected for cell in row[:_GLANCE])
            # One such word may be just a label, unless it is at the top and beside no measurement.
            measured = any("." in cell and is_number(cell) for cell in row[:_GLANCE])
            if named >= (1 if index == top and not measured else 2):
                return _with_row_names(sheet, row, rows[index + 1 :]), first + index + 1

    gap = top + 2 < len(rows) and sheet.lines[first + top + 1] > sheet.lines[first + top] + 1
    if gap and all(map(is_text, rows[top + 1])) and _heads(rows[top + 1], rows[top + 2 :]):
        top += 1  # A title as wide as the table, set off by an empty line.
    if _heads(rows[top], rows[top + 1 :]):
        return rows[top], first + top + 1
    if top and any(map(is_number, rows[top][1:_GLANCE])) and _filled(rows[top - 1]) > 1:
        # The header is narrower than its rows: R's, or a fault that the caller will report.
        names = _with_row_names(sheet, rows[top - 1], rows[top:])
        if header or names != rows[top - 1] or _heads(names, rows[top:]):
            return names, first + top
    if first and not top:
        names = _uncommented(sheet.cells(first - 1))
        if len(names) >= max(usual, 2) and (
            sheet.delimiter != " " or len(names) == max(map(len, rows))
        ):
            return names, first
    return (rows[top], first + top + 1) if header else (None, first + top)


def _is_comment(row: str) -> bool:
    return row.lstrip().startswith("#")


def _uncommented(cells: list[str]) -> list[str]:
    name = cells[0].lstrip("# ")
    return [name, *cells[1:]] if name else cells


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _heads(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row names the columns below it: words over numbers, or 0, 1, 2..."""
    words = numbers = 0
    for column, cell in enumerate(row[:_GLANCE]):
        cells = [other[column] for other in below[:8] if column < len(other)]
        if sum(map(is_number, cells)) > sum(map(is_text, cells)):
            words += is_text(cell)
            numbers += is_number(cell)
    if words and (words >= numbers or (is_text(row[0]) and below[0] and is_number(below[0][0]))):
        return True
    tail = row[1:_GLANCE]
    counts = [[str(start + n) for n in range(len(tail))] for start in (0, 1)]
    corner = not row[0] and all(other[0] for other in below)
    return bool(below) and (corner or (len(tail) > 2 and tail in counts))


def _with_row_names(sheet: Sheet, names: list[str], below: list[list[str]]) -> list[str]:
    """R's `write.table` gives the column of row names no cell in the header."""
    shifted = below and all(len(row) == len(names) + 1 for row in below)
    if shifted:
        labels = [row[0] for row in below]
        counted = labels == [str(n + 1) for n in range(len(labels))]
        # Between commas, one cell too many may instead be a decimal comma.
        spaced = sheet.delimiter in ("\t", " ") and (counted or all(map(is_text, labels)))
        if spaced or set(labels) <= set(names):
            return ["", *names]
    return names
