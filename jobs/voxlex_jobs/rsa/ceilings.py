"""Noise ceilings: how well any one RDM could correlate with each subject's (Nili et al. 2014)."""

import numpy as np
from numpy.typing import ArrayLike

from voxlex_jobs.rsa.similarity import Floats, Method, centred, unit_vectors


def noise_ceiling(subjects: ArrayLike, *, method: Method = "spearman") -> tuple[float, float]:
    """The lower and upper bounds on the mean correlation of `subjects` (subject, pair).

    The subjects' ranks (z-scores, for Pearson) are averaged. The upper bound is each subject's
    mean correlation with that average, and the lower with the average of the others.
    """
    scores = pooling_scores(subjects, method=method)
    total, count = np.nansum(scores, axis=0), (~np.isnan(scores)).sum(axis=0)
    low, high = np.mean([own_ceilings(own, total, count, method=method) for own in scores], axis=0)
    return float(low), float(high)


def pooling_scores(distances: ArrayLike, *, method: Method) -> Floats:
    """RDMs (..., pair) on the scale on which they are averaged."""
    values = centred(distances, method=method)
    present = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True), 1)
    if method == "pearson":
        spread = np.sqrt(np.nansum(values**2, axis=-1, keepdims=True) / present)
        return np.asarray(values / np.where(spread > 0, spread, np.nan))
    # Without gaps this leaves half-integers, whose sums are exact and so keep their ties.
    return np.asarray(values * (values.shape[-1] / present))


def own_ceilings(own: Floats, total: Floats, count: ArrayLike, *, method: Method) -> Floats:
    """One subject's terms of the lower and upper bounds, (2, ...).

    `own` (..., pair) is its `pooling_scores`, `total` their sum over all subjects, and `count`
    the number of subjects that have each pair.
    """
    everyone = np.where(np.isnan(own), np.nan, count)
    pools = np.stack(
        [(total - own) / np.where(everyone > 1, everyone - 1, np.nan), total / everyone]
    )
    same_gaps = np.array_equal(np.isnan(pools[0]), np.isnan(own))
    mine = own if same_gaps else np.where(np.isnan(pools), np.nan, own)
    both = unit_vectors(mine, method=method), unit_vectors(pools, method=method)
    return np.asarray(np.einsum("...p,...p->...", *both))
