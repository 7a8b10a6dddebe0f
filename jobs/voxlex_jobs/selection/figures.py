"""Where the selected voxels lie, and how their scores compare with the rest."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from voxlex.results import Result, Results
from voxlex_jobs.inputs.grids import is_template
from voxlex_jobs.maps.slices import selection_slices, value_slices
from voxlex_jobs.patterns.load import grid_of
from voxlex_jobs.selection.rule import ALL

SCORES = {
    "stability": "stability (r)",
    "activity": "absolute effect",
    "activity_t": "absolute t",
    "information": "information (bits)",
}


def selection_figures(results: Results) -> Iterator[tuple[str, Figure]]:
    first = results[0]
    subject = f"subject {first.labels['subject']}"
    label = SCORES[first.attrs["rule"]["criterion"]]
    if grid := grid_of(first.attrs):
        voxels = first.read("voxel")
        masks = dict(zip(first.read("region"), first.read("selected"), strict=True))
        # The whole brain's voxels would hide the regions', so they get a figure of their own.
        if len(masks) > 1 and ALL in masks:
            whole = selection_slices({ALL: masks.pop(ALL)}, voxels, grid)
            yield f"The voxels selected in the whole brain of {subject}.", whole
        yield f"The voxels selected in {subject}.", selection_slices(masks, voxels, grid)
        if len(results) > 1 and (overlap := _overlap(results)):
            yield "The share of subjects in whom each voxel was selected.", overlap
    if np.isfinite(first.read("score")).any():
        yield f"The scores of {subject}'s voxels, on all runs.", _histogram(first, label)


def _overlap(results: Results) -> Figure | None:
    """Only for subjects on one grid in a template space, where a voxel is the same place."""
    grids = [grid_of(result.attrs) for result in results]
    grid = grids[0]
    if not grid or not all(g and g.same_as(grid) and is_template(g.space) for g in grids):
        return None
    chosen, seen = np.zeros(grid.size), np.zeros(grid.size, dtype=bool)
    for result in results:
        voxels = result.read("voxel")
        seen[voxels] = True
        chosen[voxels] += result.read("selected").any(axis=0)
    share = chosen[seen] / len(results)
    return value_slices(
        share, np.flatnonzero(seen), grid, label="share of subjects", shown=share > 0
    )


def _histogram(result: Result, label: str) -> Figure:
    score, selected = result.read("score"), result.read("selected").any(axis=0)
    finite = np.isfinite(score)
    bins = np.histogram_bin_edges(score[finite], 50).tolist()
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel=label, ylabel="voxels", yscale="log")
    axes.hist(score[finite], bins, color="0.75", label="all scored")
    axes.hist(score[finite & selected], bins, color="C0", label="selected")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    axes.legend(frameon=False)
    return figure
