"""The manifest: the one true record of a result. See docs/workspace.md for each field."""

import hashlib
import json
from contextlib import suppress
from typing import Any, Literal, TypedDict

from voxlex_catalog.errors import DamagedError
from voxlex_catalog.storage import Storage, manifest_path

#: The version of the workspace's layout, manifests and run records.
FORMAT = 1

#: The index's own tables, which a job's table cannot be named after.
RESERVED_NAMES = frozenset(
    {"runs", "steps", "exclusions", "run_units", "units", "inputs", "files", "parameters"}
    | {"metrics", "warnings", "table_columns", "table_rows", "alembic_version"}
)

_SEAL = b', "seal": "'

Label = str | int | float
ColumnType = Literal["text", "integer", "real", "boolean"]


class Source(TypedDict):
    """An input file, and where it lay when it was read."""

    path: str
    sha256: str
    bytes: int


class ArrayInfo(TypedDict):
    dims: list[str]
    shape: list[int]
    dtype: str
    chunks: list[int]
    attrs: dict[str, Any]


class Column(TypedDict):
    type: ColumnType
    values: list[Any]


class Recipe(TypedDict):
    """What is known before a unit is computed, which is enough to compute it again."""

    key: str
    job: str
    version: int
    kind: str
    labels: dict[str, Label]
    parameters: dict[str, Any]
    details: dict[str, Any]
    files: dict[str, Source]
    inputs: dict[str, list[str]]
    facts: dict[str, Any]


class Manifest(Recipe):
    format: int
    store: str
    arrays: dict[str, ArrayInfo]
    coords: list[str]
    attrs: dict[str, Any]
    checksums: dict[str, str]
    tables: dict[str, dict[str, Column]]
    metrics: dict[str, Any]
    warnings: list[tuple[str, str]]
    methods: str
    citations: list[str]
    packages: dict[str, str]
    cpu: str
    created: str
    seconds: float
    memory: int
    bytes: int


def sealed(manifest: Manifest) -> bytes:
    """Its JSON, ending with the checksum of all before that, since tables live nowhere else."""
    return _closed(json.dumps(manifest, allow_nan=False).encode().removesuffix(b"}"))


def is_sealed(data: bytes) -> bool:
    return data == _closed(data.rpartition(_SEAL)[0])


def _closed(body: bytes) -> bytes:
    return body + _SEAL + hashlib.sha256(body).hexdigest().encode() + b'"}'


def read_manifest(storage: Storage, key: str) -> Manifest:
    path = manifest_path(key)
    with suppress(FileNotFoundError):
        if is_sealed(data := storage.read(path)):
            manifest: Manifest = json.loads(data)
            if manifest["key"] == key:
                return manifest
    raise DamagedError(f"{storage.url}/{path}")
