from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.metrics import mutual_info_score

from voxlex_jobs.attributes import search, vbem
from voxlex_jobs.attributes.baselines import baseline_attributes, informative_thresholds
from voxlex_jobs.attributes.choice import Learner, Splits, learn_attributes, repeatability
from voxlex_jobs.attributes.evidence import Centred, Evidence
from voxlex_jobs.attributes.planted import Planted, wrong_cells
from voxlex_jobs.attributes.recoding import sparsest_codings
from voxlex_jobs.attributes.updates import _shape_gain
from voxlex_jobs.attributes.vbem import fit_attributes

SMALL = Planted(3, stimuli=24, runs=8, voxels=30, explainable=0.35, density=0.4)


def with_gaps(responses, share=0.3):
    responses = responses.copy()
    responses[np.random.default_rng(0).random(responses.shape[:2]) < share] = np.nan
    return responses


@given(
    st.integers(0, 999),
    st.integers(0, 6),
    st.sampled_from([0, 0.05, 0.5]),
    st.sampled_from([0, 0.4]),
    st.sampled_from(["run", "voxel"]),
    st.sampled_from([1, 2, 8]),
)
def test_the_bound_never_falls(seed, count, explainable, shared, baseline, runs):
    _, responses = replace(SMALL, explainable=explainable, shared=shared, runs=runs).draw(seed)
    posterior = fit_attributes(Evidence.of(with_gaps(responses), baseline=baseline), count)
    assert np.diff(posterior.bounds).min() > -1e-7
    assert (posterior.features > 0).all()


@pytest.mark.parametrize("shared", [0, 0.8])
def test_the_bound_equals_an_average_over_draws_from_the_posterior(shared):
    responses = with_gaps(Planted(2, 6, 12, 6, 0.1, 0.5, shared=shared, factors=1).draw(2)[1], 0.1)
    evidence = Evidence.of(responses, shared=bool(shared))
    q, rng, draws = fit_attributes(evidence, 2), np.random.default_rng(0), 40_000
    assert q.noise.factors == bool(shared)
    context = rng.random((draws, 2, 6)) < q.probability
    law = stats.gamma(q.shapes, scale=q.features / q.shapes)
    features = law.rvs((draws, 2, 6), rng)
    ratio = np.sum(np.log(0.5) - stats.bernoulli(q.probability).logpmf(context), axis=(1, 2))
    prior = stats.gamma(q.prior_shape, scale=1 / q.rate)
    ratio += np.sum(prior.logpdf(features) - law.logpdf(features), axis=(1, 2))
    precision = np.tile(q.noise.precision, (draws, 1))
    if not shared:
        law = stats.gamma(q.noise_shape, scale=q.noise.precision / q.noise_shape)
        precision = law.rvs((draws, 6), rng)
        ratio += np.sum(stats.gamma(0.001, scale=1000).logpdf(precision) - law.logpdf(precision), 1)
    inverse = precision[:, None] * np.eye(6) - q.noise.shared @ q.noise.shared.T
    likelihood, predicted = 0, context.swapaxes(1, 2) @ features
    for run in responses / evidence.scale:
        present = ~np.isnan(run[:, 0])
        errors = run[present] - predicted[:, present]
        errors -= errors.mean(axis=1, keepdims=True)
        likelihood += (present.sum() - 1) * np.linalg.slogdet(inverse / (2 * np.pi))[1] / 2
        likelihood -= np.sum(errors @ inverse * errors, axis=(1, 2)) / 2
    assert q.expected_log_likelihood(evidence) == pytest.approx(likelihood.mean(), abs=0.1)
    assert q.divergence() == pytest.approx(-ratio.mean(), abs=0.1)


@pytest.mark.parametrize("shape", [0.125, 1, 7.5, 12, 300])
def test_trigamma(shape):
    expected = 2 * shape**2 * (special.polygamma(1, shape) - 1 / shape)
    assert _shape_gain(float(shape)) == pytest.approx(expected, rel=1e-9)


def test_the_row_search_leaves_no_better_row():
    evidence = Evidence.of(with_gaps(replace(SMALL, shared=0.4).draw(0)[1]))
    problem = vbem._problem(evidence, evidence.noise, 1.0, evidence.rate)
    state = search._start(problem, np.random.default_rng(0).random((4, 24)) < 0.5)
    overlap = evidence.noise.weigh(state.features) @ state.features.T
    while search._best_rows(problem, state, overlap, np.zeros(4), 4):
        pass

    def likelihood(context):
        fit = np.vdot(context @ problem.weighted, state.features)
        return fit - np.vdot(context @ evidence.design @ context.T, overlap) / 2

    for stimulus, row in product(range(24), product((0, 1), repeat=4)):
        other = state.context.copy()
        other[:, stimulus] = row
        assert likelihood(other) <= likelihood(state.context) + 1e-6


@pytest.mark.parametrize(("count", "how"), [(5, "moves"), (8, "moves"), (3, "annealing")])
def test_recovery_at_the_papers_size(count, how):
    context, responses = Planted(count).draw(0)
    assert (
        wrong_cells(context, fit_attributes(Evidence.of(responses), count, search=how).context) == 0
    )


GROUP = np.arange(36)[:, None] // 6


@pytest.mark.parametrize(
    "context",
    [np.arange(6) == GROUP, np.arange(5) == GROUP, np.arange(5) < GROUP],
    ids=["categories", "categories and a rest", "nested"],
)
def test_attributes_that_exclude_or_imply_each_other_are_recovered(context):
    rng, count = np.random.default_rng(0), context.shape[1]
    responses = context @ rng.exponential(size=(count, 60)) + rng.normal(size=(8, 36, 60))
    assert wrong_cells(context, fit_attributes(Evidence.of(responses), count).context) == 0


def test_unions_of_categories_are_recoded_as_the_categories():
    truth = np.arange(3) == GROUP // 2
    codings = sparsest_codings(1.0 - truth.T)
    assert min(wrong_cells(truth, coding.T) for coding in codings) == 0
    assert sparsest_codings(np.float64(list(product((0, 1), repeat=3))).T) == []


def test_units_baselines_and_missing_runs_do_not_matter():
    context, responses = replace(SMALL, runs=12).draw(0)
    rng = np.random.default_rng(1)
    changed = with_gaps(responses) * rng.uniform(1e-4, 1e4, 30) - 1e4 * rng.random((12, 1, 30))
    changed[..., 0] = 7
    assert wrong_cells(context, fit_attributes(Evidence.of(changed), 3).context) == 0


def test_shared_noise_is_estimated_as_factor_analysis_does_and_no_longer_misleads():
    context, responses = Planted(8, shared=0.3).draw(0)
    evidence = Evidence.of(responses)
    residuals = (responses - responses.mean(0)).reshape(-1, 100) / evidence.scale
    theirs = FactorAnalysis(3).fit(residuals).get_covariance() * 48 / 47
    np.testing.assert_allclose(np.linalg.inv(evidence.noise.weigh(np.eye(100))), theirs, atol=0.02)
    assert wrong_cells(context, fit_attributes(evidence, 8).context) <= 1
    assert wrong_cells(context, fit_attributes(Evidence.of(responses, shared=False), 8).context) > 5
    assert Evidence.of(Planted(5).draw(0)[1]).noise.factors == 0


def test_cross_validation_finds_the_count():
    context, responses = SMALL.draw(0)
    learned = learn_attributes(responses, [2, 3, 4], folds=4)
    assert learned.chosen == 3 and wrong_cells(context, learned.context) == 0
    assert learned.stability[3].min() > 0.8


@pytest.mark.parametrize("method", ["vbem", "threshold", "pca", "nmf"])
@pytest.mark.parametrize("shared", [0, 0.4])
def test_noise_gives_nothing(method, shared):
    _, responses = replace(SMALL, explainable=0, shared=shared).draw(0)
    learned = learn_attributes(responses, [1, 3], folds=4, learner=Learner(method))
    assert not learned.found and learned.context.shape == (24, 0)


def test_splits_hold_each_run_out_once():
    splits = Splits.of(5, 12, least_runs=2)
    assert splits.folds == 5 and splits.held.sum(axis=1).tolist() == [0, 1, 1, 1, 1, 1, 3, 2]
    assert len(Splits.of(3, 12, least_runs=2).held) == 4
    assert len(Splits.of(1, 12).held) == 1


def test_repeatability_follows_attributes_not_positions():
    whole = (np.random.default_rng(0).random((40, 3)) < 0.5) * 1.0
    second = whole.copy()
    second[:8, 1] = 1 - second[:8, 1]
    found = repeatability(whole, whole[:, [2, 0, 1]], second[:, [1, 0, 2]])
    np.testing.assert_allclose(found, [1, np.corrcoef(whole[:, 1], second[:, 1])[0, 1], 1])


def test_thresholds_have_the_most_information():
    values = with_gaps(SMALL.draw(0)[1][..., :3])
    context, bits = informative_thresholds(values)
    present, means = ~np.isnan(values[..., 0]), np.nanmean(values, axis=0)
    for voxel in range(3):
        ordered = np.sort(means[:, voxel])
        cuts = (ordered[1:] + ordered[:-1]) / 2
        scores = [
            mutual_info_score(np.nonzero(present)[1], values[present, voxel] > c) for c in cuts
        ]
        assert bits[voxel] == pytest.approx(max(scores) / np.log(2))
        np.testing.assert_array_equal(context[:, voxel], means[:, voxel] > cuts[np.argmax(scores)])


def test_components_are_scikit_learns():
    centred = Centred.of(SMALL.draw(0)[1], "run")
    _, features = baseline_attributes(centred, 3, method="pca")
    theirs = PCA(3).fit(centred.values.reshape(-1, 30)).components_
    np.testing.assert_allclose(abs(features @ theirs.T).max(axis=1), 1)
