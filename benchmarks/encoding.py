"""Encoding models: speed beside scikit-learn and himalaya, noise, and Mitchell's nine subjects.

Name any of `speed`, `chance` and `real` to run only those parts.
"""

import sys
import tempfile
from functools import partial

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from sklearn.linear_model import Ridge, RidgeCV

from harness import SHARED, Race, Table, best_of, peer
from voxlex import Workspace
from voxlex.store import VOXEL_CHUNK, blocks
from voxlex_jobs.encoding import whitening
from voxlex_jobs.encoding.pairs import (
    leave_two_out,
    residual_makers,
    stimulus_pairs,
    with_fixed_voxels,
    with_selected_voxels,
)
from voxlex_jobs.encoding.ridge import PENALTIES, held_out_correlation, scaled, splits
from voxlex_jobs.patterns.arrays import run_mean
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import Rule, Stage
from voxlex_jobs.stats.permutations import Orders, p_value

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


def speed():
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


def noise_study(seed, *, runs=4, voxels=200, selected=False, shared=0.0, whiten=True):
    """Accuracy, p and mean r for noise at 20 stimuli, whose features carry 5 categories."""
    rng, category = np.random.default_rng(seed), np.arange(20) // 4
    x = scaled(rng.normal(size=(5, 8))[category] + rng.normal(size=(20, 8)))
    response = rng.normal(size=(runs, 20, voxels))
    response += shared * rng.normal(size=(runs, 5, voxels))[:, category]
    if whiten:
        response = whitening.whiten(response, whitening.whitener(response))
    y = run_mean(response) - response.mean(axis=(0, 1))
    pairs, makers = stimulus_pairs(20), residual_makers(x)
    orders = Orders(20, 39, seed=seed)[:]
    if selected:
        rule = Rule((Stage("stability", {"all": 20}),))
        kept = rule.apply(response, Holdout.of_stimuli(pairs, n_runs=runs))["all"]
        null = with_selected_voxels(makers, y, kept, pairs, orders).success.mean(axis=1)
    else:
        null = with_fixed_voxels(makers, y @ y.T, pairs, orders).success.mean(axis=1)
    return null[0], p_value(null), held_out_correlation(splits(x), y).mean()


def chance():
    table = Table("Noise", "Studies", "Accuracy ± SE", "p ≤ 0.05", "Mean r")
    for name, studies, options in [
        ("Independent", 3000, {}),
        ("Independent, 20 of 200 voxels selected", 1000, {"selected": True}),
        ("Shared within category blocks (SD 0.15)", 1000, {"shared": 0.15}),
        ("Shared within category blocks (SD 0.5)", 1000, {"shared": 0.5}),
        ("The same, 20 voxels selected", 1000, {"shared": 0.5, "selected": True}),
        ("The same, only 2 runs × 20 voxels", 1000, {"shared": 0.5, "runs": 2, "voxels": 20}),
        ("SD 0.15, `whiten = false`", 1000, {"shared": 0.15, "whiten": False}),
        ("SD 0.5, `whiten = false`", 1000, {"shared": 0.5, "whiten": False}),
    ]:
        accuracy, p, r = np.transpose([noise_study(seed, **options) for seed in range(studies)])
        mean = f"{accuracy.mean():.3f} ± {accuracy.std() / studies**0.5:.3f}"
        table.row(name, f"{studies:,}", mean, f"{np.mean(p <= 0.05):.1%}", f"{r.mean():.3f}")


def real():
    folder = SHARED / "data/mitchell2008"
    if not folder.is_dir():
        print(f"\nSkipped the real subjects, which need {folder}.")
        return
    files = {"verbs": "verbs25", "questions": "questions218", "glove": "glove300"}
    steps = {k: {"job": "read.features", "file": f"{folder}/{v}.tsv"} for k, v in files.items()}
    encode = {"job": "encode", "features": {name: f"@{name}" for name in files}}
    steps |= {
        "nine": {"job": "read.patterns", "files": f"{folder}/patterns/*.tsv.gz"},
        "repeats": {"job": "read.patterns", "files": f"{folder}/components/*.tsv.gz"},
        "stable": {"job": "select.stability", "patterns": "@repeats", "voxels": 30},
        "each": encode | {"patterns": "@nine"},
        "selected": encode | {"patterns": "@stable"},
        "plain": encode | {"patterns": "@stable", "whiten": False},
    }
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(scratch)
        workspace.run({"steps": steps}, progress=False)
        rows = dict(list(workspace.table("each").groupby("subject")))
        rows["Mean"] = workspace.table("each", "summary")
        rows["P1, 30 stable components"] = workspace.table("selected")
        rows["The same, `whiten = false`"] = workspace.table("plain")
    table = Table("Accuracy (p)", *files)
    for name, found in rows.items():
        cells = found.set_index("model").loc[list(files)].itertuples()
        table.row(name, *(f"{cell.accuracy:.3f} ({cell.p:.3f})" for cell in cells))


if __name__ == "__main__":
    parts = {"speed": speed, "chance": chance, "real": real}
    for name in sys.argv[1:] or parts:
        parts[name]()
