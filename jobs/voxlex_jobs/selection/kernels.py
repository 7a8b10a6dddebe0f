"""Sums of correlations between runs, for many voxels and folds.

Responses are C-ordered (run, stimulus, voxel). Both kernels walk over tiles of voxels that stay in
the cache, and every inner loop runs along a tile, so that it vectorises without reordering a sum:
a voxel's result does not depend on its neighbours, or on how the voxels were split into blocks.
"""

import numpy as np

from voxlex_jobs.kernel import kernel
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask

WIDE, NARROW = 1024, 128


@kernel()
def squared_sums(
    response: Floats, runs: Columns, stimuli: Columns, held: Mask, out: Floats
) -> None:
    """out[f] = ‖Σ_r z_r‖² over the `runs` that fold f keeps; z_r is centred, with unit length.

    The sum over all runs is taken once, and each fold subtracts its own runs from it.
    """
    n_stimuli = len(stimuli)
    total = np.empty((n_stimuli, WIDE), response.dtype)
    means = np.empty((len(response), WIDE), response.dtype)
    scales = np.empty((len(response), WIDE), response.dtype)
    rest = np.empty(WIDE, response.dtype)
    for start in range(0, response.shape[2], WIDE):
        width = min(WIDE, response.shape[2] - start)
        total[:] = 0
        for r in runs:
            mean, scale = means[r], scales[r]
            mean[:] = 0
            scale[:] = 0
            # Moments about the first stimulus take one pass and lose nothing to a baseline. That
            # stimulus adds zeros, so it also pads the last of the groups of four.
            first = response[r, stimuli[0], start:]
            for n in range(1, n_stimuli, 4):
                a = response[r, stimuli[n], start:]
                b = response[r, stimuli[n + 1 if n + 1 < n_stimuli else 0], start:]
                c = response[r, stimuli[n + 2 if n + 2 < n_stimuli else 0], start:]
                d = response[r, stimuli[n + 3 if n + 3 < n_stimuli else 0], start:]
                for v in range(width):
                    da, db = a[v] - first[v], b[v] - first[v]
                    dc, dd = c[v] - first[v], d[v] - first[v]
                    mean[v] += (da + db) + (dc + dd)
                    scale[v] += (da * da + db * db) + (dc * dc + dd * dd)
            for v in range(width):
                shift = mean[v] / n_stimuli
                scale[v] = 1 / np.sqrt(scale[v] - shift * mean[v])
                mean[v] = first[v] + shift
            for n in range(n_stimuli):
                x, row = response[r, stimuli[n], start:], total[n]
                for v in range(width):
                    row[v] += (x[v] - mean[v]) * scale[v]
        for fold in range(len(held)):
            length = out[fold, start:]
            for n in range(n_stimuli):
                row = total[n]
                for v in range(width):
                    rest[v] = row[v]
                for r in runs:
                    if held[fold, r]:
                        x, mean, scale = response[r, stimuli[n], start:], means[r], scales[r]
                        for v in range(width):
                            rest[v] -= (x[v] - mean[v]) * scale[v]
                for v in range(width):
                    length[v] += rest[v] * rest[v]


@kernel()
def add_pair_correlations(
    response: Floats,
    present: Mask,
    pairs: Columns,
    held: Mask,
    hidden: Columns,
    sums: Floats,
    counts: Floats,
) -> None:
    """Add each pair of runs' correlation, over the stimuli both have, to `sums[f]`, and count it.

    Fold f skips the pairs with a run in `held[f]`, and subtracts the stimuli `hidden[f]` from the
    pair's moments. A correlation that is undefined is neither added nor counted.
    """
    # Separate arrays, because LLVM vectorises only what it can prove not to overlap.
    x = np.empty((response.shape[1], NARROW), np.float64)
    y = np.empty((response.shape[1], NARROW), np.float64)
    mx, my = np.empty(NARROW), np.empty(NARROW)
    xx, yy, xy = np.empty(NARROW), np.empty(NARROW), np.empty(NARROW)
    sx, sy = np.empty(NARROW), np.empty(NARROW)
    sxx, syy, sxy = np.empty(NARROW), np.empty(NARROW), np.empty(NARROW)
    for start in range(0, response.shape[2], NARROW):
        width = min(NARROW, response.shape[2] - start)
        for pair in range(len(pairs)):
            r, q = pairs[pair, 0], pairs[pair, 1]
            shared = 0
            for v in range(width):
                mx[v] = my[v] = xx[v] = yy[v] = xy[v] = 0
            for s in range(len(x)):
                if present[r, s] and present[q, s]:
                    shared += 1
                    a, b = response[r, s, start:], response[q, s, start:]
                    for v in range(width):
                        mx[v] += a[v]
                        my[v] += b[v]
            for v in range(width):
                mx[v] /= shared
                my[v] /= shared
            for s in range(len(x)):
                if present[r, s] and present[q, s]:
                    a, b = response[r, s, start:], response[q, s, start:]
                    for v in range(width):
                        dx, dy = a[v] - mx[v], b[v] - my[v]
                        x[s, v], y[s, v] = dx, dy
                        xx[v] += dx * dx
                        yy[v] += dy * dy
                        xy[v] += dx * dy
            for fold in range(len(held)):
                if held[fold, r] or held[fold, q]:
                    continue
                n = shared
                for v in range(width):
                    sx[v] = sy[v] = sxx[v] = syy[v] = sxy[v] = 0
                for k in range(hidden.shape[1]):
                    s = hidden[fold, k]
                    if present[r, s] and present[q, s]:
                        n -= 1
                        for v in range(width):
                            dx, dy = x[s, v], y[s, v]
                            sx[v] += dx
                            sy[v] += dy
                            sxx[v] += dx * dx
                            syy[v] += dy * dy
                            sxy[v] += dx * dy
                if n < 2:
                    continue
                share = 1 / n
                total, count = sums[fold, start:], counts[fold, start:]
                for v in range(width):
                    left = xx[v] - sxx[v] - sx[v] * sx[v] * share
                    right = yy[v] - syy[v] - sy[v] * sy[v] * share
                    both = xy[v] - sxy[v] - sx[v] * sy[v] * share
                    defined = (left > 1e-12 * xx[v]) & (right > 1e-12 * yy[v])
                    correlation = both / np.sqrt(left * right)
                    total[v] += correlation if defined else 0
                    count[v] += defined
