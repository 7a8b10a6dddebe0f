"""Tables with one row per stimulus: which column names it, and which hold its values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, UnreadableError, note, some
from voxlex_jobs.inputs.labels import STIMULUS_COLUMNS, natural_key, natural_sorted
from voxlex_jobs.inputs.numbers import is_number, is_text
from voxlex_jobs.inputs.tables import Table, read_table

#: The most stimuli in a table of patterns or an RDM. One RDM of this size takes 3.2 GB.
MAX_STIMULI = 20_000
#: Names for a column that numbers the rows. The first three are what pandas and R leave.
COUNTERS = ("column 1", "unnamed: 0", "...1", "index", "id", "row", "trial", "pair", "pair_id")

_SUMMARIES = ("total", "grand total", "sum", "mean", "average")


@contextmanager
def subjects_own() -> Iterator[None]:
    """Around reading one subject's table. If it is no table at all, as when it is cut short or
    overwritten, that subject fails and the others finish."""
    try:
        yield
    except InputError as error:
        if error.topic in ("not UTF-8", "table layout"):
            raise UnreadableError(str(error), topic=error.topic) from None
        raise


def read_stimulus_table(
    path: Path, *, optional_header: bool = False, square: bool = False
) -> tuple[Table, str, list[str]]:
    """A table, its column of stimuli wherever that stands, and its other columns.

    In a `square` table the other columns are named after stimuli, which may be any words.
    """
    expect = (*STIMULUS_COLUMNS[:6], "category")
    table = read_table(path, optional_header=optional_header, expect=expect)
    if not len(table) or len(table.columns) < 2:
        raise InputError(
            f"{path} has {len(table):,} rows and {len(table.columns)} columns. It needs a row for "
            "each stimulus, a column of their labels and at least one more column, with tabs, "
            "commas or semicolons between them.",
            topic="table layout",
        )
    first = table.columns[0]
    if square and is_number(first) and not table.find("stimulus"):
        raise InputError(
            f"{path} starts with the number {first}, so it has no labels. Put the stimuli's labels "
            "in the first row and the first column, since nothing is joined by position.",
            topic="missing column",
        )
    headed = set(table.cells(first)) & set(table.columns) if square else set()
    corner = not is_number(first) and len(headed) >= max(len(table) - 1, 2)
    label = first if corner else stimulus_column(table)
    table.cells(label)  # Refuses a column that is there twice.
    others = [column for column in table.columns if column != label]
    counters = [] if corner else [column for column in row_counters(table) if column != label]
    if 0 < len(counters) < len(others):
        note("row numbers", f"{path}: skipped, since they only number the rows: {some(counters)}.")
        others = [column for column in others if column not in counters]
    if _ends_in_summary(table, label, others):
        note("row of totals", f"{table.place(len(table) - 1)} sums up the rows, and was skipped.")
        table = table.head(len(table) - 1)
    return table, label, others


def numeric_matrix(
    table: Table, columns: list[str], *, ragged: bool = False
) -> tuple[list[str], NDArray[np.float64]]:
    """`table.matrix` without any columns of remarks: those that hold text and not one number."""
    try:
        return columns, table.matrix(columns, ragged=ragged)
    except InputError:
        cells = {c: table.cells(c) for c, cell in table.row(0).items() if not is_number(cell)}
        text = {c for c, own in cells.items() if any(map(is_text, own))} & set(columns)
        remarks = {c for c in text if not any(map(is_number, cells[c]))}
        if not remarks or len(remarks) > len(columns) / 2:
            raise
    note("text columns", f"{table.path}: columns of text were skipped: {some(sorted(remarks))}.")
    kept = [column for column in columns if column not in remarks]
    return kept, table.matrix(kept, ragged=ragged)


def _ends_in_summary(table: Table, label: str, columns: list[str]) -> bool:
    """A spreadsheet's last row of totals. "Mean" can be a stimulus, so the sums must be right."""
    if len(table) < 3 or table.cells(label)[-1].lower().rstrip(":") not in _SUMMARIES:
        return False
    values = table.matrix([column for column in columns[:20] if table.is_numeric(column)])
    given = ~np.isnan(values[-1])
    total = np.nansum(values[:-1, given], axis=0)
    summaries = (total, total / (len(table) - 1))
    return bool(given.any()) and any(
        np.allclose(values[-1, given], s, 1e-2, 1e-2) for s in summaries
    )


def stimulus_column(table: Table) -> str:
    """`stimulus`, or a column of distinct labels by another usual name, or the first such."""
    first = table.columns[0]
    if first == "stimulus":
        return first
    if named := table.find(*STIMULUS_COLUMNS[:4]):
        return named
    # A verb such as "name" can head a column of features, and "label" one of categories.
    usual = [found for name in STIMULUS_COLUMNS if (found := table.find(name))]
    words = [column for column, cell in table.row(0).items() if is_text(cell)]
    likely = [column for column in usual if column in words or column == first]
    unnamed = [first] if first == "column 1" and first not in row_counters(table) else []
    # Stimuli may be numbered, and then only its name tells their column from the row numbers.
    unfit = first in row_counters(table) or _holds_measurements(table, first)
    numbered = [column for column in usual if unfit and not _holds_measurements(table, column)]
    candidates = (*unnamed, *likely, *words, *numbered)
    distinct = (column for column in candidates if len(set(table.cells(column))) == len(table))
    label = next(distinct, likely[0] if likely else first)
    if _holds_measurements(table, label):
        raise InputError(
            f"{table.path} has no column of stimulus labels: its first holds measurements. "
            "Add a column `stimulus`, since nothing is joined by position.",
            topic="missing column",
        )
    return label


def _holds_measurements(table: Table, column: str) -> bool:
    return table.is_numeric(column) and any("." in cell for cell in table.cells(column))


def row_counters(table: Table) -> list[str]:
    """The columns that number the rows, such as pandas and R write unless told not to."""

    def counts(cells: list[str]) -> bool:
        plain = all(cell.isdigit() and cell == (cell.lstrip("0") or "0") for cell in cells)
        return plain and len(set(cells)) == len(cells)

    named = [c for c in table.columns if c.lower() in COUNTERS] if table.has_header else []
    return [column for column in named if counts(table.cells(column))]


def sorted_stimuli(table: Table, column: str) -> tuple[list[str], list[int]]:
    """The labels in natural order, and the row of each: no result depends on the rows' order."""
    labels = table.labels(column, unique=True)
    rows = sorted(range(len(labels)), key=lambda row: natural_key(labels[row]))
    return [labels[row] for row in rows], rows


@lru_cache(maxsize=2)
def sorted_columns(columns: tuple[str, ...]) -> list[str]:
    """Natural order, remembered because every run of a subject has the same 20,000 names."""
    return natural_sorted(columns)


def require_few_stimuli(source: object, count: int) -> None:
    if count > MAX_STIMULI:
        raise InputError(
            f"{source} has {count:,} stimuli, and the limit is {MAX_STIMULI:,}. "
            "If its rows are voxels, transpose it so that each row is a stimulus.",
            topic="limit",
        )


def require_finite(table: Table, columns: Sequence[str], values: NDArray[np.float64]) -> None:
    """Refuse infinities among `values`, which are `table.matrix(columns)`."""
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(
            f"{table.place(row, columns[column])}: the value is infinite. "
            "Correct it, or write n/a if it is missing.",
            topic="not a number",
        )
