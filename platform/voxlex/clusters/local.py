"""Clusters on this machine: by default a real Dask scheduler and worker on this process's threads.

Whoever reaches a scheduler can run code as its user, and on a shared login node that includes
other users through loopback. So messages stay in memory or use mutual TLS, and the HTTP ports that
Dask always opens are on loopback and serve nothing.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Scheduler, Security, SpecCluster, Worker
from distributed.comm.inproc import global_manager

from voxlex_catalog.errors import WorkspaceError

LOOPBACK = "127.0.0.1"
NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
#: For every cluster that voxlex starts.
CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",
}
_ONE_WORKER = {
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.scheduler.active-memory-manager.start": False,
}

WORKER_PROCESSES = {
    # Dask would give up on a process that takes over 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "1h",
    # A worker holds little that Dask could spill, so one that paused near its limit would never go
    # on. Past the limit its nanny still restarts it.
    "distributed.worker.memory.pause": False,
    # With Dask's value, each block's arrays are handed back to the system and faulted in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class _Worker(Worker):
    async def close(self, **options: Any) -> Any:  # type: ignore[override]
        # After Ctrl-C or `cancel`, nobody wants to wait for the task in hand.
        options["executor_wait"] = False
        return await super().close(**options)


@contextmanager
def local_client(threads: int | None = None) -> Iterator[Client]:
    # Dask would otherwise look for a route to the internet, only to name in-process addresses.
    global_manager._ip = LOOPBACK
    server = {"protocol": "inproc://", **NO_DASHBOARD}
    worker = {**server, "nthreads": threads or CPU_COUNT, "memory_limit": 0}
    with (
        dask.config.set(CONFIG | _ONE_WORKER),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": server},
            workers={0: {"cls": _Worker, "options": worker}},
            # The driver reports each failure once, in the user's terms.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield hushed(client)


@contextmanager
def process_client(
    processes: int | None, threads: int | None, memory: str | None
) -> Iterator[Client]:
    """Several processes, which on a large node keep more cores busy than one process can."""
    # Workers share all of the memory only if none is named. "auto" gives a share for each thread.
    limit: dict[str, Any] = {"memory_limit": memory} if memory else {}
    with (
        dask.config.set(CONFIG | WORKER_PROCESSES),
        LocalCluster(
            n_workers=processes,
            threads_per_worker=threads,
            host=LOOPBACK,
            security=new_security(),
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            worker_dashboard_address=f"{LOOPBACK}:0",
            **limit,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield hushed(client)


def hushed(client: Client) -> Client:
    """For a client whose event loop voxlex started, and will stop.

    Dask paces its messages by waits that time out. asyncio would print one that ended just as the
    loop did, as an error that nobody retrieved.
    """

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), TimeoutError):
            loop.default_exception_handler(context)

    client.loop.asyncio_loop.set_exception_handler(report)  # type: ignore[union-attr]
    return client


def new_security() -> Security:
    """A key and certificate for one cluster's lifetime."""
    try:
        security: Security = Security.temporary()
    except ImportError:
        raise WorkspaceError("Starting workers needs voxlex's `cluster` extra.") from None
    return security
