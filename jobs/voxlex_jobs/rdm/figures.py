"""Heat maps of RDMs, and maps of the stimuli by multidimensional scaling."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from voxlex_jobs.inputs.labels import natural_key
from voxlex_jobs.patterns.arrays import Columns, Floats
from voxlex_jobs.selection.rule import ALL

#: Past these counts, names would run into each other.
MOST_TICKS, MOST_NAMES = 64, 100
MARKERS = "osD^v"


def heat_maps(
    matrices: Mapping[str, Floats],
    stimuli: Sequence[str],
    *,
    categories: Mapping[str, str],
    label: str = "distance",
) -> Figure:
    """A panel for each named (stimulus, other) matrix, all in one order.

    The order is by category, or without categories by clustering the first matrix.
    """
    groups = [categories.get(stimulus, "") for stimulus in stimuli]
    if categories:
        order = np.array(sorted(range(len(stimuli)), key=lambda n: natural_key(groups[n])))
    else:
        order = _clustered(next(iter(matrices.values())))
    named = len(stimuli) <= MOST_TICKS and not categories
    side = max(4.2, 0.1 * len(stimuli) + 1) if named else 4.2
    figure, panels = _panels(list(matrices), width=side + 1, height=side, across=2 if named else 3)
    for axes, matrix in zip(panels, matrices.values(), strict=True):
        shown = matrix[np.ix_(order, order)]
        np.fill_diagonal(shown, np.nan)
        low, high = np.nanpercentile(shown, [2, 98])
        palette = colormaps["viridis"].with_extremes(bad="0.85")
        image = axes.imshow(shown, cmap=palette, vmin=low, vmax=high, interpolation="none")
        figure.colorbar(image, ax=axes, label=label, shrink=0.75, extend="both")
        ticks: list[float] = list(range(len(order))) if named else []
        names = [stimuli[n] for n in order] if named else []
        if categories:
            sizes = [(name, len(list(run))) for name, run in groupby(groups[n] for n in order)]
            ends = np.cumsum([size for _, size in sizes]) - 0.5
            if len(sizes) <= MOST_TICKS // 2:
                ticks = [end - size / 2 for end, (_, size) in zip(ends, sizes, strict=True)]
                names = [name for name, _ in sizes]
                axes.hlines(ends[:-1], -0.5, ends[-1], color="white", linewidth=0.6)
                axes.vlines(ends[:-1], -0.5, ends[-1], color="white", linewidth=0.6)
        size = 6 if len(names) > 20 else 8
        axes.set_xticks(ticks, names, rotation=90, fontsize=size)
        axes.set_yticks(ticks, names, fontsize=size)
        axes.tick_params(length=0)
    return figure


def scaling(squared: Floats) -> Floats:
    """Classical MDS (Torgerson 1952): squared distances → (stimulus, 2).

    A missing pair is given the mean. Each axis points to the stimulus that lies furthest along it.
    """
    known = _completed(squared)
    centred = known - known.mean(axis=0) - known.mean(axis=1, keepdims=True) + known.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    points: Floats = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]))
    points *= np.sign(points[np.abs(points).argmax(axis=0), [0, 1]])
    return points


def stimulus_maps(
    squared: Mapping[str, Floats], stimuli: Sequence[str], *, categories: Mapping[str, str]
) -> Figure:
    """A `scaling` of each named matrix, with stimuli named and marked by category."""
    figure, panels = _panels(list(squared), width=6, height=5.2, across=2)
    names = sorted(set(categories.values()), key=natural_key)
    if len(names) > 10 * len(MARKERS):
        names = []
    styles = {
        name: (colormaps["tab10"](n % 10), MARKERS[(n + n // 10) % len(MARKERS)])
        for n, name in enumerate(names)
    }
    groups = np.array([categories.get(stimulus, "") for stimulus in stimuli], dtype=object)
    for axes, matrix in zip(panels, squared.values(), strict=True):
        points = scaling(matrix)
        for group in dict.fromkeys(groups):
            colour, marker = styles.get(group, ("0.35", "o"))
            x, y = points[groups == group].T
            axes.scatter(x, y, s=26, color=colour, marker=marker, linewidths=0)
        axes.set(xticks=[], yticks=[], aspect="equal")
        axes.margins(0.08)
        if len(stimuli) <= MOST_NAMES:
            _name_points(axes, points, stimuli)
    if styles:
        keys = [Line2D([], [], color=c, marker=m, linestyle="") for c, m in styles.values()]
        figure.legend(keys, names, loc="outside right center", frameon=False, fontsize=8)
    return figure


def _name_points(axes: Axes, points: Floats, names: Sequence[str]) -> None:
    """Put each name on the side of its point where it covers least of what is already there."""
    # In typographic points, for a panel about 4.5 inches across.
    spots = points * 320 / (np.ptp(points, axis=0).max() or 1)
    taken = [(x - 3, y - 3, x + 3, y + 3) for x, y in spots]
    for point, (x, y), name in zip(points, spots, names, strict=True):
        width, height = 3.9 * len(name), 7
        offsets = [(dx, dy) for dy in (-height / 2, 2, -height - 2) for dx in (4, -width - 4)]
        offsets += [(-width / 2, 4), (-width / 2, -height - 4)]
        boxes = np.array([(x + dx, y + dy, x + dx + width, y + dy + height) for dx, dy in offsets])
        others = np.array(taken)[:, None]
        sides = np.minimum(boxes, others)[..., 2:] - np.maximum(boxes, others)[..., :2]
        best = sides.clip(0).prod(axis=-1).sum(axis=0).argmin()
        taken.append(tuple(boxes[best]))
        axes.annotate(
            name, tuple(point), offsets[best], textcoords="offset points", fontsize=7, va="bottom"
        )


def _panels(
    titles: Sequence[str], *, width: float, height: float, across: int
) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(across, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, n + 1) for n in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title("" if list(titles) == [ALL] else title)
        axes.grid(False)
        axes.spines[:].set_visible(False)
    return figure, panels


def _completed(matrix: Floats) -> Floats:
    others = matrix[np.triu_indices(len(matrix), 1)]
    known = np.where(np.isnan(matrix), np.nanmean(others), matrix)
    np.fill_diagonal(known, 0)
    return known


def _clustered(matrix: Floats) -> Columns:
    from scipy.cluster.hierarchy import leaves_list, linkage

    pairs = _completed(matrix)[np.triu_indices(len(matrix), 1)]
    # Crossnobis distances can be negative, and average linkage is unmoved by a shift.
    return np.asarray(leaves_list(linkage(pairs - pairs.min(), "average")), dtype=np.intp)
