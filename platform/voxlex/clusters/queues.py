"""Workers from SLURM, PBS, SGE or LSF, through dask-jobqueue. The scheduler is in this process."""

import logging
import math
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import dask
from distributed import Adaptive, Client, SchedulerPlugin, Security, Status
from platformdirs import user_state_path

from voxlex.clusters.files import Queue, seconds
from voxlex.clusters.local import CONFIG, LOOPBACK, NO_DASHBOARD, new_security
from voxlex.clusters.vetting import DEMAND, TROUBLE
from voxlex_catalog.errors import WorkspaceError

#: A job may have waited hours in the queue, so a lull between steps must not send it back.
IDLE_SECONDS = 60
#: How many jobs in a row may end without a worker, or with the same task unfinished.
PATIENCE = 3


@contextmanager
def queue_client(spec: Queue) -> Iterator[Client]:
    parent = spec.folder or user_state_path("voxlex")
    parent.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter a folder from mkdtemp.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("cluster-%Y%m%d-%H%M%S-"), dir=parent))
    with _keys(folder) as security, dask.config.set(CONFIG):
        cluster = _cluster(spec, folder, security)
        with cluster, Client(cluster, set_as_default=False) as client:
            roll = _Roll()
            cluster.scheduler.add_plugin(roll)
            cluster.sync(_first_job, cluster)
            scaling = {"minimum": 1, "maximum": spec.jobs, "wait_count": IDLE_SECONDS}
            cluster.adapt(_Scaling, interval="1s", roll=roll, folder=folder, spec=spec, **scaling)
            yield client


@contextmanager
def _keys(folder: Path) -> Iterator[Security]:
    """Job scripts and process arguments, which anyone can read, name these files only."""
    made = new_security().get_tls_config_for_role("client")
    cert, key = folder / "cert.pem", folder / "key.pem"
    try:
        for file in (cert, key):
            file.touch(0o600)
            file.write_text(made[file.stem])
        roles = ("client", "scheduler", "worker")
        files = {f"tls_{role}_{file.stem}": str(file) for role in roles for file in (cert, key)}
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)
    finally:
        cert.unlink(missing_ok=True)
        key.unlink(missing_ok=True)


def _cluster_type(kind: str) -> Any:
    handler = signal.getsignal(signal.SIGINT)
    try:
        import dask_jobqueue
    except ImportError:
        raise WorkspaceError("A queue needs voxlex's `cluster` extra.") from None
    # On import, dask-jobqueue turns Ctrl-C into a silent exit with the status 0.
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return getattr(dask_jobqueue, f"{kind.upper()}Cluster")


def _cluster(spec: Queue, folder: Path, security: Security) -> Any:
    cluster_type = _cluster_type(spec.kind)
    if not shutil.which(command := cluster_type.job_cls.submit_command):
        raise WorkspaceError(f"There is no `{command}` here. Start on a node that submits jobs.")
    if shlex.quote(str(folder)) != str(folder):
        raise WorkspaceError(f"Job scripts cannot name {folder}. Set a plainer `folder`.")

    class Job(cluster_type.job_cls):  # type: ignore[misc,name-defined]
        objection = ""

        def __init__(self, scheduler: str, name: str, **options: Any) -> None:
            # Dask hears of a job only if its worker connects. This tells of those that do not.
            mark = [f"exec >{folder}/{name}.log 2>&1", f"trap ': >{folder}/{name}.ended' EXIT"]
            prologue = [*mark, *spec.prologue]
            super().__init__(scheduler, name, job_script_prologue=prologue, **options)

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError) as error:
                # Dask could not even close a cluster that has a job which failed to start.
                self.status = Status.running
                self.objection = str(error).rpartition("stderr:")[2].strip() or str(error)
                (folder / f"{self.name}.log").write_text(self.objection)
                (folder / f"{self.name}.ended").touch()

        async def close(self) -> None:
            await super().close()
            # dask-jobqueue leaves it as running, which Dask asserts that it is not.
            self.status = Status.closed

    numbers = count(1)

    class Cluster(cluster_type):  # type: ignore[misc,valid-type]
        def _new_worker_name(self, _: int) -> str:
            """Never a name that was used before, whose mark would still be there."""
            return f"worker-{next(numbers)}"

    where = {"host": spec.host} if spec.host else {}
    return Cluster(
        job_cls=Job,
        # Given its default, "tls://", a worker would take the address of its default route, and
        # not the one by which it reaches the scheduler.
        protocol="tls",
        security=security,
        scheduler_options=NO_DASHBOARD | where,
        log_directory=str(folder),
        silence_logs=logging.CRITICAL,
        **job_options(spec),
    )


def job_options(spec: Queue) -> dict[str, Any]:
    """dask-jobqueue's arguments. What is left out comes from the user's Dask configuration."""
    limit = seconds(spec.walltime)
    clock = f"{limit // 3600:02}:{limit // 60 % 60:02}:{limit % 60:02}"
    # A worker hands its data over and leaves before the queue would kill it, and not all at once.
    margin = min(300, max(15, limit // 20))
    leaving = [f"--lifetime={limit - 2 * margin}s", f"--lifetime-stagger={margin // 2}s"]
    listening = ["--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]
    listening += [f"--host={LOOPBACK}"] if spec.host in (LOOPBACK, "localhost") else []
    options = {
        "job_name": "voxlex",
        "cores": spec.cores,
        "processes": 1,
        "memory": spec.memory,
        "walltime": clock.rpartition(":")[0] if spec.kind == "lsf" else clock,
        "queue": spec.queue,
        "account" if spec.kind in ("slurm", "pbs") else "project": spec.account,
        "job_extra_directives": spec.directives or None,
        "python": spec.python,
        "interface": spec.interface,
        "worker_extra_args": leaving + listening,
    }
    return {name: value for name, value in options.items() if value is not None}


async def _first_job(cluster: Any) -> None:
    """Submitted at once, so that the queue's objection is the user's error."""
    cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster
    for job in cluster.workers.values():
        if job.objection:
            raise WorkspaceError(f"The queue refused a job: {job.objection}")


class _Roll(SchedulerPlugin):
    """Which jobs' workers have connected, and which tasks were unfinished when workers retired."""

    def __init__(self) -> None:
        self.connected: set[str] = set()
        self.absent = 0
        self.outlasted: dict[Any, int] = {}

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.connected.add(scheduler.workers[worker].name)
        self.absent = 0

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == "all" and msg.get("action") == "remove-worker" and msg["expected"]:
            for key in msg["processing-tasks"]:
                self.outlasted[key] = self.outlasted.get(key, 0) + 1


class _Scaling(Adaptive):
    """Asks for the jobs that the whole study could use, where Dask sees only the next few units."""

    def __init__(self, cluster: Any, roll: _Roll, folder: Path, spec: Queue, **options: Any):
        super().__init__(cluster, **options)
        self.queue, self.roll, self.folder, self.spec = cluster, roll, folder, spec
        self.held_until = 0.0

    async def target(self) -> int:
        scheduler, roll = self.queue.scheduler, self.roll
        marks = {mark.stem for mark in self.folder.glob("*.ended")}
        if ended := sorted(marks & self.queue.worker_spec.keys()):
            await self.queue.scale_down(ended)
        if absent := [name for name in ended if name not in roll.connected]:
            roll.absent += len(absent)
            self.held_until = time.monotonic() + IDLE_SECONDS
            if not self.plan and roll.absent >= (PATIENCE if roll.connected else 1):
                return self._give_up(_never_connected(self.folder / f"{absent[-1]}.log"))
        if any(n > PATIENCE and key in scheduler.tasks for key, n in roll.outlasted.items()):
            return self._give_up("A task takes longer than a job may run. Raise `walltime`.")
        demand = max(scheduler.get_metadata([DEMAND], 0), len(scheduler.tasks))
        wanted = math.ceil(demand / self.spec.cores)
        # After a job that came to nothing, as at a queue's limit for one user, wait a while.
        return min(wanted, len(self.plan)) if time.monotonic() < self.held_until else wanted

    def _give_up(self, reason: str) -> int:
        self.queue.scheduler.set_metadata([TROUBLE], reason)
        self.stop()
        return len(self.plan)


def _never_connected(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()[-3:] if log.exists() else []
    return "\n  ".join([f"A job ended before its worker connected. {log} ends:", *lines])
