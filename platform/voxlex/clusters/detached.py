"""A process in its own session, which starts a cluster, drives one run on it and ends with it."""

import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from voxlex.batches import explain
from voxlex.clusters.connect import open_cluster
from voxlex.clusters.files import ClusterSpec
from voxlex.clusters.helpers import spawn
from voxlex.clusters.needs import Needs
from voxlex.clusters.vetting import admit
from voxlex.driver import Driver
from voxlex.schedule import Schedule
from voxlex_catalog.errors import WorkspaceError


class Detached:
    """The client's side. If it leaves without handing over a run, the process ends too."""

    def __init__(self, spec: ClusterSpec) -> None:
        self._process, self._line = spawn(_serve, start_new_session=True)
        self._spec = spec

    def __enter__(self) -> Self:
        self._ask(self._spec)
        return self

    def __exit__(self, *_: object) -> None:
        self._line.close()

    def admit(self, needs: Needs) -> None:
        self._ask(needs)

    def drive(self, schedule: Schedule) -> None:
        self._ask(schedule)

    def _ask(self, request: Any) -> None:
        try:
            self._line.send(request)
            objection = self._line.recv()
        except (EOFError, OSError):
            objection = "The driver's process ended at its start. `voxlex run` shows why."
        if objection:
            self._line.close()
            self._process.wait()
            raise WorkspaceError(objection)


def _serve(line: Connection) -> None:
    """Answer each request with an objection or with nothing, until a run is handed over."""
    # Asked to end, it takes its jobs out of the queue as it would after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with open_cluster(line.recv()) as client:
            line.send("")
            while isinstance(request := line.recv(), Needs):
                admit(client, request, on_wait=None)
                line.send("")
            request.log.beat()
            line.send("")
            Driver(request, client).drive()
    except Exception as error:
        with suppress(OSError):
            line.send(explain(error))
