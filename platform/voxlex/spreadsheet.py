"""Keeps a label such as `=1+1` from becoming a formula when a table is opened."""

import re
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]")


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would evaluate."""
    risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if risky and not _NUMBER.fullmatch(value) else value
