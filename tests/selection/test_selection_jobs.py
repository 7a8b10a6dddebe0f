import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from patterns import files
from voxlex.problems import InputError
from voxlex_jobs.patterns import load
from voxlex_jobs.selection import jobs
from voxlex_jobs.selection.access import open_subject
from voxlex_jobs.selection.kind import SELECTION
from voxlex_jobs.selection.scores import activity, information, stability


def select(job="stability", **parameters):
    return {"job": f"select.{job}", "patterns": "@patterns", **parameters}


def top(score, count, among=range(120)):
    return sorted(sorted(among, key=lambda voxel: -score[voxel])[:count])


def chosen(workspace, step, region="all"):
    selected = workspace.open(step).selected.sel(subject="01", region=region)
    return selected.voxel.values[selected.values].tolist()


@pytest.fixture
def brain(tmp_path):
    return {
        "patterns": files.images(tmp_path / "data", files.responses()),
        "atlas": files.atlas(tmp_path),
    }


def test_each_job_is_pinned_to_its_version(run, brain):
    steps = {job: select(job, voxels=4) for job in ("stability", "activity", "information")}
    workspace = run(brain | steps)
    found = {
        job: (chosen(workspace, job), round(float(workspace.open(job).score.max()), 3))
        for job in steps
    }
    versions = jobs.SelectStability.version, jobs.SelectActivity.version
    assert (*versions, jobs.SelectInformation.version) == (1, 1, 1)
    assert found == {
        "stability": ([60, 78, 91, 118], 0.682),
        "activity": ([33, 35, 59, 74], 2.679),
        "information": ([60, 78, 91, 118], 0.743),
    }
    dataset = workspace.open("stability")
    assert dataset.score.dims == ("subject", "voxel")
    assert dataset.selected.dims == ("subject", "region", "voxel")
    assert dataset.attrs["space"] == "MNI" and {"i", "j", "k"} <= set(dataset.coords)


def test_the_whole_brain_is_counted_by_region_beside_each_regions_own(run, brain):
    step = select(regions="@atlas", voxels={"front": 5, "all": 30})
    workspace = run(brain | {"both": step, "each": select(regions="@atlas", voxels=7)})
    score = stability(files.responses())
    assert chosen(workspace, "both") == top(score, 30)
    assert chosen(workspace, "both", "front") == top(score, 5, range(40, 100))
    assert chosen(workspace, "each", "back") == top(score, 7, range(40))

    table = workspace.table("both").set_index(["region", "lies_in"])
    counts = np.histogram(top(score, 30), [0, 40, 100, 120])[0]
    assert table.loc["all", "voxels"].to_dict() == dict(
        zip(["back", "front", "(no region)"], counts, strict=True)
    )
    assert table.loc["all", "share"].sum() == pytest.approx(1)
    listed = workspace.table("both", "voxels")
    assert len(listed) == 35 and (listed.x == 3 * listed.i).all()


def test_a_chain_inherits_regions_and_is_applied_again_whole(run, brain):
    workspace = run(
        brain
        | {
            "active": select("activity", regions="@atlas", voxels=20),
            "informative": select("information", patterns="@active", voxels=6),
        }
    )

    def chain(response):
        return top(information(response), 6, top(activity(response), 20, range(40, 100)))

    response = files.responses()
    assert chosen(workspace, "informative", "front") == chain(response)
    folds = open_subject(workspace.results("informative")).reselect([0, 0, 1, 1])["front"]
    assert [kept.tolist() for kept in folds] == [chain(response[2:]), chain(response[:2])]


def test_blocks_change_no_score_and_bad_voxels_are_never_selected(run, tmp_path, monkeypatch):
    monkeypatch.setattr(load, "BLOCK_BYTES", 4 * 40 * 25)
    response = files.responses()
    response[1, 2], response[:, :, 0], response[0, 0, 1] = np.nan, 5, np.nan
    workspace = run({"patterns": files.tables(tmp_path / "data", response), "kept": select()})
    dataset = workspace.open("kept").sel(subject="01", voxel=files.names("v", 120))
    np.testing.assert_array_equal(dataset.score[2:], stability(response[:, :, 2:]))
    assert dataset.score[:2].isnull().all()
    assert dataset.selected.values.tolist() == [[False] * 2 + [True] * 118]
    notes = files.notes(workspace, "kept")
    assert "Left out 2 of 120" in notes and "lack s2" in notes and "only 118" in notes


def test_flipping_the_images_selects_the_same_places(run, brain, tmp_path):
    steps = brain | {"kept": select(regions="@atlas", voxels=5)}
    columns = ["region", "x", "y", "z", "score"]
    before = run(steps).table("kept", "voxels")[columns]
    steps["patterns"] = files.images(
        tmp_path / "flipped", files.responses(), change=lambda image, _: files.flipped(image)
    )
    after = run(steps).table("kept", "voxels")[columns]
    pd.testing.assert_frame_equal(
        *(t.sort_values("score", ignore_index=True) for t in (before, after))
    )


def test_whole_regions_need_no_repeats(run, tmp_path):
    steps = {"patterns": files.images(tmp_path / "data", files.responses(runs=1))}
    steps |= {"atlas": files.atlas(tmp_path), "kept": select(regions="@atlas", voxels="all")}
    assert chosen(run(steps), "kept", "back") == list(range(40))


@pytest.mark.parametrize(
    ("runs", "space", "step", "message"),
    [
        (1, "MNI", select(), "has one run"),
        (1, "MNI", select("information"), "has one run"),
        (3, "MNI", select(voxels=0), "whole number above 0"),
        (3, "MNI", select(regions="@atlas", voxels={"frnt": 5}), "Did you mean 'front'"),
        (3, "T1w", select(regions="@atlas"), "template space"),
    ],
)
def test_bad_requests_are_refused_before_any_work(run, tmp_path, runs, space, step, message):
    patterns = files.images(tmp_path / "data", files.responses(runs=runs), space=space)
    with pytest.raises(InputError, match=message):
        run({"patterns": patterns, "atlas": files.atlas(tmp_path), "kept": step})
    assert not list((tmp_path / "workspace").rglob("zarr.json"))


def test_figures_and_images(run, brain, tmp_path):
    step = select(regions="@atlas", voxels={"all": 9, "back": 3})
    results = run(brain | {"kept": step}).results("kept")
    assert len(list(SELECTION.figures(results))) == 3
    (out := tmp_path / "out").mkdir()
    SELECTION.exports()[".nii"](results, out / "kept.nii")
    assert nib.load(out / "kept.nii").get_fdata().sum(axis=(0, 1, 2)).tolist() == [9, 3]


def test_haxby_matches_the_stability_of_nilearns_betas(run, shared):
    dataset = run(shared / "studies/haxby.toml").open("stable").sel(subject="1", region="all")
    ours = dataset[["score", "selected"]].to_dataframe().set_index(["i", "j", "k"])
    expected = pd.read_csv(shared / "studies/expected/haxby_voxels.tsv", sep="\t")
    both = expected.join(ours, on=["i", "j", "k"])
    np.testing.assert_allclose(both.score, both.stability, atol=0.002)
    assert both.selected.sum() == 100 and both.nlargest(100, "stability").selected.sum() >= 99
