"""The tables of the SQL index. docs/catalog.md describes them for users.

A change here needs a revision in `migrations/versions`, named by `REVISION`.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    TypeDecorator,
    types,
)

REVISION = "0002"

metadata = MetaData()


def storable(text: str) -> str:
    """A path need not be UTF-8 and a label may hold NUL, but a database takes neither."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


class Text(TypeDecorator[str]):
    impl, cache_ok = types.Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return storable(value) if isinstance(value, str) and not value.isprintable() else value


def _key(**options: Any) -> Column[str]:
    return Column("key", Text, nullable=False, **options)


runs = Table(
    "runs",
    metadata,
    Column("run_id", Text, primary_key=True),
    # Empty in a workspace's own index, so that the workspace can move.
    Column("workspace", Text, nullable=False),
    Column("study", Text, nullable=False),
    Column("file", Text),
    Column("name", Text),
    Column("started", Text, nullable=False),
    Column("ended", Text),
    Column("state", Text, nullable=False),
    Column("event_files", JSON, nullable=False),
)

steps = Table(
    "steps",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("step", Text, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("job", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("parameters", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("summary", JSON),
)

exclusions = Table(
    "exclusions",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("step", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("reason", Text, nullable=False),
)

run_units = Table(
    "run_units",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("step", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    _key(),
    Column("subject", Text),
    Column("labels", JSON, nullable=False),
    Column("sweep", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("error", Text),
    Index("ix_run_units_key", "key", "run_id"),
)

units = Table(
    "units",
    metadata,
    _key(primary_key=True),
    Column("job", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("subject", Text),
    Column("labels", JSON, nullable=False),
    Column("created", Text, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("files", Integer, nullable=False),
)

inputs = Table(
    "inputs",
    metadata,
    _key(index=True),
    Column("role", Text, nullable=False),
    Column("input", Text, nullable=False, index=True),
)

files = Table(
    "files",
    metadata,
    _key(index=True),
    Column("role", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("sha256", Text, nullable=False, index=True),
    Column("bytes", BigInteger, nullable=False),
)


def _named_values(name: str) -> Table:
    return Table(
        name,
        metadata,
        _key(index=True),
        Column("name", Text, nullable=False),
        Column("text", Text),
        Column("number", Double),
    )


parameters = _named_values("parameters")
metrics = _named_values("metrics")

warnings = Table(
    "warnings",
    metadata,
    _key(index=True),
    Column("topic", Text, nullable=False),
    Column("message", Text, nullable=False),
)

# Jobs bring their own tables, so their rows are kept as JSON, and views give them columns.
table_columns = Table(
    "table_columns",
    metadata,
    Column("table_name", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("type", Text, nullable=False),
)

table_rows = Table(
    "table_rows",
    metadata,
    _key(index=True),
    Column("table_name", Text, nullable=False, index=True),
    Column("cells", JSON, nullable=False),
)

OF_A_RUN = (runs, steps, exclusions, run_units)
OF_A_UNIT = (units, inputs, files, parameters, metrics, warnings, table_rows)
