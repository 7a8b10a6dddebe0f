import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from voxlex_jobs.stats.corrections import fdr, holm, max_statistic
from voxlex_jobs.stats.permutations import Bootstrap, Orders, SignFlips, p_value


@given(st.sampled_from([Orders, SignFlips, Bootstrap]), st.integers(1, 30), st.integers(1, 50))
def test_rows_do_not_depend_on_how_they_are_sliced(scheme, size, step):
    rows = scheme(size, 100, seed=5)
    np.testing.assert_array_equal(np.concatenate([rows[s] for s in rows.slices(step)]), rows[:])


def test_row_zero_is_the_data_as_observed():
    assert Orders(20, 9)[:1].tolist() == Bootstrap(20, 9)[:1].tolist() == [list(range(20))]
    assert SignFlips(20, 9)[:1].tolist() == [[1] * 20]
    assert len(Orders(20, 9)) == len(SignFlips(20, 9)) == len(Bootstrap(20, 9)) == 10


def test_few_possibilities_are_each_listed_once():
    orders = Orders(5, 119)
    assert orders.exhaustive
    assert sorted(map(tuple, orders[:])) == list(itertools.permutations(range(5)))
    assert not Orders(5, 118).exhaustive
    assert len(Orders(5, 10, enumerate_up_to=120)) == 120
    assert sorted(map(tuple, SignFlips(4, 99)[:])) == list(itertools.product([-1, 1], repeat=4))


@pytest.mark.parametrize("count", [5, 1000])
def test_orders_stay_within_blocks(count):
    blocks = np.array(list("abcabba"))
    orders = Orders(7, count, blocks=blocks)[:]
    assert (blocks[orders] == blocks).all()
    assert (np.sort(orders) == np.arange(7)).all()
    assert count == 5 or len(np.unique(orders, axis=0)) == len(orders) == 36


def test_random_rows_are_uniform_and_follow_the_seed():
    orders = Orders(12, 120_000, seed=1)[1:]
    _, seen = np.unique(orders[:, [0, 5, 11]], axis=0, return_counts=True)
    assert len(seen) == 12 * 11 * 10
    assert stats.chisquare(seen).pvalue > 0.001
    assert (orders[:50] != Orders(12, 50, seed=2)[1:]).any()
    flips = SignFlips(30, 40_000)[1:].astype(float)
    assert np.abs(flips.T @ flips / len(flips) - np.eye(30)).max() < 0.025
    counts = Bootstrap(10, 40_000).counts(slice(1, None))
    np.testing.assert_allclose(np.cov(counts.T), np.eye(10) - 0.1, atol=0.03)


def test_p_matches_scipy_where_ties_abound():
    x = np.array([0.1, 0.2, -0.3, 0.3, 0.1, 0.4, -0.1, 0.2])
    exact = stats.permutation_test([x], np.mean, permutation_type="samples", alternative="greater")
    assert p_value(SignFlips(8, 1000)[:] @ x) == pytest.approx(exact.pvalue)


def test_p_is_missing_only_where_the_observed_statistic_is():
    null = np.array([[np.nan, 2, np.inf], [1, np.nan, 1], [1, 1, 1], [1, 1, np.inf]])
    np.testing.assert_array_equal(p_value(null), [np.nan, 0.5, 0.5])


@pytest.mark.parametrize(("ours", "method"), [(fdr, "fdr_bh"), (holm, "holm")])
def test_corrections_match_statsmodels(ours, method):
    p = np.random.default_rng(0).random((20, 6)).T ** 4
    p[2, 3] = np.nan
    made = ~np.isnan(p)
    np.testing.assert_allclose(ours(p)[made], multipletests(p[made], method=method)[1])
    assert np.isnan(ours(p)[2, 3])


def test_max_statistic_counts_the_maxima_that_reach_each_value():
    p = max_statistic([3, 0.1 + 0.2, np.nan], [3, 0.3, 0.2, 4])
    np.testing.assert_array_equal(p, [0.5, 0.75, np.nan])
