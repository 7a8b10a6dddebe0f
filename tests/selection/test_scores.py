from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import CRITERIA, Rule, Stage, best
from voxlex_jobs.selection.scores import activity, fold_activity, information, stability


def responses(seed=0, runs=5, stimuli=12, voxels=30, missing=0.0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(stimuli, voxels)) * rng.random(voxels) + rng.normal(size=voxels)
    response = signal + rng.normal(size=(runs, stimuli, voxels))
    response[rng.random((runs, stimuli)) < missing] = np.nan
    return response.astype(dtype)


def pandas_stability(response):
    upper = np.triu_indices(len(response), 1)
    return [
        np.nanmean(pd.DataFrame(voxel.astype(float)).corr().to_numpy()[upper])
        for voxel in response.T
    ]


@pytest.mark.parametrize("missing", [0, 0.03, 0.3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stability_is_the_mean_pairwise_correlation(missing, dtype):
    response = responses(missing=missing, dtype=dtype)
    np.testing.assert_allclose(stability(response), pandas_stability(response), atol=2e-6)


def test_stability_ignores_a_large_baseline_and_an_empty_run():
    response = responses() + np.float32(1e4)
    expected = pandas_stability(response)
    np.testing.assert_allclose(stability(response), expected, atol=1e-5)
    padded = np.concatenate([np.full_like(response[:1], np.nan), response])
    np.testing.assert_allclose(stability(padded), expected, atol=1e-5)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_voxel_scores_the_same_bits_in_any_block(missing):
    response = responses(voxels=2100, missing=missing)
    whole = stability(response)
    for block in (slice(0, 1), slice(1020, 1031), slice(7, 2100)):
        np.testing.assert_array_equal(stability(response[:, :, block]), whole[block])


def test_what_cannot_be_estimated_is_nan():
    response = responses()
    response[:, :, 0], response[:, :, 1], response[2, 3, 2] = 0, 0.1, np.inf
    assert np.isnan(stability(response)[:3]).all()
    assert np.isnan(stability(responses(runs=1))).all()
    assert np.isnan(information(responses(runs=1))).all()


def test_activity_is_the_second_level_effect():
    response = responses(missing=0.1, dtype=float)
    effects = np.nanmean(response, axis=1)
    np.testing.assert_allclose(activity(response), np.abs(effects.mean(axis=0)))
    t = fold_activity(response, Holdout.nothing(5), t=True)[0]
    np.testing.assert_allclose(t, np.abs(stats.ttest_1samp(effects, 0).statistic))


def test_information_follows_from_the_analysis_of_variance():
    response = responses(missing=0.1, dtype=float)
    groups = [rows[~np.isnan(rows[:, 0])] for rows in response.swapaxes(0, 1)]
    f, n, k = stats.f_oneway(*groups).statistic, sum(map(len, groups)), len(groups)
    np.testing.assert_allclose(information(response), np.log2((f * (k - 1) + n - k) / (n - 1)) / 2)


def test_information_is_that_of_a_gaussian_channel():
    rng = np.random.default_rng(0)
    response = rng.normal(size=(500, 2)) * [0, 3**0.5] + rng.normal(size=(20, 500, 2))
    np.testing.assert_allclose(information(response), [0, 1], atol=0.08)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("missing", [0, 0.03, 0.2])
def test_subtracting_a_fold_equals_scoring_without_it(criterion, missing):
    response, score = responses(runs=6, missing=missing), CRITERIA[criterion].score
    folds = np.array([0, 1, 2, 0, 1, 3])
    direct = [score(response[folds != f], Holdout.nothing((folds != f).sum()))[0] for f in range(4)]
    np.testing.assert_allclose(score(response, Holdout.of_runs(folds)), direct, atol=1e-5)

    pairs = list(combinations(range(12), 2))
    direct = [score(np.delete(response, pair, axis=1), Holdout.nothing(6))[0] for pair in pairs]
    held = Holdout.of_stimuli(pairs, n_runs=6)
    np.testing.assert_allclose(score(response, held), direct, atol=1e-5)


@given(st.integers(0, 99), st.sampled_from(list(CRITERIA)), st.sampled_from([0, 0.1]))
def test_the_order_of_runs_stimuli_and_voxels_changes_no_score(seed, criterion, missing):
    response, score = responses(seed, missing=missing), CRITERIA[criterion].score
    runs, stimuli, voxels = map(np.random.default_rng(seed).permutation, response.shape)
    shuffled = score(response[np.ix_(runs, stimuli, voxels)], Holdout.nothing(5))
    np.testing.assert_allclose(shuffled, score(response, Holdout.nothing(5))[:, voxels], atol=1e-5)


@given(st.lists(st.sampled_from([np.nan, -1.0, 0.0, 0.5, np.inf]), max_size=12), st.integers(1, 9))
def test_best_is_a_stable_sort_without_nan(values, count):
    ranked = sorted((n for n, x in enumerate(values) if x == x), key=lambda n: -values[n])
    assert best(np.array(values), count).tolist() == sorted(ranked[:count])


def test_a_chain_is_applied_whole_in_each_fold_and_region():
    response = responses(voxels=80)
    members = {"left": np.arange(80) < 40, "right": np.arange(80) >= 40}
    rule = Rule(
        (
            Stage("activity", {"left": 15, "right": 15}, members),
            Stage("information", {"left": 5, "right": 4, "all": 3}),
        )
    )
    chosen = rule.apply(response, Holdout.of_runs(range(5)))
    for run in range(5):
        train = np.delete(response, run, axis=0)
        active = {k: np.argsort(-activity(train) * mask)[:15] for k, mask in members.items()}
        active["all"] = np.concatenate(list(active.values()))
        for region, count in rule.stages[1].voxels.items():
            pool = active[region]
            expected = pool[np.argsort(-information(train)[pool])[:count]]
            assert chosen[region][run].tolist() == sorted(expected)
