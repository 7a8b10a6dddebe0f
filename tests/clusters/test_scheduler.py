"""`dask scheduler` and `dask worker` as separate processes."""

import os
import shutil
import subprocess

import pytest
from distributed import Client

from clusters.rig import MEAN, PLUGINS, Rig, free_port, until
from conftest import need
from voxlex import RunError
from voxlex.clusters import vetting
from voxlex.handle import Run
from voxlex_catalog.runs import RunLog


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """A scheduler with one worker of one thread, which a driver must not keep from working."""
    with Rig(tmp_path_factory.mktemp("cluster")) as rig:
        scheduler = rig.scheduler("--scheduler-file", rig.folder / "scheduler.json")
        scheduler.worker, scheduler.file = rig.worker(scheduler), rig.folder / "scheduler.json"
        yield scheduler


@pytest.fixture
def cluster(started):
    """Once it has noticed that the workers which an earlier test added are gone."""
    with Client(started.address, set_as_default=False) as client:
        until(lambda: list(client.nthreads()) == [started.worker.address])
    return started


def test_threads_beside_a_cluster_change_nothing(cluster, study, ws):
    with pytest.warns(UserWarning, match="a cluster has its own number"):
        assert ws.run(study, cluster=cluster.file, threads=2, progress=False).computed == 7


def test_run_by_address_or_by_scheduler_file(cluster, cli, study, ws):
    assert cli("run", study, "--cluster", cluster.address, "--json")["computed"] == 7
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)
    again = cli("run", study, "--cluster", cluster.file, "--set", "scaled.factor=3", "--json")
    assert (again["computed"], again["reused"]) == (4, 3)


def test_submitted_work_goes_on_after_its_client_has_gone(cluster, rig, cli, gated, gate, ws):
    run = rig.call("submit", gated, "--cluster", cluster.address, "--name", "first", "--json")
    assert run["state"] in ("queued", "running")
    gate.wait()
    status = until(lambda: (found := cli("status", "--json"))["computed"] and found)
    assert (status["run_id"], status["state"]) == (run["run_id"], "running")
    assert [row["step"] for row in status["steps"]] == ["read", "held", "scaled", "mean"]
    assert status["steps"][-1]["pending"] == 1
    assert [row["subject"] for row in status["subjects"]] == ["01", "02", "03"]
    gate.set("open")
    assert "3 of 3 subjects are done" in cli("status", "first", "--wait", "--subjects")
    assert ws.table("mean")["mean"].item() == pytest.approx(MEAN)
    assert ws.query("select state from runs").state.tolist() == ["finished"]


def test_cancel_frees_the_worker_and_keeps_what_finished(cluster, cli, gated, gate, ws):
    with Client(cluster.address, set_as_default=False) as client:
        run = ws.submit(gated, client=client)
        gate.wait()
        with pytest.raises(TimeoutError):
            run.wait(timeout=0)
        assert cli("cancel", "--json")["state"] == "cancelled"
        # The only thread was at the closed gate.
        assert client.submit(int, "7").result() == 7
    with pytest.raises(RunError, match="cancelled"):
        ws.handle(run.id).wait()
    gate.set("open")
    resumed = ws.submit(gated, cluster=cluster.address).wait()
    assert resumed.reused >= 1
    assert resumed.reused + resumed.computed == 10


def test_status_names_the_step_and_subject_that_failed(cluster, cli, study, tmp_path):
    (tmp_path / "data/02.txt").write_text("1 x\n")
    cli("submit", study, "--cluster", cluster.address)
    shown = cli("status", "--wait", status=1)
    assert "Step read, subject 02" in shown
    assert "2 of 3 subjects are done" in shown


def test_submit_fails_only_for_what_it_knew_at_the_handover(
    cluster, cli, study, tmp_path, monkeypatch
):
    (tmp_path / "data/02.txt").write_text("")
    status = Run.status
    monkeypatch.setattr(Run, "status", lambda run: until(run.log.ending) and status(run))
    words = ("submit", study, "--cluster", cluster.address, "--json")
    assert cli(*words)["state"] == "failed"
    assert cli(*words, status=1)["reused"] == 4


def test_a_study_with_nothing_to_do_needs_no_cluster(run, study, ws):
    run(study)
    assert ws.submit(study, cluster=f"tcp://127.0.0.1:{free_port()}").wait().reused == 7


def another_plugin(folder, old, new):
    """An environment in which the toy jobs have been edited."""
    copy = shutil.copytree(PLUGINS, folder / "plugin")
    (copy / "toys.py").write_text((copy / "toys.py").read_text().replace(old, new))
    return {"PYTHONPATH": os.pathsep.join([str(copy), os.getenv("PYTHONPATH", str(copy))])}


def hiding(folder, how="-t tmpfs none"):
    """A command prefix under which an empty folder, or another mount, lies in this one's place."""
    can = shutil.which("unshare") and not subprocess.call(["unshare", "--mount", "true"])
    need(can, "the right to make mount namespaces")
    return "unshare", "--mount", "sh", "-c", f'mount {how} "$0" && exec "$@"', folder


def test_each_unfit_worker_is_refused_with_its_reason(cluster, rig, cli, study, ws, tmp_path):
    (tmp_path / "workspace").mkdir()
    read_only = hiding(tmp_path / "workspace", '-o bind,ro "$0"')
    older = ("--preload", "import voxlex; voxlex.__version__ = '0.0.1'")
    reasons = {
        "Its voxlex is 0.0.1": rig.worker(cluster, *older),
        "Its code of toys is": rig.worker(cluster, env=another_plugin(tmp_path, "-1", "-2")),
        "It cannot see the workspace": rig.worker(cluster, inside=hiding(tmp_path / "workspace")),
        "It cannot write to the workspace": rig.worker(cluster, inside=read_only),
        "It cannot read the input": rig.worker(cluster, inside=hiding(tmp_path / "data")),
    }
    for command in ("run", "submit"):
        message = cli(command, study, "--cluster", cluster.address, status=1)
        for reason, worker in reasons.items():
            assert f"Refused the worker {worker.address}. {reason}" in message
        assert cluster.worker.address not in message
    assert not RunLog.all(ws.storage)


def test_an_unfit_worker_that_joins_later_computes_nothing(cluster, rig, gated, gate, ws, tmp_path):
    run = ws.submit(gated, cluster=cluster.address)
    gate.wait()
    late = rig.worker(cluster, env=another_plugin(tmp_path, "version = 1", "version = 2"))
    until(lambda: "Its version of the job toy.read is 2" in run.status().reason)
    gate.set("open")
    assert run.wait().computed == 10
    assert late.pid not in gate.pids()
    assert {result.manifest["version"] for result in ws.results("scaled")} == {1}


def test_a_run_waits_in_the_queue_until_a_fit_worker_joins(rig, study, ws):
    def drivers(dask_scheduler):
        return sum(len(worker.long_running) for worker in dask_scheduler.workers.values())

    scheduler = rig.scheduler()
    unwanted = ws.submit(study, cluster=scheduler.address, overrides=["scaled.factor=5"])
    run = ws.submit(study, cluster=scheduler.address)
    assert run.status().state == "queued"
    assert unwanted.cancel().state == "cancelled"
    rig.worker(scheduler, inside=hiding(ws.storage.url))
    with Client(scheduler.address, set_as_default=False) as client:
        until(lambda: client.run_on_scheduler(drivers) == 2)
    assert run.status().state == "queued"
    rig.worker(scheduler)
    assert run.wait().computed == 7
    assert unwanted.status().computed == 0


def test_a_worker_that_dask_paused_for_good_goes_on(rig, study, ws, monkeypatch):
    monkeypatch.setattr(vetting, "STALL_SECONDS", 0)
    scheduler = rig.scheduler()
    pausing = {"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.001"}
    worker = rig.worker(scheduler, "--memory-limit", "4GB", env=pausing)
    rig.logged(worker, "Pausing worker")
    assert ws.run(study, cluster=scheduler.address, progress=False).computed == 7
