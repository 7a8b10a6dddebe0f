import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from voxlex_jobs.stats.ranks import rank, rank_into, rank_scratch, spearman

RNG = np.random.default_rng(0)
SHAPES = {
    "normal": RNG.normal(size=1770),
    "rounded": RNG.normal(size=1770).round(2),
    "binary": RNG.integers(2, size=1770).astype(float),
    "constant": np.ones(100),
    "heavy tails": RNG.standard_cauchy(size=5000),
    "many decades": 10.0 ** RNG.uniform(-30, 30, size=3000),
    "missing": np.where(RNG.random(900) < 0.2, np.nan, RNG.normal(size=900)),
    "all missing": np.full(5, np.nan),
    "infinite": np.array([np.inf, 1, -np.inf, np.inf, 0.0, -0.0]),
    "one": np.array([3.0]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SHAPES)
def test_kernel_matches_scipy(name, dtype):
    values = SHAPES[name].astype(dtype)
    out = np.empty_like(values)
    rank_into(values, out, *rank_scratch(len(values) + 7, dtype))
    np.testing.assert_array_equal(out, stats.rankdata(values, nan_policy="omit"))


@given(st.lists(st.floats(), min_size=1, max_size=120))
def test_any_floats_rank_as_in_scipy(values):
    np.testing.assert_array_equal(rank(values), stats.rankdata(values, nan_policy="omit"))


def test_ranks_run_along_the_last_axis():
    values = RNG.integers(9, size=(3, 30, 4)).transpose(0, 2, 1)
    np.testing.assert_array_equal(rank(values), stats.rankdata(values, axis=-1))
    assert rank(np.empty((2, 0))).shape == (2, 0)


def test_spearman_skips_missing_places():
    x, y = SHAPES["missing"], SHAPES["rounded"][:900]
    assert spearman(x, y) == pytest.approx(stats.spearmanr(x, y, nan_policy="omit").statistic)
    assert np.isnan(spearman([1, 1, 1], [1, 2, 3]))
    assert np.isnan(spearman([], []))
