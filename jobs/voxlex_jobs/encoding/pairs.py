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


class Verdicts(NamedTuple):
    """(order, pair) arrays."""

    success: Floats
    """1, 0, or ½ for a tie, as when the two stimuli have the same features."""
    penalty: Columns
    """Which of the penalties the training stimuli chose."""


def stimulus_pairs(n: int, *, most: int | None = None, seed: int = 0) -> Columns:
    """Every pair of `n` stimuli, or a random `most` of them: (pair, 2)."""
    pairs = np.stack(np.triu_indices(n, 1), axis=1)
    if most is None or len(pairs) <= most:
        return pairs
    return pairs[np.sort(np.random.default_rng(seed).choice(len(pairs), most, replace=False))]


def residual_makers(features: Floats, penalties: Sequence[float] = PENALTIES) -> Floats:
    """M for each penalty: (stimulus, feature) → (penalty, stimulus, stimulus)."""
    u, g, _ = spectrum(features)
    kept = g / (g + np.asarray(penalties)[:, None])
    makers: Floats = np.eye(len(u)) - 1 / len(u) - (u * kept[:, None, :]) @ u.T
    return makers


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
    makers: Floats, gram: Floats, pairs: Columns, orders: NDArray[np.integer]
) -> Verdicts:
    """Judge `pairs` from `gram` = YYᵀ of centred responses.

    In row o of `orders`, stimulus s is given the features of stimulus `orders[o, s]`.
    """
    from voxlex_jobs.encoding.kernels import judge

    verdicts = _empty(len(orders), len(pairs))
    traces, squared = np.trace(makers, axis1=1, axis2=2), makers @ makers
    for row, order in enumerate(orders):
        # Moving the responses the other way is the same, and moves one matrix, not ten.
        back = np.argsort(order)
        moved = gram[np.ix_(back, back)]
        mk = makers @ moved
        mkm = mk @ makers
        judge(
            tuple(matrix[None] for matrix in (makers, squared, mk, mkm, makers @ mkm)),
            moved,
            traces,
            np.trace(mkm, axis1=1, axis2=2)[None],
            order[pairs].astype(np.intp),
            len(gram),
            verdicts.success[row : row + 1],
            verdicts.penalty[row : row + 1],
        )
    return verdicts


def with_selected_voxels(
    makers: Floats,
    response: Floats,
    voxels: Sequence[Columns],
    pairs: Columns,
    orders: NDArray[np.integer],
) -> Verdicts:
    """`with_fixed_voxels` where pair f uses the columns `voxels[f]` of the centred `response`.

    Selection does not see the features, so every order shares each pair's K.
    """
    from voxlex_jobs.encoding.kernels import judge

    n, shape = len(response), (len(orders), len(makers))
    m, mm = (
        np.stack([x[:, order][:, :, order] for order in orders]).reshape(-1, n, n)
        for x in (makers, makers @ makers)
    )
    traces, by_voxel = np.trace(makers, axis1=1, axis2=2), np.ascontiguousarray(response.T)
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
