from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from voxlex.problems import InputError
from voxlex_jobs.attributes import jobs
from voxlex_jobs.attributes.choice import learn_attributes
from voxlex_jobs.attributes.planted import Planted, wrong_cells

SMALL = Planted(3, stimuli=24, runs=6, voxels=30, explainable=0.45, density=0.4)
NAMES = [f"s{n:02}" for n in range(24)]


def read(folder, responses, subject="01"):
    for run, values in enumerate(responses, 1):
        frame = pd.DataFrame(values, pd.Index(NAMES, name="stimulus")).add_prefix("v").dropna()
        frame.to_csv(folder / f"sub-{subject}_run-{run}.csv")
    return {"patterns": {"job": "read.patterns", "files": f"{folder}/sub-*.csv"}}


def learn(job="vbem", patterns="@patterns", **options):
    return {"context": {"job": f"attributes.{job}", "patterns": patterns, "folds": 3, **options}}


def cells(table):
    return table.pivot(index="object", columns="attribute", values="present").to_numpy(bool)


def test_two_subjects_to_their_lattices(run, cli, tmp_path):
    context, responses = SMALL.draw(0)
    responses[:3, 5] = np.nan
    read(tmp_path, replace(SMALL, attributes=2).draw(1)[1], "02")
    lattices = {
        "lattice": {"job": "lattice", "context": "@context"},
        "two": {"job": "lattice", "context": "@context", "attributes": 2},
    }
    workspace = run(read(tmp_path, responses) | learn(attributes=[2, 3, 4]) | lattices)
    table = workspace.table("context")
    assert list(table) == ["subject", "region", "object", "attribute", "present"]
    assert wrong_cells(context, cells(table[table["subject"] == "01"])) == 0
    assert workspace.metrics("context")["attributes"].tolist() == [3, 2]
    assert workspace.metrics("two")["concepts"].tolist() == [4, 4]
    assert workspace.open("lattice")["intent"].sum(
        ("concept", "attribute", "region")
    ).values.tolist() == [12, 4]

    stored = workspace.open("context").sel(subject="01", region="all")
    plain = learn_attributes(responses.astype(np.float32), [2, 3, 4], folds=3)
    np.testing.assert_allclose(stored["score"].sel(count=3), plain.scores[3], rtol=1e-4)
    np.testing.assert_allclose(
        stored["features"].sel(count=3)[:3], plain.fits[3].features, rtol=1e-3
    )
    assert stored["probability"].sel(count=2).notnull().all("object").values.tolist() == [
        1,
        1,
        0,
        0,
    ]
    cli("export", "context", tmp_path / "out/c.cxt")
    assert (tmp_path / "out/c_sub-02_region-all.cxt").read_text().startswith("B\n\n24\n2\n")
    cli("export", "context", tmp_path / "out/c.png")


@pytest.mark.parametrize(
    ("job", "columns", "score"),
    [
        ("vbem", [13050082, 5925961, 3982609], 269.63),
        ("threshold", [5925961, 13050082, 13050082], 218.47),
        ("pca", [14640355, 1590281, 12436915], 186.18),
        ("nmf", [5925961, 13050082, 3983121], 255.68),
    ],
)
def test_pinned_output(run, tmp_path, job, columns, score):
    assert getattr(jobs, job.capitalize()).version == (2 if job == "vbem" else 1)
    workspace = run(read(tmp_path, SMALL.draw(0)[1]) | learn(job, attributes=3))
    found = cells(workspace.table("context"))
    assert (2 ** np.arange(24) @ found).tolist() == columns
    assert workspace.table("context", "attribute_counts")["score"].item() == pytest.approx(
        score, 1e-3
    )


def test_thresholds_use_every_voxel_by_default(run, tmp_path):
    workspace = run(read(tmp_path, SMALL.draw(0)[1][:1]) | learn("threshold"))
    assert cells(workspace.table("context")).sum(axis=0).tolist() == [12] * 30


def test_noise_gives_nothing_although_the_best_of_many_voxels_were_selected(run, cli, tmp_path):
    _, responses = replace(SMALL, explainable=0, voxels=1500, runs=4).draw(0)
    pd.DataFrame({"stimulus": NAMES, "rating": range(24)}).to_csv(tmp_path / "f.csv", index=False)
    steps = {
        "stable": {"job": "select.stability", "patterns": "@patterns", "voxels": 20},
        **learn(patterns="@stable", attributes=[1, 2], folds=4),
        "lattice": {"job": "lattice", "context": "@context"},
        "familiar": {"job": "read.ratings", "file": str(tmp_path / "f.csv")},
        "order": {"job": "order_test", "context": "@context", "familiarity": "@familiar"},
    }
    workspace = run(read(tmp_path, responses) | steps)
    assert workspace.table("context").empty
    assert "Nothing was found" in str(workspace.results("context").one().manifest["warnings"])
    assert workspace.metrics("lattice")[["concepts", "edges"]].to_numpy().tolist() == [[1, 0]]
    assert workspace.table("order")[["mu", "z", "p"]].isna().to_numpy().tolist() == [[True] * 3] * 2
    assert workspace.open("context")["present"].shape == (1, 1, 24, 0)
    cli("report", tmp_path / "report.html")

    # Had the folds kept the voxels chosen on all runs, they would have scored much higher.
    kept = workspace.open("stable")["selected"].to_numpy()[0, 0]
    leaky = learn_attributes(responses[..., kept], [1], folds=4).scores[1].mean()
    assert leaky > workspace.table("context", "attribute_counts")["score"][0] + 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one count"),
        ({"attributes": 0}, "from 1 to 64"),
        ({"attributes": [2, 10**9]}, "from 1 to 64"),
    ],
)
def test_refusals(run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(read(tmp_path, SMALL.draw(0)[1][:1]) | learn(**options))


def test_the_study_of_real_nouns(run, shared):
    workspace = run(shared / "studies/lattice.toml")
    order = workspace.table("order")
    assert order["k"].tolist() == [2, 3, 4, 5, 6, 7, 8]
    assert order["chosen"].sum() == 1 and (order["p"] < 0.01).all()
    assert len(workspace.table("lattice")) == workspace.metrics("lattice")["concepts"].item()


def test_nmf_takes_more_attributes_than_a_fold_has_patterns(run, tmp_path):
    responses = SMALL.draw(0)[1][:2]
    workspace = run(read(tmp_path, responses) | learn("nmf", attributes=26))
    assert cells(workspace.table("context")).shape == (24, 26)


def test_a_choice_of_counts_may_list_zero(run, tmp_path):
    steps = read(tmp_path, SMALL.draw(0)[1])
    run(steps | learn("pca", attributes=[1, 2]))
    assert run(steps | learn("pca", attributes=[0, 1, 2])).last.computed == 0
