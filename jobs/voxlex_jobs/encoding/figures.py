"""Accuracies beside chance, and held-out correlations on brain slices."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from voxlex.results import Results
from voxlex_jobs.maps.slices import value_slices
from voxlex_jobs.patterns.load import grid_of

MOST_REGIONS, MOST_MAPS = 8, 4


def encoding_figures(results: Results) -> Iterator[tuple[str, Figure]]:
    yield (
        "Leave-two-out accuracy. Bars are means over subjects. Each dot is a subject, filled "
        "where its permutation p is at most 0.05. The dashed line is chance.",
        _accuracies(results),
    )
    first = results[0]
    if grid := grid_of(first.attrs):
        maps = dict(zip(first.read("model")[:MOST_MAPS], first.read("r"), strict=False))
        yield (
            f"Predicted against held-out responses in subject {first.labels['subject']}.",
            value_slices(maps, first.read("voxel"), grid, label="held-out r"),
        )


def _accuracies(results: Results) -> Figure:
    table = results.tables()["encoding"].dropna(subset="accuracy")
    regions = list(dict.fromkeys(table["region"]))[:MOST_REGIONS]
    models = list(dict.fromkeys(table["model"]))
    width = 0.9 + len(regions) * max(1.4, 0.7 * len(models))
    figure = Figure(figsize=(max(width, 3), 3.2), layout="constrained")
    panels = figure.subplots(1, len(regions), sharey=True, squeeze=False)[0]
    for axes, region in zip(panels, regions, strict=True):
        for n, model in enumerate(models):
            rows = table[(table["region"] == region) & (table["model"] == model)]
            x = n + np.linspace(-0.25, 0.25, len(rows) + 2)[1:-1]
            axes.bar(n, rows["accuracy"].mean() - 0.5, 0.7, 0.5, color=f"C{n}", alpha=0.45)
            fill = np.where(rows["p"] <= 0.05, "0.15", "white").tolist()
            axes.scatter(x, rows["accuracy"], s=14, c=fill, edgecolors="0.15", linewidths=0.6)
        axes.axhline(0.5, color="0.4", linestyle="--", linewidth=0.8)
        axes.set_xticks(range(len(models)), models, rotation=30, ha="right")
        axes.set(title=region if len(regions) > 1 else "", xlim=(-0.7, len(models) - 0.3))
    panels[0].set(ylabel="accuracy", ylim=(min(0.4, table["accuracy"].min() - 0.03), 1.02))
    return figure
