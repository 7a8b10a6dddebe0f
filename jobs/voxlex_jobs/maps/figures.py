"""The figures of searchlight and group maps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from voxlex.results import Result, Results, describe
from voxlex_jobs.inputs.grids import Grid, is_template
from voxlex_jobs.maps.slices import value_slices

#: Rows in one figure.
_MOST_MAPS = 8

Figures = Iterator[tuple[str, Figure]]


def searchlight_figures(results: Results) -> Figures:
    """The mean over subjects where they share a template's grid, or else the first few."""
    grid = Grid.from_attrs(results[0].attrs)
    alike = all(grid.same_as(Grid.from_attrs(result.attrs)) for result in results)
    for part in [results] if alike and is_template(grid.space) else results.each()[:3]:
        names = part[0].read("model").tolist()[:_MOST_MAPS]
        grid = Grid.from_attrs(part[0].attrs)
        voxels, mean = _mean(part, len(names), grid)
        maps = dict(zip(names, mean, strict=True))
        title = describe(part.labels)
        figure = value_slices(maps, voxels, grid, label="rho", title=title)
        whose = f", averaged over {len(part)} subjects" * (len(part) > 1)
        yield f"Correlation of each sphere's RDM with each model{whose}, untested.", figure


def _mean(results: Results, models: int, grid: Grid) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Every voxel, and its mean where most subjects have it: one subject's edge is no finding."""
    total, count = np.zeros((2, models, grid.size))
    seen = np.zeros(grid.size, bool)
    for result in results:
        voxels, rho = result.read("voxel"), result.read("rho")[:models]
        total[:, voxels] += np.nan_to_num(rho)
        count[:, voxels] += ~np.isnan(rho)
        seen[voxels] = True
    mean = total / np.where(2 * count > len(results), count, np.nan)
    return np.flatnonzero(seen), mean[:, seen]


def group_figures(results: Results) -> Figures:
    result = results.one()
    names = result.read(result.array("t").dims[0]).tolist()[:_MOST_MAPS]
    grid, voxels, attrs = Grid.from_attrs(result.attrs), result.read("voxel"), result.attrs
    t = dict(zip(names, result.read("t"), strict=False))
    p = result.read("p_fdr" if attrs["correction"] == "fdr" else "p_fwe")
    shown = dict(zip(names, p <= attrs["alpha"], strict=False))
    rule = {
        "max": "family-wise p ≤ {} by the maximum t",
        "tfce": "family-wise p ≤ {} by TFCE",
        "fdr": "a false discovery rate of {}",
    }[attrs["correction"]].format(attrs["alpha"])
    what = f"t of the group effect ({attrs['effect']}; {len(attrs['subjects'])} subjects)"
    if any(mask.any() for mask in shown.values()):
        figure = value_slices(t, voxels, grid, label="t", shown=shown)
        yield f"{what} at {rule}.", figure
        caption = f"{what}, with no threshold."
    else:
        caption = f"{what}, with no threshold. No voxel is significant at {rule}."
    yield caption, value_slices(t, voxels, grid, label="t")
    yield (
        "The greatest statistic in the brain over permutations. The dashed line is the "
        "family-wise threshold, and the red one the observed maximum."
        + " These are sign flips. Voxels also had to pass a test that reorders subjects."
        * bool(attrs.get("both_nulls")),
        _null_figure(result, names),
    )


def _null_figure(result: Result, names: list[str]) -> Figure:
    columns = min(len(names), 4)
    rows = -(-len(names) // columns)
    figure = Figure((min(7.2, 3.2 * columns), 1.9 * rows), layout="constrained")
    statistic = "TFCE" if result.attrs["correction"] == "tfce" else "t"
    statistic = {"two-sided": "|{}|", "greater": "{}", "less": "−{}"}[
        result.attrs["alternative"]
    ].format(statistic)
    for number, (name, maxima) in enumerate(zip(names, result.read("maximum"), strict=False)):
        axes = figure.add_subplot(rows, columns, number + 1)
        # A strong effect lies far beyond the null, which a linear axis would squeeze into one bar.
        wide = maxima.min() > 0 and maxima.max() > 5 * np.median(maxima)
        bins = np.geomspace(maxima.min(), maxima.max(), 41).tolist() if wide else 40
        axes.hist(maxima, bins, color="0.7")
        threshold = np.quantile(maxima, 1 - result.attrs["alpha"], method="inverted_cdf")
        axes.axvline(threshold, color="0.2", linestyle="--", linewidth=1)
        axes.axvline(maxima[0], color="tab:red", linewidth=1.5)
        if wide:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 3) if statistic.strip("|−") == "t" else (1,))
            )
            axes.xaxis.set(
                major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter()
            )
        axes.set_title(name, fontsize=9, loc="left", parse_math=False)
        axes.set(xlabel=f"Maximum {statistic}", ylabel="Permutations" * (number % columns == 0))
    return figure
