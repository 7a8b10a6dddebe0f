"""Workers from SLURM, PBS, SGE or LSF, through dask-jobqueue. The scheduler is in this process."""

import logging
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
from distributed import Client, Security, Status
from platformdirs import user_state_path

from voxlex.clusters.files import Queue, seconds
from voxlex.clusters.local import (
    CONFIG,
    LOOPBACK,
    NO_DASHBOARD,
    WORKER_PROCESSES,
    hushed,
    new_security,
)
from voxlex.clusters.scaling import Roll, Scaling
from voxlex_catalog.errors import WorkspaceError

#: For the scheduler and the workers. A job whose worker has been gone this long is replaced.
SETTINGS = CONFIG | WORKER_PROCESSES | {"distributed.deploy.lost-worker-timeout": "2m"}


@contextmanager
def queue_client(spec: Queue) -> Iterator[Client]:
    parent = spec.folder or user_state_path("voxlex")
    parent.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter a folder from mkdtemp.
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("cluster-%Y%m%d-%H%M%S-"), dir=parent))
    with _keys(folder) as security, dask.config.set(SETTINGS):
        cluster = _cluster(spec, folder, security)
        with cluster, Client(cluster, set_as_default=False) as client:
            roll = Roll()
            cluster.scheduler.add_plugin(roll)
            cluster.sync(_first_job, cluster)
            cluster.adapt(
                Scaling, minimum=1, maximum=spec.jobs, spec=spec, folder=folder, roll=roll
            )
            yield hushed(client)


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
    options = _job_options(spec)
    # Otherwise a job would get one core and use many. Each site names its own environments.
    if spec.kind == "sge" and spec.cores > 1 and "-pe" not in str(options["job_extra_directives"]):
        raise WorkspaceError(
            "SGE gives a job several cores only through a parallel environment. Name one that "
            f'`qconf -spl` lists, as in directives = ["-pe smp {spec.cores}"].'
        )

    class Job(cluster_type.job_cls):  # type: ignore[misc,name-defined]
        objection = ""

        def __init__(self, scheduler: str, name: str, **given: Any) -> None:
            # Dask hears of a job only if its worker connects. This tells of those that do not.
            mark = [f"exec >{folder}/{name}.log 2>&1", f"trap ': >{folder}/{name}.ended' EXIT"]
            settings = f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(SETTINGS)}"
            prologue = [*mark, *_configured(spec, "job-script-prologue"), *spec.prologue, settings]
            super().__init__(scheduler, name, job_script_prologue=prologue, **given)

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

    where = dict(_configured(spec, "scheduler-options"))
    if spec.host or spec.interface:
        where = {name: value for name, value in where.items() if name not in ("host", "interface")}
        where |= {"host": spec.host} if spec.host else {}
    return Cluster(
        job_cls=Job,
        # Given its default, "tls://", a worker would take the address of its default route, and
        # not the one by which it reaches the scheduler.
        protocol="tls",
        security=security,
        scheduler_options=where | NO_DASHBOARD,
        log_directory=str(folder),
        silence_logs=logging.CRITICAL,
        **options,
    )


def _configured(spec: Queue, name: str) -> Any:
    """A site's own setting, which dask-jobqueue would drop in favour of an argument."""
    return dask.config.get(f"jobqueue.{spec.kind}.{name}", None) or ()


def _job_options(spec: Queue) -> dict[str, Any]:
    """dask-jobqueue's arguments. What is left out comes from the user's Dask configuration."""
    limit = seconds(spec.walltime)
    clock = f"{limit // 3600:02}:{limit // 60 % 60:02}:{limit % 60:02}"
    # Workers that began together do not all leave at once.
    stagger = (limit - spec.lifetime) // 4
    leaving = [f"--lifetime={spec.lifetime}s", f"--lifetime-stagger={stagger}s"]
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
        "job_extra_directives": [*_configured(spec, "job-extra-directives"), *spec.directives],
        "python": spec.python,
        "interface": spec.interface,
        "worker_extra_args": [*_configured(spec, "worker-extra-args"), *leaving, *listening],
    }
    return {name: value for name, value in options.items() if value is not None}


async def _first_job(cluster: Any) -> None:
    """Submitted at once, so that the queue's objection is the user's error."""
    cluster.worker_spec.update(cluster.new_worker_spec())
    await cluster
    for job in cluster.workers.values():
        if job.objection:
            raise WorkspaceError(f"The queue refused a job: {job.objection}")
