"""Features from a table: numbers as they are, and text as indicators."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.labels import common_spelling, fold, natural_sorted
from voxlex_jobs.inputs.numbers import is_number, is_text
from voxlex_jobs.inputs.stimuli import read_stimulus_table, require_finite, sorted_stimuli
from voxlex_jobs.inputs.tables import Table

MAX_INDICATOR_CELLS = 100_000_000


@dataclass(frozen=True)
class Features:
    """`values` is (stimuli, names)."""

    stimuli: list[str]
    names: list[str]
    values: NDArray[np.floating]


def read_feature_table(
    path: Path, *, columns: Sequence[str] | None = None, categorical: Sequence[str] = ()
) -> Features:
    """One row per stimulus, in natural order. `columns` are names or globs; by default all.

    A column of text, or one named in `categorical`, becomes one 0/1 feature `column=value` for
    each of its values. Where its cell is missing they are all NaN.
    """
    table, label, others = read_stimulus_table(path, optional_header=not columns)
    stimuli, rows = sorted_stimuli(table, label)
    chosen = natural_sorted(others) if columns is None else _choose(table, others, columns)
    codes = {table.require(column) for column in categorical}
    # Text is rare in a wide table, so only a column that does not start with a number is searched.
    first = table.row(0)
    words = [c for c in chosen if c in codes or (not is_number(first[c]) and _holds_text(table, c))]
    numeric = [column for column in chosen if column not in words]
    try:
        numbers = table.matrix(numeric)
    except InputError:
        words += [column for column in numeric if _holds_text(table, column)]
        numeric = [column for column in chosen if column not in words]
        numbers = table.matrix(numeric)
    require_finite(table, numeric, numbers)

    remarks = [c for c in words if columns is None and c not in codes and _is_remarks(table, c)]
    if 0 < len(remarks) < len(chosen):
        note(
            "text columns",
            f"{path}: skipped as remarks, since their text never repeats or is mostly absent: "
            f"{some(map(repr, remarks))}. To keep them, name them in `columns`.",
        )
        words = [column for column in words if column not in remarks]

    empty = np.isnan(numbers).all(axis=0)
    if empty.any():
        dropped = some(np.array(numeric)[empty])
        note("missing values", f"{path}: left out, since they hold no values: {dropped}.")
    names = [numeric[column] for column in np.flatnonzero(~empty)]
    blocks = [numbers[:, ~empty]]
    for column in (column for column in chosen if column in words):
        levels, block = _indicators(table, column)
        names += [f"{column}={level}" for level in levels]
        blocks.append(block)
    if not names:
        raise InputError(f"{path} holds no feature values. Check `columns`.", topic="no rows")
    if words and columns is None and len(chosen) > 1:
        note(
            "text features",
            f"{path}: the text in {some(map(repr, words))} became indicator features. "
            "If some columns only describe the stimuli, name the features in `columns`.",
        )
    values = np.hstack(blocks)[rows]
    if gaps := [stimuli[row] for row in np.flatnonzero(np.isnan(values).any(axis=1))]:
        note("missing values", f"{path}: values are missing for {some(gaps)}.")
    return Features(stimuli, names, values)


def _choose(table: Table, others: list[str], patterns: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for pattern in patterns:
        found = table.find(pattern)
        matches = [] if found else [c for c in others if fnmatchcase(fold(c), fold(pattern))]
        chosen += natural_sorted(matches) or [table.require(pattern)]
    return list(dict.fromkeys(chosen))


def _holds_text(table: Table, column: str) -> bool:
    """Numbers with a slip of the keyboard among them are refused, and never made categories."""
    cells = table.cells(column)
    text = [row for row, cell in enumerate(cells) if is_text(cell)]
    # A dash, a spreadsheet's #DIV/0! or a percentage is no category beside numbers.
    words = sum(cells[row][0] != "#" and any(map(str.isalpha, cells[row])) for row in text)
    if text and sum(is_number(cell.removesuffix("%").strip()) for cell in cells) > words:
        raise InputError(
            f"{table.place(text[0], column)}: {cells[text[0]][:60]!r} is not a number, in a "
            "column of numbers. Write it like 1234.5, or n/a if it is missing, or name the "
            "column in `categorical` if it holds categories.",
            topic="not a number",
        )
    return bool(text)


def _is_remarks(table: Table, column: str) -> bool:
    """A file name or a comment: as indicators, it would only dilute the true features."""
    given = [cell for cell in table.text(column) if cell is not None]
    return len(table) >= 8 and (len(set(given)) == len(given) or 2 * len(given) < len(table))


def _indicators(table: Table, column: str) -> tuple[list[str], NDArray[np.float64]]:
    typed = table.text(column)
    spelling = common_spelling([cell] for cell in typed if cell)
    if spelling:
        changes = some(f"{old!r} as {new!r}" for old, new in spelling.items())
        note("spelling", f"{table.path}, column {column!r}: read {changes}.")
    cells = [cell and spelling.get(cell, cell) for cell in typed]
    levels = natural_sorted({cell for cell in cells if cell is not None})
    if len(levels) * len(cells) > MAX_INDICATOR_CELLS:
        raise InputError(
            f"{table.path}: column {column!r} has {len(levels):,} different words, which is too "
            f"many for indicators (the limit is {MAX_INDICATOR_CELLS:,} values). "
            "Name the features in `columns`.",
            topic="limit",
        )
    position: dict[str | None, int] = {level: n for n, level in enumerate(levels)}
    codes = np.array([position.get(cell, -1) for cell in cells])
    block = (codes[:, None] == np.arange(len(levels))).astype(np.float64)
    block[codes < 0] = np.nan
    return levels, block
