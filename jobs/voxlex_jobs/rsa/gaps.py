"""The kernel of the permutation test where pairs are missing.

The brain's gaps move with its stimuli and the models' stay, so each order compares other pairs,
and has to rank them anew.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel
from voxlex_jobs.rsa.similarity import Floats, Method, norms
from voxlex_jobs.stats.ranks import centre_into, dot, rank_scratch


def gapped_correlations(
    moving: Floats,
    scores: Floats,
    models: Floats,
    moved: NDArray[np.uint32],
    *,
    resting: Floats,
    method: Method,
) -> Floats:
    """Correlations among a reordered RDM and the models: (order, rdm, 1 + model, 1 + model).

    The RDM of an order is `scores + (moving[:, moved[order]] - resting)`, on the pairs where that
    is not NaN. Written as a change, the observed order keeps its ties exactly. All but `moving`
    (rdm, pair) hold only the pairs that the models have.
    """
    size, pairs = 1 + len(models), models.shape[1]
    gram = np.zeros((len(moved), len(moving), size, size))
    counts = np.zeros((*gram.shape[:2], 1))
    scores, resting, models = map(np.ascontiguousarray, (scores, resting, models))
    room = np.empty((size + 1, pairs)), np.empty(pairs, np.uint32), *rank_scratch(pairs, np.float64)
    _grams(moving, scores, resting, models, moved, method != "pearson", *room, gram, counts)
    length = norms(np.diagonal(gram, axis1=2, axis2=3) * (counts >= 3), counts, method=method)
    return np.asarray(gram / length[..., :, None] / length[..., None, :])


@kernel()
def _grams(
    moving: Floats,
    scores: Floats,
    resting: Floats,
    models: Floats,
    moved: NDArray[np.uint32],
    ranked: bool,
    rows: Floats,
    kept: NDArray[np.uint32],
    spare: NDArray[Any],
    work: NDArray[np.uint32],
    gram: Floats,
    counts: Floats,
) -> None:
    size, pairs = gram.shape[2], moved.shape[1]
    values, models_whole = rows[size], False
    for order in range(len(moved)):
        for rdm in range(len(moving)):
            count = 0
            for pair in range(pairs):
                change = moving[rdm, moved[order, pair]] - resting[rdm, pair]
                values[count] = scores[rdm, pair] + change
                kept[count] = pair
                count += values[count] == values[count]
            counts[order, rdm, 0] = count
            if count == 0:
                continue
            centre_into(values[:count], rows[0, :count], ranked, spare, work)
            # Where the brain has no gaps, the models' ranks from the last order still hold.
            if not (models_whole and count == pairs):
                for model in range(size - 1):
                    for pair in range(count):
                        values[pair] = models[model, kept[pair]]
                    centre_into(values[:count], rows[1 + model, :count], ranked, spare, work)
                models_whole = count == pairs
            for a in range(size):
                for b in range(a + 1):
                    product = dot(rows[a, :count], rows[b, :count])
                    gram[order, rdm, a, b] = gram[order, rdm, b, a] = product
