"""The passes of `fit.Model` over voxels, a tile at a time so that its arrays stay in cache.

Symbols are those of `fit`. Inner loops run along a tile's voxels, which makes them vector code.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel

Floats = NDArray[np.float32]

#: Voxels in a tile. Rows that lay a power of two apart would evict each other from the cache.
TILE = 416
_ONE = np.float32(1)


@kernel(fastmath={"contract"})
def project_tiles(
    series: NDArray[Any],
    start: int,
    origin: NDArray[np.floating[Any]],
    kept: NDArray[np.bool_],
    projector: Floats,
    eigenvalues: Floats,
    moments: Floats,
    sums: Floats,
) -> None:
    """Reduce y = series − origin, for the `len(origin)` columns from `start` on.

    `moments` (tile, row, TILE) gets `projector`·y. `sums` (4, voxel) gets yᵀy, ‖Qᵀy‖², the mean of
    y and, if the projector has the rows of AR(1), the residuals' sum of lag-one products.
    """
    volumes, rank = len(series), len(eigenvalues)
    y = np.zeros((volumes, TILE), np.float32)
    summed = np.empty((3, TILE), np.float32)
    for tile in range(len(moments)):
        first = tile * TILE
        level = origin[first : first + TILE]
        for k in range(3):
            for v in range(TILE):
                summed[k, v] = 0
        for t in range(volumes):
            if not kept[t]:
                continue
            values, now = series[t, start + first :], y[t]
            for v in range(len(level)):
                now[v] = values[v] - level[v]
            before, counts = y[max(t - 1, 0)], np.float32(t > 0)
            for v in range(TILE):
                value, lagged = now[v], counts * before[v]
                summed[0, v] += value * value
                summed[2, v] += value * lagged
        own = moments[tile]
        np.dot(projector, y, own)
        for r in range(rank):
            fitted, half = own[r], eigenvalues[r] / np.float32(2)
            gradient = own[rank + 1 + r] if len(own) > rank + 1 else fitted
            for v in range(TILE):
                value, pull = fitted[v], gradient[v]
                summed[1, v] += value * value
                summed[2, v] -= value * (half * value + pull)
        for v in range(len(level)):
            sums[0, first + v], sums[1, first + v] = summed[0, v], summed[1, v]
            sums[2, first + v], sums[3, first + v] = own[rank, v], summed[2, v]


@kernel(fastmath={"contract"})
def _generalise(
    moments: Floats, rho: Floats, eigenvalues: Floats, ends: Floats, fit: Floats, gain: Floats
) -> None:
    """Move a tile's ordinary fit by −ρ·M⁻¹g, with g = QᵀSe + ρ·U·(the ends of e).

    `fit` (rank, TILE) gets the result, and `gain` gets gᵀM⁻¹g plus the squares of e's ends. With G
    the inverse of M's diagonal part, M⁻¹ = G + GU·C·UᵀG, where C = (I/ρ² − UᵀGU)⁻¹ is 2 × 2.
    """
    rank = len(eigenvalues)
    # UᵀGU (three entries), UᵀG·QᵀSe (two), and the same form of QᵀSe with itself.
    forms = np.zeros((6, TILE), np.float32)
    for r in range(rank):
        gradient, diagonal, eigenvalue = moments[rank + 1 + r], fit[r], eigenvalues[r]
        u, w = ends[r, 0], ends[r, 1]
        for v in range(TILE):
            diagonal[v] = _ONE / (_ONE + rho[v] * (rho[v] - eigenvalue))
        for v in range(TILE):
            d, g = diagonal[v], gradient[v]
            forms[0, v] += u * u * d
            forms[1, v] += u * w * d
            forms[2, v] += w * w * d
            forms[3, v] += u * d * g
            forms[4, v] += w * d * g
            forms[5, v] += g * d * g
    # M⁻¹g = G·(QᵀSe + U·extra)
    extra = np.empty((2, TILE), np.float32)
    for v in range(TILE):
        a, b, c, square = forms[0, v], forms[1, v], forms[2, v], rho[v] * rho[v]
        head, tail = moments[2 * rank + 1, v], moments[2 * rank + 2, v]
        p, q = rho[v] * head, rho[v] * tail
        x, z = forms[3, v] + a * p + b * q, forms[4, v] + b * p + c * q
        a, b, c = _ONE - square * a, square * b, _ONE - square * c
        scale = square / (a * c - b * b)
        extra[0, v], extra[1, v] = p + scale * (c * x + b * z), q + scale * (b * x + a * z)
        crossed = p * forms[3, v] + q * forms[4, v] + extra[0, v] * x + extra[1, v] * z
        gain[v] = forms[5, v] + crossed + head * head + tail * tail
    for r in range(rank):
        fitted, gradient, row = moments[r], moments[rank + 1 + r], fit[r]
        u, w = ends[r, 0], ends[r, 1]
        for v in range(TILE):
            row[v] = fitted[v] - rho[v] * row[v] * (gradient[v] + u * extra[0, v] + w * extra[1, v])


@kernel(fastmath={"contract"})
def solve_tiles(
    moments: Floats,
    ar1: Floats,
    factor: Floats,
    eigenvalues: Floats,
    ends: Floats,
    readout: Floats,
    start: int,
    estimate: Floats,
    gain: Floats,
) -> None:
    """Write `factor`·`readout`·(the fit at each ρ) into the columns of `estimate` from `start` on.

    `gain` (tile, TILE) is as in `_generalise`, and is left alone without the rows of AR(1).
    """
    rank = len(eigenvalues)
    rho, fit = np.zeros(TILE, np.float32), np.empty((rank, TILE), np.float32)
    betas = np.empty((len(readout), TILE), np.float32)
    for tile in range(len(moments)):
        first, own = tile * TILE, moments[tile]
        unit = factor[first : first + TILE]
        if len(own) > rank + 1:
            for v in range(len(unit)):
                rho[v] = ar1[first + v]
            _generalise(own, rho, eigenvalues, ends, fit, gain[tile])
        np.dot(readout, fit if len(own) > rank + 1 else own[:rank], betas)
        for row in range(len(readout)):
            source, target = betas[row], estimate[row, start + first :]
            for v in range(len(unit)):
                target[v] = source[v] * unit[v]


@kernel(fastmath={"contract"})
def interpolate(table: Floats, place: Floats, scale: Floats, start: int, out: Floats) -> None:
    """Write `table` (point, row), read at each `place` and times `scale`, from column `start` on.

    A tile's places lie close together, so this is a small product with each voxel's weights.
    """
    below, values = np.empty(TILE, np.intp), np.empty((table.shape[1], TILE), np.float32)
    for first in range(0, len(place), TILE):
        count, low, high = min(TILE, len(place) - first), len(table), 0
        for v in range(count):
            below[v] = min(max(int(place[first + v]), 0), len(table) - 2)
            low, high = min(low, below[v]), max(high, below[v] + 2)
        weights = np.zeros((high - low, TILE), np.float32)
        for v in range(count):
            beyond = (place[first + v] - below[v]) * scale[first + v]
            weights[below[v] - low, v] = scale[first + v] - beyond
            weights[below[v] - low + 1, v] = beyond
        np.dot(table[low:high].T, weights, values)
        for row in range(len(values)):
            source, target = values[row], out[row, start + first :]
            for v in range(count):
                target[v] = source[v]
