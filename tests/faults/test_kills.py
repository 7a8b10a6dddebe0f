"""Whatever is killed, and whenever, the resumed study equals an undisturbed one."""

import os
import random
import signal

import pytest

from clusters.rig import MEAN, contents, is_gone, until, write_toml
from faults.soak import VICTIMS, Soak
from voxlex import Workspace


def test_kills_at_random_moments(rig, toy, client, tmp_path):
    for subject in range(4, 13):
        (tmp_path / f"data/{subject:02}.txt").write_text(f"1 {subject}\n2 3\n3 5\n")
    toy["scaled"]["pause"] = 0.15
    study = write_toml(tmp_path / "study.toml", toy)
    calm = Workspace(tmp_path / "calm")
    calm.run(study, client=client, progress=False)
    soak = Soak(rig, study, contents(calm), random.Random(0))
    for victim in VICTIMS:
        soak.strike(victim)
    soak.resume()
    assert set(soak.kills) == set(VICTIMS)


def test_a_submitted_run_outlives_any_number_of_its_drivers_workers(rig, gated, gate, ws):
    # Dask then gives up on a task at its second lost worker, and not its fourth.
    rig.env["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "1"
    scheduler = rig.scheduler()
    run = ws.submit(gated, cluster=scheduler.address)
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        worker = rig.worker(scheduler)
        until(lambda pid=worker.pid: pid in gate.pids())
        worker.send_signal(ending)
        until(lambda process=worker: is_gone(process))
        assert run.status().state == "running"
    gate.set("open")
    rig.worker(scheduler)
    assert run.wait().computed == 10
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)


def test_a_unit_that_kills_its_workers_fails_alone(rig, gated, gate, tmp_path):
    gate.set("open", "die-02")
    rig.env["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "0"
    file = write_toml(tmp_path / "local.toml", {"kind": "local", "processes": 1, "threads": 2})
    summary = rig.call("run", gated, "--cluster", file, "--json", status=1)
    assert (summary["computed"], summary["failed"], summary["blocked"]) == (7, 1, 2)
    (failure,) = summary["failures"]
    assert failure["subject"] == "02"
    assert "more memory" in failure["message"]


def test_ctrl_c_does_not_wait_for_a_task(rig, gated, gate, ws, cli):
    gate.set("deaf")
    words = ("run", gated, "--threads", 3)
    process = rig.voxlex(*words, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    # From here on, no task is writing: a later one could leave its draft for `gc`.
    until(lambda: len(gate.arrivals()) == 3)
    process.send_signal(signal.SIGINT)
    assert "Interrupted" in rig.finish(process, status=130)
    assert ws.handle().status().state == "cancelled"
    assert not ws.storage.names("drafts")
    gate.set("open")
    assert cli("run", gated, "--json")["reused"] >= 1


def test_cancel_ends_a_run_in_another_process_without_waiting_for_a_task(rig, gated, gate, cli):
    gate.set("deaf")
    process = rig.voxlex("run", gated, "--json")
    gate.wait()
    cli("cancel")
    assert rig.finish(process, status=1)["state"] == "cancelled"


def test_a_killed_run_is_seen_as_lost_at_once(rig, gated, gate, cli):
    process = rig.voxlex("run", gated)
    gate.wait()
    os.kill(process.pid, signal.SIGKILL)
    until(lambda: is_gone(process))
    assert "Its driver was killed" in cli("status", "--wait", status=1)
