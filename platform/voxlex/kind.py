"""A kind of result says once how its results are shown and exported."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

Exporter = Callable[[Results, Path], None]

#: A table of this name is shown beside the main one wherever findings are.
HEADLINE = "headline"


class Kind:
    """Subclass it, say the dimensions in the docstring, and name an instance in `voxlex.kinds`.

    Each method gets a step's results, which may be one subject's or a thousand's.
    """

    #: Whether the main table is a finding, which the run's summary and the report put first.
    headline = False
    #: By table, the few columns that the run's summary prints. By default, all.
    brief: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    #: Metrics that the report shows for each subject, with outliers flagged.
    quality: tuple[str, ...] = ()

    def open(self, results: Results) -> "xr.Dataset":
        return results.dataset()

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """Tables by name, the main one first. They export as TSV, CSV and Parquet."""
        return results.tables()

    def preview(self, results: Results, rows: int) -> dict[str, "pd.DataFrame"]:
        """`tables` for the report, which shows `rows` of each. A long one may stop after more."""
        return self.tables(results)

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        """A few captioned figures however many subjects there are, the main one first.

        Make them with `matplotlib.figure.Figure`, never pyplot; they are drawn in the style of
        `voxlex.figures`, with mathtext off. They export as SVG, PDF and PNG.
        """
        return iter(())

    def subject_figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        """Small figures of one subject's results, for the report's quality control."""
        return iter(())

    def html(self, results: Results) -> str:
        """An escaped, self-contained fragment that the report shows in place of the figures."""
        return ""

    def exports(self) -> Mapping[str, Exporter]:
        """Further formats, by extension: `{".nii.gz": write_nifti}`.

        An exporter gets a path in an empty folder, and may write more files beside it. They are
        moved into place together, unless that would overwrite something.
        """
        return {}


def first_rows(
    tables: Callable[[Results], dict[str, "pd.DataFrame"]], results: Results, rows: int
) -> dict[str, "pd.DataFrame"]:
    """A `Kind.preview` of tables that list one unit after another, from as few as it takes."""
    count = 1
    while True:
        found = tables(Results(islice(results, count), results.step))
        if count >= len(results) or all(len(table) > rows for table in found.values()):
            return found
        count *= 4
