import itertools
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from voxlex.problems import InputError
from voxlex_jobs.group.cost import count_parts
from voxlex_jobs.group.design import design
from voxlex_jobs.group.permutation import PermutationTest, group_test
from voxlex_jobs.group.tfce import tfce
from voxlex_jobs.stats.permutations import Orders, SignFlips

SHAPE = (7, 6, 5)
IJK = np.argwhere(np.ones(SHAPE))


def smooth_noise(subjects, seed=0, shape=SHAPE):
    noise = np.random.default_rng(seed).normal(size=(subjects, *shape))
    maps = ndimage.gaussian_filter(noise, (0, 1, 1, 1), mode="wrap").reshape(subjects, -1)
    return maps / maps.std()


def least_squares_t(maps, matrix):
    """t of the first column."""
    inverse = np.linalg.pinv(matrix)
    residual = maps - matrix @ inverse @ maps
    variance = (residual**2).sum(axis=0) / (len(matrix) - np.linalg.matrix_rank(matrix))
    return inverse[0] @ maps / np.sqrt(variance * (inverse[0] @ inverse[0]))


def two_groups(covariates):
    nuisance = np.random.default_rng(2).normal(size=(11, covariates))
    nuisance -= nuisance.mean(axis=0)
    matrix = np.column_stack([np.arange(11) < 5, np.ones(11), nuisance])
    return smooth_noise(11) + 0.3, nuisance, matrix


@cache
def weighted_residuals(covariates):
    """By statsmodels: without the groups' column, and weighted by each group's variance."""
    maps, _, matrix = two_groups(covariates)
    rest, sets = np.empty_like(maps), matrix[:, 0].astype(int)
    dof = np.bincount(sets, 1 - np.diag(matrix @ np.linalg.pinv(matrix)))
    for voxel, y in enumerate(maps.T):
        whole, distance = sm.OLS(y, matrix).fit().resid, 0
        for _ in range(2):
            variance = np.bincount(sets, whole**2) / dof + distance
            weights = 1 / (variance + 1e-6 * variance.sum())
            rest[:, voxel] = sm.WLS(y, matrix[:, 1:], weights[sets]).fit().resid
            distance = np.bincount(sets, (rest[:, voxel] - whole) ** 2) / np.bincount(sets)
    return rest


def tfce_by_labelling(volume):
    """Label the clusters at every distinct height, between which they cannot change."""
    total = np.zeros(volume.shape)
    for sign in (1, -1):
        heights = np.unique(np.append(sign * volume[sign * volume > 0], 0))
        for below, height in itertools.pairwise(heights):
            labels, _ = ndimage.label(sign * volume >= height)
            extent = np.bincount(labels.ravel())[labels] * (labels > 0)
            total += sign * np.sqrt(extent) * (height**3 - below**3) / 3
    return total


@pytest.mark.parametrize("two_sample", [False, True])
@pytest.mark.parametrize("covariates", [0, 2])
def test_t_and_effect_equal_statsmodels(two_sample, covariates):
    rng = np.random.default_rng(1)
    maps, nuisance = rng.normal(3, 1, (15, 4)), rng.normal(40, 9, (15, covariates))
    group = (np.arange(15) < 6).astype(float)
    result = group_test(
        maps, tested=group if two_sample else None, covariates=nuisance, permutations=10
    )
    columns = [group] * two_sample + [np.ones(15), nuisance - nuisance.mean(axis=0)]
    for voxel in range(4):
        fit = sm.OLS(maps[:, voxel], np.column_stack(columns)).fit()
        assert result.t[voxel] == pytest.approx(fit.tvalues[0])
        assert result.effect[voxel] == pytest.approx(fit.params[0])
        assert result.dof == fit.df_resid


@pytest.mark.parametrize("two_sample", [False, True])
def test_t_and_corrected_p_agree_with_nilearn(two_sample):
    from nilearn.mass_univariate import permuted_ols

    maps, group = smooth_noise(20), (np.arange(20) % 2).astype(float)
    tested = group if two_sample else np.ones(20)
    maps[:, :30] += 2 * tested[:, None]
    theirs = permuted_ols(tested[:, None], maps, n_perm=3000, random_state=0)
    ours = group_test(
        maps, tested=group if two_sample else None, equal_variance=True, permutations=20_000
    )
    np.testing.assert_allclose(ours.t, theirs["t"][0], rtol=1e-6)
    np.testing.assert_allclose(ours.p_fwe, 10 ** -theirs["logp_max_t"][0], atol=0.03)
    assert ours.p_fwe.min() < 0.05


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize(("two_sample", "reorder"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("covariates", [0, 2])
@pytest.mark.parametrize("enhance", [False, True])
def test_p_equals_refitting_every_permutation(
    alternative, two_sample, reorder, covariates, enhance
):
    maps, nuisance, matrix = two_groups(covariates)
    group, matrix = matrix[:, 0], matrix[:, not two_sample :]
    rest = maps - matrix[:, 1:] @ np.linalg.pinv(matrix[:, 1:]) @ maps
    if two_sample and not reorder:
        rest = weighted_residuals(covariates)
    if reorder:
        null = [least_squares_t(rest, matrix[order]) for order in Orders(11, 250, seed=5)[:]]
    else:
        null = [least_squares_t(rest * s[:, None], matrix) for s in SignFlips(11, 250, seed=5)[:]]
    sided = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}[alternative]
    family = sided([tfce(t, IJK) for t in null] if enhance else null)
    maxima = np.maximum(family.max(axis=1), 0 if enhance else -np.inf)
    null = sided(null)

    result = group_test(
        maps,
        tested=group if two_sample else None,
        covariates=nuisance,
        equal_variance=reorder,
        permutations=250,
        alternative=alternative,
        tfce_ijk=IJK if enhance else None,
        seed=5,
    )
    np.testing.assert_allclose(result.maxima, maxima, rtol=1e-4, atol=1e-5)
    assert np.mean(result.p == (null >= null[0] - 1e-9).mean(axis=0)) > 0.98
    # What single precision cannot tell apart counts as a tie.
    for p, drawn, seen in ((result.p, null, null[0]), (result.p_fwe, maxima[:, None], family[0])):
        low, high = ((drawn >= seen - s * (1 + abs(seen))).mean(axis=0) for s in (1e-9, 2e-5))
        assert ((low <= p) & (p <= high)).all()
    np.testing.assert_allclose(result.p_fdr, stats.false_discovery_control(result.p))


def test_a_small_group_that_varies_more_is_not_taken_for_a_difference():
    group, errors = np.arange(16) < 6, np.zeros(2)
    for seed in range(100):
        maps = np.random.default_rng(seed).normal(size=(16, 200)) * (1 + 1.5 * group[:, None])
        for equal in (0, 1):
            test = group_test(maps, tested=group, equal_variance=equal, permutations=99, seed=seed)
            errors[equal] += test.p_fwe.min() <= 0.05
    assert errors[0] <= 11
    assert errors[1] > 40


@pytest.mark.parametrize("noisy", [200, 50])
def test_five_against_twenty_with_more_spread_keep_the_error_rate(noisy):
    group, errors = np.arange(25) < 5, 0
    for seed in range(600):
        maps = np.random.default_rng(seed).normal(size=(25, 200))
        maps[group, :noisy] *= 3
        test = group_test(maps, tested=group, permutations=99, seed=seed, threads=1)
        errors += test.p_fwe.min() <= 0.05
    assert errors <= stats.binom.ppf(0.975, 600, 0.05)


def test_a_group_with_no_spread_and_a_lone_extreme_slope_value_give_finite_p():
    maps, group = smooth_noise(12), np.arange(12) < 6
    maps[group, :5], maps[~group, 5:10] = 1, 1
    for tested in (group, np.append(np.arange(11), 500)):
        result = group_test(maps, tested=tested, covariates=np.arange(12) % 3, permutations=99)
        assert np.isfinite(result.maxima).all() and (result.p_fwe > 0).all()


def test_skewed_errors_in_unequal_groups_are_not_taken_for_a_difference():
    group, errors = np.arange(25) < 5, 0
    for seed in range(200):
        maps = np.random.default_rng(seed).exponential(size=(25, 200))
        errors += group_test(maps, tested=group, permutations=99, seed=seed).p_fwe.min() <= 0.05
    assert errors <= 16


@pytest.mark.parametrize("ijk", [None, IJK])
@pytest.mark.parametrize(("first", "second"), [(4, 4), (5, 12)])
def test_small_and_lopsided_designs_keep_the_greater_p_of_both_nulls(first, second, ijk):
    group = np.arange(first + second) < first
    maps = smooth_noise(len(group)) * (1 + group[:, None])
    options = {"permutations": 150, "alternative": "two-sided", "seed": 0, "tfce_ijk": ijk}
    flips = PermutationTest(maps, replace(design(len(group), tested=group), guard=None), **options)
    nulls = [flips.finish([flips.tally(0, 1)])]
    nulls.append(group_test(maps, tested=group, equal_variance=True, **options))
    found = group_test(maps, tested=group, **options)
    for name in ("p", "p_fwe"):
        np.testing.assert_array_equal(
            getattr(found, name), np.max([getattr(null, name) for null in nulls], axis=0)
        )
    np.testing.assert_allclose(found.p_fdr, stats.false_discovery_control(found.p))


def test_few_subjects_give_the_exact_p_of_scipy():
    maps = smooth_noise(8)[:, :20] + 0.8
    result = group_test(maps)
    exact = stats.permutation_test((maps,), np.mean, permutation_type="samples", vectorized=True)
    assert result.exhaustive
    np.testing.assert_allclose(result.p, exact.pvalue)


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_tfce_equals_labelling_at_every_height(decimals):
    volume = np.round(2 * smooth_noise(1).reshape(SHAPE), decimals)
    volume[2, 1:4] = np.nan
    expected = np.where(np.isnan(volume), np.nan, tfce_by_labelling(np.nan_to_num(volume)))
    np.testing.assert_allclose(tfce(volume.ravel(), IJK), expected.ravel(), atol=1e-10)


def test_tfce_is_the_limit_of_nilearns_sum():
    from nilearn.mass_univariate._utils import calculate_tfce

    volume = smooth_noise(1).reshape(SHAPE)
    step = np.abs(volume).max() / 1000
    theirs = calculate_tfce(volume[..., None], ndimage.generate_binary_structure(3, 1), dh=step)
    np.testing.assert_allclose(tfce(volume.ravel(), IJK), theirs.ravel() * step, 0.01, 0.01)


@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_tfce_ignores_how_the_axes_are_stored(axes, flips):
    values = smooth_noise(1)[0]
    np.testing.assert_allclose(tfce(values, IJK[:, axes] * flips), tfce(values, IJK))


@given(st.permutations(range(8)), st.floats(1e-6, 1e6))
def test_exact_tests_ignore_the_order_of_subjects_and_the_units(order, unit):
    maps, age = smooth_noise(8) + 0.5, np.arange(8.0) ** 2
    first = group_test(maps, covariates=age)
    second = group_test(unit * maps[order], covariates=age[order] / unit)
    np.testing.assert_allclose(second.t, first.t)
    np.testing.assert_allclose(second.p_fwe, first.p_fwe, atol=2 / 256)


def test_unusable_voxels_are_nan_and_stay_out_of_the_maximum():
    maps = smooth_noise(9)
    spoilt = maps.copy()
    spoilt[:, 0], spoilt[:, 1], spoilt[3, 2], spoilt[4, 3] = 0, 0.1, np.nan, np.inf
    result, clean = group_test(spoilt), group_test(maps[:, 4:])
    for name in ("effect", "t", "p", "p_fwe", "p_fdr"):
        assert np.isnan(getattr(result, name)[:4]).all()
        np.testing.assert_allclose(getattr(result, name)[4:], getattr(clean, name))


@pytest.mark.parametrize("ijk", [None, IJK])
def test_the_split_into_parts_changes_no_bit(ijk):
    options = {"permutations": 300, "alternative": "two-sided", "seed": 0, "tfce_ijk": ijk}
    test = PermutationTest(smooth_noise(12), design(12), **options)
    whole, split = (test.finish(test.tally(k, n) for k in range(n)) for n in (1, 43))
    np.testing.assert_array_equal(whole.maxima, split.maxima)
    np.testing.assert_array_equal(whole.p, split.p)


def test_memory_holds_no_more_than_a_few_numbers_for_each_permutation():
    maps = np.random.default_rng(0).normal(size=(30, 2000))
    peaks = []
    for permutations in (10, 1000, 50_000):
        tracemalloc.start()
        group_test(maps, permutations=permutations, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 50 * 50_000
    assert count_parts(10**6, 1000, 10**6, tfce=True) <= 256


def test_redundant_covariates_cost_nothing():
    maps, age = smooth_noise(10), np.arange(10.0)
    doubled = group_test(maps, covariates=np.column_stack([age, 12 * age + 3, np.ones(10)]))
    assert doubled.dof == 8
    np.testing.assert_allclose(doubled.t, group_test(maps, covariates=age).t)


def test_impossible_tests_are_refused():
    group = np.arange(10) % 2
    with pytest.raises(InputError, match="at least 2 subjects"):
        group_test(smooth_noise(1))
    with pytest.raises(InputError, match="Drop the covariate"):
        group_test(smooth_noise(10), tested=group, covariates=1 - group)
    with pytest.raises(InputError, match=r"3 and 7 subjects.*equal_variance = true"):
        group_test(smooth_noise(10), tested=np.arange(10) < 7)
    assert group_test(smooth_noise(10), tested=np.arange(10) < 7, equal_variance=True).dof == 8
    with pytest.raises(InputError, match="No voxel"):
        group_test(np.ones((5, 3)))
