"""A workspace behaves alike on a disk and on S3, with SQLite and with PostgreSQL."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from clusters.rig import MEAN
from voxlex import RunError, Workspace
from voxlex.runner import run_study
from voxlex.study import load_study
from voxlex_catalog import summaries
from voxlex_catalog.errors import DamagedError, WorkspaceError
from voxlex_catalog.storage import result_folder


def test_run_reuse_read_and_ask(ws, toy, cli, tmp_path, dummy_secrets):
    toy["mean"]["label"] = "50% 'ü' \"; --"
    assert ws.go(toy).computed == 7
    assert ws.go(toy, "scaled.factor=3").reused == 3
    ws.name("tripled")
    assert ws.open("scaled").value.sel(subject="02", voxel=2) == 12
    assert ws.table("previous:mean")["mean"].item() == pytest.approx(MEAN)
    assert ws.metrics("read").voxels.tolist() == [5, 5, 5]
    sql = "select step, label, n, mean, p from means where label like '50%' order by mean"
    row = {"step": "mean", "label": toy["mean"]["label"], "n": 3, "p": None}
    means = [row | {"mean": pytest.approx(MEAN * factor)} for factor in (1, 1.5)]
    assert cli("query", sql, "--json") == means
    assert cli("query", "select sum(files) as n from units", "--json")[0]["n"] > 11
    commands = ["ls", "ls --runs", "show scaled", "show mean", "usage", "usage --by subject"]
    commands += ["status tripled", "lineage mean", "diff previous tripled", "gc"]
    commands += [f"depends {tmp_path}/data/01.txt"]
    printed = [str(cli(*words.split(), "--json")) for words in commands]
    cli("report", tmp_path / "report.html")
    printed += [(tmp_path / "report.html").read_text(), repr(ws)]
    for folder in ("runs", "results"):
        records = (entry.path for entry in ws.storage.walk(folder) if ".zarr" not in entry.path)
        printed += [ws.storage.read(path).decode() for path in records]
    assert not [secret for secret in dummy_secrets if secret in "".join(printed)]
    for sql in (
        "delete from units",
        "drop view means",
        "select 1; delete from units",
        "with gone as (delete from units returning key) select * from gone",
        "create table mine as select 1",
    ):
        with pytest.raises(WorkspaceError, match="cannot write"):
            ws.query(sql)
    assert len(ws.query("select * from units")) == 11


def test_a_large_steps_kept_summary_is_the_one_made_on_demand(ws, toy, cli, tmp_path, monkeypatch):
    (tmp_path / "data/01.txt").write_text("1 1")
    ws.go(toy)
    monkeypatch.setattr(summaries, "LARGE", 3)
    kept = ws.go(toy).run_id
    assert set(ws.query("select run_id from steps where summary is not null").run_id) == {kept}
    fresh, shown = (cli("show", f"{run}:read", "--json") for run in ("previous", "latest"))
    assert [shown["metrics"][0][name] for name in ("metric", "min", "max")] == ["voxels", 1, 5]
    assert [(row["warning"], row["count"]) for row in shown["warnings"]] == [("last newline", 1)]
    assert (fresh["metrics"], fresh["warnings"]) == (shown["metrics"], shown["warnings"])


def test_failure_damage_and_garbage(ws, toy, tmp_path):
    (tmp_path / "data/03.txt").write_text("1 x\n")
    with pytest.raises(RunError):
        ws.go(toy, "scaled.factor=3")
    assert [failure.subject for failure in ws.handle().status().failures] == ["03"]
    toy["read"]["exclude"] = {"03": "moved"}
    ws.go(toy)
    assert ws.query("select reason from exclusions").reason.tolist() == ["moved"]

    result = ws.results("scaled", subject="01").one()
    ws.storage.remove(f"{result.folder}/value/c.1")
    with pytest.raises(DamagedError):
        ws.open("scaled").load()
    assert [item.path for item in ws.verify().damaged] == [result_folder(result.key)]
    assert ws.go(toy).computed == 1

    left_over = f"{ws.storage.draft(result.key, '0' * 8)}/{'0' * 8}.zarr/chunk"
    ws.storage.write(left_over, b"1")
    sorts = [item.sort for item in ws.gc(delete=True).items]
    assert (sorts.count("results"), sorts.count("unfinished results")) == (2, 1)
    assert not ws.storage.exists(left_over)
    assert not ws.storage.names("damaged")
    assert len(ws.query("select * from units")) == ws.verify().results == 5


@pytest.mark.parametrize("ws", ["disk-sqlite", "disk-postgres"], indirect=True)
def test_many_readers_index_a_run_once(ws, toy, client):
    # Unlike `Workspace.run`, this leaves the index behind.
    run_study(load_study({"steps": toy}), ws.storage, lambda: nullcontext(client), progress=False)
    with ThreadPoolExecutor(6) as pool:
        counts = pool.map(lambda _: len(Workspace().query("select * from run_units")), range(6))
        assert list(counts) == [7] * 6


@pytest.mark.parametrize("ws", ["disk-postgres"], indirect=True)
def test_a_labs_workspaces_share_a_catalog_and_keep_apart(ws, toy, client, tmp_path):
    other = Workspace(tmp_path / "other")
    ws.go(toy)
    other.run({"steps": toy}, client=client, progress=False)
    ws.go(toy, "scaled.factor=3")
    assert ws.query("select count(distinct workspace) as n from runs").n.item() == 2
    assert len(ws.gc(delete=True).items) == 5
    assert ws.verify().ok
    assert other.table("mean")["mean"].item() == pytest.approx(MEAN)
    assert len(other.metrics("scaled")) == 3
    os.rename(tmp_path / "other", tmp_path / "moved")  # noqa: PTH104
    assert Workspace(tmp_path / "moved").table("mean").n.item() == 3


def test_a_refused_password_is_not_repeated(postgres, run, toy, cli, monkeypatch):
    run(toy)
    monkeypatch.setenv("VOXLEX_CATALOG", postgres().replace("dummy", "wrong"))
    message = cli("ls", status=1)
    assert "password authentication failed" in message
    assert "secret" not in message


@pytest.mark.parametrize("ws", ["s3-postgres"], indirect=True)
def test_workers_bring_their_own_credentials(ws, rig, study):
    scheduler = rig.scheduler()
    rig.worker(scheduler)
    assert ws.submit(study, cluster=scheduler.address).wait().computed == 7
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)
