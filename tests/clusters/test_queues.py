"""Cluster files that name a batch system."""

import json

import pytest

from clusters.queues import real_slurm, stand_in
from clusters.rig import MEAN, is_gone, until, write_toml
from voxlex_catalog.runs import RunLog

SETTINGS = {"cores": 1, "memory": "2GB", "walltime": "1:30:00", "jobs": 1, "host": "127.0.0.1"}


@pytest.fixture(scope="module")
def daemons():
    with real_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons, rig):
    rig.env |= daemons.env
    yield daemons
    rig.__exit__()
    daemons.clear()


@pytest.fixture
def cluster_file(tmp_path):
    return lambda kind, **more: write_toml(tmp_path / "c.toml", {"kind": kind} | SETTINGS | more)


def test_slurm_scales_up_and_replaces_workers_at_walltime(
    slurm, cluster_file, rig, gated, gate, ws
):
    rig.call("submit", gated, "--cluster", cluster_file("slurm", jobs=2, walltime="0:01:00"))
    run = ws.handle()
    driver = rig.adopt(json.loads(ws.storage.read(f"{run.log.folder}/alive"))["pid"])
    seen = set()

    def replaced():
        seen.update(slurm.jobs())
        return len(seen) > 2 and len(gate.pids()) > 1

    until(lambda: len(slurm.jobs()) >= 2, "a second job")
    until(replaced, "a third job")
    gate.set("open")
    assert run.wait().computed == 10
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)
    until(lambda: is_gone(driver) and not slurm.jobs(), "the jobs' end")


def test_slurms_objection_is_the_error(slurm, cluster_file, rig, study, ws):
    file = cluster_file("slurm", queue="absent")
    assert "invalid partition" in rig.call("submit", study, "--cluster", file, status=1)
    assert not RunLog.all(ws.storage)


def test_a_job_that_cannot_start_a_worker_is_not_waited_for(slurm, cluster_file, rig, study, ws):
    file = cluster_file("slurm", python="/absent/python")
    message = rig.call("run", study, "--cluster", file, status=1)
    assert "A job ended before its worker connected" in message
    assert "/absent/python: No such file" in message
    assert not RunLog.all(ws.storage)


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("sge", ["#$ -l h_rt=01:30:00", "#$ -P lab", "#$ -q long", "#$ extra"]),
        ("lsf", ["#BSUB -W 01:30", '#BSUB -P "lab"', "#BSUB -q long", "#BSUB extra"]),
    ],
)
def test_other_queues_through_stand_ins(cluster_file, rig, study, kind, lines):
    """PBS has its turn among the tests of security."""
    file = cluster_file(kind, account="lab", queue="long", directives=["extra"], prologue=["cd /"])
    with stand_in(rig, kind) as queue:
        assert rig.call("run", study, "--cluster", file, "--json")["computed"] == 7
        (script,) = queue.scripts()
        assert {*lines, "cd /"} <= set(script.splitlines())
        assert "--host=127.0.0.1" in script
        until(lambda: not queue.jobs(), "the job's end")


def test_a_missing_queue_is_named(cluster_file, cli, study, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    file = cluster_file("pbs", folder=tmp_path / "logs")
    assert "There is no `qsub` here" in cli("run", study, "--cluster", file, status=1)
    assert not list(tmp_path.glob("logs/*/*.pem"))
