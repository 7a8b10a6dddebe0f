import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from voxlex_jobs.encoding import pairs as two_out
from voxlex_jobs.encoding.ridge import PENALTIES, held_out_correlation, predict, scaled, splits


def study(seed=0, stimuli=14, features=4, voxels=25, signal=1.0):
    rng = np.random.default_rng(seed)
    x = scaled(rng.normal(size=(stimuli, features)) * np.geomspace(1, 0.05, features))
    weights = rng.normal(size=(features, voxels)) * rng.random(voxels) * 2 * signal
    y = x @ weights + rng.normal(size=(stimuli, voxels))
    return x, y - y.mean(axis=0)


def gcv(x, y):
    """(penalty, voxel), with the hat matrix taken from scikit-learn's own fits."""
    identity = np.eye(len(x))
    hats = [Ridge(alpha).fit(x, identity).predict(x) for alpha in PENALTIES]
    return np.array([((y - h @ y) ** 2).sum(axis=0) / np.trace(identity - h) ** 2 for h in hats])


def refit(x, y, pair):
    train = np.setdiff1d(range(len(x)), pair)
    penalty = gcv(x[train], y[train]).sum(axis=1).argmin()
    predicted = Ridge(PENALTIES[penalty]).fit(x[train], y[train]).predict(x[pair])
    p, t = predicted - y[train].mean(axis=0), y[pair] - y[train].mean(axis=0)
    cosines = p @ t.T / np.outer(np.linalg.norm(p, axis=1), np.linalg.norm(t, axis=1))
    return np.trace(cosines) > np.trace(cosines[::-1]), penalty


@pytest.mark.parametrize("features", [4, 30])
@pytest.mark.parametrize(("selected", "dense"), [(False, 14), (False, 0), (True, 14)])
def test_leave_two_out_equals_refitting(features, selected, dense, monkeypatch):
    monkeypatch.setattr(two_out, "DENSE_STIMULI", dense)
    x, y = study(features=features)
    rng = np.random.default_rng(1)
    pairs, makers = two_out.stimulus_pairs(14, most=40), two_out.residual_makers(x)
    orders = np.stack([np.arange(14), rng.permutation(14)])
    voxels = [rng.choice(25, 6, replace=False) if selected else np.arange(25) for _ in pairs]
    if selected:
        verdicts = two_out.with_selected_voxels(makers, y, voxels, pairs, orders)
    else:
        verdicts = two_out.with_fixed_voxels(makers, y @ y.T, pairs, orders)
    expected = [
        [refit(x[order], y[:, columns], pair) for pair, columns in zip(pairs, voxels, strict=True)]
        for order in orders
    ]
    np.testing.assert_array_equal(np.stack(verdicts, axis=-1), expected)
    assert len(np.unique(verdicts.penalty)) > 1


def test_stimuli_with_the_same_features_tie():
    _, y = study(stimuli=12)
    category = np.arange(12) // 4
    pairs, makers = two_out.stimulus_pairs(12), two_out.residual_makers(scaled(np.eye(3)[category]))
    success = two_out.with_fixed_voxels(makers, y @ y.T, pairs, np.arange(12)[None]).success[0]
    np.testing.assert_array_equal(success == 0.5, np.equal(*category[pairs].T))


@pytest.mark.parametrize("features", [4, 40])
def test_predictions_equal_scikit_learn_at_each_voxels_penalty(features):
    x, y = study(stimuli=30, features=features)
    for split in splits(x, folds=3):
        train_x, train_y = x[split.train], y[split.train]
        alphas = np.take(PENALTIES, gcv(train_x, train_y).argmin(axis=0))
        expected = Ridge(alphas).fit(train_x, train_y).predict(x[split.test]) - train_y.mean(axis=0)
        np.testing.assert_allclose(predict(split, y), expected, atol=1e-9)
        assert len(set(alphas)) > 1


def test_noise_is_at_chance():
    x, y = study(stimuli=60, features=25, voxels=20_000, signal=0)
    assert abs(held_out_correlation(splits(x), y).mean()) < 0.004
    accuracy = [two_out.leave_two_out(*study(seed, 20, signal=0)) for seed in range(300)]
    assert abs(np.mean(accuracy) - 0.5) < 3 * np.std(accuracy) / 300**0.5


def test_signal_is_found():
    x, y = study(stimuli=60, signal=5)
    assert two_out.leave_two_out(x, y) > 0.95
    assert np.median(held_out_correlation(splits(x), y)) > 0.9


@given(st.integers(0, 99))
def test_accuracy_ignores_order_units_and_baselines(seed):
    x, y = study(seed)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(x))
    moved = (
        scaled(rng.permutation(x[rows], axis=1) * 1e3 + 7),
        rng.permutation(y[rows], axis=1) + 50,
    )
    assert two_out.leave_two_out(*moved) == two_out.leave_two_out(x, y)
