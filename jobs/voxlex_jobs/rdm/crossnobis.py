"""Cross-validated Mahalanobis distances with a shrinkage estimate of the noise covariance.

    d_ij = (a_i − a_j)ᵀ Σ⁻¹ (b_i − b_j) / voxels

a is the mean of the training runs and b the held-out run (Walther et al. 2016). Σ comes from the
training runs alone, so b is independent of all else and d is 0 on average where patterns do not
differ. With z the residuals scaled to unit variance, Σ = λI + (1 − λ) zᵀz / freedom, and λ is
Schäfer and Strimmer's (2005), computed as rsatoolbox's `shrinkage_diag` does.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Floats, measured, run_mean
from voxlex_jobs.rdm.folds import combine
from voxlex_jobs.rdm.metrics import distances, products


class Fold(NamedTuple):
    """One fold's patterns and residuals, each voxel in units of its own noise."""

    train: Floats
    """(..., stimulus, voxel)"""
    test: Floats
    residuals: Floats
    """(..., observation, voxel)"""
    freedom: int


def split(response: Floats, run: int) -> Fold:
    """Hold one run out of (run, stimulus, voxel). Noise is as in `folds.noise_scale`."""
    residuals = np.concatenate([response[:run], response[run + 1 :]], dtype=np.float64)
    present, train = measured(residuals), run_mean(residuals)
    seen = present.any(axis=0)
    repeated = present.sum() > seen.sum()
    residuals -= train if repeated else train[seen].mean(axis=0)
    residuals = residuals.reshape(present.size, -1) if present.all() else residuals[present]
    freedom = int(present.sum() - (seen.sum() if repeated else 1))
    squares = np.einsum("nv,nv->v", residuals, residuals)
    noisy = squares > 1e-24 * np.einsum("sv,sv->v", train[seen], train[seen])
    scale = np.sqrt(freedom / np.where(noisy, squares, np.inf))
    residuals *= scale
    return Fold(train * scale, response[run] * scale, residuals, freedom)


def fold_distances(fold: Fold, *, voxels: NDArray[Any] | None = None) -> Floats:
    """One fold's distances, (..., stimulus, stimulus). Give `voxels` where zeros pad that axis."""
    z = fold.residuals
    if z.shape[-1] > z.shape[-2]:
        return streamed_distances([fold], voxels=voxels)
    gram = _transposed(z) @ z
    system, _, _ = _shrink(gram, *_fourth_moments(z), n=z.shape[-2], freedom=fold.freedom)
    whitened = _transposed(np.linalg.solve(system, _transposed(fold.test)))
    return distances(products(fold.train, whitened, voxels=voxels), metric="crossnobis")


def streamed_distances(parts: Iterable[Fold], *, voxels: NDArray[Any] | None = None) -> Floats:
    """`fold_distances` from blocks of voxels, for more voxels than observations.

    By Woodbury's identity aΣ⁻¹bᵀ = (abᵀ − c · azᵀ (λI + c · zzᵀ)⁻¹ zbᵀ) / λ, with
    c = (1 − λ) / freedom. Every term is a sum over voxels, and none is voxel × voxel.
    """
    plain, sums = None, []
    for a, b, z, freedom in parts:  # noqa: B007
        zt = _transposed(z)
        terms = [z @ zt, a @ zt, b @ zt, *_fourth_moments(z)]
        part = products(a, b, voxels=voxels)
        if plain is None:
            plain, sums = part, terms
        else:
            plain, sums = plain.plus(part), [x + y for x, y in zip(sums, terms, strict=True)]
    assert plain is not None
    gram, az, bz, *moments = sums
    system, shrinkage, c = _shrink(gram, *moments, n=gram.shape[-1], freedom=freedom)
    cross = (plain.cross - c * (az @ np.linalg.solve(system, _transposed(bz)))) / shrinkage
    return distances(plain._replace(cross=cross), metric="crossnobis")


def crossnobis(response: Floats, *, voxels: NDArray[Any] | None = None) -> Floats:
    """The RDM over leave-one-run-out folds: (..., run, stimulus, voxel) → (..., stimulus, other).

    Leading axes batch sets of voxels, such as spheres; `voxels` counts those that are not padding.
    """
    *batch, n_runs, n_stimuli, width = response.shape
    side_by_side = np.moveaxis(response, (-3, -2), (0, 1)).reshape(n_runs, n_stimuli, -1)
    folds = []
    for run in range(n_runs):
        *arrays, freedom = split(side_by_side, run)
        train, test, z = (np.moveaxis(x.reshape(-1, *batch, width), 0, -2) for x in arrays)
        folds.append(fold_distances(Fold(train, test, z, freedom), voxels=voxels))
    return combine(np.stack(folds, axis=-3))


def _fourth_moments(z: Floats) -> tuple[Floats, Floats, Floats]:
    """Each observation's Σ_v z², then Σ z⁴, and Σ_v (Σ_n z²)². All three add up over voxels."""
    squares = z * z
    lengths, by_voxel = squares @ np.ones(z.shape[-1]), np.ones(z.shape[-2]) @ squares
    fourth = np.vecdot(squares, squares).sum(axis=-1)
    return lengths, fourth, np.vecdot(by_voxel, by_voxel)


def _shrink(
    gram: Floats, lengths: Floats, fourth: Floats, diagonal: Floats, *, n: int, freedom: int
) -> tuple[Floats, Floats, Floats]:
    """λI + c · gram, λ and c. `gram` is zᵀz or zzᵀ: the two have the same sum of squares.

    λ is the summed variance of the correlations between voxels, over their summed squares.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = (np.einsum("...ij,...ij->...", gram, gram) - diagonal) / np.float64(n - 1) ** 2
        products_squared = ((lengths**2).sum(axis=-1) - fourth) / np.float64(n - 1)
        ratio = n * (products_squared - squared) / (freedom**2 * squared)
    shrinkage = np.clip(np.where(squared > 1e-12, ratio, 1), 1e-6, 1)[..., None, None]
    c = (1 - shrinkage) / max(freedom, 1)
    system = gram * c
    index = np.arange(gram.shape[-1])
    system[..., index, index] += shrinkage[..., 0]
    return system, shrinkage, c


def _transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(-1, -2)
