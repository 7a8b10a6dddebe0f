import numpy as np
import pytest
from sklearn.linear_model import Lasso

from voxlex_jobs.embeddings.jnnse import jnnse, similarity_factors


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    codes = rng.random((80, 5)) * (rng.random((80, 5)) < 0.4)
    measured = np.arange(3, 80, 4)
    return codes @ rng.normal(size=(5, 12)), codes[measured] @ rng.normal(size=(5, 30)), measured


def test_the_objective_is_fyshes_and_never_rises(data):
    x, y, measured = data
    a, dc, db, objective = jnnse(*data, dimensions=6, sparsity=0.1)
    expected = np.sum((x - a @ dc) ** 2) + np.sum((y - a[measured] @ db) ** 2) + 0.1 * a.sum()
    assert objective[-1] == pytest.approx(expected, rel=1e-4)
    assert (np.diff(objective) < 1e-3).all()
    assert a.min() == 0
    assert max(np.linalg.norm(d, axis=1).max() for d in (dc, db)) < 1 + 1e-6


def test_converged_codes_are_scikit_learns_lasso(data):
    x, y, measured = data
    a, dc, db, _ = jnnse(*data, dimensions=5, sparsity=0.5, iterations=1500, tolerance=-1)
    for word in (0, 1, *measured[:3]):
        design, target = dc, x[word]
        if word in measured:
            design, target = np.c_[dc, db], np.r_[target, y[measured == word][0]]
        lasso = Lasso(0.25 / len(target), positive=True, fit_intercept=False, tol=1e-6)
        np.testing.assert_allclose(a[word], lasso.fit(design.T, target).coef_, atol=5e-3)


def test_factors_of_the_similarities_stand_for_the_patterns(data):
    x, y, measured = data
    direct = jnnse(x, y, measured, dimensions=5, iterations=8)
    factored = jnnse(x, similarity_factors(y @ y.T), measured, dimensions=5, iterations=8)
    np.testing.assert_allclose(factored.codes, direct.codes, atol=2e-3)
