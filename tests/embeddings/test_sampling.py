import heapq

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voxlex_jobs.embeddings.sampling import alias_table, huffman_paths, keep_probability

counts = st.lists(st.integers(1, 10**6), min_size=2, max_size=60).map(
    lambda values: np.array(sorted(values, reverse=True))
)


@given(counts)
def test_the_alias_table_holds_exactly_the_distribution(counts):
    weights = counts**0.75
    threshold, alias = alias_table(weights).T
    own = threshold / (2**32 - 1)
    drawn = own + np.bincount(alias, 1 - own, len(counts))
    np.testing.assert_allclose(drawn / len(counts), weights / weights.sum(), atol=1e-9)


@given(counts)
def test_huffman_paths_are_a_shortest_prefix_code(counts):
    starts, steps = huffman_paths(counts)
    heap, shortest = sorted(counts.tolist()), 0
    while len(heap) > 1:
        shortest += (joined := heapq.heappop(heap) + heapq.heappop(heap))
        heapq.heappush(heap, joined)
    assert np.diff(starts) @ counts == shortest

    node_after, codes = {}, []
    for path in np.split(steps, starts[1:-1]):
        codes.append(code := "".join(map(str, path % 2)))
        for depth, step in enumerate(path):
            assert node_after.setdefault(code[:depth], step // 2) == step // 2
    assert node_after[""] == 0
    assert sorted(node_after.values()) == list(range(len(counts) - 1))
    assert len(set(codes) - set(node_after)) == len(counts)


def test_subsampling_is_gensims():
    from gensim.models import Word2Vec

    counts = np.array([90_000, 5_000, 400, 30, 5])
    model = Word2Vec(sample=1e-3, vector_size=2)
    model.build_vocab_from_freq({str(n): int(count) for n, count in enumerate(counts)})
    theirs = [model.wv.get_vecattr(str(n), "sample_int") / (2**32 - 1) for n in range(5)]
    np.testing.assert_allclose(keep_probability(counts, 1e-3), theirs, atol=1e-8)
