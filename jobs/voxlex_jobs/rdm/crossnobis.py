"""Cross-validated Mahalanobis distances with a shrinkage estimate of the noise covariance.

    d_ij = (a_i − a_j)ᵀ Σ⁻¹ (b_i − b_j) / voxels

a is the mean of the training runs and b the held-out run (Walther et al. 2016). Σ comes from the
training runs alone, so b is independent of all else and d is 0 on average where patterns do not
differ. With z the residuals scaled to unit variance, Σ = λI + (1 − λ) zᵀz / freedom, and λ is
Schäfer and Strimmer's (2005), computed as rsatoolbox's `shrinkage_diag` does.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Columns, Floats, measured, run_mean
from voxlex_jobs.rdm.metrics import crossnobis_distances
from voxlex_jobs.rdm.whitening import fold_fourth_moments, whitened_products


class Fold(NamedTuple):
    """One fold's patterns and residuals, each voxel in units of its own noise."""

    train: Floats
    """(stimulus, voxel)"""
    test: Floats
    residuals: Floats
    """(observation, voxel)"""
    freedom: int

    def take(self, columns: Columns) -> "Fold":
        train, test, residuals = (side[:, columns] for side in self[:3])
        return Fold(train, test, residuals, self.freedom)


def crossnobis(response: Floats, columns: Sequence[Columns]) -> Floats:
    """(run, stimulus, voxel) → (fold, stimulus, other). Fold r holds out run r, and uses the
    distinct voxels `columns[r]`."""
    runs, stimuli, voxels = response.shape
    same = all(len(kept) == voxels for kept in columns)
    simple = same and runs > 2 and 0 < voxels <= (runs - 1) * stimuli and measured(response).all()
    if simple and (result := _downdated(response)) is not None:
        return result
    folds = (
        split(response if same else response.take(kept, axis=2), run)
        for run, kept in enumerate(columns)
    )
    return np.stack([fold_distances(fold) for fold in folds])


def split(response: Floats, run: int) -> Fold:
    """Hold one run out of (run, stimulus, voxel). Noise is as in `folds.noise_scale`."""
    residuals = np.concatenate([response[:run], response[run + 1 :]], dtype=np.float64)
    present, train = measured(residuals), run_mean(residuals)
    seen = present.any(axis=0)
    repeated = present.sum() > seen.sum()
    residuals -= train if repeated else train[seen].sum(axis=0) / max(seen.sum(), 1)
    residuals = residuals.reshape(present.size, -1) if present.all() else residuals[present]
    freedom = int(present.sum() - (seen.sum() if repeated else 1))
    squares = np.einsum("nv,nv->v", residuals, residuals)
    noisy = squares > 1e-24 * np.einsum("sv,sv->v", train[seen], train[seen])
    scale = np.sqrt(freedom / np.where(noisy, squares, np.inf))
    residuals *= scale
    return Fold(train * scale, response[run] * scale, residuals, freedom)


def fold_products(fold: Fold) -> Floats:
    """One fold's a_i Σ⁻¹ b_j, (stimulus, other)."""
    observations, voxels = fold.residuals.shape
    if voxels > observations:
        return streamed_products([fold])
    return np.asarray(subset_products(fold, np.arange(voxels)[None])[0])


def fold_distances(fold: Fold) -> Floats:
    return crossnobis_distances(fold_products(fold), fold.residuals.shape[1])


def subset_products(fold: Fold, sets: NDArray[np.integer]) -> Floats:
    """`fold_products` (set, stimulus, other), with a Σ for each of `sets` (set, place) of voxels.

    A place may hold −1. Sets that overlap share the work of multiplying residuals.
    """
    z = fold.residuals
    member = np.zeros((z.shape[1] + 1, len(sets)))
    member[sets, np.arange(len(sets))[:, None]] = 1
    gram, squares, member = z.T @ z, z * z, member[:-1]
    lengths, fourth = squares @ member, np.einsum("nv,nv->v", squares, squares) @ member
    moments = gram.diagonal() ** 2 @ member, np.einsum("ns,ns->s", lengths, lengths) - fourth
    sides = fold.train.T, fold.test.T
    return whitened_products(gram, *sides, sets, moments, n=len(z), freedom=fold.freedom)[0]


def streamed_products(parts: Iterable[Fold]) -> Floats:
    """`fold_products` from blocks of voxels, for more voxels than observations.

    By Woodbury's identity aΣ⁻¹bᵀ = (abᵀ − c · azᵀ (λI + c · zzᵀ)⁻¹ zbᵀ) / λ, with
    c = (1 − λ) / freedom. Every term is a sum over voxels, and none is voxel × voxel.
    """
    sums: list[Any] = []
    for a, b, z, freedom in parts:  # noqa: B007
        squares = z * z
        fourth, diagonal = np.vdot(squares, squares), np.sum(squares.sum(axis=0) ** 2)
        terms = [a @ b.T, z @ z.T, z @ a.T, z @ b.T, squares.sum(1), fourth, diagonal]
        sums = [x + y for x, y in zip(sums, terms, strict=True)] if sums else terms
    plain, gram, za, zb, lengths, fourth, diagonal = sums
    moments, every = [[diagonal], [lengths @ lengths - fourth]], np.arange(len(gram))[None]
    (inner,), (shrinkage,) = whitened_products(
        gram, za, zb, every, moments, n=len(gram), freedom=freedom
    )
    return np.asarray((plain - (1 - shrinkage) / max(freedom, 1) * inner) / shrinkage)


def _downdated(response: Floats) -> Floats | None:
    """`crossnobis` of complete runs on all voxels, multiplying each run's residuals only twice.

    With e the residuals about the mean of all runs and k = 1 / (runs − 1), run q's residuals in
    fold r are e_q + k·e_r. So each fold's sums follow from sums over all runs and its own e_r.
    None if one run holds nearly all of a voxel's noise, since subtracting it would lose precision.
    """
    runs, stimuli, voxels = response.shape
    k, n, freedom = 1 / (runs - 1), (runs - 1) * stimuli, (runs - 2) * stimuli
    mean = response.mean(axis=0, dtype=np.float64)
    e = np.subtract(response, mean, order="C")
    scatter = e.reshape(-1, voxels).T @ e.reshape(-1, voxels)
    squares = scatter.diagonal() - (1 + k) * np.einsum("rsv,rsv->rv", e, e)
    noisy = scatter.diagonal() > 1e-24 * np.einsum("sv,sv->v", mean, mean)
    if (noisy & (squares < 1e-3 * scatter.diagonal())).any():
        return None
    weights, fourth = freedom / np.where(noisy, squares, np.inf), np.zeros(runs)
    fold_fourth_moments(e, weights, fourth)
    cross, every = np.empty((runs, stimuli, stimuli)), np.arange(voxels)[None]
    for run, scale in enumerate(np.sqrt(weights)):
        gram = e[run].T @ (e[run] * -(1 + k))
        gram += scatter
        gram *= scale * scale[:, None]
        sides = ((mean - k * e[run]) * scale).T, (response[run] * scale).T
        moments = [[noisy.sum() * freedom**2], [fourth[run]]]
        cross[run] = whitened_products(gram, *sides, every, moments, n=n, freedom=freedom)[0]
    return crossnobis_distances(cross, voxels)
