"""Damage raises on reading, `verify` finds it, and the next run mends it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from clusters.rig import MEAN, contents
from voxlex_catalog.errors import DamagedError, WorkspaceError


def flip(file):
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


def store(ws, step, **labels):
    return Path(ws.storage.url, ws.results(step, **labels).one().folder)


HARMS = {
    "lost chunk": lambda store: (store / "value/c.1").unlink(),
    "flipped bit": lambda store: flip(store / "value/c.1"),
    "empty chunk": lambda store: (store / "value/c.1").write_bytes(b""),
    "swapped chunks": lambda store: shutil.copy(store / "value/c.0", store / "value/c.1"),
    "lost store": shutil.rmtree,
    "cut manifest": lambda store: (store.parent / "manifest.json").write_text('{"key'),
    "lost manifest": lambda store: (store.parent / "manifest.json").unlink(),
    "lost result": lambda store: shutil.rmtree(store.parent),
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_found_set_aside_and_computed_again(run, toy, cli, harm):
    ws = run(toy)
    before = contents(ws)
    assert "7 results" in cli("verify")
    HARMS[harm](store(ws, "scaled", subject="02"))
    with pytest.raises(DamagedError):
        ws.open("scaled").load()
    assert not cli("verify", "--dry-run", "--json", status=1)["set_aside"]
    assert "step scaled, subject 02" in cli("verify", status=1)
    assert cli("verify", "--json")["results"] == 6
    assert "set it aside" in cli("status")
    assert len(ws.query("select * from units")) == 6
    assert run(toy).last.computed == 1
    assert contents(ws) == before


def test_a_later_step_refuses_a_damaged_input(run, toy):
    flip(store(run({"read": toy["read"]}), "read", subject="02") / "value/c.0")
    with pytest.raises(WorkspaceError, match=r"subject 02: .*`voxlex verify`"):
        run(toy)


def test_an_edited_table_is_damage(run, toy):
    ws = run(toy)
    manifest = store(ws, "mean").parent / "manifest.json"
    manifest.write_text(manifest.read_text().replace("86.6", "96.6"))
    with pytest.raises(DamagedError):
        ws.table("mean")
    assert [item.cause for item in ws.verify().damaged] == ["its manifest has changed"]


def drop_table(file):
    with closing(sqlite3.connect(file)) as database:
        database.execute("drop table metrics")


@pytest.mark.parametrize(
    ("harm", "status"),
    [
        (Path.unlink, 0),
        (lambda file: file.write_bytes(b"not a database" * 100), 1),
        (lambda file: file.write_bytes(file.read_bytes()[:10000]), 1),
        (drop_table, 1),
    ],
    ids=["deleted", "overwritten", "cut short", "without a table"],
)
def test_the_catalog_is_rebuilt(run, toy, cli, harm, status):
    ws = run(toy)
    questions = [f"select * from {name} order by key" for name in ("units", "means", "metrics")]
    before = [ws.index().query(sql) for sql in questions]
    harm(Path(ws.index().engine.url.database))
    cli("verify", status=status)
    assert [ws.index().query(sql) for sql in questions] == before


def test_manifests_alone_rebuild_the_catalog(run, toy):
    ws = run(toy)
    Path(ws.index().engine.url.database).unlink()
    ws.storage.remove("runs")
    assert ws.verify().ok
    assert len(ws.query("select * from units")) == 7
    assert ws.query("select mean from means")["mean"].item() == pytest.approx(MEAN)
    assert run(toy).last.reused == 7


@pytest.mark.parametrize("record", ["plan.json", "events-*", "end.json"])
@pytest.mark.parametrize("content", ["{", '[{"a": 1}]'])
def test_a_damaged_run_record_costs_no_result(run, toy, cli, record, content):
    ws = run(toy)
    for file in Path(ws.storage.url).glob(f"runs/*/{record}"):
        file.write_text(content)
    assert "`voxlex verify`" in cli("gc", "--delete", status=1)
    assert "a record is damaged" in cli("verify", status=1)
    assert cli("verify", "--json")["results"] == 7
    if record != "plan.json":
        assert cli("status", "--json")["computed"] == 7
    assert run(toy).last.reused == 7
