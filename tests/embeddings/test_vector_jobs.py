import re
import shlex
from itertools import combinations

import numpy as np
import pytest

from patterns import files
from voxlex.problems import InputError
from voxlex_jobs.embeddings.vectors import WordVectors
from voxlex_jobs.embeddings.word2vec import word2vec
from voxlex_jobs.features.load import look_up

SMALL = {"dimensions": 10, "sample": 0.001}


@pytest.fixture
def study(steps):
    given = {"corpus": "@corpus", "constraints": "@constraints", "beta": [0, 0.5]}
    return steps | {"vectors": {"job": "swe", **given, **SMALL}}


def test_version_1_of_swe(run, study):
    results = run(study).results("vectors")
    assert results[0].manifest["version"] == 1
    plain, pulled = (look_up(result, ["cat"])[0, :3] for result in results)
    np.testing.assert_allclose(plain, [-0.8887, 0.0093, -1.0706], atol=2e-3)
    np.testing.assert_allclose(pulled, [0.189, 0.343, -1.231], atol=2e-2)


def test_the_job_and_the_function_agree_exactly(run, study):
    workspace = run(study)
    rules = workspace.table("constraints")[["a", "b", "c", "d"]].to_numpy().tolist()
    direct = word2vec(study["corpus"]["files"], constraints=rules, beta=0.5, **SMALL)
    stored = WordVectors.load(workspace.results("vectors", beta=0.5))
    assert stored.words == direct.words
    np.testing.assert_array_equal(stored.values, direct.values)
    keyed = stored.keyed_vectors()
    held = np.mean([keyed.similarity(a, b) > keyed.similarity(c, d) for a, b, c, d in rules])
    assert workspace.results("vectors", beta=0.5).one().metrics["satisfied"] == pytest.approx(held)


def test_lists_fan_out_and_skipgram_is_trained_once_a_seed(run, study):
    study["constraints"]["controls"] = ["shuffled"]
    study["vectors"] |= {"beta": [0, 0.5, 2, 2], "seed": [0, 1]}
    workspace = run(study)
    assert len(workspace.results("vectors")) == 2 * (1 + 2 * 2)
    dims = workspace.open("vectors")["vectors"].dims
    assert dims == ("region", "beta", "seed", "word", "dimension")
    assert len(workspace.plot("vectors").axes) == 2
    plain = {"job": "swe", "corpus": "@corpus", "seed": 1, "rule": "even", **SMALL}
    assert run({"corpus": study["corpus"], "plain": plain}).last.computed == 0


def test_the_manifest_tells_of_threads_and_of_absent_words(run, study, tmp_path):
    (tmp_path / "rules.txt").write_text("cat dog cat saw\ncat igloo cat saw\n")
    study["constraints"] = {"job": "constraints", "file": str(tmp_path / "rules.txt")}
    result = run(study, "vectors.threads=2").results("vectors", beta=0.5).one()
    assert (result.metrics["reproducible"], result.metrics["constraints"]) == (False, 1)
    assert "differ from run to run" in str(result.manifest)
    assert "lacks igloo" in str(result.manifest)


@pytest.mark.parametrize("name", ["v.bin", "v.txt", "v.vec"])
def test_exports_open_in_gensim(run, study, tmp_path, name):
    from gensim.models import KeyedVectors

    workspace = run(study)
    workspace.export("vectors", tmp_path / name, beta=0.5)
    keyed = KeyedVectors.load_word2vec_format(tmp_path / name, binary=name == "v.bin")
    stored = WordVectors.load(workspace.results("vectors", beta=0.5))
    assert keyed.index_to_key == stored.words
    np.testing.assert_array_equal(keyed.vectors, stored.values)


def test_exporting_several_models_tells_how_to_choose_one(run, cli, study, tmp_path):
    study["constraints"]["controls"] = ["shuffled"]
    workspace, path = run(study), tmp_path / "v.bin"
    with pytest.raises(InputError, match="has 3 models") as refusal:
        workspace.export("vectors", path)
    assert not path.exists()
    advice = shlex.split(re.search("as in (.*), or", str(refusal.value))[1])
    assert advice == ["--where", "region=all, shuffled", "--where", "beta=0.5"]
    cli("export", "vectors", path, *advice)
    assert path.exists()


def test_vectors_are_models_in_rsa(run, study):
    rsa = {"job": "rsa", "brain": "@rdm", "models": {"swe": "@vectors"}, "permutations": 20}
    workspace = run(study | {"rdm": {"job": "rdm", "patterns": "@patterns"}, "rsa": rsa})
    plain, pulled = workspace.table("rsa")["rho"]
    assert pulled > plain


def test_training_nothing_is_refused(run, study):
    with pytest.raises(InputError, match="nothing is trained"):
        run(study, "vectors.negative=0")


def test_version_1_of_jnnse(run, study):
    job = {"job": "jnnse", "text": "@vectors", "patterns": "@patterns", "dimensions": 6}
    result = run(study | {"jnnse": job}).results("jnnse").one()
    assert result.manifest["version"] == 1
    assert result.input("text").one().labels["beta"] == 0
    assert (result.read("vectors").min(), result.read("constrained").sum()) == (0, 12)
    assert result.metrics["objective"] == pytest.approx(9.052, rel=0.01)


def test_an_empty_region_is_reported_and_the_others_go_on(run, tmp_path):
    words = files.names("s", 10)
    (tmp_path / "text.txt").write_text(" ".join(np.random.default_rng(0).choice(words, 2000)))
    pairs = (f"{a}\t{b}\t{n}\n" for n, (a, b) in enumerate(combinations(words, 2)))
    (tmp_path / "pairs.tsv").write_text("".join(pairs))
    kept = {"patterns": "@patterns", "regions": "@atlas", "voxels": {"back": 1, "front": 9}}
    given = {"corpus": "@corpus", "constraints": "@constraints", "beta": [0, 1]}
    workspace = run(
        {
            "patterns": files.images(tmp_path / "data", files.responses()),
            "atlas": files.atlas(tmp_path),
            "corpus": {"job": "read.corpus", "files": str(tmp_path / "text.txt")},
            "pairs": {"job": "read.ratings", "file": str(tmp_path / "pairs.tsv")},
            "kept": {"job": "select.stability", **kept},
            "constraints": {"job": "constraints", "patterns": "@kept"},
            "swe": {"job": "swe", **given, **SMALL},
            "joint": {"job": "jnnse", "text": "@swe", "patterns": "@kept", "dimensions": 4},
            "scores": {"job": "wordsim", "vectors": "@swe", "ratings": {"pairs": "@pairs"}},
            "rdm": {"job": "rdm", "patterns": "@patterns"},
            "rsa": {"job": "rsa", "brain": "@rdm", "models": {"joint": "@joint"}},
            "encode": {"job": "encode", "patterns": "@patterns", "features": "@joint"},
        }
    )
    assert set(workspace.table("constraints")["region"]) == {"front"}
    scores = workspace.table("scores")
    assert scores[["region", "n_pairs"]].to_numpy().tolist() == [["front", 45]] * 2
    lacking = workspace.table("rsa").set_index("model")["rho"].isna().to_dict()
    assert lacking == {"joint[region=back]": True, "joint[region=front]": False}
    assert workspace.table("encode")["model"].tolist() == ["features[region=front]"]
    for step in ("constraints", "swe", "joint", "scores", "rsa", "encode"):
        assert "empty region" in files.notes(workspace, step)
    with pytest.raises(InputError, match="region is empty"):
        WordVectors.load(workspace.results("swe", region="back"))


def test_each_beta_is_a_model_for_encode(run, study):
    encode = {"job": "encode", "patterns": "@patterns", "permutations": 0}
    steps = {
        "plain": {"job": "swe", "corpus": "@corpus", **SMALL},
        "both": encode | {"features": "@vectors"},
        "one": encode | {"features": "@plain"},
    }
    workspace = run(study | steps)
    both = workspace.open("both")["r"]
    assert both.model.values.tolist() == ["features[beta=0.0]", "features[beta=0.5]"]
    np.testing.assert_allclose(both[:, 0], workspace.open("one")["r"][:, 0], atol=1e-6)
