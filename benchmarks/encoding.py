"""Encoding models beside scikit-learn and himalaya, on simulated responses."""

from functools import partial

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from sklearn.linear_model import Ridge, RidgeCV

from harness import Race, best_of, peer
from voxlex.store import VOXEL_CHUNK, blocks
from voxlex_jobs.encoding.pairs import leave_two_out, stimulus_pairs
from voxlex_jobs.encoding.ridge import PENALTIES, held_out_correlation, scaled, splits

TIMED_PAIRS = 200


def simulate(stimuli, features, voxels, dtype):
    rng = np.random.default_rng(0)
    x = scaled(rng.normal(size=(stimuli, features)) * np.geomspace(1, 0.05, features))
    weights = rng.normal(size=(features, voxels)) * rng.random(voxels)
    return x, (x @ weights + rng.normal(size=(stimuli, voxels))).astype(dtype)


def refit_pairs(model, x, y):
    successes = 0
    for pair in stimulus_pairs(len(x), most=TIMED_PAIRS):
        train_x, train_y = np.delete(x, pair, axis=0), np.delete(y, pair, axis=0)
        mean = train_y.mean(axis=0)
        p, t = model.fit(train_x, train_y).predict(x[pair]) - mean, y[pair] - mean
        cosines = p @ t.T / np.outer(np.linalg.norm(p, axis=1), np.linalg.norm(t, axis=1))
        successes += np.trace(cosines) > np.trace(cosines[::-1])
    return successes / TIMED_PAIRS


def our_map(x, y):
    folds = splits(x)
    parts = [held_out_correlation(folds, y[:, block]) for block in blocks(y.shape[1], VOXEL_CHUNK)]
    return np.concatenate(parts)


def their_map(model, x, y, folds):
    x, scores = x.astype(y.dtype), []
    for split in folds:
        p, t = model.fit(x[split.train], y[split.train]).predict(x[split.test]), y[split.test]
        p, t = p - p.mean(axis=0), t - t.mean(axis=0)
        scores.append((p * t).sum(axis=0) / np.linalg.norm(p, axis=0) / np.linalg.norm(t, axis=0))
    return np.mean(scores, axis=0)


def main():
    race = Race()
    for features in (25, 300):
        x, y = simulate(60, features, 500, np.float64)
        leave_two_out(x, y)
        theirs = best_of(partial(refit_pairs, Ridge(1.0), x, y), 2) * 1770 / TIMED_PAIRS
        race.add(
            f"Leave-two-out, 60 × 500 voxels, {features} features, 5 penalties",
            f"{peer('scikit-learn')} `Ridge`, 1 penalty ({TIMED_PAIRS} pairs, scaled)",
            theirs,
            best_of(partial(leave_two_out, x, y), 10),
            100,
        )
    for stimuli, features in ((60, 300), (300, 25)):
        x, y = simulate(stimuli, features, 50_000, np.float32)
        ours, seconds = our_map(x, y), best_of(partial(our_map, x, y))
        # himalaya's advice: the kernel form when features outnumber stimuli.
        form = KernelRidgeCV if features > stimuli else HimalayaRidgeCV
        models = [
            (peer("himalaya"), form(np.array(PENALTIES), fit_intercept=True, cv=5), 2),
            (peer("scikit-learn"), RidgeCV(PENALTIES, alpha_per_target=True), None),
        ]
        for name, model, target in models:
            folds = splits(x)
            theirs = best_of(partial(their_map, model, x, y, folds[:1]), 2) * len(folds)
            race.add(
                f"Cross-validated ridge, {stimuli} × 50,000 voxels, {features} features",
                f"{name} `{type(model).__name__}` (1 of 5 folds, scaled)",
                theirs,
                seconds,
                target,
            )
            some = their_map(model, x, y[:, :1000], folds)
            assert np.corrcoef(some, ours[:1000])[0, 1] > 0.95


if __name__ == "__main__":
    main()
