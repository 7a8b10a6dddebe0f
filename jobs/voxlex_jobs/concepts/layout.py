"""Where a line diagram's boxes go: the layered method of Sugiyama, Tagawa and Toda (1981).

An edge that skips layers gets a thin node in each of them, so that it is ordered like any other
and passes between boxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Layers = list[list[int]]

#: Starting orders that are tried, and sweeps from each.
ATTEMPTS, SWEEPS = 6, 6


@dataclass(frozen=True)
class Layout:
    """The layer and centre of each box, and then of each thin node."""

    layer: list[int]
    x: Floats
    #: For each edge, the nodes that it passes, from top to bottom.
    routes: list[list[int]]
    crossings: int


def lay_out(widths: Sequence[float], edges: Sequence[tuple[int, int]], *, gap: float) -> Layout:
    """Place boxes that are numbered downwards: each edge (upper, lower) has upper < lower."""
    layer = [0] * len(widths)
    for upper, lower in sorted(edges):
        layer[lower] = max(layer[lower], layer[upper] + 1)
    routes = []
    for upper, lower in edges:
        skipped = range(layer[upper] + 1, layer[lower])
        routes.append([upper, *range(len(layer), len(layer) + len(skipped)), lower])
        layer.extend(skipped)
    above: Layers = [[] for _ in layer]
    below: Layers = [[] for _ in layer]
    for upper, lower in (link for route in routes for link in pairwise(route)):
        below[upper].append(lower)
        above[lower].append(upper)

    rows = [[node for node, own in enumerate(layer) if own == at] for at in range(max(layer) + 1)]
    rng = np.random.default_rng(0)
    starts = [rows] + [[rng.permutation(row).tolist() for row in rows] for _ in range(ATTEMPTS - 1)]
    crossings, rows = min(_untangle(start, above, below) for start in starts)
    room = np.append(np.add(widths, gap), np.full(len(layer) - len(widths), gap / 2))
    return Layout(layer, _align(rows, above, below, room), routes, crossings)


def _untangle(rows: Layers, above: Layers, below: Layers) -> tuple[int, Layers]:
    """Sort each row by its neighbours' mean place, then swap pairs while that removes crossings."""
    place = {node: at for row in rows for at, node in enumerate(row)}
    tried = []
    for sweep in range(SWEEPS):
        fixed, order = (above, rows) if sweep % 2 == 0 else (below, rows[::-1])
        for row in order:
            means = {n: fmean([place[m] for m in fixed[n] or [n]]) for n in row}
            row.sort(key=means.__getitem__)
            place.update({node: at for at, node in enumerate(row)})
        for row in rows * 2:
            for at in range(len(row) - 1):
                left, right = row[at : at + 2]
                gain = sum(
                    (place[a] > place[b]) - (place[a] < place[b])
                    for side in (above, below)
                    for a in side[left]
                    for b in side[right]
                )
                if gain > 0:
                    row[at : at + 2], place[left], place[right] = (right, left), at + 1, at
        tried.append((_crossings(rows, below, place), [row.copy() for row in rows]))
    return min(tried)


def _crossings(rows: Layers, below: Layers, place: dict[int, int]) -> int:
    total = 0
    for row in rows:
        ends = np.array([end for node in row for end in sorted(place[m] for m in below[node])])
        total += int(np.triu(ends[:, None] > ends).sum())
    return total


def _align(rows: Layers, above: Layers, below: Layers, room: Floats) -> Floats:
    """Pull each node towards its neighbours' mean, as near as the order and the widths allow."""
    from scipy.optimize import isotonic_regression

    packed = [np.cumsum(room[row]) - (room[row] + room[row].sum()) / 2 for row in rows]
    x = np.zeros(len(room))
    for row, offsets in zip(rows, packed, strict=True):
        x[row] = offsets
    # Each node is also tied to its place in a spread-out row, or narrow rows would huddle.
    widest = max(room[row].sum() for row in rows)
    spread = x.copy()
    for row in rows:
        spread[row] *= (widest / room[row].sum()) ** 0.5
    for _ in range(8):
        for row, offsets in zip(rows, packed, strict=True):
            wanted = [np.mean([spread[n], *x[above[n] + below[n]]]) for n in row]
            x[row] = isotonic_regression(wanted - offsets).x + offsets
    return x
