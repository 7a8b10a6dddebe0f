"""How far the numbers moved between two results."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from voxlex.results import Result, Results


def movement(old: Result, new: Result) -> dict[str, float]:
    """The largest absolute change of each array and table column that is not the same in both.

    Entries are matched by label. A change is NaN where it has no size: in which entries are
    missing or present, or in text.
    """
    moved: dict[str, float] = {}
    if old.manifest["checksums"] != new.manifest["checksums"]:
        moved |= _arrays(old, new)
    if old.manifest["tables"] != new.manifest["tables"]:
        before, after = Results([old]).tables(), Results([new]).tables()
        for name in before | after:
            if name in before and name in after:
                moved |= {f"{name}.{k}": v for k, v in _table(before[name], after[name]).items()}
            else:
                moved[name] = np.nan
    return moved


def _arrays(old: Result, new: Result) -> dict[str, float]:
    coords, moved = {*old.manifest["coords"], *new.manifest["coords"]}, {}
    for name in (n for n in old.manifest["arrays"] | new.manifest["arrays"] if n not in coords):
        try:
            a, b = xr.align(_labelled(old, name), _labelled(new, name), join="outer", copy=False)
            change = _change(a.to_numpy(), b.transpose(*a.dims).to_numpy())
        except (KeyError, ValueError, TypeError):
            change = np.nan
        if change != 0:
            moved[name] = change
    return moved


def _labelled(result: Result, name: str) -> xr.DataArray:
    """Read at once: a lazy dataset would take ten times as long as a small unit's comparison."""
    array, values = result.array(name), result.read(name)
    if "scale_factor" in array.attrs:
        values = values * float(array.attrs["scale_factor"]) + array.attrs.get("add_offset", 0)
    return xr.DataArray(values, {d: result.read(d) for d in array.dims if d in result}, array.dims)


def _table(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, float]:
    """Rows are known by as many of their leading text columns as it takes to tell them apart."""
    texts = [c for c in old if c in new and not pd.api.types.is_numeric_dtype(old[c])]
    for count in range(1, len(texts) + 1):
        if not any(table.duplicated(texts[:count]).any() for table in (old, new)):
            old, new = old.set_index(texts[:count]), new.set_index(texts[:count])
            break
    old, new = old.align(new, join="outer")
    changes = {str(c): _change(old[c].to_numpy(), new[c].to_numpy()) for c in old}
    return {name: change for name, change in changes.items() if change != 0}


def _change(old: Any, new: Any) -> float:
    differs = (old != new) & ~(pd.isna(old) & pd.isna(new))
    if not differs.any():
        return 0.0
    if not {old.dtype.kind, new.dtype.kind} <= set("biuf"):
        return np.nan
    return float(np.fmax.reduce(np.abs(old[differs].astype(float) - new[differs])))


def largest(into: dict[str, float], moved: dict[str, float]) -> None:
    for name, change in moved.items():
        into[name] = float(np.fmax(into.get(name, np.nan), change))
