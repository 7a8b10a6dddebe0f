"""Bars of the subjects' correlations, by model and region."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from voxlex.results import Results
from voxlex_jobs.rsa.similarity import Floats

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

#: A larger table shows the regions and models with the highest correlations.
_REGIONS, _MODELS = 12, 24
#: Beyond this many subjects their dots would hide the bars.
_DOTS = 60
_AXIS = {"spearman": "Spearman's ρ", "pearson": "Pearson's r", "rho-a": "Spearman's ρₐ"}


def bars(results: Results) -> tuple[str, Figure]:
    """A caption, and a panel for each region. `rho` is left out: the ceilings do not bound it."""
    result, tables = results.one(), results.tables()
    table = tables["rsa"].join(tables["rsa_intervals"][["ci_low", "ci_high", "p_subjects_fwe"]])
    own = result.read("correlation")
    heights = np.nan_to_num(table["rho_subjects"].to_numpy(float), nan=-2).reshape(own.shape[1:])
    regions = np.sort(np.argsort(-heights.max(axis=1), kind="stable")[:_REGIONS])
    models = np.sort(np.argsort(-heights.max(axis=0), kind="stable")[:_MODELS])

    across = min(len(regions), 6, max(1, 28 // len(models)))
    down = -(-len(regions) // across)
    across = -(-len(regions) // down)
    size = (max(3.2, 0.9 + across * (0.45 + 0.36 * len(models))), 0.8 + 2.4 * down)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes, region in zip(panels.flat, regions, strict=False):
        _panel(axes, table.iloc[region * own.shape[2] + models], own[:, region, models])
    for axes in panels.flat[len(regions) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(_AXIS[result.attrs["method"]] + ", partial" * bool(result.attrs["partial"]))

    caption = "Correlation of the brain's RDM with each model."
    if len(own) > 1:
        caption = (
            f"Mean of {len(own):,} subjects' correlations with each model."
            + " Dots are subjects." * (len(own) <= _DOTS)
            + " * marks a sign-flip p below 0.05, corrected over the table."
        )
    if table["ceiling_low"].notna().any():
        caption += " The grey band is the noise ceiling."
    if table["ci_low"].notna().any():
        over = ["subjects"] * (len(own) > 1) + ["stimuli"] * bool(result.parameters["bootstraps"])
        caption += f" Lines are 95% intervals over {' and '.join(over)}."
    if removed := result.attrs["partial"]:
        caption += f" Removed from each of the other models: {', '.join(removed)}."
    if len(regions) * len(models) < heights.size:
        caption += f" The {len(regions)} regions and {len(models)} models that fit best are shown."
    return caption, figure


def _panel(axes: "Axes", rows: "pd.DataFrame", own: Floats) -> None:
    x = np.arange(len(rows))
    low, high = rows["ceiling_low"].to_numpy(float), rows["ceiling_high"].to_numpy(float)
    band = axes.bar(x, high - low, 1, low, color="0.88", linewidth=0, antialiased=False, zorder=0)
    for patch in band:
        patch.sticky_edges.y.clear()
    colours = [f"C{n}" for n in x] if len(x) <= 10 else "C0"
    axes.bar(x, rows["rho_subjects"].to_numpy(float), 0.72, color=colours, alpha=0.8, linewidth=0)
    top = np.fmax(rows["ci_high"].to_numpy(float), 0)
    if 1 < len(own) <= _DOTS:
        across = x + np.linspace(-0.27, 0.27, len(own))[:, None]
        axes.scatter(across, own, s=7, color="0.2", alpha=0.5, linewidths=0, zorder=3)
        top = np.fmax(top, np.fmax.reduce(own))
    axes.vlines(x, rows["ci_low"].to_numpy(float), rows["ci_high"].to_numpy(float), "black", lw=1.4)
    for n in np.flatnonzero(rows["p_subjects_fwe"].to_numpy(float) < 0.05):
        axes.annotate("*", (n, top[n]), (0, 1), textcoords="offset points", ha="center", size=12)
    axes.axhline(0, color="black", linewidth=0.7)
    axes.set_xticks(x, rows["model"].tolist(), rotation=40, ha="right", rotation_mode="anchor")
    axes.set(title=rows["region"].iloc[0], xlim=(-0.5, len(x) - 0.5), ymargin=0.08)
    axes.spines[["top", "right"]].set_visible(False)
