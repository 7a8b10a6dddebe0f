"""One SQL view for each table that jobs store, alike on SQLite and PostgreSQL."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, Text, cast, delete, func, insert, select

from voxlex_catalog.manifest import Column, ColumnType, Manifest
from voxlex_catalog.schema import run_units, runs, table_columns, table_rows

_CONTEXT = ("study", "step", "run_id", "sweep", "key")
_TYPES: dict[type, ColumnType] = {int: "integer", float: "real"}


class Views:
    """Turns manifests' tables into rows, and keeps the views in step with their columns."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._columns: dict[str, dict[str, str]] = {}
        self._changed: set[str] = set()
        for row in connection.execute(select(table_columns).order_by(table_columns.c.position)):
            self._columns.setdefault(row.table_name, {})[row.name] = row.type

    def rows(self, manifest: Manifest) -> Iterator[dict[str, Any]]:
        for name, table in manifest["tables"].items():
            length = len(next(iter(table.values()))["values"])
            labels = {
                label: Column(type=_TYPES.get(type(value), "text"), values=[value] * length)
                for label, value in manifest["labels"].items()
            }
            # Cells are keyed by position, so that no column's name becomes part of a JSON path.
            columns = {
                f"c{self._position(name, title, column['type'])}": column["values"]
                for title, column in (labels | table).items()
            }
            for values in zip(*columns.values(), strict=True):
                cells = dict(zip(columns, values, strict=True))
                yield {"key": manifest["key"], "table_name": name, "cells": cells}

    def save(self) -> None:
        run = self._connection.execute
        for name in sorted(self._changed):
            run(delete(table_columns).where(table_columns.c.table_name == name))
            run(
                insert(table_columns),
                [
                    {"table_name": name, "position": position, "name": title, "type": type_}
                    for position, (title, type_) in enumerate(self._columns[name].items())
                ],
            )
            self._create(name)

    def _position(self, table: str, title: str, type_: str) -> int:
        columns = self._columns.setdefault(table, {})
        types = {columns.get(title, type_), type_}
        widest = type_ if len(types) == 1 else "real" if types == {"real", "integer"} else "text"
        if columns.get(title) != widest:
            columns[title] = widest
            self._changed.add(table)
        return list(columns).index(title)

    def _create(self, name: str) -> None:
        """Each result appears once, under the latest run that has it."""
        cells = []
        for position, (title, type_) in enumerate(self._columns[name].items()):
            cell = table_rows.c.cells[f"c{position}"]
            value = {
                "text": cast(cell.as_string(), Text),
                "integer": cast(cell.as_string(), BigInteger),
                # Not by way of text, for which SQLite keeps 15 digits.
                "real": cast(cell.as_float(), Double),
                "boolean": cell.as_boolean(),
            }[type_]
            cells.append(value.label(f"{title}_" if title in _CONTEXT else title))
        others = run_units.alias()
        latest = select(func.max(others.c.run_id)).where(others.c.key == table_rows.c.key)
        placed = (run_units.c.key == table_rows.c.key) & (
            run_units.c.run_id == latest.scalar_subquery()
        )
        context = [runs.c.run_id, cast(run_units.c.sweep, Text).label("sweep"), table_rows.c.key]
        query = (
            select(runs.c.study, run_units.c.step, *cells, *context)
            .select_from(table_rows)
            .outerjoin(run_units, placed)
            .outerjoin(runs, runs.c.run_id == run_units.c.run_id)
            .where(table_rows.c.table_name == name)
        )
        dialect = self._connection.dialect
        text = query.compile(dialect=dialect, compile_kwargs={"literal_binds": True})
        view = dialect.identifier_preparer.quote_identifier(name)
        self._connection.exec_driver_sql(f"DROP VIEW IF EXISTS {view}")
        self._connection.exec_driver_sql(f"CREATE VIEW {view} AS {text}")
