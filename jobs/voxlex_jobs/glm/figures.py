"""Pictures of a `glm` step: contrasts, a design matrix, and each run's quality."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from voxlex.results import Result, Results, describe
from voxlex_jobs.glm.contrasts import subject_maps
from voxlex_jobs.inputs.grids import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The metrics that judge a run, with their titles.
QUALITY = {
    "mean_fd_mm": "Mean displacement, mm",
    "tsnr": "Median tSNR",
    "mean_ar1": "Mean AR(1)",
    "dof": "Degrees of freedom",
}
_MOST_LABELS = 45


def figures(results: Results) -> Iterator[tuple[str, "Figure"]]:
    """Captioned figures, as many for a thousand subjects as for one."""
    from voxlex_jobs.maps.slices import value_slices

    first = results[0]
    if "run_effect" in first:
        maps = subject_maps(results.by("subject")[0])
        rows = dict(zip(maps.contrasts[:6], maps.t, strict=False))
        yield (
            f"Contrasts of subject {first.labels['subject']} over all runs, as unthresholded t.",
            value_slices(rows, maps.voxel, Grid.from_attrs(first.attrs), label="t"),
        )
    yield (
        f"The design matrix of {describe(first.labels)}, each column scaled to its own range. "
        "Censored volumes are red.",
        design_figure(first),
    )
    yield "The quality of each run, by subject.", quality_figure(results)


def subject_figures(results: Results) -> Iterator[tuple[str, "Figure"]]:
    """For quality control: the design and motion of the subject's run that moved most."""
    worst = max(results, key=lambda run: run.metrics.get("mean_fd_mm", 0))
    which = ", which had the most motion" * ("mean_fd_mm" in worst.metrics and len(results) > 1)
    yield f"The design of run {worst.labels['run']}{which}.", design_figure(worst)


def design_figure(run: Result) -> "Figure":
    """One run's design matrix, with its framewise displacement alongside where that is known."""
    from matplotlib.figure import Figure

    matrix, names = run.read("design").astype(np.float64), run.read("regressor")
    censored, spread = run.read("censored"), np.ptp(matrix, axis=0)
    shown = np.where(spread > 0, (matrix - matrix.min(axis=0)) / np.where(spread, spread, 1), 1)

    # The report draws many of these, and finding the margins would take half of the time.
    margins = {"left": 0.09, "right": 0.97, "bottom": 0.36, "top": 0.98, "wspace": 0.04}
    figure = Figure(figsize=(7.5, 6.4))
    figure.subplots_adjust(**margins)
    widths = [6, 1] if "displacement" in run else [1]
    (panels,) = figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)
    panels[0].imshow(shown, aspect="auto", cmap="gray", interpolation="nearest")
    ticks = np.arange(len(names))[:: -(-len(names) // _MOST_LABELS)]
    panels[0].set_xticks(ticks, [name[:24] for name in names[ticks]], rotation=90, fontsize=7)
    panels[0].set_ylabel("Volume")
    panels[0].grid(False)
    if "displacement" in run:
        panels[1].plot(run.read("displacement"), np.arange(len(matrix)), color="0.2", linewidth=0.8)
        panels[1].set(xlabel="Displacement,\nmm", xlim=(0, None))
    edges = np.flatnonzero(np.diff(censored, prepend=False, append=False)) - 0.5
    for panel in panels:
        for start, stop in edges.reshape(-1, 2):
            panel.axhspan(start, stop, color="tab:red", alpha=0.45, linewidth=0)
    return figure


def quality_figure(results: Results) -> "Figure":
    """A dot for each run in a panel for each figure of `QUALITY`."""
    from matplotlib.figure import Figure

    subjects = {name: index for index, name in enumerate(results.values("subject"))}
    place = np.array([subjects[run.labels["subject"]] for run in results])
    metrics = [run.metrics for run in results]
    values = {
        title: np.array([run.get(name) for run in metrics], float)
        for name, title in QUALITY.items()
    }
    values = {title: column for title, column in values.items() if np.nan_to_num(column).any()}

    width = 7.5 if len(subjects) > 12 else 5
    figure = Figure(figsize=(width, 0.7 + 1.2 * len(values)), layout="constrained")
    panels = figure.subplots(len(values), sharex=True, squeeze=False)[:, 0]
    for panel, (title, column) in zip(panels, values.items(), strict=True):
        panel.scatter(place, column, s=12, alpha=0.6, linewidths=0, rasterized=len(place) > 500)
        panel.set_title(title, loc="left", fontsize=9)
    ticks = range(0, len(subjects), -(-len(subjects) // 30))
    labels = [str(name)[:16] for name in subjects][:: ticks.step]
    panels[-1].set_xticks(ticks, labels, rotation=90 if len(subjects) > 12 else 0)
    panels[-1].set(xlabel="Subject", xlim=(-0.6, len(subjects) - 0.4))
    return figure
