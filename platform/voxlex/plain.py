"""Python and NumPy values as the strict JSON that manifests hold."""

import math
from collections.abc import Mapping
from typing import Any

from voxlex_catalog.manifest import Column, ColumnType


def plain(value: Any) -> Any:
    """Lists, dicts and scalars only. NaN and infinity become None, which JSON and SQL have."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    raise TypeError(f"{value!r} cannot be recorded in a manifest")


def column(values: Any) -> Column:
    items = plain(values)
    types = {type(item) for item in items} - {type(None)}
    type_: ColumnType
    if str in types:
        type_ = "text"
    elif types == {bool}:
        type_ = "boolean"
    else:
        type_ = "integer" if types == {int} else "real"
    return Column(type=type_, values=items)
