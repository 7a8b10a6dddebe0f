"""From a text file or workbook to rows of cells, before anything is known of a header."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxlex.problems import InputError, note
from voxlex_jobs.inputs.files import (
    MAX_TEXT_BYTES,
    damaged,
    expansion_limit,
    format_of,
    read_text,
    require_content,
)
from voxlex_jobs.inputs.numbers import is_number

MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000_000
MAX_WORKBOOK_CELLS = 20_000_000

# Joins cells that may themselves hold any delimiter. `read_text` lets no NUL through.
_JOINT = "\0"
_QUOTED = re.compile(r'(?<![^\t;, \n])"(?:[^"]|"")*+"')
# What Markdown puts around a table and under its header.
_MARKUP = re.compile(r"^ *+(```\w*|\|? *+:?-{3,}+:?(?: *+\| *+:?-++:?)++ *+\|?) *+$", re.MULTILINE)


@dataclass(frozen=True)
class Sheet:
    """The rows that are not empty, each as one string: a million cells are not a million objects.

    `separator` splits a row into cells, `delimiter` is what the file itself used (nothing, in a
    workbook), and `lines` holds each row's line number.
    """

    path: Path
    rows: list[str]
    lines: list[int]
    separator: str
    delimiter: str

    def cells(self, row: int) -> list[str]:
        """A row's cells, without stray spaces and without empty cells at its end."""
        cells = list(map(str.strip, self.rows[row].split(self.separator)))
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def read_sheet(path: Path) -> Sheet:
    """Read `.xlsx`, or text with tabs, semicolons, commas, bars or spaces between its cells."""
    extension = format_of(path)
    if extension in (".xlsx", ".xlsm"):
        return _joined(path, _workbook_rows(path), "")
    if extension in (".xls", ".ods", ".numbers", ".npy", ".npz", ".mat", ".parquet"):
        raise InputError(
            f"{path}: {extension} files are not read as tables. Save it as .tsv, .csv or .xlsx.",
            topic="file format",
        )
    text = read_text(path)
    _require_at_most(path, text.count("\n"), MAX_ROWS, "rows")
    lines = (_MARKUP.sub("", text) if "```" in text or "---" in text else text).split("\n")
    delimiter = _find_delimiter(path, lines)
    if '"' in text or delimiter == " ":
        return _joined(path, _quoted_rows(path, lines, delimiter), delimiter)
    return _without_empty_rows(path, enumerate(lines, 1), delimiter, delimiter)


def _joined(path: Path, rows: Iterable[tuple[int, list[str]]], delimiter: str) -> Sheet:
    joined = ((line, _JOINT.join(cells)) for line, cells in rows)
    return _without_empty_rows(path, joined, _JOINT, delimiter)


def _without_empty_rows(
    path: Path, rows: Iterable[tuple[int, str]], separator: str, delimiter: str
) -> Sheet:
    blank = separator + " \t\xa0"
    kept = [(line, row) for line, row in rows if row.strip(blank).strip()]
    return Sheet(path, [row for _, row in kept], [line for line, _ in kept], separator, delimiter)


def _find_delimiter(path: Path, lines: list[str]) -> str:
    sample: list[str] = []
    size = 0
    for line in lines:
        if line.strip() and not line.startswith("# "):
            sample.append(line)
            size += len(line)
            if len(sample) == 40 or (size > 2**20 and len(sample) >= 5):
                break
    for line in sample:
        if len(line) > MAX_COLUMNS:
            _require_at_most(path, max(map(line.count, "\t;,| ")), MAX_COLUMNS, "columns")
    # Titles come first, so the later lines are the table's own.
    later = sample[len(sample) // 2 :]
    tabs = _count_unquoted(sample, "\t")
    if 2 * sum(map(bool, last := tabs[len(tabs) // 2 :])) > len(last):
        return "\t"
    # Cells may hold commas and semicolons. The true delimiter gives the most rows one width.
    agreement = {}
    for mark in ";,|":
        counts = _count_unquoted(sample, mark)
        if 2 * sum(map(bool, last := counts[len(counts) // 2 :])) >= max(len(last), 1):
            agreement[mark] = max(Counter(filter(None, counts)).values())
    if agreement:
        return max(agreement, key=agreement.__getitem__)
    words = [line.split() for line in later]
    if words and all(len(row) > 1 and any(map(is_number, row)) for row in words):
        return " "
    return "\t"


def _count_unquoted(lines: list[str], mark: str) -> list[int]:
    """In each row, how often `mark` stands outside quoted cells, which may span lines."""
    if any('"' in line for line in lines):
        lines = _QUOTED.sub("", "\n".join(lines)).split("\n")
    return [line.count(mark) for line in lines]


def _quoted_rows(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    # A quotation mark left open swallows the empty line added here, and so gives itself away.
    reader = csv.reader(
        (f"{line}\n" for line in [*lines, ""]), delimiter=delimiter, skipinitialspace=True
    )
    start = 1
    try:
        for cells in reader:
            swallowed = reader.line_num > start and (
                reader.line_num > len(lines) or any("\t" in cell for cell in cells)
            )
            if swallowed:
                raise csv.Error
            yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {start}: a quotation mark opens a cell and is not closed, or the cell "
            f"is longer than {csv.field_size_limit():,} characters. Close it or remove it.",
            topic="table layout",
        ) from None


def _workbook_rows(path: Path) -> list[tuple[int, list[str]]]:
    import zipfile

    import openpyxl

    require_content(path)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _require_at_most(path, size, expansion_limit(path, MAX_TEXT_BYTES), "bytes when unpacked")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            found = ((sheet.title, _sheet_rows(path, sheet)) for sheet in sheets)
            title, rows = next((pair for pair in found if pair[1]), ("", []))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML parsers raise.
        raise damaged(path, f"not a readable workbook: {error}") from None
    if len(sheets) > 1 and rows:
        note("workbook", f"{path} has {len(sheets)} sheets. Only {title!r} was read.")
    return rows


def _sheet_rows(path: Path, sheet: Any) -> list[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # Programs often record them wrongly.
    rows, count = [], 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        count += len(row) + 1
        _require_at_most(path, count, MAX_WORKBOOK_CELLS, "cells")
        cells = [_as_shown(cell) for cell in row]
        if any(cells):
            rows.append((line, cells))
    return rows


def _as_shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # The format 00 shows the label 01.
    return str(value)


def _require_at_most(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"{path} has more than the limit of {limit:,} {what}. "
            "Check that it is the right file, and split it if so.",
            topic="limit",
        )
