import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from voxlex.problems import InputError
from voxlex_jobs.wordsim.scores import held_out, influence, interval, spearman_rows, standard_error


def test_rho_is_scipys_with_ties():
    rng = np.random.default_rng(0)
    models, ratings = rng.integers(9, size=(3, 50)) * 1.0, rng.integers(5, size=50) * 1.0
    expected = [spearmanr(model, ratings).statistic for model in models]
    np.testing.assert_allclose(spearman_rows(models, ratings), expected)


def test_influence_is_what_one_more_copy_of_a_pair_does():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=30).round()
    model = (ratings + rng.normal(size=30)).round(1)
    many = np.tile([model, ratings], 300)
    rho = spearmanr(*many).statistic
    change = [spearmanr(*np.c_[many, pair]).statistic - rho for pair in many.T[:30]]
    np.testing.assert_allclose(influence(model, ratings), np.multiply(change, 300), atol=1e-4)


def test_the_variance_sums_over_pairs_that_share_a_word():
    rng = np.random.default_rng(0)
    pairs = rng.integers(8, size=(40, 2))  # with repeats, and words against themselves
    psi = rng.normal(size=8)[pairs].sum(axis=1)
    share = np.array([[bool(set(p) & set(q)) for q in pairs] for p in pairs])
    assert standard_error(psi, pairs) ** 2 == pytest.approx(psi @ share @ psi)


@pytest.mark.parametrize("layout", ["all pairs of 55 words", "no shared words"])
def test_intervals_cover_the_truth(layout):
    dense = layout.startswith("all")
    pairs = np.transpose(np.triu_indices(55, 1)) if dense else np.arange(600).reshape(-1, 2)
    rng, hits = np.random.default_rng(0), []
    truth = 6 / np.pi * np.arcsin(0.4 / 2)
    for _ in range(300):
        # Each word, and each pair, adds something to both sides.
        words, own = (
            rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], n) for n in (600, len(pairs))
        )
        model, ratings = (words[pairs].sum(axis=1) / 2 + own).T
        error = standard_error(influence(model, ratings), pairs)
        low, high = interval(spearman_rows(model, ratings), error)
        hits.append(low < truth < high)
    assert 0.9 < np.mean(hits) < 0.98


def test_choosing_among_noise_gains_nothing_on_other_words():
    rng, pairs = np.random.default_rng(0), np.transpose(np.triu_indices(20, 1))
    tuned, honest = [], []
    for _ in range(40):
        models, ratings = rng.normal(size=(10, 1, 190)), rng.normal(size=190)
        tuned.append(spearman_rows(models, ratings).max())
        honest.append(held_out(models, ratings, pairs, splits=10).rho)
    assert np.mean(tuned) > 0.09
    assert abs(np.mean(honest)) < 0.025
    models[3, 0] = ratings
    found = held_out(models, ratings, pairs, splits=10)
    assert (found.rho, found.chosen[3]) == pytest.approx((1, 1))
    assert np.isnan(held_out(models[..., :9], ratings[:9], pairs[:9]).rho)


@pytest.fixture
def study(tmp_path):
    """Simulated text about a ring of words, rated by their distance round it."""
    rng = np.random.default_rng(0)
    lines = (rng.integers(24, size=(1500, 1)) + rng.integers(6, size=(1500, 8))) % 24
    (tmp_path / "text").write_text("\n".join(" ".join(f"w{n}" for n in line) for line in lines))
    rows = [
        (f"w{a}", f"W{b}" if b > 22 else f"w{b}", 12 - min(b - a, 24 - b + a))
        for a, b in zip(*np.triu_indices(24, 1), strict=True)
        if a < 23
    ]
    rows += [rows[0], ("w1", "w1", 12), ("w1", "igloo", 3)]
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\t{r}\n" for a, b, r in rows))
    (tmp_path / "rules").write_text("w0 w12 w0 w1\nw0 w12 w0 w2\n")
    training = {"beta": [0, 5], "seed": [0, 1], "dimensions": 8, "sample": 0.01}
    return {
        "corpus": {"job": "read.corpus", "files": str(tmp_path / "text")},
        "rules": {"job": "constraints", "file": str(tmp_path / "rules")},
        "vectors": {"job": "swe", "corpus": "@corpus", "constraints": "@rules", **training},
        "ring": {"job": "read.ratings", "file": str(tmp_path / "pairs.tsv")},
        "scores": {"job": "wordsim", "vectors": "@vectors", "ratings": {"ring": "@ring"}},
    }


def test_version_1_agrees_with_gensim(run, study):
    from voxlex_jobs.embeddings.vectors import WordVectors

    workspace = run(study)
    assert workspace.results("scores").one().manifest["version"] == 1
    table = workspace.table("scores")
    assert list(table.columns[:5]) == ["region", "beta", "ratings", "n_pairs", "rho"]
    for row in table.itertuples():
        models = (
            WordVectors.load(own) for own in workspace.results("vectors", beta=row.beta).each()
        )
        file = study["ring"]["file"]
        rho = [model.keyed_vectors().evaluate_word_pairs(file)[1].statistic for model in models]
        assert (row.rho, row.sd_seeds) == pytest.approx(
            (np.mean(rho), np.std(rho, ddof=1)), abs=1e-4
        )
        assert (row.n_pairs, row.coverage, row.n_unconstrained) == (278, 278 / 279, 190)
        assert row.low < row.rho < row.high
    headline = workspace.table("scores", "headline").iloc[0]
    assert headline["beta_tuned"] == 0
    assert headline["rho_held_out"] == pytest.approx(0.9905, abs=0.002)
    assert [len(workspace.plot("scores", n).axes) for n in (1, 2)] == [1, 1]


def test_distances_row_order_and_ready_made_vectors(run, study, tmp_path):
    workspace = run(study)
    workspace.export("vectors", tmp_path / "v.bin", beta=0, seed=0)
    study["vectors"] = {"job": "read.features", "file": str(tmp_path / "v.bin")}
    before = run(study).table("scores")
    assert before["rho"].item() > 0.5
    rows = pd.read_csv(study["ring"]["file"], sep="\t", header=None).iloc[::-1, [1, 0, 2]]
    rows[2] = 12 - rows[2]
    rows.to_csv(study["ring"]["file"], header=False, index=False, sep="\t")
    pd.testing.assert_frame_equal(run(study, "ring.scale=distance").table("scores"), before)


def test_ratings_of_single_words_are_refused(run, study, tmp_path):
    (tmp_path / "pairs.tsv").write_text("word\trating\nw1\t3\nw2\t4\nw3\t1\n")
    with pytest.raises(InputError, match="needs pairs"):
        run(study)


def test_ratings_in_another_language_give_nan_and_no_crash(run, study, tmp_path):
    (tmp_path / "pairs.tsv").write_text("hund\tkatze\t3\nhund\tmaus\t4\nhaus\tmaus\t1\n")
    table = run(study).table("scores")
    assert table["rho"].isna().all()
    assert (table["n_pairs"] == 0).all()
