"""A step as a file, in the format that its extension names."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxlex.kind import Exporter
from voxlex.problems import InputError
from voxlex.registry import find_kind
from voxlex.results import Results
from voxlex.sharing.files import write_safely
from voxlex.sweeps import choose_figure, choose_table, one_setting, open_all
from voxlex.wording import as_text

if TYPE_CHECKING:
    import pandas as pd

TableWriter = Callable[["pd.DataFrame", Path], None]
XLSX_ROWS = 1_048_575


def export(
    results: Results, run_id: str, file: Path, *, table: str | None, figure: int, force: bool
) -> list[Path]:
    writers: dict[str, Callable[[Path], None]] = {
        **{ending: partial(_table, write, results, table) for ending, write in _TABLES.items()},
        ".nc": partial(_netcdf, results),
        **dict.fromkeys((".svg", ".pdf", ".png"), partial(_figure, results, figure)),
        **dict.fromkeys((".prov.json", ".provn", ".json"), partial(_prov, results, run_id)),
        **{
            ending: partial(_of_the_kind, write, results)
            for ending, write in find_kind(results.kind).exports().items()
        },
    }
    endings = [ending for ending in writers if file.name.lower().endswith(ending)]
    if not endings:
        raise InputError(f"Step {results.step!r} exports as {', '.join(writers)}, not {file.name}.")
    try:
        return write_safely(file, writers[max(endings, key=len)], force=force)
    except ImportError:
        raise InputError(f"Writing {file.name} needs voxlex's `export` extra.") from None


def _of_the_kind(write: Exporter, results: Results, path: Path) -> None:
    write(one_setting(results), path)


def _table(write: TableWriter, results: Results, name: str | None, path: Path) -> None:
    write(choose_table(results, name), path)


def _delimited(table: "pd.DataFrame", path: Path, **options: Any) -> None:
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{str(c): texts[c].astype(object).map(as_text) for c in texts})
    safe.rename(columns=as_text).to_csv(path, index=False, **options)


def _xlsx(table: "pd.DataFrame", path: Path) -> None:
    """Cells have types here, so `01` and `=1+1` stay exactly as they are."""
    import pandas as pd

    if len(table) > XLSX_ROWS:
        raise InputError(f"{len(table):,} rows do not fit in a spreadsheet. Export .tsv.")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"


def _parquet(table: "pd.DataFrame", path: Path) -> None:
    mixed = [title for title, values in table.items() if _is_mixed(values)]
    table.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)


def _is_mixed(values: "pd.Series[Any]") -> bool:
    """Text beside numbers, as from a sweep over `[100, "all"]`. A typed format gets it as text."""
    return values.dtype == object and {str} < set(map(type, values.dropna()))


_TABLES: dict[str, TableWriter] = {
    ".tsv": partial(_delimited, sep="\t", na_rep="n/a"),
    ".tsv.gz": partial(_delimited, sep="\t", na_rep="n/a"),
    ".csv": _delimited,
    ".xlsx": _xlsx,
    ".parquet": _parquet,
}


def _netcdf(results: Results, path: Path) -> None:
    import dask
    import h5netcdf  # noqa: F401

    dataset = open_all(results).copy()
    for name in list(dataset.variables):
        values = dataset[name]
        if values.ndim == 1 and values.chunks is None and _is_mixed(values.to_series()):
            dataset[name] = values.dims, values.to_numpy().astype(str)
    holders: list[Any] = [dataset, *dataset.variables.values()]
    for holder in holders:
        # NetCDF's attributes are numbers and text, so the rest is written as JSON.
        holder.attrs = {
            name: value if type(value) in (str, int, float) else json.dumps(value, default=str)
            for name, value in holder.attrs.items()
        }
    with dask.config.set(scheduler="synchronous"):
        dataset.to_netcdf(path, engine="h5netcdf")


def _figure(results: Results, number: int, path: Path) -> None:
    from voxlex.figures import render

    path.write_bytes(render(choose_figure(results, number), path.suffix[1:].lower()))


def _prov(results: Results, run_id: str, path: Path) -> None:
    from voxlex.sharing.w3c import document
    from voxlex_catalog.lineage import lineage

    units = lineage(results[0].storage, run_id, (result.key for result in results))
    format_ = "provn" if path.suffix.lower() == ".provn" else "json"
    path.write_text(str(document(units).serialize(format=format_)), encoding="utf-8")
