"""The questions that docs/catalog.md promises an answer to."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest
import toys

from voxlex import InputError, Workspace
from voxlex_catalog.errors import WorkspaceError


def test_one_view_holds_every_setting_once(run, toy):
    run(toy)
    run(toy)
    ws = run(toy, "scaled.factor=3")
    found = ws.query("select step, n, mean, p from means where mean > 0 order by mean")
    assert found.step.tolist() == ["mean", "mean"]
    assert found["mean"].tolist() == [260 / 3, 130]
    assert found.p.isna().all()
    factors = ws.query("select distinct number from parameters where name = 'factor' order by 1")
    assert factors.number.tolist() == [2, 3]


@pytest.mark.parametrize(
    "sql",
    [
        "delete from units",
        "drop view means",
        "select 1; delete from units",
        "pragma user_version = 7",
        "attach '{}/new.db' as new",
        "vacuum into '{}/new.db'",
    ],
)
def test_a_query_cannot_write(run, toy, tmp_path, sql):
    ws = run(toy)
    with pytest.raises(WorkspaceError, match="cannot write"):
        ws.query(sql.format(tmp_path))
    assert len(ws.query("select * from units")) == 7
    assert not (tmp_path / "new.db").exists()


def test_lineage_ends_at_each_file_where_that_run_found_it(cli, run, toy, tmp_path):
    run(toy)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    run(toy, f"read.files={moved}/*")
    found = cli("lineage", "mean", "--json")
    assert {file["path"]: file["sha256"] for file in found["files"]} == {
        str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in moved.iterdir()
    }
    assert [unit["step"] for unit in found["units"]] == ["mean", *["scaled"] * 3, *["read"] * 3]
    assert found["packages"]["toys"] == "1.0"
    text = cli("lineage", "scaled", "--subject", "02")
    assert "02.txt" in text and "01.txt" not in text and "factor = 2" in text
    assert "numbers =" not in text and "files =" not in text


def test_a_bad_file_is_found_by_path_name_checksum_or_content(cli, run, toy, tmp_path):
    ws = run(toy)
    file = tmp_path / "data/02.txt"
    copy = shutil.copy(file, tmp_path / "copy")
    for given in (file, "02.txt", hashlib.sha256(file.read_bytes()).hexdigest()[:10], copy):
        found = ws.depends(given)
        assert found.step.tolist() == ["read", "scaled", "mean"]
        assert found.labels[0] == {"subject": "02"}
    assert "No result" in cli("depends", "2.txt")
    for folder in (tmp_path / "data", "data"):
        assert ws.depends(folder).step.tolist() == ["read"] * 3 + ["scaled"] * 3 + ["mean"]
    assert ws.depends("ata").empty


def test_a_file_that_was_moved_and_then_edited_is_still_found(run, toy, tmp_path):
    run(toy)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    for _ in range(2):
        ws = run(toy, f"read.files={moved}/*")
    (moved / "02.txt").write_text("1 1\n")
    assert ws.depends(moved / "02.txt").step.tolist() == ["read", "scaled", "mean"] * 3
    assert len(ws.query("select * from files")) == 6


def test_bytes_that_are_not_text_are_no_traceback(cli, run, toy, tmp_path):
    latin = os.fsdecode(b"donn\xe9es")
    folder = (tmp_path / "data").rename(tmp_path / latin)
    toy["read"]["files"] = list(folder.iterdir())
    for _ in range(2):
        ws = run(toy)
    assert len(ws.query("select * from files")) == 3
    assert len(ws.depends(f"{latin}/02.txt")) == 6
    for sql in (f"select '{latin}'", "select 1\0"):
        assert "not UTF-8" in cli("query", sql, status=1)
    assert "is text" in cli("name", latin, status=1)


def test_diff_names_the_cause_and_the_size(cli, run, toy, tmp_path):
    run(toy).name("first")
    assert "only one run" in cli("diff", status=1)
    ws = run(toy, "scaled.factor=3")
    read, scaled, mean = ws.diff("first", "latest")
    assert not read.reasons
    assert scaled.reasons == ["parameter factor: 2.0 → 3.0 (3 units)"]
    assert scaled.moved == {"value": 21}
    assert mean.moved == {"means.mean": pytest.approx(130 / 3)}
    assert [d.step for d in ws.diff("first:mean", "mean")] == ["mean", "scaled", "read"]
    (tmp_path / "data/01.txt").write_text("1 2\n")
    run(toy, "scaled.factor=3")
    assert "file 01.txt has other content" in cli("diff")
    for file in (tmp_path / "data").iterdir():
        file.write_text("1 3\n")
    toy["again"] = toy["mean"]
    run(toy)
    said = cli("diff")
    assert "3 files differ, for example: file 01.txt has other content" in said
    assert "only in run" in said.splitlines()[-1]


def test_check_says_why_a_step_would_be_computed_again(run, toy, tmp_path, monkeypatch):
    ws = run(toy)
    assert "Nothing to compute" in str(ws.check({"steps": toy}))
    (tmp_path / "data/04.txt").write_text("1 1\n")
    monkeypatch.setattr(toys.Scale, "version", 2)
    read, scaled, mean = ws.check({"steps": toy}).steps
    assert (read.to_compute, read.reasons) == (1, ["new subject"])
    assert scaled.reasons[0] == "version of toy.scale: 1 → 2 (3 units)"
    assert mean.reasons == ["input numbers: 3 → 4 results"]


def test_reproduce_notices_a_job_or_file_that_changed(cli, run, toy, tmp_path, monkeypatch):
    ws = run(toy)
    for step in toy:
        assert all(one.identical for one in ws.reproduce(step))
    monkeypatch.setattr(toys, "parse", lambda file, parse=toys.parse: parse(file) + [0, 0.5])  # noqa: RUF005
    assert "value moved by up to 0.5" in cli("reproduce", "read", status=1)
    (tmp_path / "data/01.txt").write_text("1 2\n")
    with pytest.raises(InputError, match="has changed"):
        ws.reproduce("read")


def test_usage_adds_up_the_manifests(run, toy):
    ws = run(toy, "scaled.pause=0.01")
    usage = ws.usage().set_index("step")
    manifests = [result.manifest for result in ws.results("scaled")]
    assert usage.bytes["scaled"] == sum(m["bytes"] for m in manifests)
    assert usage.seconds["scaled"] == pytest.approx(sum(m["seconds"] for m in manifests))
    assert set(ws.usage(by="subject").subject.dropna()) == {"01", "02", "03"}


def test_a_named_run_is_found_later(cli, run, toy):
    ws = run(toy)
    cli("name", "submitted")
    run(toy, "scaled.factor=3")
    assert ws.table("submitted:mean")["mean"][0] == pytest.approx(260 / 3)
    assert ws.table("mean")["mean"][0] == pytest.approx(130)
    assert "is called 'submitted'" in cli("name", "submitted", status=1)
    assert [row["name"] for row in cli("ls", "--runs", "--json")] == [None, "submitted"]


@pytest.mark.parametrize("cache", ["cache", "data/01.txt/unusable"])
def test_a_moved_read_only_workspace_opens_and_is_left_alone(
    run, toy, tmp_path, monkeypatch, cache
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
    run(toy)
    moved = (tmp_path / "workspace").rename(tmp_path / "elsewhere")
    (moved / "catalog.sqlite").unlink(missing_ok=True)
    moved.chmod(0o555)
    ws = Workspace(moved)
    assert ws.table("mean").n[0] == 3
    assert ws.open("scaled").value.max() == 42
    assert not (moved / "catalog.sqlite").exists()
    moved.chmod(0o755)


def test_show_and_ls_describe_a_step(cli, run, toy):
    assert "no workspace" in cli("ls", status=1)
    run(toy)
    assert [(row["step"], row["units"]) for row in cli("ls", "--json")] == [
        ("read", 3),
        ("scaled", 3),
        ("mean", 1),
    ]
    assert "sign = plus" in cli("show", "scaled")
    assert cli("show", "mean", "--json")["tables"]["means"][0]["n"] == 3
    assert "Did you mean 'scaled'" in cli("show", "scald", status=1)


def test_labels_stay_text_in_a_terminal_and_a_pipe(cli, run, toy):
    run(toy, 'mean.label="=1+1 \\u001b[2J"')
    assert "\x1b" not in cli("show", "mean")
    assert cli("query", "select label from means").startswith("label\n'=1+1")


def test_catalog_commands_load_none_of_the_array_stack(run, toy, tmp_path):
    run(toy)
    program = """if True:
        import sys
        from voxlex.cli.main import invoke
        for words in (["ls"], ["show", "mean"], ["query", "select 1"], ["lineage", "mean"]):
            assert invoke(words) == 0
        heavy = {"numpy", "pandas", "xarray", "zarr", "dask", "pydantic", "alembic"}
        assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
