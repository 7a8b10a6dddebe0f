"""The leave-two-out test of Mitchell et al. (2008), without a single refit.

Hold out two stimuli, fit ridge regression on the rest, and predict the two patterns. The pair is a
success if the matched cosines sum to more than the swapped ones.

Let M = I − H give the residuals of the fit to all stimuli, and B be the inverse of M's 2 × 2 block
for the pair. Then the pair's held-out residuals are B·(MY)[pair], and the residuals of the fit
without the pair come from M − M[:, pair]·B·M[pair, :]. Cosines and the choice of penalty need only
inner products, so the voxels enter through K = YYᵀ alone. A permutation reorders M.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.encoding.ridge import PENALTIES, spectrum
from voxlex_jobs.patterns.arrays import Columns, Floats

#: How much memory one batch of stimulus × stimulus matrices may take.
BATCH_BYTES = 16 << 20
#: Up to here, whole products with M are faster than finding only the cells that the pairs need.
DENSE_STIMULI = 120


class Verdicts(NamedTuple):
    """(order, pair) arrays."""

    success: Floats
    """1, 0, or ½ for a tie, as when the two stimuli have the same features."""
    penalty: Columns
    """Which of the penalties the training stimuli chose."""


class Makers(NamedTuple):
    """M = I − 11ᵀ/n − U·diag(1 − left)·Uᵀ, for each penalty."""

    basis: Floats
    """U: (stimulus, rank)."""
    left: Floats
    """(penalty, rank): how much of each direction stays in the residuals."""

    def fitted(self, power: int = 1) -> Floats:
        """U·diag(1 − left^power): (penalty, stimulus, rank)."""
        return self.basis * (1 - self.left[:, None, :] ** power)

    def matrices(self, power: int = 1) -> Floats:
        """M^power: (penalty, stimulus, stimulus)."""
        n = len(self.basis)
        return np.eye(n) - 1 / n - self.fitted(power) @ self.basis.T


def stimulus_pairs(n: int, *, most: int | None = None, seed: int = 0) -> Columns:
    """Every pair of `n` stimuli, or a random `most` of them: (pair, 2)."""
    pairs = np.stack(np.triu_indices(n, 1), axis=1)
    if most is None or len(pairs) <= most:
        return pairs
    return pairs[np.sort(np.random.default_rng(seed).choice(len(pairs), most, replace=False))]


def residual_makers(features: Floats, penalties: Sequence[float] = PENALTIES) -> Makers:
    """M for each penalty, from (stimulus, feature)."""
    u, g, _ = spectrum(features)
    lambdas = np.asarray(penalties)[:, None]
    return Makers(np.ascontiguousarray(u), lambdas / (g + lambdas))


def leave_two_out(
    features: Floats,
    response: Floats,
    *,
    penalties: Sequence[float] = PENALTIES,
    voxels: Sequence[Columns] | None = None,
) -> float:
    """The share of successes, from `features` (stimulus, feature) and `response` (stimulus, voxel).

    Patterns are compared after subtracting the training mean. Each pair's penalty is chosen on the
    other stimuli, by generalised cross-validation summed over voxels. `voxels` gives each pair of
    `stimulus_pairs` its own columns.
    """
    makers, pairs = residual_makers(features, penalties), stimulus_pairs(len(features))
    centred = response - response.mean(axis=0, dtype=np.float64)
    order = np.arange(len(features))[None]
    if voxels is None:
        return float(with_fixed_voxels(makers, centred @ centred.T, pairs, order).success.mean())
    return float(with_selected_voxels(makers, centred, voxels, pairs, order).success.mean())


def with_fixed_voxels(
    makers: Makers, gram: Floats, pairs: Columns, orders: NDArray[np.integer]
) -> Verdicts:
    """Judge `pairs` from `gram` = YYᵀ of centred responses.

    In row o of `orders`, stimulus s is given the features of stimulus `orders[o, s]`.
    """
    from voxlex_jobs.encoding.kernels import fill_products, judge

    verdicts, n = _empty(len(orders), len(pairs)), len(gram)
    m, mm, once, twice = makers.matrices(), makers.matrices(2), makers.fitted(), makers.fitted(2)
    mk, mkm, mmkm = np.zeros((3, *m.shape))
    for row, order in enumerate(orders):
        # Moving the responses the other way is the same, and moves one matrix, not ten.
        back, held = np.argsort(order), order[pairs].astype(np.intp)
        moved = gram.take(back, axis=0).take(back, axis=1)
        if n <= DENSE_STIMULI:
            np.matmul(m, moved, out=mk)
            np.matmul(mk, m, out=mkm)
            np.matmul(m, mkm, out=mmkm)
        else:
            ku = moved @ makers.basis
            mku = ku - once @ (makers.basis.T @ ku)
            cells = np.concatenate([held, held[:, ::-1], np.stack([order, order], axis=1)])
            fill_products(moved, ku, mku, once, twice, cells, mk, mkm, mmkm)
        judge(
            tuple(matrix[None] for matrix in (m, mm, mk, mkm, mmkm)),
            moved,
            np.trace(m, axis1=1, axis2=2),
            np.trace(mkm, axis1=1, axis2=2)[None],
            held,
            n,
            verdicts.success[row : row + 1],
            verdicts.penalty[row : row + 1],
        )
    return verdicts


def with_selected_voxels(
    makers: Makers,
    response: Floats,
    voxels: Sequence[Columns],
    pairs: Columns,
    orders: NDArray[np.integer],
) -> Verdicts:
    """`with_fixed_voxels` where pair f uses the columns `voxels[f]` of the centred `response`.

    Selection does not see the features, so every order shares each pair's K.
    """
    from voxlex_jobs.encoding.kernels import judge

    n, shape, whole = len(response), (len(orders), len(makers.left)), makers.matrices()
    m, mm = (
        np.stack([x[:, order][:, :, order] for order in orders]).reshape(-1, n, n)
        for x in (whole, makers.matrices(2))
    )
    traces, by_voxel = np.trace(whole, axis1=1, axis2=2), np.ascontiguousarray(response.T)
    # Rows of all orders and penalties lie together, so one product serves them all.
    m_rows, mm_rows = (np.ascontiguousarray(x.swapaxes(0, 1)) for x in (m, mm))
    verdicts, one = _empty(len(orders), len(pairs)), _empty(len(orders), 1)
    step = max(1, BATCH_BYTES // (8 * n * n))
    for start in range(0, len(pairs), step):
        grams = np.stack([_gram(by_voxel[columns]) for columns in voxels[start : start + step]])
        energies = grams.reshape(len(grams), -1) @ mm.reshape(len(mm), -1).T
        for fold, (gram, energy) in enumerate(zip(grams, energies, strict=True), start):
            pair = pairs[fold]
            rows, squared_rows = m_rows[pair], mm_rows[pair]
            mk = (rows.reshape(-1, n) @ gram).reshape(rows.shape)
            blocks = [x[:, :, pair].swapaxes(0, 1) for x in (rows, squared_rows, mk)]
            blocks += [np.vecdot(x[:, None], mk).transpose(2, 0, 1) for x in (rows, squared_rows)]
            judge(
                tuple(np.ascontiguousarray(block).reshape(*shape, 2, 2) for block in blocks),
                gram[pair][:, pair].copy(),
                traces,
                energy.reshape(shape),
                np.array([[0, 1]], dtype=np.intp),
                n,
                *one,
            )
            verdicts.success[:, fold], verdicts.penalty[:, fold] = (x[:, 0] for x in one)
    return verdicts


def _gram(by_voxel: Floats) -> Floats:
    return by_voxel.T @ by_voxel


def _empty(n_orders: int, n_pairs: int) -> Verdicts:
    return Verdicts(np.empty((n_orders, n_pairs)), np.empty((n_orders, n_pairs), dtype=np.intp))
