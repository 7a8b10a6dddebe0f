"""Values as people read them: in the terminal, the report and a spreadsheet."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]")


def cell(value: Any) -> str:
    if value is None or value != value:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def cells(values: Sequence[Any]) -> list[str]:
    """A column, with as many decimals in every row, unless that would show a number as 0."""
    numbers = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    largest = max(map(abs, numbers), default=0)
    decimals = 4 if largest < 10 else 2 if largest < 1000 else 0
    decimals *= not all(number.is_integer() for number in numbers)

    def text(value: Any) -> str:
        if not (isinstance(value, float) and math.isfinite(value)):
            return cell(value)
        return f"{value:,.{decimals}f}" if round(value, decimals) or not value else f"{value:.1e}"

    return [text(value) for value in values]


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would evaluate, such as `=1+1`."""
    risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if risky and not _NUMBER.fullmatch(value) else value


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.2g} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
