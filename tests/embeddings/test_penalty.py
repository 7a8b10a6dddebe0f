import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxlex_jobs.embeddings.penalty import descend, index_penalty, satisfied, scratch, sweep


def cosines(vectors, rows):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    a, b, c, d = unit[rows.T]
    return (a * b).sum(axis=1), (c * d).sum(axis=1)


def hinge(vectors, rows, margin):
    closer, farther = cosines(vectors, rows)
    return np.maximum(0, margin + farther - closer).sum()


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.3]))
def test_the_gradient_agrees_with_finite_differences(seed, margin):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(7, 5)).astype(np.float32)
    rows = np.array([rng.permutation(6)[[0, 1, n % 2 * 3, 2]] for n in range(20)])
    penalty = index_penalty(rows, 7, margin=margin)
    work = scratch(penalty, 5)
    for word in range(7):
        nudge, expected = np.zeros((7, 5)), np.zeros((7, 5))
        for d in range(5):
            nudge[word] = 1e-7 * np.eye(5)[d]
            up, down = (hinge(vectors + sign * nudge, rows, margin) for sign in (1, -1))
            expected[word, d] = (up - down) / 2e-7
        moved = vectors.copy()
        descend(moved, word, 0.5, penalty, *work)
        np.testing.assert_allclose((vectors - moved) / 0.5, expected, atol=2e-5)


def test_the_share_satisfied_counts_strict_inequalities():
    rng = np.random.default_rng(0)
    vectors, rows = rng.normal(size=(9, 4)).astype(np.float32), rng.integers(9, size=(200, 4))
    rows = rows[(rows[:, 0] != rows[:, 1]) & (rows[:, 2] != rows[:, 3])]
    closer, farther = cosines(vectors, rows)
    assert satisfied(vectors, index_penalty(rows, 9)) == pytest.approx(np.mean(closer > farther))


def test_a_sweep_does_not_depend_on_how_often_constraints_are_listed():
    rng = np.random.default_rng(0)
    start, rows = rng.normal(size=(6, 4)).astype(np.float32), rng.integers(5, size=(9, 4))
    once, thrice = start.copy(), start.copy()
    for vectors, listed in ((once, rows), (thrice, np.tile(rows, (3, 1)))):
        penalty = index_penalty(listed, 6)
        sweep(vectors, 0.1, penalty, *scratch(penalty, 4))
    np.testing.assert_allclose(once, thrice, atol=1e-6)
    assert hinge(once, rows, 0) < hinge(start, rows, 0)
    np.testing.assert_array_equal(once[5], start[5])
