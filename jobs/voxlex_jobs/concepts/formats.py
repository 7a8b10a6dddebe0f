"""Contexts in files: Burmeister's `.cxt`, FIMI's `.dat`, and tables."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.concepts.context import Context
from voxlex_jobs.concepts.limits import MAX_ATTRIBUTES, MAX_CELLS, MAX_OBJECTS
from voxlex_jobs.inputs.files import format_of, read_text
from voxlex_jobs.inputs.labels import repeated
from voxlex_jobs.inputs.numbers import to_number
from voxlex_jobs.inputs.tables import Table, read_table

MARKS = {
    **dict.fromkeys(["x", "×", "✓", "✔", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["", ".", "-", "false", "f", "no", "n"], False),
}
_CXT_MARKS = str.maketrans("Xx.", "110", " \t")


def read_context(path: Path) -> Context:
    """Read a context in the format that its extension names. Any other is taken for a table."""
    if format_of(path) == ".cxt":
        return _read_cxt(path)
    if format_of(path) == ".dat":
        return _read_fimi(path)
    table = read_table(path, expect=("object", "attribute", "present", "stimulus"))
    if not len(table):
        raise _malformed(path, "the table has no rows. Add one for each object.")
    return _from_list(table) if table.find("object") and table.find("attribute") else _cross(table)


def write_cxt(context: Context, path: Path) -> None:
    """Write Burmeister's format, in which a name cannot span lines."""
    names = (" ".join(name.splitlines()) for name in (*context.objects, *context.attributes))
    head = "".join(f"{line}\n" for line in ("B", "", *context.present.shape, "", *names))
    marks = np.where(context.present, np.uint8(ord("X")), np.uint8(ord(".")))
    rows = np.pad(marks, ((0, 0), (0, 1)), constant_values=ord("\n"))
    path.write_bytes(head.encode() + rows.tobytes())


def _malformed(place: object, message: str) -> InputError:
    return InputError(f"{place}: {message}", topic="context layout")


def _require_size(path: Path, objects: int, attributes: int) -> None:
    if objects > MAX_OBJECTS or attributes > MAX_ATTRIBUTES or objects * attributes > MAX_CELLS:
        raise InputError(
            f"{path} has {objects:,} objects and {attributes:,} attributes. A context may have "
            f"{MAX_OBJECTS:,} objects, {MAX_ATTRIBUTES:,} attributes and {MAX_CELLS:,} cells. "
            "Leave out rare attributes, or take a sample of the objects.",
            topic="limit",
        )


def _read_cxt(path: Path) -> Context:
    text = read_text(path)
    if text.count("\n") > 3 * (MAX_OBJECTS + MAX_ATTRIBUTES):
        _require_size(path, text.count("\n") // 2, 1)
    stripped = [line.strip() for line in text.split("\n")]
    numbers = [number for number, line in enumerate(stripped, 1) if line]
    lines = [line for line in stripped if line]
    if lines[:1] not in (["B"], ["b"]):
        raise _malformed(
            path, "a .cxt file starts with the line B. Name a cross table .tsv or .csv."
        )

    # The context's name may stand before the two counts, and may itself be a number.
    sizes = {
        at + 2: (int(lines[at]), int(lines[at + 1]))
        for at in (1, 2)
        if sum(line.isdecimal() and len(line) < 19 for line in lines[at : at + 2]) == 2
    }
    if not sizes:
        raise _malformed(
            path, "after B, give the numbers of objects and of attributes, a line each."
        )
    fits = (at for at, (n, m) in sizes.items() if len(lines) - at == n + m + n * bool(m))
    start = next(fits, min(sizes))
    objects, attributes = sizes[start]
    _require_size(path, objects, attributes)
    first = start + objects + attributes
    if len(lines) != first + objects * bool(attributes):
        raise _malformed(
            f"{path}, line {numbers[start - 2]}",
            f"{objects:,} objects and {attributes:,} attributes take "
            f"{2 * objects + attributes:,} lines of names and rows, but {len(lines) - start:,} "
            "follow. Correct the counts, and check that the file is whole and no name is empty.",
        )

    rows = [line.translate(_CXT_MARKS) for line in lines[first:]]
    for row, number in zip(rows, numbers[first:], strict=True):
        if len(row) != attributes or row.count("0") + row.count("1") != attributes:
            raise _malformed(
                f"{path}, line {number}",
                f"{stripped[number - 1][:60]!r} is not a row of {attributes:,} marks. Write X or . "
                "for each attribute.",
            )
    present = np.frombuffer("".join(rows).encode(), np.uint8) == ord("1")
    things, properties = lines[start : start + objects], lines[start + objects : first]
    return Context(
        _unique(path, things), _unique(path, properties), present.reshape(objects, attributes)
    )


def _unique(path: Path, names: list[str]) -> list[str]:
    """Other programs let names repeat, since they go by position."""
    if twice := repeated(names):
        note("repeated label", f"{path} repeats the names {some(twice)}. Repeats were numbered.")
        taken, seen = set(names), Counter[str]()
        for place, name in enumerate(names):
            seen[name] += 1
            if seen[name] > 1:
                while (numbered := f"{name} ({seen[name]})") in taken:
                    seen[name] += 1
                names[place] = numbered
    return names


def _read_fimi(path: Path) -> Context:
    """A line of whole numbers for each object. An empty line is an object with no attributes."""
    from voxlex_jobs.concepts.transactions import parse_transactions

    text = read_text(path).rstrip()
    rows, items, fault = parse_transactions(text.encode())
    if fault or not text:
        raise _malformed(
            f"{path}, line {fault or 1}",
            "a .dat file lists whole numbers with spaces between them, one object a line. "
            "Name a cross table .tsv or .csv.",
        )
    objects = text.count("\n") + 1
    names, columns = _number(items)
    _require_size(path, objects, len(names))
    present = np.zeros((objects, len(names)), np.bool_)
    present[rows, columns] = True
    return Context(list(map(str, range(1, objects + 1))), list(map(str, names.tolist())), present)


def _number(items: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct items, and the place of each item among them."""
    if items.max(initial=0) > 10 * MAX_ATTRIBUTES:
        return np.unique(items, return_inverse=True)
    used = np.bincount(items) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[items]


def _meaning(cell: str) -> bool | None:
    """Whether a cell says present or absent, or None if it says neither."""
    number = to_number(cell.replace(",", "."), decimal=".")
    return bool(number) if number in (0, 1) else MARKS.get(cell.lower())


def _is_marks(table: Table, column: str) -> bool:
    """Whether a column is too repetitive to be names, and holds only marks."""
    distinct, _ = table.coded(column)
    return len(distinct) < len(table) and all(_meaning(cell) is not None for cell in distinct)


def _marks(table: Table, column: str) -> NDArray[np.bool_]:
    distinct, codes = table.coded(column)
    meanings = list(map(_meaning, distinct))
    if None in meanings:
        cell = distinct[meanings.index(None)]
        raise _malformed(
            table.place(table.cells(column).index(cell), column),
            f"{cell[:60]!r} does not say whether the object has the attribute. Write X, 1 or true "
            "if it does, and 0, false or nothing if not.",
        )
    return np.array(meanings, np.bool_)[codes]


def _cross(table: Table) -> Context:
    """Objects in rows and attributes in columns."""
    # An attribute may itself be called "object", as beside "animal" and "plant".
    likely = filter(None, (table.find("object"), table.find("stimulus"), *table.columns))
    names = next((column for column in likely if not _is_marks(table, column)), None)
    if names is None:
        note("table layout", f"{table.path} has no column of names, so objects were numbered.")
        objects, attributes = list(map(str, range(1, len(table) + 1))), list(table.columns)
    else:
        objects = table.labels(names, unique=True)
        attributes = [column for column in table.columns if column != names]
    _require_size(table.path, len(objects), len(attributes))
    present = np.empty((len(objects), len(attributes)), np.bool_)
    for place, column in enumerate(attributes):
        present[:, place] = _marks(table, column)
    return Context(objects, attributes, present)


def _from_list(table: Table) -> Context:
    """A row for each object and attribute, as a context's own table has."""
    for name in ("object", "attribute"):
        table.labels(name)  # Refuses a missing one.
        table.note_spellings(name)
    (objects, rows), (attributes, columns) = map(table.coded, ("object", "attribute"))
    _require_size(table.path, len(objects), len(attributes))
    column = table.find("present")
    if not column and len(table.columns) > 2:
        raise _malformed(
            table.path,
            "beside `object` and `attribute`, name the column that says whether one has the other "
            "`present`, or remove the other columns if every row does.",
        )
    marks = _marks(table, column) if column else np.ones(len(table), np.bool_)
    present = np.zeros((len(objects), len(attributes)), np.bool_)
    cells = np.ravel_multi_index((rows, columns), present.shape)
    distinct, first = np.unique(cells, return_index=True)
    present.flat[distinct] = marks[first]
    for row in np.flatnonzero(present.flat[cells] != marks)[:1]:
        raise _malformed(
            table.place(row),
            f"an earlier row says the opposite of {objects[rows[row]]!r} and "
            f"{attributes[columns[row]]!r}. Keep the rows of one subject and region.",
        )
    return Context(objects, attributes, present)
