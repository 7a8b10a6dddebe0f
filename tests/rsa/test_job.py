"""The job, through a workspace."""

import itertools
import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from voxlex.problems import InputError
from voxlex.summary import RunError
from voxlex_jobs.rdm.noise import shared_noise
from voxlex_jobs.rsa import graph
from voxlex_jobs.rsa.job import Rsa
from voxlex_jobs.rsa.noise import inflation
from voxlex_jobs.rsa.similarity import to_pairs, unit_vectors

COLUMNS = [
    *("region", "model", "n_stimuli", "n_subjects", "rho", "p", "p_fwe"),
    *("rho_subjects", "p_subjects", "ceiling_low", "ceiling_high"),
]
WORDS = ["01", "1", "NA", "None", "nan", "null", "bear", "café", "dog", "egg", "fly", "gnu"]
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(12, 4))
OTHER = RNG.normal(size=(12, 4))
#: (subject, region, pair)
BRAIN = np.array(
    [
        [pdist(FEATURES + noise * RNG.normal(size=(12, 4)), "cosine") for noise in (0.7, 2)]
        for _ in range(6)
    ]
)


def save(path, values, rows, columns):
    table = pd.DataFrame(values, pd.Index(rows, name="stimulus"), columns)
    table.to_csv(path, sep="\t", na_rep="n/a")
    return str(path)


def study(folder, brain=BRAIN, *, shuffle=None, **parameters):
    """Steps over files in `folder`. `shuffle` is a generator that reorders each file's rows."""
    folder.mkdir(exist_ok=True)

    def order():
        return shuffle.permutation(12) if shuffle else np.arange(12)

    for subject, own in enumerate(brain):
        for region, pairs in zip(("IT", "V1"), own, strict=False):
            if not np.isnan(pairs).all():
                rows = order()
                labels, square = np.array(WORDS)[rows], squareform(pairs)[np.ix_(rows, rows)]
                save(folder / f"sub-{subject}_region-{region}_rdm.tsv", square, labels, labels)
    steps = {"brain": {"job": "read.rdms", "files": f"{folder}/sub-*_rdm.tsv"}}
    for name, values in ("good", FEATURES), ("other", OTHER):
        rows = order()
        file = save(folder / f"{name}.tsv", values[rows], np.array(WORDS)[rows], list("abcd"))
        steps[name] = {"job": "read.features", "file": file}
    models = {"good": "@good", "other": "@other"}
    rsa = {"job": "rsa", "brain": "@brain", "models": models, "permutations": 499, **parameters}
    return {**steps, "rsa": rsa}


def spearman(x, y):
    return stats.spearmanr(x, y, nan_policy="omit").statistic


def notes(ws):
    return " ".join(map(str, ws.results("rsa").one().manifest["warnings"]))


@pytest.mark.parametrize("name", ["haxby", "nouns", "objects92"])
def test_reference_studies(run, shared, name):
    path = shared / "studies" / f"{name}.toml"
    # The image models take long to build, and the expected table has no rows for them.
    quick = ['rsa.models={animacy = "@animacy", behaviour = "@behaviour"}']
    if name == "objects92":
        steps = tomllib.loads(path.read_text().replace("../data", str(shared / "data")))["steps"]
        ws = run({k: v for k, v in steps.items() if k not in ("gabor", "bovw")}, *quick)
    else:
        ws = run(path)
    assert list(ws.table("rsa")) == COLUMNS
    expected = pd.read_csv(shared / "studies" / "expected" / f"{name}_rsa.tsv", sep="\t")
    expected = expected.set_index(["region", "model"])
    found = ws.table("rsa").set_index(["region", "model"]).loc[expected.index]
    for column in expected.columns.drop("p"):
        np.testing.assert_allclose(found[column], expected[column], atol=5e-5)
    # Haxby's p is exact, but the exact convolution changes one of its 100 voxels.
    slack = 0.0025 if name == "haxby" else 4 * np.sqrt(expected["p"] / 5000)
    assert (abs(found["p"] - expected["p"]) <= slack).all()
    assert (found["p"] <= found["p_fwe"]).all()


def test_tables_match_scipy(run, tmp_path):
    ws = run(study(tmp_path / "data"))
    tables = ws.results("rsa").tables()
    models = [pdist(values, "cosine") for values in (FEATURES, OTHER)]
    own = np.array([[[spearman(x, y) for y in models] for x in rdms] for rdms in BRAIN])
    np.testing.assert_allclose(ws.open("rsa")["correlation"], own)
    table = ws.table("rsa")
    rho = [spearman(x, y) for x in BRAIN.mean(axis=0) for y in models]
    np.testing.assert_allclose(table["rho"], rho)
    np.testing.assert_allclose(table["rho_subjects"], own.mean(axis=0).ravel())
    low = stats.ttest_1samp(own, 0).confidence_interval().low
    np.testing.assert_allclose(tables["rsa_intervals"]["ci_low"], low.ravel())
    differences = tables["rsa_differences"]
    assert differences[["region", "model", "other_region", "other_model"]].to_numpy().tolist() == [
        ["IT", "good", "IT", "other"],
        ["V1", "good", "V1", "other"],
        ["IT", "good", "V1", "good"],
        ["IT", "other", "V1", "other"],
    ]
    apart = own[:, 0, 1] - own[:, 1, 1]
    exact = stats.permutation_test([apart], np.mean, permutation_type="samples")
    found = differences.loc[3, ["difference", "p_subjects"]].tolist()
    assert found == pytest.approx([apart.mean(), exact.pvalue])


def test_output_is_pinned_to_the_version(run, tmp_path):
    ws = run(study(tmp_path / "data", bootstraps=100))
    row = ws.table("rsa").loc[3, COLUMNS[4:]].tolist()
    difference = ws.results("rsa").tables()["rsa_differences"].loc[1, ["se", "p_bootstrap"]]
    assert Rsa.version == 1
    pinned = [0.07972, 0.258, 0.648, 0.05144, 0.15625, 0.00932, 0.39995, 0.10494, 0.55761]
    assert [*row, *difference] == pytest.approx(pinned, abs=1e-5)


@pytest.mark.parametrize("seed", [1, 2])
def test_order_of_rows_subjects_and_models_changes_nothing(run, tmp_path, seed):
    rng = np.random.default_rng(seed)
    first = run(study(tmp_path / "a", bootstraps=100)).results("rsa").tables()
    models = {"other": "@other", "good": "@good"}
    steps = study(
        tmp_path / "b", rng.permutation(BRAIN), shuffle=rng, models=models, bootstraps=100
    )
    second = run(steps).results("rsa").tables()
    for name in "rsa", "rsa_intervals":
        a, b = (
            t[name].sort_values(["region", "model"], ignore_index=True) for t in (first, second)
        )
        pd.testing.assert_frame_equal(a, b, rtol=1e-9)


def test_streaming_subjects_changes_nothing(run, tmp_path, monkeypatch):
    whole = run(study(tmp_path / "data", bootstraps=100)).results("rsa").tables()
    for name, value in {"_KEPT": 0, "_BATCH": 1, "_GROUP": 300}.items():
        monkeypatch.setattr(graph, name, value)
    monkeypatch.setattr(Rsa, "version", -1)
    ws = run(study(tmp_path / "data", bootstraps=100))
    assert ws.last.computed == 1
    for name, table in ws.results("rsa").tables().items():
        pd.testing.assert_frame_equal(table, whole[name], rtol=1e-9)


@pytest.mark.parametrize("missing", ["shared", "pairwise"])
def test_missing_pairs_stimuli_and_regions(run, tmp_path, missing):
    brain = BRAIN.copy()
    brain[0, 0, 20:25] = brain[1, 0, :11] = brain[2, 1] = np.nan
    ws = run(study(tmp_path / "data", brain, missing=missing))
    if missing == "shared":
        brain[..., 20:25] = brain[..., :11] = np.nan
    table, model = ws.table("rsa").query("model == 'good'"), pdist(FEATURES, "cosine")
    assert table["n_subjects"].tolist() == [6, 5]
    assert set(table["n_stimuli"]) == {11 if missing == "shared" else 12}
    for rdms, row in zip(
        [brain[:, 0], np.delete(brain[:, 1], 2, 0)], table.itertuples(), strict=True
    ):
        mean = np.ma.masked_invalid(rdms).mean(axis=0).filled(np.nan)
        assert row.rho == pytest.approx(spearman(mean, model))
        assert row.rho_subjects == pytest.approx(np.mean([spearman(x, model) for x in rdms]))
        assert row.ceiling_low < row.ceiling_high
    assert "no usable RDM for subject 2" in notes(ws)
    assert ("16 pairs are missing" in notes(ws)) == (missing == "shared")


def test_each_kind_of_model(run, tmp_path):
    steps, distance = study(tmp_path / "data"), pdist(FEATURES, "cosine")
    pairs = pd.DataFrame(itertools.combinations(WORDS, 2), columns=["word1", "word2"])
    rated = pairs.assign(rating=10 - distance)[:-7].sample(frac=1, random_state=0)
    rated.replace({"bear": "Bear"}).to_csv(tmp_path / "pairs.csv", index=False)
    size = save(tmp_path / "size.tsv", FEATURES[1:, :1], WORDS[1:], ["rating"])
    steps["pairs"] = {"job": "read.ratings", "file": str(tmp_path / "pairs.csv")}
    steps["far"] = {**steps["pairs"], "scale": "distance"}
    steps["size"] = {"job": "read.ratings", "file": size}
    steps["rsa"]["models"] = {name: f"@{name}" for name in ("pairs", "far", "size", "brain")}
    ws = run(steps)
    found = ws.table("rsa").query("region == 'V1'").set_index("model")["rho"].to_dict()
    it, v1 = BRAIN.mean(axis=0)[:, 11:-7]
    assert found == pytest.approx(
        {
            "pairs": spearman(v1, distance[11:-7]),
            "far": -spearman(v1, distance[11:-7]),
            "size": spearman(v1, pdist(FEATURES[:, :1])[11:-7]),
            "brain[region=IT]": spearman(v1, it),
            "brain[region=V1]": 1,
        }
    )
    assert "'size' does not cover 01" in notes(ws)
    assert "'pairs' lacks 7 of 55 pairs" in notes(ws)


def test_one_subject_has_no_group_statistics(run, tmp_path):
    ws = run(study(tmp_path / "data", BRAIN[:1, :1], bootstraps=100))
    table = ws.table("rsa")
    np.testing.assert_allclose(table["rho"], table["rho_subjects"])
    assert table[["p_subjects", "ceiling_low", "ceiling_high"]].isna().all(axis=None)
    assert (ws.results("rsa").tables()["rsa_intervals"]["se"] > 0).all()


def test_partial_blocks_and_listed_differences(run, tmp_path):
    steps = study(tmp_path / "data", partial=["other"], blocks="@kind", differences=[["V1", "IT"]])
    kinds = save(tmp_path / "kind.tsv", np.repeat(list("xyz"), 4), WORDS, ["kind"])
    ws = run({**steps, "kind": {"job": "read.features", "file": kinds}})
    assert ws.metrics("rsa").loc[0, "orders"] == 24**3
    assert ws.table("rsa")["ceiling_low"].isna().tolist() == [True, False, True, False]
    differences = ws.results("rsa").tables()["rsa_differences"]
    assert differences[["region", "other_region"]].to_numpy().tolist() == [["V1", "IT"]] * 2


@pytest.mark.parametrize("block_noise", [0, 1])
def test_p_allows_for_noise_shared_by_a_category(run, tmp_path, block_noise):
    rng, category = np.random.default_rng(0), np.repeat(np.arange(4), 3)
    signal = 0.2 * rng.normal(size=(4, 80))
    for number in range(4):
        shared = signal + block_noise * rng.normal(size=(4, 80))
        response = shared[category] + rng.normal(size=(12, 80))
        save(tmp_path / f"sub-1_run-{number}.tsv", response, WORDS, [f"v{n}" for n in range(80)])
    file = save(tmp_path / "kind.tsv", np.array(list("wxyz"))[category], WORDS, ["kind"])
    steps = {
        "patterns": {"job": "read.patterns", "files": f"{tmp_path}/sub-*.tsv"},
        "brain": {"job": "rdm", "patterns": "@patterns"},
        "kind": {"job": "read.features", "file": file},
        "rsa": {"job": "rsa", "brain": "@brain", "models": {"kind": "@kind"}},
    }
    ws = run(steps)
    tables = ws.results("rsa").tables()
    assert ("rsa_noise" in tables) == ("rsa_noise" in notes(ws)) == bool(block_noise)
    if block_noise:
        (row,) = tables["rsa_noise"].itertuples()
        assert row.inflation > 2
        assert tables["rsa"]["p"][0] == row.p > row.p_unadjusted


def test_a_signal_that_passes_for_shared_noise_is_not_reported_as_such(run, tmp_path):
    rng, category = np.random.default_rng(0), np.repeat(np.arange(4), 6)
    signal, words = rng.normal(size=(4, 80))[category], [f"w{n}" for n in range(24)]
    response = np.array([gain * signal + rng.normal(size=(24, 80)) for gain in (0.3, 1, 3)])
    model = pdist(np.eye(4)[category])
    assert inflation(to_pairs(shared_noise(response))[None], unit_vectors([model])) > 1
    for number, values in enumerate(response):
        save(tmp_path / f"sub-1_run-{number}.tsv", values, words, [f"v{n}" for n in range(80)])
    file = save(tmp_path / "kind.tsv", np.array(list("wxyz"))[category], words, ["kind"])
    steps = {
        "patterns": {"job": "read.patterns", "files": f"{tmp_path}/sub-*.tsv"},
        "brain": {"job": "rdm", "patterns": "@patterns"},
        "kind": {"job": "read.features", "file": file},
        "rsa": {"job": "rsa", "brain": "@brain", "models": {"kind": "@kind"}, "permutations": 99},
    }
    ws = run(steps)
    assert ws.table("rsa")["p"][0] == 1 / 100
    assert "rsa_noise" not in ws.results("rsa").tables()
    assert "shared noise" not in notes(ws)


def test_the_pair_shuffle_says_what_it_is(run, tmp_path):
    steps = study(tmp_path / "data")
    steps["rsa"]["shuffle"] = "pairs"
    ws = run(steps)
    assert ws.table("rsa")["test"].str.startswith("pair shuffle").all()
    assert "shuffles of the pairs" in ws.results("rsa").one().manifest["methods"]


def test_the_figure_keeps_names_as_text(run, cli, tmp_path):
    run(study(tmp_path / "data", models={"$a_{<b>": "@good"}))
    cli("export", "rsa", tmp_path / "bars.svg")
    assert "$a_{&lt;b&gt;" in (tmp_path / "bars.svg").read_text()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"permutations": 10**9}, "permutations.*10,?000,?000"),
        ({"bootstraps": 5}, "at least 100"),
        ({"models": {}}, "models"),
        ({"partial": ["othr"]}, "Did you mean 'other'"),
        ({"partial": ["other"], "method": "rho-a"}, "no partial form"),
        ({"differences": [["good", "IT"]]}, "two models or two regions"),
        ({"blocks": "@good"}, "a block of its own"),
    ],
)
def test_bad_parameters_are_refused(run, tmp_path, parameters, message):
    with pytest.raises((InputError, RunError), match=message):
        run(study(tmp_path / "data", **parameters))


def test_a_model_of_other_stimuli_is_refused_by_check(run, tmp_path):
    steps = study(tmp_path / "data")
    save(tmp_path / "data" / "other.tsv", OTHER, [f"{word}.png" for word in WORDS], list("abcd"))
    with pytest.raises(InputError, match=r"'other' covers 0 of .* It has .*bear\.png"):
        run(steps)


def test_a_subject_with_few_pairs_does_not_shrink_the_study(run, tmp_path):
    brain = BRAIN.copy()
    brain[4, 0, 11:] = np.nan
    with pytest.raises(InputError, match=r"subject 4.*pairwise"):
        run(study(tmp_path / "data", brain))


def test_scattered_gaps_give_one_shared_mask(run, tmp_path):
    brain = BRAIN[:, :1].copy()
    for subject, own in enumerate(brain):
        own[0, subject::10] = np.nan
    ws = run(study(tmp_path / "data", brain))
    expected = spearman(brain.mean(axis=0)[0], pdist(FEATURES, "cosine"))
    assert ws.table("rsa")["rho"][0] == pytest.approx(expected)
    assert "leaves 24 that all share" in notes(ws)
    for subject, own in enumerate(brain):
        own[0, 10 * subject : 10 * subject + 10] = np.nan
    with pytest.raises(RunError, match=r"under a tenth.*pairwise"):
        run(study(tmp_path / "data", brain))


def test_a_subject_with_few_stimuli_is_refused_by_check(run, tmp_path):
    steps, few = study(tmp_path / "data", BRAIN[:3, :1]), WORDS[:8]
    save(tmp_path / "data/sub-1_region-IT_rdm.tsv", squareform(BRAIN[1, 0])[:8, :8], few, few)
    with pytest.raises(InputError, match=r"subject 1 lacks over half of the 66.*pairwise"):
        run(steps)
    assert run(steps, 'rsa.missing="pairwise"').table("rsa")["n_stimuli"][0] == 12


def test_a_stimulus_without_a_block_is_refused_by_check(run, tmp_path):
    steps = study(tmp_path / "data", BRAIN[:1], blocks="@kind")
    kinds = save(tmp_path / "kind.tsv", np.repeat(list("xyz"), 4)[:-1], WORDS[:-1], ["kind"])
    with pytest.raises(InputError, match="blocks has no value for gnu"):
        run({**steps, "kind": {"job": "read.features", "file": kinds}})


def test_blocks_of_one_stimulus_each_are_refused_by_check(run, tmp_path):
    steps = study(tmp_path / "data", BRAIN[:1], blocks="@kind")
    kinds = save(tmp_path / "kind.tsv", np.arange(12), WORDS, ["kind"])
    with pytest.raises(InputError, match="a block of its own"):
        run({**steps, "kind": {"job": "read.features", "file": kinds}})


def test_too_many_stimuli_are_refused_by_check(run, tmp_path, monkeypatch):
    monkeypatch.setattr("voxlex_jobs.rsa.job.MAX_STIMULI", 11)
    with pytest.raises(InputError, match="past the limit of 11 stimuli"):
        run(study(tmp_path / "data"))
