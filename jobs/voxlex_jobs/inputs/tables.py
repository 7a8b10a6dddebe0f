"""The one table reader: events, confounds, patterns, features, ratings, labels and contexts.

    table = read_table(path)
    onsets = table.numbers("onset")        # NaN where missing
    conditions = table.text("trial_type")  # as typed, None where missing

Cells stay text until numbers are asked for, so `01`, `NA` and `None` survive as labels.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some, suggest
from voxlex_jobs.inputs.headers import find_header, name_key
from voxlex_jobs.inputs.labels import fold, repeated
from voxlex_jobs.inputs.numbers import decimal_marks, is_ambiguous, is_number, is_text, to_number
from voxlex_jobs.inputs.sheets import Sheet, read_sheet

#: The only cells that are a missing label.
MISSING = ("", "n/a")

#: Distinct cells, and codes of the smallest type that can number them.
Coded = tuple[list[str], NDArray[np.integer]]


@dataclass(frozen=True)
class Table:
    """A table's columns by name. Names match without regard to case, spaces and underscores.

    A column with no name in the file is called `column 1`, `column 2`... by its position.
    """

    columns: tuple[str, ...]
    has_header: bool
    _sheet: Sheet
    _fields: Sequence[int]

    def __len__(self) -> int:
        return len(self._sheet.rows)

    @property
    def path(self) -> Path:
        return self._sheet.path

    @property
    def delimiter(self) -> str:
        """What stands between the file's cells; nothing in a workbook."""
        return self._sheet.delimiter

    def find(self, *names: str) -> str | None:
        """The table's own spelling of the first of these columns that it has, or None."""
        for name in names:
            if name in self._field:
                return name
            alike = self._spellings.get(name_key(name), [])
            if len(alike) > 1:
                raise InputError(
                    f"{self.path}: the columns {some(map(repr, alike))} could each be {name!r}. "
                    "Rename or remove all but one.",
                    topic="table layout",
                )
            if alike:
                return alike[0]
        return None

    def require(self, *names: str) -> str:
        """Like `find`, but a table with none of these columns is refused."""
        found = self.find(*names)
        if found is None:
            raise InputError(
                f"{self.path} has no column {' or '.join(map(repr, names))}. "
                f"{suggest(names[0], self.columns[:1000])}",
                topic="missing column",
            )
        return found

    def text(self, column: str) -> list[str | None]:
        """A column as typed, with None for `n/a` and for empty cells."""
        return [None if cell in MISSING else cell for cell in self.cells(column)]

    def labels(self, column: str, *, unique: bool = False) -> list[str]:
        """A column as typed, in which no cell may be missing, and if `unique` none repeated."""
        cells = self.cells(column)
        for gap in (cell for cell in self.coded(column)[0] if cell in MISSING):
            raise InputError(
                f"{self.place(cells.index(gap), column)}: the label is missing. Fill it or remove "
                "the row.",
                topic="missing label",
            )
        if unique and (twice := repeated(cells)):
            first = cells.index(twice[0])
            raise InputError(
                f"{self.place(cells.index(twice[0], first + 1), column)}: {twice[0]!r} is already "
                f"on line {self.line(first)}. Keep one row for each of: {some(twice)}.",
                topic="repeated label",
            )
        return cells

    def cells(self, column: str) -> list[str]:
        """A column's cells without their stray spaces, and otherwise untouched."""
        distinct, codes = self.coded(column)
        return list(np.array(distinct, object)[codes].tolist())

    def coded(self, column: str) -> Coded:
        """`cells` as `encode` gives them, so that a cell is judged once however often it occurs."""
        field, separator = self._position(column), self._sheet.separator
        if field not in self._coded:
            if field == 0:  # The labels of a wide table, whose other cells need never be split.
                cells = [row.partition(separator)[0] for row in self._sheet.rows]
            else:
                flat, starts, widths = self._split
                cells = flat[np.where(field < widths, starts + field, -1)].tolist()
            typed, codes = encode(cells)
            distinct, stripped = encode(list(map(str.strip, typed)))
            self._coded[field] = distinct, stripped[codes]
        return self._coded[field]

    def row(self, row: int) -> dict[str, str]:
        """One row's cells by column, as `cells` gives them."""
        cells = self._sheet.cells(row)
        cells += [""] * (self._fields[-1] + 1 - len(cells))
        return {name: cells[field] for name, field in zip(self.columns, self._fields, strict=True)}

    def head(self, rows: int) -> "Table":
        """The first rows."""
        sheet = self._sheet
        return replace(self, _sheet=replace(sheet, rows=sheet.rows[:rows]))

    def note_spellings(self, column: str) -> None:
        """Report labels that differ only in case or Unicode form, since they are kept apart."""
        labels = (cell for cell in self.coded(column)[0] if cell not in MISSING)
        if twins := sorted(repeated(map(fold, labels))):
            note(
                "spelling",
                f"{self.path} spells {some(twins)} in several ways in the column {column!r}, and "
                "they were kept apart. If they are one, spell them alike.",
            )

    def is_numeric(self, column: str) -> bool:
        """Whether a column holds numbers, and beside them only missing values."""
        cells, _ = self.coded(column)
        return not any(map(is_text, cells)) and any(map(is_number, cells))

    def is_words(self, column: str) -> bool:
        """Whether a column is mostly text. Numbers with a slip among them are still numbers."""
        distinct, codes = self.coded(column)
        counts = np.bincount(codes)
        words = counts[list(map(is_text, distinct))].sum()
        return bool(words >= max(1, counts[list(map(is_number, distinct))].sum()))

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column as numbers, with NaN where one is missing. Text is refused."""
        cells = self.cells(column)
        return np.array(self._convert(cells, range(len(self)), [column] * len(self)), dtype=float)

    def matrix(self, columns: Sequence[str], *, ragged: bool = False) -> NDArray[np.float64]:
        """Several columns as numbers, (rows, columns), with NaN where one is missing.

        A row that ends early may have lost a cell anywhere, so it is refused unless `ragged`.
        """
        fields = [self._position(column) for column in columns]
        rows, separator = self._sheet.rows, self._sheet.separator
        if not (rows and fields):
            return np.empty((len(rows), len(fields)))
        try:
            return np.loadtxt(rows, delimiter=separator, usecols=fields, comments=None, ndmin=2)
        except ValueError:
            pass  # Missing values, decimal commas, or a fault whose place must be found.
        values, width = np.empty((len(rows), len(fields))), max(fields) + 1
        for index, row in enumerate(rows):
            cells = row.split(separator)
            if len(cells) < width and not ragged and self._sheet.delimiter:
                raise _wrong_width(self.place(index), len(cells), self._fields[-1] + 1)
            cells += [""] * (width - len(cells))
            chosen = [cells[field].strip() for field in fields]
            values[index] = self._convert(chosen, [index] * len(fields), columns)
        return values

    def line(self, row: int) -> int:
        """A row's line in the file, counted from 1."""
        return self._sheet.lines[row]

    def place(self, row: int, column: str | None = None) -> str:
        """The start of a message about a row or cell: `events.tsv, line 3, column 'onset'`."""
        where = self._sheet.place(row)
        return where if column is None else f"{where}, column {self.require(column)!r}"

    def _position(self, column: str) -> int:
        field = self._field[column if column in self._field else self.require(column)]
        if field < 0:
            raise InputError(
                f"{self.path} has more than one column {column!r}. Rename or remove the others.",
                topic="table layout",
            )
        return field

    def _convert(
        self, cells: list[str], rows: Sequence[int], columns: Sequence[str]
    ) -> list[float]:
        values = []
        for index, cell in enumerate(cells):
            value: float | None
            try:
                value = float(cell)
            except ValueError:
                value = None
            if value is None or "_" in cell or (cell[-4:-3] == "." and self._decimal == ","):
                unsure = not self._decimal and "," in cell and is_ambiguous(cell)
                value = to_number(cell, decimal=self._decimal or ".")
                if value is None or unsure:
                    cause = "could be a decimal or thousands" if unsure else "is not a number"
                    raise InputError(
                        f"{self.place(rows[index], columns[index])}: {cell[:60]!r} {cause}. "
                        "Write it like 1234.5, or n/a if it is missing.",
                        topic="not a number",
                    )
            values.append(value)
        return values

    @cached_property
    def _decimal(self) -> str:
        """The table's decimal mark, or nothing where its numbers leave that open."""
        sheet = self._sheet
        if sheet.separator == "," or not any("," in row for row in sheet.rows):
            return "."
        cells = [cell for row in range(len(self)) for cell in sheet.cells(row)]
        if not any("," in cell and is_number(cell) for cell in cells):
            return "."
        if len(marks := decimal_marks(cells)) == 1:
            return marks.pop()
        return "," if not marks and sheet.delimiter == ";" else ""

    @cached_property
    def _coded(self) -> dict[int, Coded]:
        return {}

    @cached_property
    def _split(self) -> tuple[NDArray[np.object_], NDArray[np.intp], NDArray[np.intp]]:
        """All cells in one array that ends with an empty one, and each row's start and width."""
        sheet, widths = self._sheet, _widths(self._sheet)
        cells = sheet.separator.join([*sheet.rows, ""]).split(sheet.separator)
        return np.fromiter(cells, object, len(cells)), np.cumsum(widths) - widths, widths

    @cached_property
    def _field(self) -> dict[str, int]:
        field = dict(zip(self.columns, self._fields, strict=True))
        if len(field) < len(self.columns):
            field.update(dict.fromkeys(repeated(self.columns), -1))
        return field

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self._field:
            spellings.setdefault(name_key(name), []).append(name)
        return spellings


def read_table(path: Path, *, optional_header: bool = False, expect: Collection[str] = ()) -> Table:
    """Read a table from text (tabs, commas, semicolons or spaces; perhaps gzipped) or `.xlsx`.

    Titles and `#` comments above the header are skipped, as are empty rows and columns. `expect`
    names some columns that a header is likely to have, which tells it from a title or from data
    where their shape alone does not.
    """
    sheet = read_sheet(path)
    nothing = InputError(f"{path} has no rows. Check that it is the right file.", topic="no rows")
    if not sheet.rows:
        raise nothing
    names, start = find_header(sheet, optional=optional_header, expect=expect)
    body = _body(sheet, start, has_header=names is not None)
    widths = _widths(body)
    width = len(names) if names else int(widths.max(initial=0))
    for row in np.flatnonzero(widths > width).tolist():
        if len(body.cells(row)) > width:
            raise _wrong_width(body.place(row), len(body.cells(row)), width)

    given = names or [""] * width
    fields: Sequence[int] = range(width)
    if "" in given:
        empty = _empty_fields(body, {field for field in fields if not given[field]})
        fields = [field for field in fields if field not in empty]
    columns = tuple(given[field] or f"column {field + 1}" for field in fields)
    if not columns:
        raise nothing
    return Table(columns, names is not None, body, fields)


def encode(cells: Sequence[str]) -> Coded:
    """The distinct cells in order of appearance, and each cell's place among them."""
    places: dict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return list(places), codes.astype(np.min_scalar_type(len(places)))


def _body(sheet: Sheet, start: int, *, has_header: bool) -> Sheet:
    """The rows of data: no comments, and no copies of the header from joining files."""
    heading = sheet.rows[start - 1] if has_header and sheet.separator in sheet.rows[-1] else None
    rows, lines = sheet.rows[start:], sheet.lines[start:]
    if heading in rows:
        note("repeated header", f"{sheet.path}: copies of the header below it were skipped.")
    skipped = {
        index
        for index, row in enumerate(rows)
        if row == heading or (row[0] == "#" and _is_remark(sheet.cells(start + index)))
    }
    if skipped:
        kept = [index for index in range(len(rows)) if index not in skipped]
        rows, lines = [rows[i] for i in kept], [lines[i] for i in kept]
    return replace(sheet, rows=rows, lines=lines)


def _widths(sheet: Sheet) -> NDArray[np.intp]:
    return np.fromiter(map(str.count, sheet.rows, repeat(sheet.separator)), np.intp) + 1


def _is_remark(cells: list[str]) -> bool:
    """A comment among the rows, as opposed to a label such as `#1`."""
    return len(cells) == 1 or cells[0].startswith("# ")


def _empty_fields(sheet: Sheet, fields: set[int]) -> set[int]:
    for row in range(len(sheet.rows)):
        if fields:
            fields = fields - {field for field, cell in enumerate(sheet.cells(row)) if cell}
    return fields


def _wrong_width(place: str, cells: int, width: int) -> InputError:
    return InputError(
        f"{place}: the row has {cells:,} cells, and the table {width:,} columns. Write n/a for "
        "what is missing, and put quotation marks around cells that contain the delimiter.",
        topic="table layout",
    )
