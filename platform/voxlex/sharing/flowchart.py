"""Where the report draws each step of a study, and the arrows between them."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

WIDTH, HEIGHT, GAP_X, GAP_Y = 132, 42, 16, 38


@dataclass(frozen=True)
class Chart:
    width: float
    height: float
    #: The top left corner of each step's box.
    boxes: dict[str, tuple[float, float]]
    #: SVG paths.
    arrows: list[str]


def lay_out(needs: dict[str, list[str]]) -> Chart:
    """Top to bottom. `needs` lists each step after those that it needs."""
    rows: dict[str, int] = {}
    for step, earlier in needs.items():
        rows[step] = max((rows[name] + 1 for name in earlier), default=0)
    # A reader sinks to just above its first use, which keeps arrows short.
    for step in reversed(needs):
        if users := [rows[other] for other, earlier in needs.items() if step in earlier]:
            rows[step] = min(users) - 1
    counts = Counter(rows.values())
    width = max(counts.values()) * (WIDTH + GAP_X)
    boxes: dict[str, tuple[float, float]] = {}
    for row in sorted(counts):
        steps = [step for step in needs if rows[step] == row]
        steps.sort(key=lambda step: fmean([boxes[name][0] for name in needs[step]] or [width]))
        left = (width - len(steps) * (WIDTH + GAP_X) + GAP_X) / 2
        for place, step in enumerate(steps):
            boxes[step] = left + place * (WIDTH + GAP_X), 1 + row * (HEIGHT + GAP_Y)
    arrows = [_arrow(boxes[name], boxes[step]) for step in needs for name in needs[step]]
    return Chart(width, (max(counts) + 1) * (HEIGHT + GAP_Y) - GAP_Y + 2, boxes, arrows)


def _arrow(source: tuple[float, float], target: tuple[float, float]) -> str:
    x0, y0 = source[0] + WIDTH / 2, source[1] + HEIGHT
    x1, y1 = target[0] + WIDTH / 2, target[1] - 5
    # Arrows into one box fan out a little, so that their heads do not pile up.
    x1 += max(-WIDTH / 3, min(WIDTH / 3, (x0 - x1) / 8))
    return f"M{x0:g},{y0:g} C{x0:g},{y0 + GAP_Y / 2:g} {x1:g},{y1 - GAP_Y / 2:g} {x1:g},{y1:g}"
