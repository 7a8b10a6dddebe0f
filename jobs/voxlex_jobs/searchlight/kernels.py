"""The RDMs of a batch of spheres, and their inner products with models.

The formulas of `rdm.metrics` are evaluated while a sphere's inner products are still in the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel
from voxlex_jobs.kernels.tiles import TILE_BYTES, TILE_ROWS, multiply_tile
from voxlex_jobs.rdm import metrics
from voxlex_jobs.stats.ranks import centre_into, dot

Floats = NDArray[Any]

METRICS = ("correlation", "cosine", "euclidean", "crossnobis")
_CORRELATION, _COSINE, _EUCLIDEAN, _CROSSNOBIS = range(len(METRICS))
_angular = kernel(inline="always")(metrics.angular)
_euclidean = kernel(inline="always")(metrics.euclidean)
_crossnobis = kernel(inline="always")(metrics.crossnobis)


@kernel()
def sphere_rdms(
    train: Floats,
    test: Floats,
    stimuli: int,
    metric: int,
    spheres: NDArray[np.int32],
    kept: NDArray[np.bool_],
    least: int,
    pairs: NDArray[np.uint32],
    squares: Floats,
    moments: Floats,
    members: NDArray[np.int32],
    out: Floats,
    level: NDArray[np.bool_],
) -> None:
    """Write each sphere's distances to `out` (sphere, pair), and mark those that are `level`.

    `train` and `test` are (fold, voxel, width), where width pads `stimuli` to whole tiles. One
    fold is taken to compare patterns with themselves. `spheres` (sphere, step) holds voxels or
    −1. Fold f uses those that are `kept[f]`, if they number at least `least`. `pairs` (2, pair)
    holds i × width + j, and j × width + i, for i < j. The scratch arrays are `squares`
    (3, width, width), `moments` (4, width) and `members` (step,).
    """
    folds, width = len(train), train.shape[2]
    lanes, one = TILE_BYTES // train.itemsize, train.dtype.type(1)
    products, flat = squares[0], squares.reshape(3, width * width)
    for sphere in range(len(spheres)):
        if folds > 1:
            for cell in range(width * width):
                flat[1, cell] = flat[2, cell] = 0
        count = 0
        for fold in range(folds):
            count = 0
            for step in range(spheres.shape[1]):
                members[count] = voxel = spheres[sphere, step]
                count += (voxel >= 0) & kept[fold, voxel]
            if count < least:
                continue
            rows, left, right = members[:count], train[fold], test[fold]
            for j in range(0, stimuli, lanes):
                for i in range(0, stimuli if folds > 1 else min(j + lanes, stimuli), TILE_ROWS):
                    multiply_tile(left, i, right, j, rows, products, i)
            if metric != _CROSSNOBIS:
                level[sphere] |= _summarise(left, rows, metric, moments[0], moments[1])
                if folds > 1:
                    level[sphere] |= _summarise(right, rows, metric, moments[2], moments[3])
            _to_distances(products, moments, stimuli, count, metric, folds > 1)
            if folds > 1:
                for cell in range(stimuli * width):
                    known = flat[0, cell] == flat[0, cell]
                    flat[1, cell] += flat[0, cell] if known else one - one
                    flat[2, cell] += one if known else one - one
        if folds > 1:
            for pair in range(pairs.shape[1]):
                a, b = pairs[0, pair], pairs[1, pair]
                out[sphere, pair] = (flat[1, a] + flat[1, b]) / (flat[2, a] + flat[2, b])
        else:
            for pair in range(pairs.shape[1]):
                out[sphere, pair] = flat[0, pairs[0, pair]] if count >= least else np.nan


@kernel()
def _summarise(
    patterns: Floats, rows: NDArray[np.int32], metric: int, shift: Floats, scale: Floats
) -> bool:
    """What the metric needs of each pattern alone: its sum / √voxels, and 1 / its length.

    Cosine has no shift, and Euclidean distance has the squared length in `scale`. Returns whether
    any pattern is so level over voxels that taking its mean away costs two digits.
    """
    for i in range(len(shift)):
        shift[i] = scale[i] = 0
    # Four voxels at a time, because the sums live in memory and updating them is the cost.
    for n in range(0, len(rows) - 3, 4):
        p, q, r, s = rows[n], rows[n + 1], rows[n + 2], rows[n + 3]
        for i in range(len(shift)):
            a, b, c, d = patterns[p, i], patterns[q, i], patterns[r, i], patterns[s, i]
            shift[i] += (a + b) + (c + d)
            scale[i] += (a * a + b * b) + (c * c + d * d)
    for row in rows[len(rows) // 4 * 4 :]:
        for i in range(len(shift)):
            value = patterns[row, i]
            shift[i] += value
            scale[i] += value * value
    level = False
    if metric != _EUCLIDEAN:
        rounding = 32 * np.finfo(patterns.dtype).eps
        share = 1 / np.sqrt(len(rows)) if metric == _CORRELATION else 0.0
        for i in range(len(shift)):
            shift[i] *= share
            centred = scale[i] - shift[i] * shift[i]
            level |= centred < 0.01 * scale[i]
            scale[i] = 1 / np.sqrt(centred if centred > rounding * scale[i] else np.nan)
    return level


@kernel()
def _to_distances(
    products: Floats, moments: Floats, stimuli: int, voxels: int, metric: int, cross: bool
) -> None:
    """Turn inner products into distances in place. Without `cross`, both sides are the left."""
    side = 2 if cross else 0
    if metric == _CROSSNOBIS:
        for i in range(stimuli):
            moments[0, i] = products[i, i]
        for i in range(stimuli):
            for j in range(i + 1):
                ij, ji = products[i, j], products[j, i]
                distance = _crossnobis(moments[0, i], moments[0, j], ij, ji, voxels)
                products[i, j] = products[j, i] = distance
        return
    for i in range(stimuli):
        shift, scale = moments[0, i], moments[1, i]
        if metric == _EUCLIDEAN:
            for j in range(products.shape[1]):
                products[i, j] = _euclidean(products[i, j], scale, moments[side + 1, j])
        else:
            for j in range(products.shape[1]):
                shifts, scales = shift * moments[side, j], scale * moments[side + 1, j]
                products[i, j] = _angular(products[i, j], shifts, scales)


@kernel()
def add_crossnobis(
    products: Floats, voxels: NDArray[np.intp], pairs: NDArray[np.uint32], sums: Floats
) -> None:
    """Add one fold's distances to `sums[0]` (sphere, pair), and count them in `sums[1]`."""
    for sphere in range(len(products)):
        own, share = products[sphere], 1 / voxels[sphere]
        for pair in range(pairs.shape[1] if voxels[sphere] else 0):
            i, j = pairs[0, pair], pairs[1, pair]
            distance = _crossnobis(own[i, i], own[j, j], own[i, j], own[j, i], 1) * share
            known = distance == distance
            sums[0, sphere, pair] += distance if known else 0
            sums[1, sphere, pair] += known


@kernel()
def project(
    rdms: Floats,
    ranked: bool,
    models: NDArray[np.float64],
    values: NDArray[np.float64],
    spare: Floats,
    work: NDArray[np.uint32],
    out: Floats,
) -> None:
    """Inner products of each RDM's centred ranks, or values, with `models` and then with itself.

    `rdms` is (sphere, pair), `models` (model, pair) and `out` (sphere, model + 1). An RDM with a
    missing pair gives NaN. `values` (pair,) is scratch space, as are those of `rank_scratch`.
    """
    for sphere in range(len(rdms)):
        centre_into(rdms[sphere], values, ranked, spare, work)
        out[sphere, len(models)] = dot(values, values)
        for model in range(len(models)):
            out[sphere, model] = dot(values, models[model])
