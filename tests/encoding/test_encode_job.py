import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from patterns import files
from voxlex.problems import InputError
from voxlex_jobs.encoding import job
from voxlex_jobs.encoding.kind import ENCODING
from voxlex_jobs.encoding.pairs import leave_two_out, stimulus_pairs
from voxlex_jobs.encoding.ridge import held_out_correlation, scaled, splits
from voxlex_jobs.encoding.whitening import whiten, whitener
from voxlex_jobs.patterns import load
from voxlex_jobs.selection.scores import stability

FEATURES = np.random.default_rng(5).normal(size=(18, 3))


def planted(seed=0):
    """Noise, and in the first 40 voxels a linear function of the features."""
    rng = np.random.default_rng(seed)
    response = rng.normal(size=(3, 18, 120))
    response[:, :, :40] += FEATURES @ rng.normal(size=(3, 40)) * 0.2
    return response.astype(np.float32)


def features(path, values=FEATURES):
    table = pd.DataFrame(values, files.names("s", len(values)), files.names("f", values.shape[1]))
    table[::-1].to_csv(path, sep="\t", index_label="stimulus", na_rep="n/a")
    return {"job": "read.features", "file": str(path)}


def encode(**parameters):
    step = {"job": "encode", "patterns": "@patterns", "features": "@features", "permutations": 99}
    return step | parameters


@pytest.fixture
def study(tmp_path):
    return {
        "patterns": files.images(tmp_path / "data", planted()),
        "features": features(tmp_path / "features.tsv"),
    }


def test_the_job_equals_the_plain_functions_and_is_pinned(run, study, monkeypatch):
    monkeypatch.setattr(load, "BLOCK_BYTES", 4 * 54 * 50)
    workspace = run(study | {"encode": encode()})
    row, r = workspace.table("encode").iloc[0], workspace.open("encode").r.values[0, 0]
    x, y = scaled(FEATURES), whiten(planted(), whitener(planted())).mean(axis=0, dtype=float)
    assert row.accuracy == leave_two_out(x, y)
    np.testing.assert_allclose(r, held_out_correlation(splits(x, repeats=4), y), atol=1e-4)
    assert job.Encode.version == 2
    assert [row.accuracy, row.p, row.penalty, row.mean_r] == pytest.approx(
        [0.9412, 0.01, 10, 0.1146], abs=1e-4
    )
    assert len(list(ENCODING.figures(workspace.results("encode")))) == 2


def test_mitchells_procedure_serves_one_run_or_on_request(run, study, tmp_path):
    steps = {
        "single": files.images(tmp_path / "single", planted()[:1]),
        "one_run": encode(patterns="@single"),
        "one_penalty": encode(penalties=[1.0], whiten=False),
        "asked": encode(whiten=False),
    }
    workspace = run(study | steps)
    x, y = scaled(FEATURES), planted().mean(axis=0, dtype=float)
    for name, accuracy in {
        "one_run": leave_two_out(x, planted()[0]),
        "one_penalty": leave_two_out(x, y, penalties=[1.0]),
        "asked": leave_two_out(x, y),
    }.items():
        assert workspace.table(name).accuracy[0] == accuracy
        assert not workspace.metrics(name).whitened[0]
    row = workspace.table("asked").iloc[0]
    assert [row.accuracy, row.mean_r] == pytest.approx([0.9608, 0.1265], abs=1e-4)
    assert "set whiten = true" in files.notes(workspace, "one_penalty")


def test_voxels_are_selected_without_the_held_out_pair(run, study, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "PAIRS_PER_TASK", 60)
    kept = {"job": "select.stability", "patterns": "@patterns", "regions": "@atlas", "voxels": 12}
    steps = {
        "atlas": files.atlas(tmp_path),
        "kept": kept,
        "encode": encode(patterns="@kept", standardize="voxel"),
    }
    table = run(study | steps).table("encode").set_index("region")
    response = whiten(planted(), whitener(planted()))[:, :, :40]
    voxels = [
        np.argsort(-stability(np.delete(response, pair, axis=1)))[:12]
        for pair in stimulus_pairs(18)
    ]
    y = zscore(response.mean(axis=0, dtype=float))
    assert table.accuracy["back"] == leave_two_out(scaled(FEATURES), y, voxels=voxels)
    assert table.p["back"] <= 0.02 and table.p["front"] > 0.05


def test_models_are_compared_on_the_stimuli_that_all_cover(run, study, tmp_path):
    partial = FEATURES[:16].copy()
    partial[3, 1] = np.nan
    step = encode(features={"full": "@features", "part": "@part"}, permutations=0)
    workspace = run(study | {"part": features(tmp_path / "part.tsv", partial), "encode": step})
    table = workspace.table("encode")
    assert table.n_stimuli.tolist() == [15, 15] and table.accuracy.nunique() == 1
    assert table.p.isna().all() and "s3, s16, s17" in files.notes(workspace, "encode")


def test_subjects_share_their_permutations_for_a_test_of_the_mean(run, study, tmp_path):
    for subject in (1, 2):
        study["patterns"] = files.tables(tmp_path / "tables", planted(subject), f"0{subject}")
    workspace = run(study | {"encode": encode()})
    null = workspace.open("encode").null.mean("subject").values.ravel()
    summary = workspace.table("encode", "summary").iloc[0]
    assert (summary.accuracy, summary.p) == (null[0], np.mean(null >= null[0]))


def test_noise_that_blocks_share_is_not_taken_for_signal(run, tmp_path):
    rng, category = np.random.default_rng(0), np.arange(18) // 6
    noise = rng.normal(size=(3, 3, 120))[:, category] + rng.normal(size=(3, 18, 120))
    steps = {
        "patterns": files.images(tmp_path / "data", noise),
        "features": features(tmp_path / "features.tsv", FEATURES + 3 * np.eye(3)[category]),
        "category": features(tmp_path / "category.tsv", np.eye(3)[category]),
    }
    steps |= {
        "kept": {"job": "select.stability", "patterns": "@patterns", "voxels": 30},
        "default": encode(),
        "selected": encode(patterns="@kept"),
        "fixed": encode(penalties=[1.0]),
        "plain": encode(whiten=False),
        "within": encode(whiten=False, blocks="@category"),
    }
    workspace = run(steps)
    names = ("default", "selected", "fixed", "within", "plain")
    p = {name: workspace.table(name).p[0] for name in names}
    assert p.pop("plain") == 0.01 and min(p.values()) > 0.05
    assert workspace.metrics("default").whitened[0]


def test_whitening_keeps_signal_and_missing_rows(run, study, tmp_path):
    response = planted()
    response[1, 4] = np.nan
    study["patterns"] = files.images(tmp_path / "gap", response)
    workspace = run(study | {"encode": encode()})
    assert workspace.table("encode").accuracy[0] > 0.85 and workspace.metrics("encode").whitened[0]


def test_features_of_other_stimuli_are_refused(run, study, tmp_path):
    study["features"] = features(tmp_path / "few.tsv", FEATURES[:4])
    with pytest.raises(InputError, match=r"4 stimuli with features.*lacks s4, s5"):
        run(study | {"encode": encode()})


def test_real_brains_are_predicted_from_verbs(run, shared):
    folder = shared / "data/mitchell2008"
    steps = {
        "patterns": {"job": "read.patterns", "files": f"{folder}/patterns/sub-P1_*"},
        "features": {"job": "read.features", "file": f"{folder}/verbs25.tsv"},
    }
    row = run(steps | {"encode": encode()}).table("encode").iloc[0]
    assert row.n_pairs == 1770 and row.accuracy == pytest.approx(0.723, abs=0.002) and row.p == 0.01
