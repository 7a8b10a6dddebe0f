"""The context and lattice kinds."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from voxlex.kind import Exporter, Kind, first_rows
from voxlex.results import Results
from voxlex_jobs.concepts.context import load_context

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class ContextKind(Kind):
    """`present(subject, region, object, attribute)`, of which a region uses `chosen` attributes.

    A learned context also keeps the fit for every count of attributes:
    `probability(region, count, object, feature)`, `features(region, count, feature, voxel)`,
    `score(region, count, fold)`, and `stability(region, count, feature)` between halves of runs.
    """

    quality = ("attributes", "stability")

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """`context` has a row for each object and attribute, and `attribute_counts` for each k."""
        from voxlex_jobs.concepts.tables import context_tables

        return context_tables(results) | results.tables()

    def preview(self, results: Results, rows: int) -> dict[str, "pd.DataFrame"]:
        from voxlex_jobs.concepts.tables import context_tables

        return first_rows(partial(context_tables, most=rows + 1), results, rows) | results.tables()

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.concepts.context_figures import figures

        return figures(results)

    def exports(self) -> Mapping[str, Exporter]:
        from voxlex_jobs.maps.nifti import export_nifti

        return {".cxt": _export_cxt, ".nii": export_nifti, ".nii.gz": export_nifti}


def _export_cxt(results: Results, path: Path) -> None:
    """One context goes to `path`, and several to `NAME_sub-01_region-IT.cxt` and so on."""
    from voxlex_jobs.concepts.formats import write_cxt

    each = [(result, *region) for result in results for region in enumerate(result.read("region"))]
    for result, region, name in each:
        labels = {**result.labels, "region": name} if len(each) > 1 else {}
        # Quoting keeps different labels apart, and keeps all of them from being paths.
        parts = (
            f"_{key.replace('subject', 'sub')}-{quote(str(label), safe='')}"
            for key, label in labels.items()
        )
        write_cxt(load_context(result, region), path.with_stem(path.stem + "".join(parts)))


class LatticeKind(Kind):
    """`intent(subject, region, concept, attribute)`, `support` and `stability`, in lectic order.

    Concept `upper(edge)` covers concept `lower(edge)`. `object_concept(object)` and
    `attribute_concept(attribute)` are the reduced labels. −1 pads a region with fewer of these.
    The store holds `packed_intent` and `packed_context`, with attribute a in bit a % 64 of word
    a // 64. `premise` and `conclusion(implication, attribute)` are there if they were asked for.
    """

    def open(self, results: Results) -> "xr.Dataset":
        from voxlex_jobs.concepts.tables import with_intents

        return with_intents(results)

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """`concepts`, `covers` and `implications` have a row for each; `lattices` counts them."""
        from voxlex_jobs.concepts.tables import lattice_tables

        return lattice_tables(results) | results.tables()

    def preview(self, results: Results, rows: int) -> dict[str, "pd.DataFrame"]:
        from voxlex_jobs.concepts.tables import lattice_tables

        return first_rows(partial(lattice_tables, most=rows + 1), results, rows) | results.tables()

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.concepts.diagram import stored_diagrams
        from voxlex_jobs.concepts.drawing import draw

        return ((caption, draw(diagram)) for caption, diagram in stored_diagrams(results))

    def html(self, results: Results) -> str:
        from voxlex_jobs.concepts.diagram import stored_diagrams
        from voxlex_jobs.concepts.drawing import to_html

        return "".join(to_html(diagram, caption) for caption, diagram in stored_diagrams(results))


CONTEXT = ContextKind()
LATTICE = LatticeKind()
