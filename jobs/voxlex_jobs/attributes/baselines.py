"""What Endres et al. tried before their Bayesian model: thresholds on voxels, or on components."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.attributes.evidence import Centred, Floats, leading

Decomposition = Literal["threshold", "pca", "nmf"]

MOST_THRESHOLDS = 128


def informative_thresholds(values: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Binarise each column of (runs, stimuli, columns), in which missing patterns are NaN.

    The threshold θ maximises the mutual information H(V > θ) − H(V > θ | stimulus) over single
    presentations (Endres, Földiák and Priss 2010), among the midpoints between stimulus means.
    Returns which stimulus means pass it, (stimuli, columns), and the information in bits.
    """
    counts = np.isfinite(values[..., :1]).sum(axis=0)
    seen = counts[:, 0] > 0
    values, counts = values[:, seen], counts[seen]
    means = np.nansum(values, axis=0) / counts
    ordered = np.sort(means, axis=0)
    midpoints = (ordered[1:] + ordered[:-1]) / 2
    best, chosen = np.zeros(means.shape[1]), ordered[-1].copy()
    for threshold in midpoints[:: len(midpoints) // MOST_THRESHOLDS + 1]:
        above = np.count_nonzero(values > threshold, axis=0)
        given = np.sum(counts * _entropy(above / counts), axis=0) / counts.sum()
        information = _entropy(above.sum(axis=0) / counts.sum()) - given
        better = information > best + 1e-12
        best[better], chosen[better] = information[better], threshold[better]
    context = np.zeros((len(seen), len(best)), np.bool_)
    context[seen] = means > chosen
    return context, best


def baseline_attributes(
    centred: Centred, count: int, *, method: Decomposition
) -> tuple[NDArray[np.bool_], Floats]:
    """A context (stimuli, count) and its features (count, voxels), by equation 1 and thresholds.

    `threshold` keeps the `count` most informative voxels. Components are found on all single
    presentations. Attributes come in order of their information about the stimulus.
    """
    present, voxels = centred.present > 0, centred.values.shape[2]
    rows = centred.values[present]
    if method == "threshold":
        context, information = informative_thresholds(_spread(rows, present))
        order = np.argsort(-information, kind="stable")[:count]
        return context[:, order], (order[:, None] == np.arange(voxels)).astype(np.float64)
    factors, features = _principal(rows, count) if method == "pca" else _non_negative(rows, count)
    context, information = informative_thresholds(_spread(factors, present))
    order = np.argsort(-information, kind="stable")
    return context[:, order], features[order]


def _principal(rows: Floats, count: int) -> tuple[Floats, Floats]:
    features = leading(rows, count)
    features /= np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-300)
    # A component's sign is arbitrary, so to have the attribute is taken to mean more activity.
    features[features.sum(axis=1) < 0] *= -1
    return rows @ features.T, features


def _non_negative(rows: Floats, count: int) -> tuple[Floats, Floats]:
    from sklearn.decomposition import NMF

    # A fold has fewer patterns than the whole data, and its further attributes stay empty.
    model = NMF(min(count, *rows.shape), init="nndsvda", tol=0, max_iter=200, random_state=0)
    # Betas can be negative. Clipping would lose them, so each voxel is raised by its minimum.
    return model.fit_transform(rows - rows.min(axis=0)), model.components_


def _spread(rows: Floats, present: NDArray[np.bool_]) -> Floats:
    values = np.full((*present.shape, rows.shape[1]), np.nan)
    values[present] = rows
    return values


def _entropy(p: Floats) -> Floats:
    return np.asarray(-sum(q * np.log2(np.maximum(q, 1e-300)) for q in (p, 1 - p)))
