"""Numbers as people type them: decimal commas, grouped digits, words for what is missing."""

import math
import re
from collections.abc import Iterable

#: What R, pandas, MATLAB and Excel write for a missing number. As labels these are ordinary words.
MISSING_NUMBERS = frozenset(["", "n/a", "na", "nan", "#n/a", "<na>", "null", "none"])

_GROUPED = {
    decimal: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}([{group} '’\xa0\u202f][0-9]{{3}})+([{decimal}][0-9]*)?"
    )
    for decimal, group in (".,", ",.")
}


def to_number(cell: str, *, decimal: str = ".") -> float | None:
    """A cell's value, NaN if it is missing, and None if it is not a number.

    `decimal` is the table's decimal mark. It settles only what could be read both ways: `1,234`.
    """
    if cell.lower() in MISSING_NUMBERS:
        return math.nan
    if "_" in cell:  # Python would read the label 1_1 as eleven.
        return None
    cell = cell.replace("−", "-")
    if _GROUPED[decimal].fullmatch(cell):
        return _ungrouped(cell, decimal)
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        other = "," if decimal == "." else "."
        return _ungrouped(cell, other) if _GROUPED[other].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, and not text or a missing value."""
    value = to_number(cell)
    return value is not None and not math.isnan(value)


def is_text(cell: str) -> bool:
    """Whether a cell holds neither a number nor a missing value."""
    return to_number(cell) is None


def is_ambiguous(cell: str) -> bool:
    """Whether a number's value depends on the decimal mark."""
    return is_number(cell) and to_number(cell, decimal=".") != to_number(cell, decimal=",")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those cells that can be read in just one way."""
    marks: set[str] = set()
    for cell in cells:
        last = max(cell.rfind("."), cell.rfind(","))
        new = last >= 0 and cell[last] not in marks and cell.count(cell[last]) == 1
        if new and is_number(cell) and not is_ambiguous(cell):
            marks.add(cell[last])
    return marks


def _ungrouped(cell: str, decimal: str) -> float:
    return float(re.sub(f"[^0-9{decimal}-]", "", cell).replace(",", "."))
