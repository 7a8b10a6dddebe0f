from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxlex.problems import InputError
from voxlex_jobs.order import conditionals
from voxlex_jobs.order.conditionals import Conditional, order_test
from voxlex_jobs.order.job import OrderTest
from voxlex_jobs.order.kernels import count_by_groups


def equation_8(context, ratings):
    sets = [set(np.flatnonzero(row)) for row in context]
    rated = np.flatnonzero(~np.isnan(ratings))
    held = [ratings[a] >= ratings[b] for a, b in permutations(rated, 2) if sets[a] <= sets[b]]
    return [sum(held), len(held)]


def equation_10(context, ratings, itself=False):
    pairs = [pair for pair in permutations(range(len(context)), 2) if not np.isnan(ratings[pair])]
    sets = [set(np.flatnonzero(row)) for row in context]
    parts = {
        (a, b): (sets[a] & sets[b], sets[a] - sets[b], sets[b] - sets[a], sets[a] | sets[b])
        for a, b in pairs
    }
    held = [
        ratings[g] >= ratings[f]
        for g in pairs
        for f in pairs
        if (itself or g != f)
        and parts[g][0] >= parts[f][0]
        and all(parts[g][n] <= parts[f][n] for n in (1, 2, 3))
    ]
    return [sum(held), len(held)]


def sample(seed, stimuli=8, attributes=3, levels=4, missing=0.0):
    rng = np.random.default_rng(seed)
    context = rng.random((stimuli, attributes)) < (0.5 if attributes < 10 else 0.03)
    ratings = np.triu(rng.integers(levels, size=(stimuli, stimuli)) / 7)
    ratings[rng.random(ratings.shape) < missing] = np.nan
    return context, ratings[0] + ratings[:, -1], ratings + ratings.T


@settings(max_examples=60)
@given(
    st.integers(0, 9999),
    st.sampled_from([0, 1, 3, 5, 17, 65]),
    st.sampled_from([1, 4, 10**6]),
    st.sampled_from([0, 0.2]),
    st.booleans(),
)
def test_both_equal_brute_force_in_any_order(seed, attributes, levels, missing, itself):
    context, familiar, similar = sample(seed, 8, attributes, levels, missing)
    orders = np.array([range(8), np.random.default_rng(seed).permutation(8)], np.uint32)
    counts = Conditional.familiarity(context, familiar).count(orders)
    assert counts.tolist() == [equation_8(context[order], familiar) for order in orders]
    counts = Conditional.similarity(context, similar, itself=itself).count(orders)
    assert counts.tolist() == [equation_10(context[order], similar, itself) for order in orders]


@pytest.mark.parametrize("attributes", [1, 3, 4, 8])
@pytest.mark.parametrize("levels", [7, 10**6])
def test_the_kernels_agree_at_the_papers_size(attributes, levels):
    context, _, similar = sample(0, 72, attributes, levels)
    c = Conditional.similarity(context, similar)
    orders = np.random.default_rng(0).random((130, 72)).argsort().astype(np.uint32)
    by_groups = count_by_groups(c.groups, c.starts, c.below, c.itself, c.items, c.ends, orders)
    np.testing.assert_array_equal(c._count_by_items(orders), by_groups)
    np.testing.assert_array_equal(c.count(orders)[:, 0], 2 * by_groups)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("table_groups", [0, 1024])
def test_many_kinds_of_pair_equal_brute_force(missing, table_groups, monkeypatch):
    monkeypatch.setattr(conditionals, "TABLE_GROUPS", table_groups)
    context, _, similar = sample(0, 14, 6, 50, missing)
    conditional = Conditional.similarity(context, similar)
    counts = conditional.count(np.arange(14, dtype=np.uint32)[None])
    assert counts.tolist() == [equation_10(context, similar)]
    # A task's share can lie past the end of all possible orders.
    assert conditional.count(np.empty((0, 14), np.uint32)).shape == (0, 2)


def test_few_stimuli_give_the_exact_p():
    context, familiar, _ = sample(3, 5)
    shares = [np.divide(*equation_8(context[list(o)], familiar)) for o in permutations(range(5))]
    result = order_test(Conditional.familiarity(context, familiar))
    assert result.p == pytest.approx(np.mean(np.array(shares) >= shares[0]))
    assert result.z == pytest.approx((shares[0] - np.mean(shares[1:])) / np.std(shares[1:]))


def test_no_comparable_stimuli_give_nan():
    result = order_test(Conditional.familiarity(np.eye(5), np.arange(5)))
    assert result.comparisons == 0 and np.isnan([result.mu, result.p]).all()


def test_too_many_kinds_of_pair_are_refused(monkeypatch):
    with pytest.raises(InputError, match="fewer attributes"):
        Conditional.similarity(np.eye(500), np.zeros((500, 500)))
    monkeypatch.setattr(conditionals, "MAX_COMPARABLE_GROUPS", 10)
    with pytest.raises(InputError, match="fewer attributes"):
        Conditional.similarity(*sample(0)[::2])


@pytest.fixture
def study(tmp_path):
    """Ratings that follow a context. One object is not rated, and one rated thing is no object."""

    def study(shuffle=0, scale="similarity"):
        rng, names = np.random.default_rng(0), np.array([f"s{n}" for n in range(21)])
        context = rng.random((21, 4)) < 0.5
        first, second = np.triu_indices(20, 1)
        alike = (context[first + 1] == context[second + 1]).sum(1) + rng.integers(3, size=190)
        frames = {
            "context": pd.DataFrame(context[:20]).add_prefix("m").assign(object=names[:20]),
            "familiar": pd.DataFrame(
                {"stimulus": names, "rating": rng.integers(4, size=21) - context.sum(1)}
            )[1:],
            "similar": pd.DataFrame(
                {"first": names[first + 1], "second": names[second + 1]}
            ).assign(rating=alike if scale == "similarity" else 9 - alike),
        }
        for name, frame in frames.items():
            frame.sample(frac=1, random_state=shuffle).to_csv(tmp_path / f"{name}.csv", index=False)
        return {
            "context": {"job": "read.context", "file": str(tmp_path / "context.csv")},
            "familiar": {"job": "read.ratings", "file": str(tmp_path / "familiar.csv")},
            "similar": {
                "job": "read.ratings",
                "file": str(tmp_path / "similar.csv"),
                "scale": scale,
            },
            "order": {
                "job": "order_test",
                "context": "@context",
                "familiarity": "@familiar",
                "similarity": "@similar",
            },
        }

    return study


def test_pinned_output_whatever_the_order_of_rows_or_the_scale(run, study, cli, tmp_path):
    assert OrderTest.version == 1
    table = run(study()).table("order")
    assert table[["test", "k", "n_stimuli"]].to_numpy().tolist() == [
        ["familiarity", 4, 19],
        ["similarity", 4, 19],
    ]
    pinned = [[0.84444, 0.61148, 0.10054, 0.00699], [0.92285, 0.60775, 0.04201, 0.001]]
    np.testing.assert_allclose(table[["mu", "mu0", "sigma0", "p"]], pinned, atol=1e-5)
    pd.testing.assert_frame_equal(run(study(1, "distance")).table("order"), table)
    cli("export", "order", tmp_path / "order.png")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "nothing to test"),
        ({"similarity": "@familiar"}, "rates single stimuli"),
        ({"familiarity": "@similar"}, "rates pairs"),
    ],
)
def test_wrong_ratings_are_refused(run, study, given, message):
    with pytest.raises(InputError, match=message):
        run(study() | {"order": {"job": "order_test", "context": "@context", **given}})
