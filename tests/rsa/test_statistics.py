"""The plain functions, against SciPy, statsmodels, rsatoolbox and brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from voxlex_jobs.rsa.bootstrap import bootstrap
from voxlex_jobs.rsa.ceilings import noise_ceiling
from voxlex_jobs.rsa.models import feature_distances
from voxlex_jobs.rsa.noise import inflation
from voxlex_jobs.rsa.permutation import PermutationTest, permutation_test
from voxlex_jobs.rsa.similarity import compare, to_pairs, to_square, unit_vectors
from voxlex_jobs.rsa.strips import PermutedProducts
from voxlex_jobs.rsa.subjects import Resampled, interval, sign_flip_test
from voxlex_jobs.stats.permutations import Bootstrap, Orders

METHODS = {"spearman": "spearman", "pearson": "corr", "rho-a": "rho-a"}


def rdms(count, stimuli, seed=0, gaps=0.0):
    """Related RDMs, rounded so that they have ties."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(stimuli, 5)) + 1.5 * rng.normal(size=(count, stimuli, 5))
    pairs = np.array([pdist(own) for own in points]).round(1)
    return np.where(rng.random(pairs.shape[1]) < gaps, np.nan, pairs)


def reorder(pairs, order):
    return squareform(squareform(pairs, checks=False)[np.ix_(order, order)], checks=False)


def residual(values, covariates):
    design = np.column_stack([np.ones(len(values)), *covariates])
    return values - design @ np.linalg.lstsq(design, values)[0]


def slow(brain, models, method="spearman", partial=()):
    """One RDM against each model, by SciPy and least squares."""
    both = np.array([brain, *models])
    both = both[:, ~np.isnan(both).any(axis=0)]
    x, *ys = both if method == "pearson" else stats.rankdata(both, axis=1)
    if method == "rho-a":
        return np.array([np.cov(x, y)[0, 1] / np.var(np.arange(len(x)), ddof=1) for y in ys])
    removed = [[ys[c] for c in partial if c != m] for m in range(len(ys))]
    sides = [(residual(x, z), residual(y, z)) for y, z in zip(ys, removed, strict=True)]
    return np.array([np.corrcoef(*pair)[0, 1] for pair in sides])


@pytest.mark.parametrize("method", METHODS)
def test_correlations_and_ceilings_match_rsatoolbox(method):
    from rsatoolbox.inference import boot_noise_ceiling
    from rsatoolbox.rdm import RDMs
    from rsatoolbox.rdm import compare as theirs

    brain, models = np.split(rdms(8, 14), [5])
    expected = theirs(RDMs(brain), RDMs(models), METHODS[method])
    np.testing.assert_allclose(compare(brain, models, method=method), expected, atol=1e-12)
    ceilings = boot_noise_ceiling(RDMs(brain), method=METHODS[method])
    np.testing.assert_allclose(noise_ceiling(brain, method=method), ceilings, atol=1e-12)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
@pytest.mark.parametrize("partial", [(), (1,), (0, 2), (0, 1, 2)])
def test_partial_correlation_on_each_rdms_own_pairs(method, partial):
    brain, models = np.split(rdms(6, 12, gaps=0.1), [3])
    brain[1, :9] = models[2, -5:] = np.nan
    expected = [slow(own, models, method, partial) for own in brain]
    np.testing.assert_allclose(compare(brain, models, method=method, partial=partial), expected)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_what_cannot_be_estimated_is_nan(method):
    brain, a, b = rdms(3, 10)
    flat = np.full_like(a, 0.1)
    tested = permutation_test([brain, flat, flat * np.nan], [a, flat], method=method)
    for column in tested[:3]:
        assert np.isnan(column).tolist() == [[False, True], [True, True], [True, True]]
    rho = compare(brain, [a, 2 * a, b, flat], method=method, partial=[1, 3])
    assert np.isnan(rho[0])
    assert rho[2] == pytest.approx(slow(brain, [a, b], method, [0])[1])


@given(st.integers(3, 70), st.integers(1, 3), st.integers(1, 3))
def test_kernel_matches_gathering_pairs(stimuli, regions, models):
    x, y = np.split(rdms(regions + models, stimuli) - 5, [regions])
    x = stats.rankdata(x, axis=1) - x.shape[1] / 2
    orders = Orders(stimuli, 5)[:]
    expected = np.array([[reorder(own, order) for own in x] for order in orders]) @ y.T
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    np.testing.assert_allclose(PermutedProducts(x, y)(orders), expected, atol=1e-6 * scale)


@pytest.mark.parametrize(
    ("stimuli", "method"), [(20, "pearson"), (50, "pearson"), (300, "spearman")]
)
def test_rounding_to_16_bits_hardly_moves_a_correlation(stimuli, method):
    brain, model = np.random.default_rng(0).exponential(size=(2, stimuli * (stimuli - 1) // 2))
    test = PermutationTest(brain[None], model[None], method=method, permutations=3)
    expected = [slow(reorder(brain, order), [model], method) for order in test.orders[:]]
    found = test.null()(test.orders[:])[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5 if stimuli == 50 else 3e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("brain_gaps", "model_gaps"), [(0, 0), (0, 0.2), (0.15, 0.15)])
def test_exact_p_matches_brute_force(method, brain_gaps, model_gaps):
    brain, models = rdms(2, 6, 1, brain_gaps), rdms(2, 6, 2, model_gaps)
    models[1] = pdist(np.array([[0], [0], [0], [1], [1], [1]]))
    orders = itertools.permutations(range(6))
    null = np.array([[slow(reorder(x, o), models, method) for x in brain] for o in orders])
    tested = permutation_test(brain, models, method=method, permutations=10)
    np.testing.assert_allclose(tested.rho, null[0], atol=1e-12)
    np.testing.assert_allclose(tested.p, (null >= null[0] - 1e-9).mean(axis=0))
    largest = null.max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(tested.p_fwe, (largest >= null[0] - 1e-9).mean(axis=0))


def test_partial_null_permutes_the_residuals():
    brain, *models = rdms(4, 9)
    test = PermutationTest(brain[None], np.array(models), partial=[1, 2], permutations=20)
    ranks, orders = stats.rankdata(models, axis=1), test.orders[:]
    for model, removed in enumerate([[1, 2], [2], [1]]):
        left = residual(stats.rankdata(brain), ranks[removed])
        expected = [slow(reorder(left, o), ranks, "pearson", [1, 2])[model] for o in orders]
        np.testing.assert_allclose(test.null()(orders)[:, 0, model], expected, atol=1e-6)


def test_partial_test_with_gaps_permutes_the_residuals():
    data = rdms(3, 12)
    data[1, ::3] = data[0, 4] = np.nan
    test = PermutationTest(data[:1], data[1:], partial=[1])
    orders, present = test.orders[:5], ~np.isnan(data[0])
    ranks, left = stats.rankdata(data[0], nan_policy="omit"), data[0].copy()
    left[present] = residual(ranks[present], [stats.rankdata(data[2, present])])
    expected = [slow(ranks + (reorder(left, o) - left), data[1:], partial=[1])[0] for o in orders]
    found = test.null()(orders)
    np.testing.assert_allclose(found[0], test.rho)
    np.testing.assert_allclose(found[:, 0, 0], expected, atol=2e-3)


def test_blocks_ask_for_more_than_the_blocks_explain():
    rng = np.random.default_rng(0)
    category = np.repeat(np.arange(6), 5)
    coarse, fine = 3 * np.eye(6)[category], rng.normal(size=(30, 4))
    brain = pdist(np.hstack([coarse, fine]))
    models = [pdist(coarse), pdist(fine + rng.normal(size=fine.shape))]
    assert permutation_test(brain, models, permutations=999).p.tolist() == [[0.001, 0.001]]
    within = permutation_test(brain, models, permutations=999, blocks=category)
    assert within.p[0, 0] == 1
    assert within.rho[0, 0] > within.rho[0, 1]
    assert within.p_fwe[0, 1] < 0.01


def test_inflation_predicts_the_variance_of_simulated_noise():
    rng, category = np.random.default_rng(0), np.repeat(np.arange(6), 5)
    sigma = 0.7 * np.eye(30) + 0.3 * (category[:, None] == category)
    centring = np.eye(30) - 1 / 30
    a, b = centring @ np.linalg.cholesky(sigma) @ rng.normal(size=(2, 3000, 30, 20))
    products = a @ b.swapaxes(1, 2)
    noise = to_pairs(products + products.swapaxes(1, 2))
    blocked = pdist(np.eye(6)[category])
    models = unit_vectors([blocked, reorder(blocked, rng.permutation(30))])
    covariance = centring @ sigma @ centring
    correlation = to_pairs(covariance / covariance[0, 0])[None]
    observed = (noise @ models[0]).var() / noise.var()
    assert observed > 3
    assert inflation(correlation, models)[0] == pytest.approx([observed, 1], rel=0.12)
    assert inflation(correlation, models, blocks=category).tolist() == [[1, 1]]


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_pair_shuffle_matches_scipy(gaps):
    brain, model = rdms(1, 12, 1), rdms(1, 12, 2, gaps)
    test = PermutationTest(brain, model, shuffle="pairs", permutations=20_000)
    expected = stats.spearmanr(brain[0], model[0], alternative="greater", nan_policy="omit")
    assert test.conclude([test.tally(0, 1)]).p[0, 0] == pytest.approx(expected.pvalue, abs=0.012)


@given(st.integers(2, 5), st.booleans())
def test_threads_change_nothing(threads, gaps):
    brain, models = rdms(2, 20, 1), rdms(3, 20, 2, gaps / 10)
    alone = permutation_test(brain, models, permutations=101)
    shared = permutation_test(brain, models, permutations=101, threads=threads)
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize(
    ("method", "partial"), [*((m, ()) for m in METHODS), ("spearman", (1,)), ("pearson", (0, 1))]
)
def test_bootstrap_matches_building_each_sample(method, partial):
    brain, models = np.split(rdms(5, 15, gaps=0.05), [3])
    brain[0, :20] = np.nan

    def sample(pairs, drawn):
        square = to_square(pairs) + np.diag(np.full(15, np.nan))
        return to_pairs(square[..., drawn[:, None], drawn])

    expected = [
        [slow(own, sample(models, drawn), method, partial) for own in sample(brain, drawn)]
        for drawn in Bootstrap(15, 40, seed=3)[:]
    ]
    found = bootstrap(brain, models, method=method, partial=partial, draws=40, seed=3)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_sign_flips_and_intervals_match_scipy():
    values = np.random.default_rng(0).normal(0.5, size=(9, 3))
    values[:2, 1] = values[1:, 2] = np.nan
    p, p_fwe = sign_flip_test(values)
    both, _ = sign_flip_test(values, two_sided=True)
    spread = interval(values)
    for n in (0, 1):
        x = values[~np.isnan(values[:, n]), n]
        for ours, side in (p, "greater"), (both, "two-sided"):
            test = stats.permutation_test(
                [x], np.mean, permutation_type="samples", alternative=side
            )
            assert ours[n] == pytest.approx(test.pvalue)
        t = stats.ttest_1samp(x, 0)
        found = spread.low[n], spread.high[n], spread.p[n]
        assert found == pytest.approx((*t.confidence_interval(), t.pvalue))
        assert p[n] <= p_fwe[n] <= 2 * p[n]
    assert np.isnan([p[2], p_fwe[2], spread.low[2]]).all()


def test_stimuli_add_the_covariance_between_subjects():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(200, 1, 1)) + rng.normal(size=(200, 6, 1))
    covariance = np.cov(draws[..., 0].T, ddof=0)[np.triu_indices(6, 1)].mean()
    resampled = Resampled.total([Resampled.of(draws[:, :2]), Resampled.of(draws[:, 2:])])
    spread = interval(draws[0], resampled=resampled, stimuli=33)
    assert spread.se**2 == pytest.approx(stats.sem(draws[0]) ** 2 + 1.1 * covariance)


def test_feature_distances():
    features = np.random.default_rng(0).normal(size=(6, 5))
    np.testing.assert_allclose(to_pairs(feature_distances(features)), pdist(features, "cosine"))
    features[0, 0], features[1] = np.nan, 0
    square = feature_distances(features)
    assert square[0, 2] == pytest.approx(pdist(features[[0, 2], 1:], "cosine")[0])
    assert np.isnan(square[1]).all()
    assert to_pairs(feature_distances([[1], [0], [4]])).tolist() == [1, 3, 4]
    scaled = np.outer([0.1, 0.7, 1.3, 0.3], [1, 2, 3])
    assert len(set(to_pairs(feature_distances(np.vstack([scaled, [3, 1, 0]]))))) == 2
