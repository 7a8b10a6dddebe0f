"""Line diagrams like Figures 5 and 6 of Endres et al. (2012). All lengths are in points."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from html import escape
from itertools import pairwise
from math import ceil, sqrt

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from voxlex.figures import render
from voxlex_jobs.concepts.diagram import Diagram
from voxlex_jobs.concepts.layout import Floats, Layout, lay_out

FONT, LINE, PAD, PICTURE = 7.0, 8.8, 3.5, 24.0
#: Between boxes in a row, and between rows.
GAP, RISE = 9.0, 26.0
#: In a whole diagram. Each box gets an equal share of the names, if they are more.
MOST_NAMES = 320
MOST_PICTURES, LONGEST_NAME = 64, 48
INK, EDGE, BAND, PLAIN = "#1d2733", "#7d8894", "#d5e7f4", "#f1f3f5"


@dataclass(frozen=True)
class Box:
    """A heading with the concept's number and attributes, over pictures and names of objects."""

    heading: list[str]
    pictured: list[str]
    lines: list[str]
    width: float

    @property
    def columns(self) -> int:
        return int((self.width - 2 * PAD + 1e-6) // PICTURE)

    @property
    def band(self) -> float:
        return len(self.heading) * LINE + PAD

    @property
    def gallery(self) -> float:
        return ceil(len(self.pictured) / self.columns) * PICTURE if self.pictured else 0

    @property
    def height(self) -> float:
        body = self.gallery + len(self.lines) * LINE
        return self.band + (body + 1.5 * PAD if body else 0)


def draw(diagram: Diagram) -> Figure:
    """The diagram at its natural size, at which text is 7 points."""
    boxes = [_box(diagram, index) for index in range(len(diagram.numbers))]
    layout = lay_out([box.width for box in boxes], diagram.edges, gap=GAP)
    heights = np.zeros(max(layout.layer) + 1)
    np.maximum.at(heights, layout.layer[: len(boxes)], [box.height for box in boxes])
    half = np.append([box.width / 2 for box in boxes], np.zeros(len(layout.x) - len(boxes)))
    left, right = (layout.x - half).min() - 2, (layout.x + half).max() + 2
    # Edges that run nearly level cannot be told apart, so rows with long ones stand further apart.
    rises = np.full(len(heights), RISE)
    for upper, lower in (link for route in layout.routes for link in pairwise(route)):
        row = layout.layer[upper]
        rises[row] = max(rises[row], min(abs(layout.x[upper] - layout.x[lower]) / 5, 4 * RISE))
    middles = np.cumsum(heights + rises) - rises - heights / 2
    bottom = middles[-1] + heights[-1] / 2 + 2 + 2 * LINE * bool(diagram.remark)

    figure = Figure(figsize=((right - left) / 72, (bottom + 2) / 72))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    ports = _ports(layout, boxes)
    for route in layout.routes:
        first, xs = layout.layer[route[0]], [(ports[a, b], ports[b, a]) for a, b in pairwise(route)]
        ends = boxes[route[0]].height / 2, boxes[route[-1]].height / 2
        path = _curve(xs, middles[first:], heights[first:], ends)
        style = {"fill": False, "edgecolor": EDGE, "linewidth": 0.7, "zorder": 1}
        axes.add_patch(PathPatch(path, gid=f"edge-{route[0]}-{route[-1]}", **style))
    for index, box in enumerate(boxes):
        corner = layout.x[index] - box.width / 2, middles[layout.layer[index]] - box.height / 2
        _draw_box(axes, diagram, index, box, *corner)
    if diagram.remark:
        _text(axes, (left + right) / 2, bottom - LINE / 2, diagram.remark, style="italic")
    axes.set(xlim=(left, right), ylim=(bottom, -2))
    return figure


def to_html(diagram: Diagram, caption: str) -> str:
    """A figure in which pointing at a concept fades all that is neither above nor below it.

    Style rules alone do that, so the report needs no script.
    """
    svg = render(draw(diagram), "svg", dpi=200).decode()
    name = "lattice-" + sha256((caption + svg).encode()).hexdigest()[:8]
    svg = svg[svg.index("<svg") :]
    # Text is escaped in an SVG, so whatever looks like a tag is one.
    svg = re.sub(r'<g id="((?:box|edge)-\d+(?:-\d+)?)(?:_\d+)?"', r'<g class="part \1"', svg)
    svg = re.sub(r'(<image [^>]*?) id="(box-\d+)_\d+"', r'\1 class="part \2"', svg)
    svg = re.sub(r"<metadata>.*?</metadata>", "", svg, flags=re.DOTALL)
    rules = [
        f"#{name} svg{{max-width:100%;height:auto;background:#fff;cursor:default}}",
        f"#{name} .part{{transition:opacity .12s}}",
        f"#{name}:has([class*=box-]:hover) .part{{opacity:.13}}",
    ]
    edges = diagram.edges
    for index in range(len(diagram.numbers)):
        up = {index, *np.flatnonzero(diagram.above[:, index]).tolist()}
        down = {index, *np.flatnonzero(diagram.above[index]).tolist()}
        lit = [f".box-{other}" for other in sorted(up | down)]
        lit += [f".edge-{a}-{b}" for a, b in edges if b in up or a in down]
        rules.append(f"#{name}:has(.box-{index}:hover) :is({','.join(lit)}){{opacity:1}}")
    return (
        f'<figure id="{name}"><style>{"".join(rules)}</style>{svg}<figcaption>{escape(caption)} '
        "Point at a concept to see what lies above and below it.</figcaption></figure>"
    )


def _measure(text: str, weight: str = "normal") -> float:
    font = FontProperties(size=FONT, weight=weight)
    return float(text_to_path.get_text_width_height_descent(text, font, False)[0])


def _listed(names: Sequence[str], most: int, more: int = 0) -> list[str]:
    """Words to wrap: the first names with commas, then how many more there are."""
    names, more = names[:most], more + max(len(names) - most, 0)
    tidy = (" ".join("".join(c if c.isprintable() else " " for c in n).split()) for n in names)
    words = [name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…" for name in tidy]
    words += [f"+{more:,} more"] * bool(more)
    return [f"{word}," for word in words[:-1]] + words[-1:]


def _wrap(words: Sequence[str], width: float, weight: str = "normal") -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and _measure(f"{lines[-1]} {word}", weight) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _box(diagram: Diagram, index: int) -> Box:
    objects, title = diagram.objects[index], f"C{diagram.numbers[index]}"
    crowded = sum(map(len, diagram.objects + diagram.attributes)) > MOST_NAMES
    heading, most = [title], max(MOST_NAMES // len(diagram.numbers) if crowded else MOST_NAMES, 4)
    if attributes := _listed(diagram.attributes[index], most):
        attributes[0] = "{" + attributes[0]
        heading = [f"{title}:", *attributes[:-1], attributes[-1] + "}"]
    pictured = [name for name in objects if name in diagram.pictures]
    unseen = max(len(pictured) - MOST_PICTURES, 0)
    words = _listed([name for name in objects if name not in diagram.pictures], most, unseen)
    pictured = pictured[:MOST_PICTURES]

    # Aim at a box somewhat wider than it is tall.
    length = sum(_measure(f"{word} x") for word in (*heading, *words))
    width = max(sqrt(1.5 * LINE * length), ceil(sqrt(len(pictured))) * PICTURE)
    width = max(width, _measure(" ".join(heading[:2]), "bold"), *map(_measure, words))
    heading, lines = _wrap(heading, width, "bold"), _wrap(words, width)
    used = [*(_measure(line, "bold") for line in heading), *map(_measure, lines)]
    used.append(min(width // PICTURE, len(pictured)) * PICTURE)
    return Box(heading, pictured, lines, max(used) + 2 * PAD)


def _ports(layout: Layout, boxes: Sequence[Box]) -> dict[tuple[int, int], float]:
    """Where the link from a node to a neighbour starts. A box's links fan out along its side."""
    sides = defaultdict(list)
    for upper, lower in (link for route in layout.routes for link in pairwise(route)):
        sides[upper, "down"].append(lower)
        sides[lower, "up"].append(upper)
    ports = {}
    for (node, _), others in sides.items():
        step = min(4.0, 0.7 * boxes[node].width / len(others)) if node < len(boxes) else 0
        for place, other in enumerate(sorted(others, key=layout.x.__getitem__)):
            ports[node, other] = layout.x[node] + step * (place - (len(others) - 1) / 2)
    return ports


def _curve(
    xs: Sequence[tuple[float, float]], middles: Floats, heights: Floats, ends: tuple[float, float]
) -> Path:
    """Straight down through each row, so that it crosses no box, and curved between rows."""
    points, codes = [(xs[0][0], middles[0] + ends[0])], [Path.MOVETO]
    for row, (x0, x1) in enumerate(xs):
        y0, y1 = middles[row] + heights[row] / 2, middles[row + 1] - heights[row + 1] / 2
        bend = (y1 - y0) / 4
        points += [(x0, y0), (x0, y0 + bend), (x1, y1 - bend), (x1, y1)]
        codes += [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
    return Path([*points, (xs[-1][1], middles[len(xs)] - ends[1])], [*codes, Path.LINETO])


def _draw_box(axes: Axes, diagram: Diagram, index: int, box: Box, x: float, y: float) -> None:
    before = set(axes.get_children())
    outline = ((x, y), box.width, box.height, "round,pad=0,rounding_size=2.5")
    paper = axes.add_patch(FancyBboxPatch(*outline, facecolor="white", linewidth=0, zorder=2))
    colour = BAND if diagram.attributes[index] else PLAIN
    band = Rectangle((x, y), box.width, box.band, facecolor=colour, linewidth=0, zorder=2)
    axes.add_patch(band).set_clip_path(paper)
    axes.add_patch(FancyBboxPatch(*outline, fill=False, edgecolor=INK, linewidth=0.6, zorder=3))
    middle, top = x + box.width / 2, y + box.band + 0.75 * PAD
    for row, line in enumerate(box.heading):
        _text(axes, middle, y + PAD / 2 + (row + 0.5) * LINE, line, weight="bold")
    if box.pictured:
        # One mosaic is far quicker to draw than an image for each picture.
        side = len(diagram.pictures[box.pictured[0]]) + 4
        mosaic = np.full((round(box.gallery / PICTURE) * side, box.columns * side), 255, np.uint8)
        for place, name in enumerate(box.pictured):
            row, column = (side * part + 2 for part in divmod(place, box.columns))
            mosaic[row : row + side - 4, column : column + side - 4] = diagram.pictures[name]
        reach = box.columns * PICTURE / 2
        extent = (middle - reach, middle + reach, top + box.gallery, top)
        axes.imshow(mosaic, "gray", vmin=0, vmax=255, extent=extent, aspect="auto", zorder=3)
    for row, line in enumerate(box.lines):
        _text(axes, middle, top + box.gallery + (row + 0.5) * LINE, line)
    for part, artist in enumerate(a for a in axes.get_children() if a not in before):
        artist.set_gid(f"box-{index}_{part}")


def _text(axes: Axes, x: float, y: float, text: str, **font: str) -> None:
    """A line centred on (x, y)."""
    style = {"size": FONT, "color": INK, "ha": "center", "parse_math": False, **font}
    axes.text(x, y + 0.35 * FONT, text, zorder=4, **style)  # type: ignore[arg-type]
