"""Printing for people and for programs."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from voxlex.plain import plain
from voxlex.wording import cells


def printable(text: str) -> str:
    """A label must not be able to move the cursor or retitle the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "") -> None:
    print(printable(text))


def heading(text: str) -> None:
    styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\x1b[1m{printable(text)}\x1b[0m" if styled else printable(text))


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2))


def print_table(rows: Sequence[Mapping[str, Any]], most: int | None = None) -> None:
    """Aligned columns, those that are empty left out, folded into bands to fit a terminal."""
    shown = rows[:most]
    columns = []
    for title in dict.fromkeys(title for row in shown for title in row):
        values = [row.get(title) for row in shown]
        if any(value is not None for value in values):
            texts = [title, *(" ".join(text.split()) for text in cells(values))]
            pad = str.ljust if any(isinstance(v, str | dict | list) for v in values) else str.rjust
            columns.append([pad(text, max(map(len, texts))) for text in texts])
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    bands: list[list[list[str]]] = []
    for column in columns:
        if not bands or sum(len(c[0]) + 2 for c in bands[-1]) + len(column[0]) > width:
            bands.append([])
        bands[-1].append(column)
    for band in bands:
        titles, *lines = ("  ".join(line).rstrip() for line in zip(*band, strict=True))
        heading(titles)
        say("\n".join(lines))
    if len(rows) > len(shown):
        say(f"… and {len(rows) - len(shown):,} more rows")
