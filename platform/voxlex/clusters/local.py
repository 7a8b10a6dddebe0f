"""The default cluster: a real Dask scheduler and worker, on threads of this process."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.comm.inproc import global_manager

_LOOPBACK = "127.0.0.1"

# Whoever reaches a scheduler can run code as its user, and on a shared login node that includes
# other users through loopback. So messages stay in memory, and the HTTP ports that Dask always
# opens are on loopback and serve nothing.
_SERVER = {"protocol": "inproc://", "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


@contextmanager
def local_client(threads: int | None = None) -> Iterator[Client]:
    # Dask would otherwise look for a route to the internet, only to name in-process addresses.
    global_manager._ip = _LOOPBACK
    worker = {**_SERVER, "nthreads": threads or CPU_COUNT, "memory_limit": 0}
    with (
        dask.config.set(_CONFIG),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": _SERVER},
            workers={0: {"cls": Worker, "options": worker}},
            # The driver reports each failure once, in the user's terms.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
