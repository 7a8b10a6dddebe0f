"""A step's tables, arrays and figures. Its kind sees one setting of a sweep at a time."""

from typing import TYPE_CHECKING

from voxlex.problems import InputError, suggest
from voxlex.registry import find_kind
from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


def all_tables(results: Results) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    parts: dict[str, list[pd.DataFrame]] = {}
    for variant in results.variants():
        for name, table in find_kind(results.kind).tables(variant).items():
            swept = {k: v for k, v in variant[0].sweep.items() if k not in table}
            parts.setdefault(name, []).append(table.assign(**swept)[[*swept, *table]])
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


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
            dataset = kind.open(part)
            if not dataset.data_vars and (tables := kind.tables(part)):
                return xr.Dataset.from_dataframe(next(iter(tables.values())).rename_axis("row"))
            return dataset
        values = part.values(names[0])
        datasets = [join(part.where(**{names[0]: value}), names[1:]) for value in values]
        return xr.concat(
            [d.expand_dims({names[0]: [value]}) for d, value in zip(datasets, values, strict=True)],
            names[0],
            data_vars="all",
            coords="different",
            compat="no_conflicts",
            join="outer",
            combine_attrs="drop_conflicts",
        )

    return join(results, list(results[0].sweep))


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
