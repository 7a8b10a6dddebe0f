from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from voxlex.problems import InputError
from voxlex_jobs.concepts import bitsets, enumeration
from voxlex_jobs.concepts.enumeration import Search
from voxlex_jobs.concepts.lattice import concept_lattice
from voxlex_jobs.concepts.sorting import ascending, sort_with_counts

EDGES = [63, 64, 65, 127, 128, 129]


def number(flags):
    return sum(1 << int(bit) for bit in np.flatnonzero(flags))


def brute_force(table, min_support=0):
    """(intent, extent) as integers, in lectic order: every intersection of rows."""
    rows, intents = [number(row) for row in table], {(1 << table.shape[1]) - 1}
    for row in rows:
        intents |= {intent & row for intent in intents}
    pairs = [(i, number([row & i == i for row in rows])) for i in sorted(intents)]
    return [pair for pair in pairs if pair[1].bit_count() >= min_support]


def brute_covers(intents):
    below = np.array([[a != b and a & b == a for b in intents] for a in intents], np.float32)
    below = below.reshape(len(intents), len(intents))
    return np.argwhere((below > 0) & (below @ below == 0))


@st.composite
def contexts(draw):
    """Small lattices from contexts whose sides lie around word boundaries."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    small, large = st.integers(0, 8), st.sampled_from([*EDGES, 300])
    shape = draw(st.sampled_from([(small, small), (small, large), (large, small), (large, large)]))
    objects, attributes = map(draw, shape)
    densities = [0.01, 0.03] if min(objects, attributes) > 8 else [0, 0.2, 0.5, 0.8, 1]
    table = rng.random((objects, attributes)) < draw(st.sampled_from(densities))
    if objects and attributes and draw(st.booleans()):
        table[:, rng.integers(attributes)] = True
        table[:, rng.integers(attributes)] = table[:, rng.integers(attributes)]
        table[rng.integers(objects)] = draw(st.booleans())
    return table


@settings(max_examples=120)
@given(contexts(), st.sampled_from([0, 0, 1, 2, 5]))
def test_equals_brute_force(table, min_support):
    lattice, expected = (
        concept_lattice(table, min_support=min_support),
        brute_force(table, min_support),
    )
    intents = [intent for intent, _ in expected]
    found = zip(map(number, lattice.intents()), map(number, lattice.extents()), strict=True)
    assert list(found) == expected
    assert lattice.supports.tolist() == [extent.bit_count() for _, extent in expected]
    np.testing.assert_array_equal(lattice.covers, brute_covers(intents))
    place = {intent: index for index, intent in enumerate(intents)}
    assert lattice.object_concepts.tolist() == [place.get(number(row), -1) for row in table]
    closures = [number(table[column].all(axis=0)) for column in table.T]
    assert lattice.attribute_concepts.tolist() == [place.get(c, -1) for c in closures]


@pytest.mark.parametrize("min_support", [0, 40])
@pytest.mark.parametrize("parts", [1, 3])
def test_deep_search_over_many_rows_in_parts(min_support, parts):
    table = np.random.default_rng(0).random((700, 11)) < np.linspace(0.3, 0.9, 11)
    table = np.column_stack([table, table[:, 0] & table[:, 5], ~table[:, 3]])
    search = Search.prepare(bitsets.pack(table), 13, min_support=min_support)
    concepts = search.join([search.part(index, parts) for index in range(parts)])
    found = zip(concepts.intents()[:, 0].tolist(), concepts.supports.tolist(), strict=True)
    assert list(found) == [(i, e.bit_count()) for i, e in brute_force(table, min_support)]


def test_few_objects_with_more_candidates_than_a_word_holds():
    table = np.random.default_rng(0).random((12, 200)) < 0.7
    lattice = concept_lattice(table, min_support=1)
    assert list(map(number, lattice.intents())) == [i for i, _ in brute_force(table, 1)]


def test_a_nominal_variable_with_more_values_than_a_field_holds():
    table = np.column_stack([np.eye(1100, dtype=bool), np.arange(1100) % 2])
    expected = sorted([0, 1 << 1100, (1 << 1101) - 1, *map(number, table)])
    assert list(map(number, concept_lattice(table).intents())) == expected


def test_a_chain_deeper_than_the_first_arena():
    assert concept_lattice(np.tri(400, dtype=bool)).supports.tolist() == list(range(400, 0, -1))


def test_parts_that_outgrow_their_reserve_are_searched_again(monkeypatch):
    monkeypatch.setattr(enumeration, "RESERVE", 120)
    assert concept_lattice(~np.eye(8, dtype=bool)).packed_intents[:, 0].tolist() == list(range(256))


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([0.005, 0.05, 0.5]))
def test_long_numbers_sort(seed, words, density):
    table = np.random.default_rng(seed).random((300, 64 * words)) < density
    table[:150, 20:] = table[0, 20:]
    numbers = [number(row) for row in table]
    assert [numbers[i] for i in ascending(bitsets.pack(table))] == sorted(numbers)


@pytest.mark.parametrize(("spare", "most"), [(0, 7), (2, 31), (20, 70_000), (0, 70_000)])
def test_counts_travel_with_their_words(spare, most):
    rng = np.random.default_rng(0)
    words = np.unique(rng.integers(0, 2**64, 3000, np.uint64) >> spare << spare)
    counts, order = (
        rng.integers(most + 1, size=len(words), dtype=np.int32),
        rng.permutation(len(words)),
    )
    shuffled = words[order, None], counts[order]
    sort_with_counts(*shuffled)
    assert (shuffled[0][:, 0] == words).all() and (shuffled[1] == counts).all()


def test_numbers_follow_figure_1_of_the_paper():
    table = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1]]
    assert concept_lattice(table).intents([4]).tolist() == [[False, True, True]]


@example(2944)  # Equal rows at the foot of an iceberg.
@given(st.integers(0, 2**32))
def test_stability_counts_subsets_and_its_bound_stays_below(seed):
    table = np.random.default_rng(seed).random((8, 5)) < 0.6
    lattice = concept_lattice(table)
    subsets = [list(rows) for size in range(9) for rows in combinations(range(8), size)]
    derived = [number(table[rows].all(axis=0)) for rows in subsets]
    counts = np.array([derived.count(number(intent)) for intent in lattice.intents()])
    np.testing.assert_allclose(lattice.stability, counts / 2.0**lattice.supports)
    for least in (1, 3):
        iceberg = concept_lattice(table, min_support=least)
        exact = lattice.stability[lattice.supports >= least]
        assert not iceberg.stability_is_exact
        assert (iceberg.stability <= exact + 1e-12).all()


@given(
    st.integers(0, 2**32), st.integers(0, 7), st.sampled_from([0, 1, 3]), st.sampled_from([0, 61])
)
def test_the_basis_is_the_pseudo_intents(seed, objects, min_support, padding):
    table = np.random.default_rng(seed).random((objects, 6)) < 0.55
    pseudo = {}
    for premise in range(64):
        flags = np.array([premise >> bit & 1 for bit in range(6)], bool)
        extent = table[:, flags].all(axis=1)
        closure = number(table[extent].all(axis=0))
        respected = all(c & premise == c for p, c in pseudo.items() if p & premise == p)
        if closure != premise and respected and extent.sum() >= min_support:
            pseudo[premise] = closure
    # Attributes that every object has move the others across a word boundary.
    padded = np.column_stack([np.ones((objects, padding), bool), table])
    premises, additions = concept_lattice(padded, min_support=min_support).implications()
    found = zip(premises[:, padding:], additions[:, padding:], strict=True)
    assert {number(p): number(p | a) for p, a in found if a.any()} == pseudo


def test_a_huge_lattice_is_refused_with_advice():
    with pytest.raises(InputError, match=r"more than 100,000 concepts.*min_support"):
        concept_lattice(~np.eye(200, dtype=bool), max_concepts=100_000)


@pytest.mark.parametrize("table", [[1, 0], [[2, 0]], [[np.nan, 1]]])
def test_other_arrays_are_refused(table):
    with pytest.raises(InputError, match="booleans"):
        concept_lattice(table)
