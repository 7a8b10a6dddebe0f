import numpy as np
import pytest
from scipy.special import expit

from voxlex.problems import InputError, InputWarning
from voxlex_jobs.embeddings import sampling
from voxlex_jobs.embeddings.penalty import index_penalty
from voxlex_jobs.embeddings.settings import Settings
from voxlex_jobs.embeddings.training import train
from voxlex_jobs.embeddings.word2vec import word2vec

MODES = [{}, {"negative": 0, "hierarchical": True}, {"negative": 15, "hierarchical": True}]
SMALL = {"dimensions": 20, "sample": 0}


def splitmix(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield divmod(z ^ z >> 31, 2**32)


def plain_training(tokens, counts, settings, triplets, beta):
    """word2vec's rule and the SWE program's, in float64, for a text of one batch."""
    n, size = len(counts), settings.dimensions
    first = np.random.default_rng(0).random((n, 16 * -(-size // 16)), np.float32)[:, :size]
    inputs, outputs = (first.astype(float) - 0.5) * 2 / size, np.zeros((2 * n, size))
    bits = splitmix(int(np.random.SeedSequence([0, 0]).generate_state(1, np.uint64)[0]))
    keep = sampling.keep_probability(counts, settings.sample)
    words = [t for t in tokens if (next(bits)[0] / 2**32 < keep[t]) or t < 0]
    alias, (starts, steps) = sampling.alias_table(counts**0.75), sampling.huffman_paths(counts)

    def targets_of(word):
        path = steps[starts[word] : starts[word + 1]] if settings.hierarchical else []
        found = [(n + step // 2, step % 2) for step in path] + [(word, 1)] * (settings.negative > 0)
        for _ in range(settings.negative):
            place, coin = next(bits)
            row = place * n >> 32
            noise = row if coin <= alias[row, 0] else alias[row, 1]
            found += [(noise, 0)] * int(noise != word)
        return np.array(found, dtype=int).T

    def cosine_and_slope(a, b, word):
        x, y = inputs[[a, b] if a == word else [b, a]]
        cosine = x @ y / np.sqrt((x @ x) * (y @ y))
        return cosine, (word in (a, b)) * (y / np.sqrt((x @ x) * (y @ y)) - cosine * x / (x @ x))

    rate = settings.learning_rate
    for at, (rows, labels) in {at: targets_of(w) for at, w in enumerate(words) if w >= 0}.items():
        word, pull = words[at], 0
        for i, j, k in triplets:
            (near, up), (far, down) = cosine_and_slope(i, j, word), cosine_and_slope(i, k, word)
            pull = pull + (far > near) * (down - up)
        inputs[word] -= rate * beta * pull
        reach = 1 + (next(bits)[0] * settings.window >> 32)
        around = [at + side * far for far in range(1, reach + 1) for side in (-1, 1)]
        context = [
            words[other]
            for other in around
            if 0 <= other < len(words) and min(words[min(at, other) : max(at, other) + 1]) >= 0
        ]
        for pair in range(0, len(context), 2):
            two = context[pair : pair + 2]
            x, y = inputs[two], outputs[rows]
            g = rate * (labels - expit(x @ y.T))
            np.add.at(inputs, two, g @ y)
            np.add.at(outputs, rows, g.T @ x)
    return inputs


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dimensions", [7, 50])
def test_training_follows_a_plain_reference(mode, dimensions):
    rng = np.random.default_rng(3)
    counts = np.arange(2000, 0, -1)
    tokens = rng.choice(2000, 60)[rng.integers(60, size=250)].astype(np.int32)
    tokens[[20, 21, 23, 100]] = -1
    triplets = np.unique(tokens)[1:][rng.permuted(np.tile(np.arange(8), (12, 1)), axis=1)[:, :3]]
    settings = Settings(dimensions=dimensions, window=4, sample=3e-4, learning_rate=0.01, **mode)
    penalty = index_penalty(triplets[:, [0, 1, 0, 2]].astype(np.int64), 2000)
    found = train(lambda: [tokens], counts, settings, penalty=penalty, beta=0.1)
    expected = plain_training(tokens, counts, settings, triplets, 0.1)
    untrained = plain_training([], counts, settings, [], 0)
    # Beyond rounding, the kernel differs in the second order: a later tile sees moved inputs.
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected - untrained)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("threads", [1, 3])
def test_words_of_one_topic_come_together(sentences, mode, threads):
    keyed = word2vec(sentences, threads=threads, epochs=3, **SMALL, **mode).keyed_vectors()
    assert keyed.similarity("cat", "dog") > keyed.similarity("cat", "saw") + 0.4


def test_one_thread_repeats_bit_for_bit_however_the_text_is_cut():
    tokens = np.random.default_rng(0).integers(-1, 50, 80_000, dtype=np.int32)
    counts, settings = np.full(50, 1570), Settings(dimensions=8, sample=0.01)
    whole = train(lambda: [tokens], counts, settings)
    cut = train(lambda: np.split(tokens, [5, 5, 40_001]), counts, settings)
    np.testing.assert_array_equal(whole, cut)
    assert not np.allclose(whole, train(lambda: [tokens], counts, settings, seed=1))


def test_threads_start_from_the_vectors_of_one_thread():
    counts = np.arange(1500, 0, -1)
    one, three = (train(list, counts, Settings(dimensions=20, threads=n)) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize(("rule", "beta"), [("occurrence", 3), ("even", 100)])
def test_constraints_overrule_the_text_and_beta_0_is_skipgram(sentences, rule, beta):
    given = SMALL | {"constraints": [("cat", "saw", "dog")], "rule": rule, "margin": 0.1}
    keyed = word2vec(sentences, beta=beta, **given).keyed_vectors()
    assert keyed.similarity("cat", "saw") > keyed.similarity("cat", "dog")
    plain = word2vec(sentences, **SMALL).values
    np.testing.assert_array_equal(word2vec(sentences, beta=0, **given).values, plain)


def test_constraint_words_outside_the_vocabulary_are_reported(sentences):
    with pytest.warns(InputWarning, match="lacks igloo, so 1 of 2"):
        word2vec(sentences[:99], constraints=[("cat", "dog", "igloo"), ("Cat", "dog", "saw")])
    with pytest.raises(InputError, match="No constraint has all its words"):
        word2vec(sentences[:99], constraints=[("cat", "dog", "igloo")])


@pytest.mark.parametrize("text", [[["a", "b"], "not split"], [["ice cream"]]])
def test_sentences_must_be_lists_of_tokens(text):
    with pytest.raises(InputError, match="list of tokens"):
        word2vec(text)


def test_word_numbers_without_a_count_never_reach_the_kernel():
    with pytest.raises(InputError, match="word number 2"):
        train(lambda: [np.arange(3, dtype=np.int32)], np.array([2, 1]), Settings(threads=2))


def test_a_penalty_for_another_vocabulary_never_reaches_the_kernel():
    penalty = index_penalty(np.array([[0, 1, 0, 4]]), 5)
    with pytest.raises(InputError, match="another vocabulary"):
        train(list, np.array([2, 1]), Settings(), penalty=penalty, beta=1)


def test_divergence_is_an_error(sentences):
    with pytest.raises(InputError, match="diverged"):
        word2vec(sentences, learning_rate=1, negative=300, window=30, **SMALL)
