"""A kind sees one setting of a sweep at a time. This puts what it gives back together."""

from typing import TYPE_CHECKING

from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def tables_of_all(kind: Kind, results: Results) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    parts: dict[str, list[pd.DataFrame]] = {}
    for variant in results.variants():
        for name, table in kind.tables(variant).items():
            swept = {k: v for k, v in variant[0].sweep.items() if k not in table}
            parts.setdefault(name, []).append(table.assign(**swept)[[*swept, *table]])
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def open_all(kind: Kind, results: Results) -> "xr.Dataset":
    import xarray as xr

    def join(part: Results, names: list[str]) -> xr.Dataset:
        if not names:
            dataset = kind.open(part)
            if not dataset.variables and (tables := kind.tables(part)):
                return xr.Dataset.from_dataframe(next(iter(tables.values())).rename_axis("row"))
            return dataset
        values = part.values(names[0])
        datasets = [join(part.where(**{names[0]: value}), names[1:]) for value in values]
        return xr.concat(
            [d.expand_dims({names[0]: [value]}) for d, value in zip(datasets, values, strict=True)],
            names[0],
            data_vars="all",
            coords="different",
            compat="equals",
            join="outer",
            combine_attrs="drop_conflicts",
        )

    return join(results, list(results[0].sweep))
