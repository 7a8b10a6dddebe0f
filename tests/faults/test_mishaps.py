"""A full disk, two runs at once, and inputs that change."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import toys
from numcodecs import Blosc

from clusters.rig import MEAN, contents, until, write_toml
from conftest import need
from voxlex import RunError, Workspace, batches
from voxlex.clusters import helpers
from voxlex.work import Work


@pytest.fixture
def small_disk(tmp_path):
    """A disk of 1 MB, and a way to resize it."""
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk]
    need(shutil.which("mount") and not subprocess.call(mount), "the right to mount a tmpfs")
    yield (
        disk,
        lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True),
    )
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_and_damages_nothing(small_disk, gated, gate, cli):
    disk, resize = small_disk
    gate.set("open")
    words = ("run", gated, "-w", disk, "--set", "held.ballast=600000", "--json")
    stopped = cli(*words, status=1)
    assert "disk is full" in stopped["reason"]
    assert Workspace(disk).verify(repair=False).ok
    resize("10m")
    resumed = cli(*words)
    assert resumed["reused"] >= stopped["computed"] > 0
    assert Workspace(disk).table("mean")["mean"].item() == pytest.approx(MEAN)


def test_gc_works_on_a_disk_with_no_byte_left(small_disk, study, cli):
    disk, _ = small_disk
    for factor in (2, 3):
        cli("run", study, "-w", disk, "--set", f"scaled.factor={factor}")
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    assert "No space" in cli("run", study, "-w", disk, status=1)
    assert "Freed" in cli("gc", "--delete", "-w", disk)
    assert Workspace(disk).verify(repair=False).results == 7


def test_two_runs_at_once_agree_with_one(rig, gated, gate, ws, client, tmp_path):
    processes = [rig.voxlex("run", gated, "--threads", 3, "--json") for _ in range(2)]
    until(lambda: len(gate.arrivals()) == 6, "both runs to compute the same units")
    gate.set("open")
    assert [rig.finish(process)["state"] for process in processes] == ["finished"] * 2
    calm = Workspace(tmp_path / "calm")
    calm.run(gated, client=client, progress=False)
    assert contents(ws) == contents(calm)
    assert len(ws.query("select * from units")) == 10
    assert not ws.storage.names("drafts")


def keeping_its_time(file):
    before = file.stat()
    file.write_text(file.read_text().replace("4", "5"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.write_text("1 1\n"), "changed during the run"),
        (lambda file: file.write_text("1 x\n"), "changed during the run"),
        (keeping_its_time, "changed during the run"),
        (lambda file: file.unlink(), "cannot be read"),
        (lambda file: file.chmod(0o600), None),
    ],
    ids=["rewritten", "spoilt", "same size and time", "deleted", "only its mode"],
)
def test_an_input_that_changes_during_a_run(run, toy, gate, tmp_path, change, message):
    file = tmp_path / "data/02.txt"
    original = file.read_text()
    toy["read"] |= {"job": "toy.slow_read", "folder": str(gate.folder)}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, toy)
        gate.wait()
        change(file)
        gate.set("open")
    if message:
        with pytest.raises(RunError, match=f"subject 02: .*02.txt {message}"):
            running.result()
        file.write_text(original)
    else:
        running.result()
    assert run(toy).table("mean")["mean"].item() == pytest.approx(MEAN)


def test_a_draft_that_loses_a_chunk_is_not_published(run, toy, ws, monkeypatch):
    scale = toys.Scale.scale

    def scale_and_lose(self, scaled, block):
        scale(self, scaled, block)
        scaled.store.storage.remove(f"{scaled.store.folder}/value/c.0")

    scale_and_lose.__name__ = "scale"
    monkeypatch.setattr(toys.Scale, "scale", scale_and_lose)
    with pytest.raises(RunError, match=r"c\.0 was lost before its result was complete"):
        run(toy)
    assert ws.verify().ok


@pytest.mark.parametrize("most_calls", [2, 100], ids=["handed back", "whole"])
def test_batches_change_no_result_and_hide_no_failure(
    toy, client, tmp_path, monkeypatch, most_calls
):
    for subject in range(4, 41):
        (tmp_path / f"data/{subject:02}.txt").write_text(f"1 {subject}\n2 3\n3 5\n")
    (tmp_path / "data/30.txt").write_text("1 x\n")
    del toy["mean"]
    study, found, batched = write_toml(tmp_path / "study.toml", toy), [], []
    run = Work.run
    monkeypatch.setattr(Work, "run", lambda work, *args: batched.append(1) or run(work, *args))
    monkeypatch.setattr(batches, "MOST_CALLS", most_calls)
    for brief in (0, 1000):
        assert not batched
        monkeypatch.setattr("voxlex.driver.BRIEF_SECONDS", brief)
        ws = Workspace(tmp_path / str(brief))
        with pytest.raises(RunError, match=r"78 computed.* 1 failed, 1 not tried"):
            ws.run(study, client=client, progress=False)
        with pytest.warns(UserWarning, match="subject 30"):
            found.append([(r.key, r.manifest["checksums"]) for r in ws.results("scaled")])
    assert batched
    assert found[0] == found[1]


def test_a_helper_changes_no_result_and_may_die(run, toy, client, tmp_path):
    calm = Workspace(tmp_path / "calm")
    calm.run({"steps": toy}, client=client, progress=False)
    pool = helpers.Helpers()
    pool.grow(1)
    try:
        pid = until(lambda: (found := helpers.delegate(os.getpid)) != os.getpid() and found)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("voxlex.driver.BRIEF_SECONDS", 1000)
            patch.setattr("voxlex.driver.FEWEST_SENT", 1)
            patch.setattr("voxlex.driver.SENT_PER_THREAD", 0)
            patch.setattr(Work, "run", None)
            assert contents(run(toy)) == contents(calm)
        # Blosc's own threads would shuffle the blocks of a large chunk.
        chunk = np.random.default_rng(0).integers(100, size=1 << 22, dtype=np.int32)
        with ThreadPoolExecutor(1) as thread:
            here = thread.submit(Blosc().encode, chunk).result()
        assert helpers.delegate(Blosc().encode, chunk) == here
        assert helpers.delegate(os.getpid) == pid
    finally:
        pool.close()
    assert helpers.delegate(os.getpid) == os.getpid()
