"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TYPES: dict[str, Any] = {
    "text": sa.Text,
    "int": sa.Integer,
    "big": sa.BigInteger,
    "real": sa.Double,
    "json": sa.JSON,
}

# name:type, then * for the primary key, + for an index and ? where NULL is allowed.
_TABLES = {
    "runs": "run_id:text* workspace:text study:text file:text? name:text? started:text "
    "ended:text? state:text event_files:json",
    "steps": "run_id:text* step:text* position:int job:text kind:text parameters:json "
    "warnings:json",
    "exclusions": "run_id:text* step:text* subject:text* reason:text",
    "run_units": "run_id:text* step:text* position:int* key:text subject:text? labels:json "
    "sweep:json state:text error:text?",
    "units": "key:text* job:text version:int kind:text subject:text? labels:json created:text "
    "seconds:real memory:big bytes:big files:int",
    "inputs": "key:text+ role:text input:text+",
    "files": "key:text+ role:text path:text sha256:text+ bytes:big",
    "parameters": "key:text+ name:text text:text? number:real?",
    "metrics": "key:text+ name:text text:text? number:real?",
    "warnings": "key:text+ topic:text message:text",
    "table_columns": "table_name:text* position:int* name:text type:text",
    "table_rows": "key:text+ table_name:text+ cells:json",
}


def _column(word: str) -> sa.Column[Any]:
    name, type_ = word.rstrip("*+?").split(":")
    mark = word[-1]
    return sa.Column(
        name, _TYPES[type_], primary_key=mark == "*", index=mark == "+", nullable=mark == "?"
    )


def upgrade() -> None:
    for name, columns in _TABLES.items():
        op.create_table(name, *map(_column, columns.split()))
    op.create_index("ix_run_units_key", "run_units", ["key", "run_id"])
