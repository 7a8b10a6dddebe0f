"""The selection kind: scores, masks, and the table of where the selected voxels lie."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlex.job import Output
from voxlex.kind import Exporter, Kind, first_rows
from voxlex.results import Result, Results
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask
from voxlex_jobs.patterns.load import Patterns, grid_of
from voxlex_jobs.selection.rule import Stage

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

#: Where a selected voxel lies if the atlas gives it no region.
OUTSIDE = "(no region)"


class SelectionKind(Kind):
    """`score(subject, voxel)` and `selected(subject, region, voxel)`, from all of the runs.

    `member(subject, region, voxel)` is what each region held to choose from. With the attribute
    `rule`, it lets later steps select again on part of the data.
    """

    quality = ("mean_score",)

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """`selection` counts where the selected voxels lie, and `voxels` lists them."""
        import pandas as pd

        listed = [pd.DataFrame(_selected_voxels(result)) for result in results]
        return {**results.tables(), "voxels": pd.concat(listed, ignore_index=True)}

    def preview(self, results: Results, rows: int) -> dict[str, "pd.DataFrame"]:
        return first_rows(self.tables, results, rows)

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.selection.figures import selection_figures

        return selection_figures(results)

    def exports(self) -> Mapping[str, Exporter]:
        from voxlex_jobs.maps.nifti import export_nifti

        return dict.fromkeys((".nii", ".nii.gz"), export_nifti)


SELECTION = SelectionKind()


def selection_output(
    patterns: Patterns,
    stage: Stage,
    score: Floats,
    kept: Mapping[str, Columns],
    *,
    atlas: Mapping[str, Mask],
    methods: str,
) -> Output:
    """What one subject's `stage` kept. `access.open_subject` reads the stage back from it."""
    selected = np.zeros((len(kept), patterns.n_voxels), dtype=bool)
    for mask, columns in zip(selected, kept.values(), strict=True):
        mask[columns] = True
    everywhere = np.ones(patterns.n_voxels, dtype=bool)
    member = np.stack([stage.members.get(region, everywhere) for region in kept])
    scores = score[selected.any(axis=0)]
    return Output(
        arrays={
            "score": (("voxel",), patterns.spread(score)),
            "selected": (("region", "voxel"), patterns.spread(selected)),
            "member": (("region", "voxel"), patterns.spread(member)),
        },
        coords={"region": list(kept), **patterns.coords()},
        attrs={
            **patterns.attrs(),
            "rule": {"criterion": stage.criterion, "voxels": dict(stage.voxels)},
        },
        metrics={
            "usable_voxels": patterns.n_voxels,
            "selected": len(scores),
            "mean_score": float(np.nanmean(scores)) if np.isfinite(scores).any() else np.nan,
        },
        tables={"selection": locations(kept, score, atlas)},
        methods=methods,
    )


def locations(
    kept: Mapping[str, Columns], score: Floats, atlas: Mapping[str, Mask]
) -> dict[str, list[Any]]:
    """Where each region's selected voxels lie. For the whole brain, Table 2 of Ruan et al."""
    rows = []
    for region, columns in kept.items():
        places = {region: columns}
        if atlas and region not in atlas:
            places = {name: columns[mask[columns]] for name, mask in atlas.items()}
            if len(outside := np.setdiff1d(columns, np.concatenate(list(places.values())))):
                places[OUTSIDE] = outside
        for place, there in places.items():
            share = len(there) / len(columns) if len(columns) else np.nan
            mean = float(score[there].mean(dtype=np.float64)) if len(there) else np.nan
            rows.append((region, place, len(there), share, mean))
    names = ("region", "lies_in", "voxels", "share", "mean_score")
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def _selected_voxels(result: Result) -> dict[str, Any]:
    region, column = np.nonzero(result.read("selected"))
    voxels = result.read("voxel")[column]
    table = {**result.labels, "region": result.read("region")[region], "voxel": voxels}
    if grid := grid_of(result.attrs):
        table |= grid.coords(voxels)
        table |= dict(zip("xyz", grid.world(voxels).T, strict=True))
    return {**table, "score": result.read("score")[column]}
