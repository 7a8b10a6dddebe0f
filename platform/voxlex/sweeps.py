"""A step's tables, arrays and figures. Its kind sees one setting of a sweep at a time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from voxlex.problems import InputError, suggest
from voxlex.registry import find_kind
from voxlex.results import Results
from voxlex_catalog.manifest import Label

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

#: Goes before a swept parameter's name where a result uses that name for something else.
SWEPT = "swept_"


def all_tables(results: Results, *, rows: int | None = None) -> dict[str, "pd.DataFrame"]:
    """With `rows`, a table that has more may stop anywhere after them."""
    import pandas as pd

    kind = find_kind(results.kind)
    parts: dict[str, list[tuple[dict[str, Label], pd.DataFrame]]] = {}
    for variant in results.variants():
        tables = kind.tables(variant) if rows is None else kind.preview(variant, rows)
        for name, table in tables.items():
            parts.setdefault(name, []).append((variant[0].sweep, table))
    return {name: pd.concat(_labelled(each), ignore_index=True) for name, each in parts.items()}


def _labelled(parts: list[tuple[dict[str, Label], "pd.DataFrame"]]) -> Iterator["pd.DataFrame"]:
    """A table's own column can have a parameter's name and other values: `voxels = "all"`."""
    clashes = {k for sweep, t in parts for k, v in sweep.items() if k in t and t[k].ne(v).any()}
    for sweep, table in parts:
        named = {SWEPT + k if k in clashes else k: v for k, v in sweep.items()}
        swept = {k: v for k, v in named.items() if k not in table}
        yield table.assign(**swept)[[*swept, *table]]


def choose_table(results: Results, name: str | None) -> "pd.DataFrame":
    if not (tables := all_tables(results)):
        raise InputError(f"Step {results.step!r} has no table. Open it, or export it as .nc.")
    if name is not None and name not in tables:
        raise InputError(f"Step {results.step!r} has no table {name!r}. {suggest(name, tables)}")
    return tables[name or next(iter(tables))]


def open_all(results: Results) -> "xr.Dataset":
    import xarray as xr

    kind = find_kind(results.kind)

    def join(part: Results, names: list[str]) -> xr.Dataset:
        if not names:
            return kind.open(part)
        values = part.values(names[0])
        datasets = [join(part.where(**{names[0]: value}), names[1:]) for value in values]
        taken = any(names[0] in {*d.variables, *d.dims} for d in datasets)
        dim = SWEPT + names[0] if taken else names[0]
        return xr.concat(
            [d.expand_dims({dim: [value]}) for d, value in zip(datasets, values, strict=True)],
            dim,
            data_vars="all",
            coords="different",
            compat="no_conflicts",
            join="outer",
            combine_attrs="drop_conflicts",
        )

    dataset = join(results, list(results[0].sweep))
    if not dataset.data_vars and (tables := all_tables(results)):
        return xr.Dataset.from_dataframe(next(iter(tables.values())).rename_axis("row"))
    return dataset


def one_setting(results: Results) -> Results:
    if len(results.variants()) > 1:
        name, value = next(
            (k, v) for k, v in results[0].sweep.items() if len(results.values(k)) > 1
        )
        raise InputError(
            f"Step {results.step!r} was swept over {name}. Choose one value, as in "
            f"--where {name}={value}."
        )
    return results


def choose_figure(results: Results, number: int) -> "Figure":
    """Figures are numbered from 1, as in the report."""
    from voxlex.figures import drawn

    figures = find_kind(results.kind).figures(one_setting(results))
    made = drawn(figures, number if number > 0 else None)
    if not 0 < number <= len(made):
        listed = "".join(f"\n{n}. {caption}" for n, (caption, _) in enumerate(made, 1))
        raise InputError(f"Step {results.step!r} has no figure {number}.{listed}")
    return made[number - 1][1]
