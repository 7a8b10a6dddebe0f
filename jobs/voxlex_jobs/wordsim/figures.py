"""Scores against β, and gains on held-out words."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from voxlex_jobs.embeddings.figures import panels_by

MARKERS = "osD^vPX"


def curve_figure(table: pd.DataFrame) -> Figure:
    """The values of β are spaced evenly, since they include 0 and span orders of magnitude."""
    figure, panels = panels_by(table, "ratings", 2.1, 2.4, sharey=False)
    betas = np.unique(table["beta"].fillna(-1))
    regions = list(table["region"].unique())
    for axes, own in panels:
        for n, region in enumerate(regions):
            curve = own[own["region"] == region]
            nudge = 0.4 * (n - (len(regions) - 1) / 2) / len(regions)
            axes.errorbar(
                np.searchsorted(betas, curve["beta"].fillna(-1)) + nudge,
                curve["rho"],
                np.abs(curve[["low", "high"]].to_numpy().T - curve["rho"].to_numpy()),
                marker=MARKERS[n % len(MARKERS)],
                markersize=3.5,
                elinewidth=0.6,
                label=region,
            )
        ticks = range(0, len(betas), 1 + len(betas) // 8)
        axes.set_xticks(ticks, [f"{betas[n]:g}" if betas[n] >= 0 else "none" for n in ticks])
        axes.set(xlabel="β", xlim=(-0.5, len(betas) - 0.5))
    for axes, _ in panels[::3]:
        axes.set_ylabel("Spearman's rho")
    if len(regions) > 1:
        handles, names = panels[0][0].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=min(4, len(regions)))
    return figure


def headline_figure(table: pd.DataFrame) -> Figure:
    figure, panels = panels_by(
        table, "ratings", 2.1, 0.6 + 0.28 * table["region"].nunique(), sharey=True
    )
    for axes, own in panels:
        places = np.arange(len(own))
        axes.axvline(0, color="0.6", linewidth=0.6)
        axes.errorbar(own["gain"], places, xerr=own["gain_high"] - own["gain"], fmt="o")
        axes.set_yticks(places, own["region"])
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="Gain in rho", ylim=(len(own) - 0.5, -0.5))
    return figure
