"""How good each voxel is, on all of the data or inside the folds of a cross-validation.

Every function takes responses (run, stimulus, voxel), with a row of NaN where a run lacks a
stimulus. The `fold_` functions return (fold, voxel), from one pass over the data: sums are taken
once, and each fold subtracts what it holds out. A score that cannot be estimated is NaN.
"""

import numpy as np

from voxlex_jobs.patterns.arrays import Floats, Mask, filled, measured
from voxlex_jobs.selection.holdout import Holdout


def stability(response: Floats) -> Floats:
    """Each voxel's mean Pearson correlation, over pairs of runs, of its responses to the stimuli.

    Mitchell et al. (2008). With z_r the centred unit-length response in run r, this is
    (‖Σ z_r‖² − R) / (R(R − 1)). Runs that differ in their stimuli are correlated pair by pair,
    on the stimuli that both have. Returns (voxel,).
    """
    score: Floats = fold_stability(response, Holdout.nothing(len(response)))[0]
    return score


def activity(response: Floats) -> Floats:
    """Each voxel's absolute effect of all stimuli against the baseline (Endres et al. 2012).

    A run's effect is its mean over stimuli, and the second level is the mean over runs.
    Returns (voxel,), in the responses' units.
    """
    score: Floats = fold_activity(response, Holdout.nothing(len(response)))[0]
    return score


def information(response: Floats) -> Floats:
    """Each voxel's mutual information with the stimulus, in bits (Endres et al. 2012).

    With Gaussian responses it is ½ log₂(total variance / variance within a stimulus). Both
    variances are unbiased, so noise scores around 0, on either side. Returns (voxel,).
    """
    score: Floats = fold_information(response, Holdout.nothing(len(response)))[0]
    return score


def fold_stability(response: Floats, holdout: Holdout) -> Floats:
    """`stability` on what each fold keeps."""
    from voxlex_jobs.selection import kernels

    dtype = np.float32 if response.dtype == np.float32 else np.float64
    response = np.ascontiguousarray(response, dtype=dtype)
    present = measured(response)
    sums = np.zeros((len(holdout), response.shape[2]), dtype)
    counts = np.zeros_like(sums)

    # The identity serves the largest group of runs that have the same stimuli.
    same = (present[:, None] == present).all(axis=2) & (present.sum(axis=1) > 1)
    alike = same[same.sum(axis=1).argmax()] & (holdout.stimuli.size == 0)
    if alike.any():
        runs = np.flatnonzero(alike)
        kernels.squared_sums(response, runs, np.flatnonzero(present[runs[0]]), holdout.runs, sums)
        kept = (alike & ~holdout.runs).sum(axis=1, keepdims=True).astype(dtype)
        sums = np.where(kept > 1, (sums - kept) / 2, 0 * sums)
        counts += kept * (kept - 1) / 2
    pairs = np.ascontiguousarray(np.argwhere(np.triu(~(alike[:, None] & alike), 1)))
    if len(pairs):
        kernels.add_pair_correlations(
            response, present, pairs, holdout.runs, holdout.stimuli, sums, counts
        )
    sums /= np.where(counts > 0, counts, np.nan)
    return sums


def fold_activity(response: Floats, holdout: Holdout, *, t: bool = False) -> Floats:
    """`activity` on what each fold keeps; with `t`, divided by its standard error over runs."""
    present = measured(response)
    sums, counts = _run_sums(response, present), present.sum(axis=1)
    scores = np.full((len(holdout), response.shape[2]), np.nan)
    for score, held, hidden in zip(scores, holdout.runs, holdout.stimuli, strict=True):
        count = counts - present[:, hidden].sum(axis=1)
        kept = ~held & (count > 0)
        if kept.sum() < 1 + t:
            continue
        lost = _run_sums(response[:, hidden], present[:, hidden])
        effects = (sums - lost)[kept] / count[kept, None]
        score[:] = np.abs(effects.mean(axis=0))
        if t:
            with np.errstate(divide="ignore", invalid="ignore"):
                score /= effects.std(axis=0, ddof=1) / np.sqrt(len(effects))
    return scores


def fold_information(response: Floats, holdout: Holdout) -> Floats:
    """`information` on what each fold keeps."""
    values, present = filled(response)
    # Centring changes no variance, and keeps a large baseline out of the differences below.
    values -= values.sum(axis=(0, 1)) / max(present.sum(), 1)
    values[~present] = 0
    all_sums, all_squares = values.sum(axis=0), np.einsum("rsv,rsv->sv", values, values)
    scores = np.full((len(holdout), response.shape[2]), np.nan)
    for score, held, hidden in zip(scores, holdout.runs, holdout.stimuli, strict=True):
        counts = present[~held].sum(axis=0)
        counts[hidden] = 0
        n, kept = counts.sum(), counts > 0
        if n == kept.sum():
            continue
        out = values[held]
        sums = (all_sums - out.sum(axis=0))[kept]
        squares = (all_squares - (out * out).sum(axis=0))[kept].sum(axis=0)
        total = (squares - sums.sum(axis=0) ** 2 / n) / (n - 1)
        within = (squares - (sums * sums / counts[kept, None]).sum(axis=0)) / (n - kept.sum())
        with np.errstate(divide="ignore", invalid="ignore"):
            score[:] = np.log2(total / np.maximum(within, 1e-12 * total)) / 2
    return scores


def _run_sums(response: Floats, present: Mask) -> Floats:
    where = True if present.all() else present[..., None]
    sums: Floats = response.sum(axis=1, dtype=np.float64, where=where)
    return sums
