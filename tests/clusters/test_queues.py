"""Cluster files that name a batch system."""

import json
import signal
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from clusters.queues import real_slurm, stand_in
from clusters.rig import MEAN, is_gone, until, write_toml
from voxlex.clusters.scaling import Roll, jobs_wanted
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


def test_a_job_cancelled_in_the_queue_is_not_waited_for(slurm, cluster_file, rig, study):
    file = cluster_file("slurm", directives=["--hold"])
    program = (
        "import voxlex.clusters.scaling as s, voxlex.cli.main as m; s.ASK_SECONDS = 0; m.main()"
    )
    process = rig.start(sys.executable, "-c", program, "run", study, "--cluster", file)
    slurm.ask("scancel", *until(slurm.jobs, "a job"))
    assert "Either it was cancelled" in rig.finish(process, status=1)


def test_workers_get_the_sites_settings_and_ours_and_end_with_the_client(
    cluster_file, rig, gated, gate, ws, tmp_path
):
    rig.env["DASK_JOBQUEUE__PBS__JOB_SCRIPT_PROLOGUE"] = '["export SITE=yes"]'
    rig.env.pop("MALLOC_TRIM_THRESHOLD_", None)
    told = tmp_path / "told"
    preload = tmp_path / "preload.py"
    preload.write_text(
        "import pathlib\ndef dask_setup(worker):\n"
        f"    pathlib.Path('{told}').write_text(str(worker.memory_manager.memory_pause_fraction))"
    )
    rig.env["DASK_JOBQUEUE__PBS__WORKER_EXTRA_ARGS"] = f'["--preload={preload}"]'
    with stand_in(rig, "pbs") as queue:
        process = rig.voxlex("run", gated, "--cluster", cluster_file("pbs"))
        gate.wait()
        environment = psutil.Process(*gate.pids()).environ()
        assert (told.read_text(), environment["SITE"]) == ("False", "yes")
        assert "MALLOC_TRIM_THRESHOLD_" not in environment
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in rig.finish(process, status=130)
        until(lambda: not queue.jobs(), "the job's end")
    assert ws.handle().status().state == "cancelled"
    assert not list(tmp_path.glob("state/voxlex/*/*.pem"))


def test_a_busy_worker_is_not_sent_away():
    workers = [SimpleNamespace(processing=tasks) for tasks in ({"a"}, {"b"}, set())]
    assert jobs_wanted(workers, tasks=2, cores=4) == 2
    assert jobs_wanted(workers, tasks=13, cores=4) == 4


@pytest.mark.parametrize(("seconds", "hopeless"), [(600, False), (12_000, True)])
def test_only_a_long_task_is_blamed_on_the_walltime(seconds, hopeless):
    roll, executing = Roll(), {Mock(key="task"): seconds}
    workers = [SimpleNamespace(name=number, executing=executing) for number in range(4)]
    verdicts = [roll.outlasted([worker, worker], lifetime=13_800) for worker in workers]
    assert verdicts == [False, False, False, hopeless]


def test_sge_is_not_asked_for_one_core_to_use_four(cluster_file, rig, study):
    with stand_in(rig, "sge"):
        file = cluster_file("sge", cores=4)
        assert '"-pe smp 4"' in rig.call("run", study, "--cluster", file, status=1)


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
