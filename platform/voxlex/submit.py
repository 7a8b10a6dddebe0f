"""Runs that go on after their client has gone.

On a cluster that is up, the driver is a task. Otherwise it is a detached process on this machine,
which starts the cluster and takes it down again.
"""

import pickle
import secrets
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache

from distributed import Client, Reschedule, Scheduler, fire_and_forget, worker_client

from voxlex.clusters.connect import open_cluster
from voxlex.clusters.detached import Detached
from voxlex.clusters.files import Running, read_cluster
from voxlex.clusters.needs import Needs
from voxlex.clusters.vetting import ClusterLostError, Crew, admit
from voxlex.driver import REVIEW_SECONDS, Driver
from voxlex.handle import Run
from voxlex.runner import begin_run, end_if_idle
from voxlex.schedule import Schedule
from voxlex.study import Study
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.runs import RunLog
from voxlex_catalog.storage import Storage


def submit_study(study: Study, storage: Storage, cluster: str | Client) -> Run:
    """Check a study here, hand it over, and return."""
    spec = cluster if isinstance(cluster, Client) else read_cluster(cluster)
    with ExitStack() as stack:

        @cache
        def host() -> "_Tasked | Detached":
            if isinstance(spec, Client):
                return _Tasked(spec)
            if isinstance(spec, Running):
                return _Tasked(stack.enter_context(open_cluster(spec)))
            return stack.enter_context(Detached(spec))

        def admit_host(find_needs: Callable[[], Needs]) -> Needs:
            host().admit(needs := find_needs())
            return needs

        schedule = begin_run(study, storage, admit_host)
        if end_if_idle(schedule) is None:
            host().drive(schedule)
    return Run(schedule.log)


class _Tasked:
    """Hands a run to a cluster that is up."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def admit(self, needs: Needs) -> None:
        admit(self._client, needs, on_wait=None)

    def drive(self, schedule: Schedule) -> None:
        schedule.log.queue()
        try:
            _launch(self._client, schedule.log, zlib.compress(pickle.dumps(schedule), 1))
        except BaseException:
            schedule.log.end("failed", "The cluster did not take it.")
            raise


def _launch(client: Client, log: RunLog, packed: bytes, workers: list[str] | None = None) -> None:
    name = f"driver-{secrets.token_hex(8)}"
    where = {"workers": workers, "allow_other_workers": True} if workers else {}
    # It goes ahead of every unit, or else it would wait behind the runs before it.
    future = client.submit(_drive, log, name, packed, key=name, priority=1, **where)
    fire_and_forget(future)
    # Messages to the scheduler are batched, and a client that exits at once could drop these.
    while not (future.done() or client.run_on_scheduler(_is_kept, name)):
        time.sleep(0.02)


def _is_kept(name: str, dask_scheduler: Scheduler) -> bool:
    return any(task.key == name for task in dask_scheduler.clients["fire-and-forget"].wants_what)


def _drive(log: RunLog, name: str, packed: bytes) -> None:
    """The driver as a task. Dask runs it again if its worker is lost or retires."""
    schedule: Schedule = pickle.loads(zlib.decompress(packed))
    with worker_client() as client:
        if schedule.needs and schedule.needs.unmet():
            _pass_on(client, schedule.needs, log, packed)
        elif log.storage.exists(mark := f"{log.folder}/{name}"):
            # Dask gives up on a task after three lost workers, so each loss makes a new task.
            _launch(client, log, packed)
        elif not log.ending():
            log.storage.replace(mark, b"")
            pending = [key for key, entry in schedule.entries.items() if entry.work]
            driver = Driver(schedule, client, survives=True)
            driver.agenda.skip(log.storage.published(pending))
            try:
                driver.drive()
            except ClusterLostError:
                # Its worker is closing, which must not count as the task's failure.
                raise Reschedule from None


def _pass_on(client: Client, needs: Needs, log: RunLog, packed: bytes) -> None:
    """This worker is unfit, so another has to drive the run."""
    crew = Crew(client, needs)
    while not crew.fit:
        try:
            crew.review()
        except ClusterLostError:
            raise Reschedule from None
        except WorkspaceError as error:
            with suppress(OSError, WorkspaceError):
                if log.storage.exists(log.folder):
                    return log.end("failed", str(error))
        # A worker that cannot reach the workspace cannot even say so. The run stays queued.
        time.sleep(0 if crew.fit else REVIEW_SECONDS)
    return _launch(client, log, packed, list(crew.fit))
