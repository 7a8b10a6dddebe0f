"""Voxelwise ridge regression, and its correlation with held-out responses.

    minimise ‖y − b − Xw‖² + λ‖w‖²

with a free intercept b. If the centred X is U·diag(√g)·Vᵀ, the fit is U·diag(g / (g + λ))·Uᵀy, so
one decomposition serves every penalty and voxel. The penalty minimises generalised
cross-validation (Golub, Heath and Wahba 1979): ‖residuals‖² / (their degrees of freedom)².
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats, zscore

#: For `scaled` features, from next to no shrinkage to next to all.
PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)


def scaled(features: Floats, *, each: bool = False) -> Floats:
    """Centre (stimulus, feature) and scale it to a total variance of 1, the unit of penalties.

    With `each`, every feature is first given the same variance.
    """
    centred = zscore(features) if each else features - features.mean(axis=0, dtype=np.float64)
    result: Floats = centred / np.sqrt((centred**2).sum() / len(centred))
    return result


def spectrum(features: Floats) -> tuple[Floats, Floats, Floats]:
    """U (stimulus, rank), g (rank,) and Vᵀ (rank, feature) of the centred features."""
    centred = features - features.mean(axis=0, dtype=np.float64)
    u, s, vt = np.linalg.svd(centred, full_matrices=False)
    rank = min(np.count_nonzero(s > 1e-7 * s[0]), len(features) - 1)
    return u[:, :rank], s[:rank] ** 2, vt[:rank]


class Split(NamedTuple):
    """All that one fold needs of the features."""

    train: Columns
    test: Columns
    basis: Floats
    """U of the training features."""
    gains: Floats
    """g."""
    forward: Floats
    """(test, rank): predictions are `forward` @ (Uᵀy / (g + λ)), plus the training mean."""


def splits(features: Floats, *, folds: int = 5, repeats: int = 1, seed: int = 0) -> list[Split]:
    """Deal the stimuli of (stimulus, feature) at random into `folds` test sets, `repeats` times."""
    if features.shape[1] > len(features):  # The same inner products in fewer columns.
        u, g, _ = spectrum(features)
        features = u * np.sqrt(g)
    rng = np.random.default_rng(seed)
    deals = [rng.permutation(len(features)) % folds for _ in range(repeats)]
    result = []
    for fold_of, fold in product(deals, range(folds)):
        train, test = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        u, g, vt = spectrum(features[train])
        forward = (features[test] - features[train].mean(axis=0)) @ vt.T * np.sqrt(g)
        result.append(Split(train, test, u, g, forward))
    return result


def predict(split: Split, response: Floats, *, penalties: Sequence[float] = PENALTIES) -> Floats:
    """Fit the training rows of (stimulus, voxel), and predict the test rows' departures from
    the training mean. Each voxel chooses its own penalty. Works in the dtype of `response`."""
    dtype, lambdas = response.dtype, np.asarray(penalties)[:, None]
    train = response[split.train]
    train -= train.mean(axis=0)
    scores = split.basis.T.astype(dtype) @ train
    energy = scores * scores
    # What lies outside the features' span stays in the residuals under any penalty.
    spare = len(train) - 1 - len(split.gains)
    outside = np.einsum("sv,sv->v", train, train) - energy.sum(axis=0) if spare else 0
    left = lambdas / (split.gains + lambdas)
    errors = (left**2).astype(dtype) @ energy + outside
    errors /= (left.sum(axis=1, keepdims=True) + spare) ** 2
    scores /= split.gains.astype(dtype)[:, None] + lambdas.astype(dtype)[errors.argmin(axis=0), 0]
    return split.forward.astype(dtype) @ scores


def held_out_correlation(
    folds: Sequence[Split], response: Floats, *, penalties: Sequence[float] = PENALTIES
) -> Floats:
    """Each voxel's Pearson r between predicted and observed: (stimulus, voxel) → (voxel,).

    It is taken within each test set and then averaged, so noise gives 0. Pooling the test sets
    would give noise a negative r, since a test set's mean is high when the training mean is low.
    A test set whose predictions or responses do not vary is skipped.
    """
    total, count = np.zeros(response.shape[1]), np.zeros(response.shape[1])
    for split in folds:
        if not np.ptp(split.forward, axis=0).any():
            continue
        predicted, observed = predict(split, response, penalties=penalties), response[split.test]
        predicted -= predicted.mean(axis=0)
        observed -= observed.mean(axis=0)
        norms = _lengths(predicted) * _lengths(observed)
        total += np.einsum("sv,sv->v", predicted, observed) / np.where(norms > 0, norms, np.inf)
        count += norms > 0
    return total / np.where(count > 0, count, np.nan)


def _lengths(columns: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("sv,sv->v", columns, columns))
    return lengths
