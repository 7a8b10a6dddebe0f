"""Running computes only what is missing, and a failure costs only what depends on it."""

import gc
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import toys
import xarray as xr

from voxlex import InputError, RunError, Workspace
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.storage import Disk


def counts(summary):
    return summary.computed, summary.reused, summary.failed, summary.blocked


def test_a_second_run_computes_nothing(run, toy):
    ws = run(toy)
    assert counts(ws.last) == (7, 0, 0, 0)
    assert ws.table("mean")["mean"].item() == pytest.approx(2 * (15 + 40 + 75) / 3)
    assert counts(run(toy).last) == (0, 7, 0, 0)


def test_a_new_subject_costs_itself_and_the_group(run, toy, tmp_path):
    run(toy)
    (tmp_path / "data/04.txt").write_text("1 1\n")
    assert counts(run(toy).last) == (3, 6, 0, 0)


def test_a_changed_file_parameter_or_version_is_computed_again(run, toy, tmp_path, monkeypatch):
    run(toy)
    assert counts(run(toy, "scaled.factor=3").last) == (4, 3, 0, 0)
    assert counts(run(toy, "scaled.factor=2").last) == (0, 7, 0, 0)
    file = tmp_path / "data/01.txt"
    file.write_text(file.read_text().replace("5 5", "5 6"))
    assert counts(run(toy).last) == (3, 4, 0, 0)
    monkeypatch.setattr(toys.Mean, "version", 2)
    assert counts(run(toy).last) == (1, 6, 0, 0)


def test_step_names_and_folders_are_in_no_key_but_labels_are(run, toy, tmp_path):
    run(toy)
    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved [1]")
    renamed = {
        "second": {"job": "toy.scale", "numbers": "@first"},
        "first": {"job": "toy.read", "files": list(moved.iterdir())},
    }
    assert counts(run(renamed).last) == (0, 6, 0, 0)
    (moved / "01.txt").rename(moved / "1.txt")
    renamed["first"]["files"] = list(moved.iterdir())
    assert counts(run(renamed).last) == (2, 4, 0, 0)


def test_units_are_joined_by_label_and_the_rest_is_nan(run, toy):
    data = run(toy).open("read")
    assert data.value.dims == ("subject", "voxel")
    assert data.value.chunks
    assert list(data.subject) == ["01", "02", "03"]
    np.testing.assert_array_equal(data.i, np.arange(1, 8) * 10)
    np.testing.assert_array_equal(data.value.sel(subject="02"), [np.nan, 4, 6, 8, 10, 12, np.nan])
    assert data.value.isel(subject=2, voxel=slice(None, None, -2))[0] == 21


def test_a_store_is_plain_zarr(run, toy):
    ws = run(toy)
    result = ws.results("read", subject="02").one()
    plain = xr.open_zarr(f"{ws.storage.url}/{result.folder}", consolidated=False)
    xr.testing.assert_equal(plain, ws.open("read", subject="02").squeeze("subject", drop=True))


@pytest.mark.parametrize("content", ["", "1 x\n"], ids=["found by check", "found by compute"])
def test_one_broken_subject_lets_the_others_finish(run, toy, tmp_path, content):
    (tmp_path / "data/02.txt").write_text(content)
    with pytest.raises(RunError, match="subject 02") as raised:
        run(toy)
    assert counts(raised.value.summary) == (4, 0, 1, 2)
    ws = Workspace(tmp_path / "workspace")
    with pytest.warns(UserWarning, match="subject 02"):
        assert list(ws.open("scaled").subject) == ["01", "03"]
    with pytest.raises(WorkspaceError, match="no result"):
        ws.table("mean")

    toy["read"]["exclude"] = {"sub-02": "scanner fault"}
    assert counts(run(toy).last) == (1, 4, 0, 0)
    assert ws.table("mean").n.item() == 2
    assert ws.query("select subject, reason from exclusions").values.tolist() == [
        ["02", "scanner fault"]
    ]


def test_a_group_step_can_exclude_by_itself(run, toy):
    toy["mean"]["exclude"] = ["03"]
    assert run(toy).table("mean").n.item() == 2


def test_bad_input_is_refused_all_at_once_and_writes_nothing(run, toy, tmp_path):
    for subject in range(5):
        (tmp_path / f"data/b{subject}.txt").write_text("bad")
    toy["mean"]["lable"] = "x"
    with pytest.raises(InputError, match=r"(?s)bad file: 5 times.*b4.*Did you mean 'label'"):
        run(toy)
    assert not (tmp_path / "workspace").exists()


def test_repairs_reach_the_manifest(run, toy, tmp_path):
    (tmp_path / "data/01.txt").write_text("1 1")
    ws = run(toy)
    assert ws.results("read")[0].manifest["warnings"] == [
        ["last newline", "01.txt has no last newline."]
    ]
    assert ws.metrics("read").voxels.tolist() == [1, 5, 5]


def test_a_sweep_becomes_a_column_and_a_dimension(run, toy):
    toy["scaled"]["sweep"] = {"factor": [1, 10], "sign": ["plus", "minus"]}
    ws = run(toy)
    table = ws.table("mean")
    assert list(table)[:2] == ["factor", "sign"]
    np.testing.assert_allclose(table["mean"], np.array([1, -1, 10, -10]) * 130 / 3)
    assert ws.open("scaled").value.dims == ("factor", "sign", "subject", "voxel")
    assert len(ws.table("mean", factor=10)) == 2
    assert len(ws.query("select * from means")) == 4


def test_a_swept_table_opens_and_a_number_is_found_as_it_is_typed(run, toy):
    toy["scaled"]["sweep"] = {"factor": [1.0, 2.5]}
    ws = run(toy)
    assert ws.open("mean").factor.values.tolist() == [1, 2.5]
    for typed in (1, 1.0, "1", "1.0"):
        assert ws.table("mean", factor=typed).factor.tolist() == [1]


def test_a_sweep_is_kept_apart_from_a_result_of_its_name(run, toy, monkeypatch):
    table = pd.DataFrame({"factor": [7]})
    monkeypatch.setattr(toys.NUMBERS, "tables", lambda _: {"own": table})
    monkeypatch.setattr(toys.NUMBERS, "open", lambda r: r.dataset().rename(value="factor"))
    toy["scaled"]["sweep"] = {"factor": [7, 10]}
    ws = run(toy)
    assert ws.table("scaled").to_dict("list") == {"swept_factor": [7, 10], "factor": [7, 7]}
    assert ws.open("scaled").factor.sel(swept_factor=10).max() == 210


def test_numbered_labels_open_in_order(run, toy, tmp_path):
    toy["read"]["files"] = [tmp_path / f"data/0{subject}.txt" for subject in (2, 3, 1)]
    sums = run(toy).open("read").value.sum("voxel").to_series()
    assert list(sums.items()) == [("01", 15), ("02", 40), ("03", 75)]


def test_a_file_is_no_workspace(cli, tmp_path):
    (tmp_path / "workspace").write_text("")
    assert "it is a file" in cli("ls", status=1)


def test_results_do_not_depend_on_threads(toy, tmp_path):
    checksums = []
    for threads in (1, 3):
        ws = Workspace(tmp_path / str(threads))
        ws.run({"steps": toy}, threads=threads, progress=False)
        checksums.append([(r.key, r.manifest["checksums"]) for r in ws.results("scaled")])
    assert checksums[0] == checksums[1]


def test_a_draft_abandoned_at_the_last_moment_is_not_published(run, toy, tmp_path, monkeypatch):
    def publish(storage, key, attempt, manifest, publish=Disk.publish):
        storage.abandon(key, attempt)
        return publish(storage, key, attempt, manifest)

    monkeypatch.setattr(Disk, "publish", publish)
    with pytest.raises(RunError):
        run(toy)
    assert not list(tmp_path.glob("workspace/results/*/*"))


def test_a_run_gives_python_its_settings_back(run, toy):
    before = sys.getswitchinterval(), gc.get_threshold()
    gc.set_threshold(1234)
    try:
        run(toy)
        assert (sys.getswitchinterval(), gc.get_threshold()[0]) == (before[0], 1234)
    finally:
        gc.set_threshold(*before[1])
