from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from voxlex.problems import InputError
from voxlex_jobs.embeddings import inequalities, triplets
from voxlex_jobs.embeddings.categories import read_labelled_categories
from voxlex_jobs.rdm.distances import rdm


def by_pandas(pattern_files, categories_file):
    """Section 5.2 of Ruan et al., written out."""
    labels = pd.read_csv(categories_file, sep="\t", index_col=0)["label_word"]
    similarity = 0
    for path in pattern_files:
        z = pd.read_csv(path, sep="\t", index_col=0)
        z = (z - z.mean()) / z.std()
        similarity += pd.concat([z, z.groupby(labels).mean()]).T.corr()
    groups = [*(list(own.index) for _, own in labels.groupby(labels)), list(labels.unique())]
    return {
        (i, j, i, k) if similarity[i][j] > similarity[i][k] else (i, k, i, j)
        for group in groups
        for i in group
        for j, k in combinations([word for word in group if word != i], 2)
    }


def listed(workspace, region="all"):
    table = workspace.table("constraints", region=region)
    return list(table[["a", "b", "c", "d"]].itertuples(index=False, name=None))


def test_mitchells_nouns_give_the_papers_360_and_660(run, shared):
    folder = shared / "data/mitchell2008"
    job = {"job": "constraints", "patterns": "@p", "categories": str(folder / "stimuli.tsv")}
    files = str(folder / "patterns/sub-*_patterns.tsv.gz")
    found = listed(run({"p": {"job": "read.patterns", "files": files}, "constraints": job}))
    assert set(found) == by_pandas((folder / "patterns").glob("*.gz"), folder / "stimuli.tsv")
    labels = set(pd.read_csv(folder / "stimuli.tsv", sep="\t")["label_word"])
    assert (len(found), sum(row[0] in labels for row in found)) == (1020, 660)


def test_version_1_with_its_controls(run, steps, tmp_path):
    steps["constraints"]["controls"] = ["shuffled", "categories"]
    workspace = run(steps)
    assert {result.manifest["version"] for result in workspace.results("constraints")} == {1}
    real, shuffled = set(listed(workspace)), set(listed(workspace, "all, shuffled"))
    assert real == by_pandas(tmp_path.glob("sub-*"), tmp_path / "categories.tsv")
    assert 0 < len(real & shuffled) < len(real) == len(shuffled) == 39
    assert {(a, *sorted([b, d])) for a, b, _, d in real - shuffled} == {
        (a, *sorted([b, d])) for a, b, _, d in shuffled - real
    }
    category = pd.read_csv(tmp_path / "categories.tsv", sep="\t", index_col=0)["category"]
    blind = listed(workspace, "categories only")
    assert len(set(blind)) == 39
    assert all(a != b and category[a] == category[b] != category[d] for a, b, _, d in blind)
    words = workspace.open("constraints")["words"].sel(region="all")
    assert set(map(tuple, words.to_numpy())) == real


def test_all_triplets_and_agreement(run, steps):
    del steps["constraints"]["categories"]
    table = run(steps).table("constraints")
    assert len(table) == 3 * 220
    unanimous = run(steps, "constraints.min_agreement=1").table("constraints")
    pd.testing.assert_frame_equal(unanimous, table[table.agreement == 1].reset_index(drop=True))
    assert 0.15 < len(unanimous) / len(table) < 0.35  # three random subjects agree 1 time in 4


def test_each_region_of_a_selection_gets_the_order_of_its_rdm(run, tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(6, 40))
    for n in range(3):
        noisy = pd.DataFrame(truth + rng.normal(size=(6, 40)), index=list("abcdef"))
        noisy.add_prefix("v").to_csv(tmp_path / f"sub-1_run-{n}.csv", index_label="stimulus")
    workspace = run(
        {
            "patterns": {"job": "read.patterns", "files": str(tmp_path / "*.csv")},
            "stable": {"job": "select.stability", "patterns": "@patterns", "voxels": 10},
            "rdm": {"job": "rdm", "patterns": "@stable"},
            "constraints": {"job": "constraints", "patterns": "@stable"},
        }
    )
    distance = workspace.open("rdm")["distance"].squeeze().to_pandas()
    table = workspace.table("constraints")
    expected = [distance[row.a][row.d] - distance[row.a][row.b] for row in table.itertuples()]
    np.testing.assert_allclose(table["gap"], expected, atol=1e-6)


def test_a_missing_stimulus_counts_only_in_the_subjects_that_have_it():
    response = np.random.default_rng(0).normal(size=(2, 1, 4, 20))
    response[0, :, 3] = np.nan
    similarity = np.stack([triplets.brain_similarity(own) for own in response])
    np.testing.assert_allclose(similarity[1], 1 - rdm(response[1]))
    ordered, gap, agreement = triplets.orient(triplets.triplets_within([range(4)]), similarity)
    i, j, k = ordered[lone := (ordered == 3).any(axis=1)].T
    np.testing.assert_allclose(gap[lone], similarity[1, i, j] - similarity[1, i, k])
    assert (agreement[lone] == 1).all()


def test_inequality_files_come_back_as_they_went(run, steps, tmp_path):
    workspace = run(steps)
    before = listed(workspace)
    workspace.export("constraints", path := tmp_path / "rules.txt")
    assert path.read_text().splitlines() == [" ".join(row) for row in before]
    untidy = "\ufeff# A B C D\n\n" + path.read_text().replace(" ", " \t").rstrip()
    path.write_text(untidy, newline="\r\n")
    assert listed(run({"constraints": {"job": "constraints", "file": str(path)}})) == before


@pytest.mark.parametrize(
    ("text", "message"), [("a b c d\na b c\n", "line 2: found 3"), ("\n\n", "no inequality")]
)
def test_bad_inequality_files_are_refused(tmp_path, text, message):
    (tmp_path / "rules.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        inequalities.read_inequalities(tmp_path / "rules.txt")


def test_too_many_triplets_are_refused_before_any_is_made(run, steps, monkeypatch):
    monkeypatch.setattr(inequalities, "MAX_INEQUALITIES", 38)
    with pytest.raises(InputError, match="39 inequalities, and the limit is 38"):
        run(steps)


def test_categories_as_a_spreadsheet_saves_them(run, steps):
    before, path = listed(run(steps)), Path(steps["constraints"]["categories"])
    table = pd.read_csv(path, sep="\t").iloc[::-1, ::-1]
    table["stimulus"] = table["stimulus"].str.title()
    table.loc[table["label_word"].duplicated(), "label_word"] = ""
    table.loc[0, "category"] = table.loc[0, "category"].upper()
    table.columns = ["Label word", "Category", "Stimulus"]
    table.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert listed(run(steps)) == before


@pytest.mark.parametrize("rows", ["a,x,one\nb,x,two", "a,x,one\nb,y,one"])
def test_label_words_must_pair_off_with_categories(tmp_path, rows):
    (tmp_path / "c.csv").write_text(f"stimulus,category,label_word\n{rows}")
    with pytest.raises(InputError, match="label word"):
        read_labelled_categories(tmp_path / "c.csv", ["a", "b"])
