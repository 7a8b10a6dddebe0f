"""How training went."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

MOST_PANELS = 12


def satisfaction_figure(training: pd.DataFrame) -> Figure:
    """One panel for each region and one line for each β, averaged over seeds."""
    regions = list(training.groupby("region", sort=False))[:MOST_PANELS]
    columns = min(3, len(regions))
    rows = -(-len(regions) // columns)
    figure = Figure(figsize=(1.5 + 2.2 * columns, 0.5 + 2.2 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    betas = sorted(training["beta"].unique())
    colours = dict(zip(betas, colormaps["viridis"](np.linspace(0, 0.85, len(betas))), strict=True))
    lines = {}
    for axes, (region, own) in zip(panels, regions, strict=False):
        for beta, curve in own.groupby("beta"):
            mean = curve.groupby("done")["satisfied"].mean()
            (lines[beta],) = axes.plot(mean.index, mean.to_numpy(), color=colours[beta])
        axes.set(title=str(region), xlabel="Share of training done", xlim=(0, 1))
    for axes in panels[::columns]:
        axes.set_ylabel("Share of constraints that hold")
    for axes in panels[len(regions) :]:
        axes.remove()
    figure.legend(lines.values(), [f"β = {b:g}" for b in lines], loc="outside right center")
    return figure
