"""How training went."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MOST_PANELS = 12


def panels_by(
    table: pd.DataFrame, column: str, width: float, height: float, *, sharey: bool
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each value of a column, three to a row, with that value's rows."""
    groups = list(table.groupby(column, sort=False))[:MOST_PANELS]
    columns = min(3, len(groups))
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(1 + width * columns, 0.5 + height * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=sharey, squeeze=False).ravel()
    for axes in grid[len(groups) :]:
        axes.remove()
    for axes, (name, _) in zip(grid, groups, strict=False):
        axes.set_title(str(name))
    return figure, [(axes, own) for axes, (_, own) in zip(grid, groups, strict=False)]


def satisfaction_figure(training: pd.DataFrame) -> Figure:
    """One panel for each region and one line for each β, averaged over seeds."""
    figure, panels = panels_by(training, "region", 2.5, 2.2, sharey=True)
    betas = sorted(training["beta"].unique())
    colours = dict(zip(betas, colormaps["viridis"](np.linspace(0, 0.85, len(betas))), strict=True))
    lines = {}
    for axes, own in panels:
        for beta, curve in own.groupby("beta"):
            mean = curve.groupby("done")["satisfied"].mean()
            (lines[beta],) = axes.plot(mean.index, mean.to_numpy(), color=colours[beta])
        axes.set(xlabel="Share of training done", xlim=(0, 1))
    for axes, _ in panels[::3]:
        axes.set_ylabel("Share of constraints that hold")
    figure.legend(lines.values(), [f"β = {b:g}" for b in lines], loc="outside right center")
    return figure
