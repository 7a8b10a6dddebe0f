"""Figures of contexts: the choice of K, cross tables, and feature maps."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from voxlex.results import Result, Results, describe
from voxlex_jobs.concepts.context import chosen_counts, load_context
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.load import grid_of

MOST_REGIONS = 4
#: A cross table names its objects and attributes up to this many, and shows up to ten times more.
MOST_NAMED = 100


def figures(results: Results) -> Iterator[tuple[str, Figure]]:
    first = results[0]
    if first.sizes.get("fold"):
        yield _scores(results)
    for region, name in enumerate(first.read("region")[:MOST_REGIONS]):
        if count := chosen_counts(first)[region]:
            whose = describe({**first.labels, "region": name})
            yield _cross_table(first, region, whose)
            if (grid := grid_of(first.attrs)) and first.job != "attributes.threshold":
                figure = _feature_maps(first, region, count, grid)
                yield f"What each attribute adds to the response, in {whose}.", figure


def _feature_maps(result: Result, region: int, count: int, grid: Grid) -> Figure:
    """The first few features, over all the voxels that they were selected from."""
    from voxlex_jobs.maps.slices import value_slices

    at, own = result.read("count").tolist().index(count), result.read("voxel")
    maps = result.read("features", region=slice(region, region + 1), count=slice(at, at + 1))[0, 0]
    voxels = np.union1d(own, result.input("patterns")[0].read("voxel"))
    spread = np.full((min(count, 8), len(voxels)), np.nan)
    spread[:, np.searchsorted(voxels, own)] = maps[: len(spread)]
    named = dict(zip(result.read("feature"), spread, strict=False))
    return value_slices(named, voxels, grid, label="Feature")


def _scores(results: Results) -> tuple[str, Figure]:
    """Figure 4 of Endres et al., with the attributes' stability beside it."""
    table = results.tables()["attribute_counts"]
    figure = Figure(figsize=(6.6, 2.6), layout="constrained")
    score, stability = figure.subplots(1, 2)
    regions = table["region"].unique()[: 2 * MOST_REGIONS]
    for index, region in enumerate(regions):
        rows, colour = table[table["region"] == region], f"C{index}"
        by_count, style = rows.groupby("k"), {"color": colour, "markersize": 4, "label": region}
        mean = by_count["score"].mean()
        error = by_count["score"].sem() if len(results) > 1 else by_count["score_sem"].mean()
        score.errorbar(mean.index, mean, error, fmt="o-", capsize=2, **style)
        stability.plot(by_count["stability"].mean(), "o-", **style)
        if len(results) == 1:
            chosen = rows[rows["chosen"].astype(bool)]
            score.plot(chosen["k"], chosen["score"], "o", ms=10, mfc="none", color=colour)
    score.axhline(0, color="0.6", linewidth=0.6)
    score.set(ylabel="Held-out score over baseline, nats")
    stability.set(ylabel="Correlation between halves", ylim=(min(0, stability.get_ylim()[0]), 1.04))
    for axes in (score, stability):
        axes.set(xlabel="Attributes, K")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(regions) > 1:
        score.legend()
    over = "subjects" if len(results) > 1 else "folds; a ring marks the chosen K"
    caption = f"The cross-validated score of each K (mean and standard error over {over}), and "
    return caption + "how well the attributes repeat between halves of the runs.", figure


def _cross_table(result: Result, region: int, whose: str) -> tuple[str, Figure]:
    context, most = load_context(result, region), 10 * MOST_NAMED
    cells = context.present[:most, :most].astype(np.float32)
    order, shading = np.arange(len(cells)), "Dark cells are present"
    if "count" in result:
        at = result.read("count").tolist().index(context.present.shape[1])
        fit = result.read("probability", region=slice(region, region + 1), count=slice(at, at + 1))
        cells = fit[0, 0, : len(cells), : cells.shape[1]]
        order, shading = np.lexsort((cells > 0.5).T[::-1]), "Shade is probability, from 0 to 1"
    width, height = (min(side, MOST_NAMED) * 0.11 for side in cells.shape)
    figure = Figure(figsize=(width + 1, height + 1.2), layout="constrained")
    axes = figure.subplots()
    axes.imshow(cells[order].T, "Blues", vmin=0, vmax=1.1, aspect="auto", interpolation="none")
    for axis, names, turn in (
        (axes.xaxis, [context.objects[at] for at in order.tolist()], 90),
        (axes.yaxis, context.attributes[:most], 0),
    ):
        if len(names) <= MOST_NAMED:
            axis.set_ticks(
                range(len(names)), [name[:24] for name in names], size=6.5, rotation=turn
            )
            axis.set_tick_params(length=0)
    axes.spines[:].set_visible(False)
    part = f" Only the first {most:,} are shown." * (cells.shape != context.present.shape)
    return f"The context of {whose}: objects across, attributes down. {shading}.{part}", figure
