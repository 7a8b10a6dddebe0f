"""Feeds a schedule to a Dask cluster, and records what becomes of each unit.

A unit's graph is built once its inputs exist, since their shapes decide how it splits. Only a
few units per thread are with the scheduler at a time, so its load does not grow with the study.
"""

import heapq
import pickle
import queue
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker

from voxlex.problems import InputError
from voxlex.schedule import Entry, Schedule
from voxlex.work import Work
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.runs import HEARTBEAT_SECONDS, Event, RunState, UnitState

UNITS_PER_THREAD = 3
FEWEST_UNITS = 8
RECORD_SECONDS = 1.0


class Driver:
    def __init__(
        self, schedule: Schedule, client: Client, report: Callable[[Entry], None] = lambda _: None
    ) -> None:
        self.log, self.entries = schedule.log, schedule.entries
        self.client, self.report = client, report
        self.waiting_for = {k: len(e.needs) for k, e in self.entries.items() if e.work}
        self.followers: dict[str, list[str]] = {}
        self.rank: dict[str, tuple[int, int]] = {}
        for position, key in enumerate(self.waiting_for):
            needs = self.entries[key].needs
            # Deeper units go first, so that a subject is finished while its files are cached.
            self.rank[key] = min((self.rank[need][0] for need in needs), default=0) - 1, position
            for need in needs:
                self.followers.setdefault(need, []).append(key)
        self.ready = sorted((self.rank[k], k) for k, n in self.waiting_for.items() if not n)
        self.running: dict[str, tuple[Future[None], Work]] = {}
        self.finished: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.events: list[Event] = []
        self.sent = self.room = 0
        self.recorded = self.beaten = 0.0

    def drive(self) -> RunState:
        state: RunState = "cancelled"
        try:
            if self._loop():
                states = {entry.event["state"] for entry in self.entries.values()}
                state = "failed" if "failed" in states else "finished"
        except Exception:
            state = "failed"
            raise
        finally:
            self._stop(state)
        return state

    def _loop(self) -> bool:
        """False if the run was cancelled."""
        while self.ready or self.running:
            if time.monotonic() - self.recorded > RECORD_SECONDS:
                self._keep_house()
                if self.log.cancelled():
                    return False
            while self.ready and len(self.running) < self.room:
                self._send(heapq.heappop(self.ready)[1])
            if self.running:
                with suppress(queue.Empty):
                    self._receive(self.finished.get(timeout=RECORD_SECONDS / 4))
        return True

    def _keep_house(self) -> None:
        self._record()
        if self.client.status != "running":
            raise self._cluster_lost()
        if self.recorded - self.beaten > HEARTBEAT_SECONDS:
            self.log.beat()
            self.beaten = self.recorded
            try:
                threads = sum(self.client.nthreads().values())
            except (OSError, RuntimeError, AttributeError):
                raise self._cluster_lost() from None
            self.room = max(FEWEST_UNITS, UNITS_PER_THREAD * threads)

    def _cluster_lost(self) -> WorkspaceError:
        return WorkspaceError(
            "The connection to the cluster was lost. Finished results are kept: "
            "run the study again to go on."
        )

    def _record(self) -> None:
        if self.events:
            self.log.append(self.events)
        self.events, self.recorded = [], time.monotonic()

    def _send(self, key: str) -> None:
        entry = self.entries[key]
        work: Work = pickle.loads(entry.work)
        try:
            graph, last = work.graph(entry.step)
        except Exception as error:
            return self._fail(key, work, error)
        self.sent += 1
        future = self.client.get(graph, last, sync=False, priority=-self.sent)
        self.running[key] = future, work
        future.add_done_callback(lambda _: self.finished.put(key))
        return None

    def _receive(self, key: str) -> None:
        future, work = self.running[key]
        try:
            if future.status != "finished":
                future.result()
        except CancelledError:
            raise self._cluster_lost() from None
        except Exception as error:
            self._fail(key, work, error)
        else:
            self._settle(key, "computed")
            for follower in self.followers.get(key, ()):
                self.waiting_for[follower] -= 1
                if not self.waiting_for[follower]:
                    heapq.heappush(self.ready, (self.rank[follower], follower))
        future.release()
        del self.running[key]

    def _fail(self, key: str, work: Work, error: Exception) -> None:
        with suppress(OSError):
            work.discard()
        self._settle(key, "failed", error=explain(error))
        stuck = list(self.followers.get(key, ()))
        while stuck:
            if self.entries[follower := stuck.pop()].event["state"] == "pending":
                self._settle(follower, "blocked")
                stuck += self.followers.get(follower, ())

    def _settle(self, key: str, state: UnitState, **more: Any) -> None:
        entry = self.entries[key]
        entry.event, entry.work = Event(key=key, state=state, **more), b""  # type: ignore[typeddict-item]
        self.events.append(entry.event)
        self.report(entry)

    def _stop(self, state: RunState) -> None:
        if self.running and self.client.status == "running":
            self.client.cancel([future for future, _ in self.running.values()])
        # On a full disk even this fails, and the run is then seen as lost.
        with suppress(OSError):
            self._record()
            self.log.end(state)


def explain(error: BaseException) -> str:
    """One line for what a user can mend, and a traceback for a fault in a job."""
    if isinstance(error, BaseExceptionGroup):
        return " ".join(map(explain, error.exceptions))
    if isinstance(error, InputError | WorkspaceError):
        return str(error)
    if isinstance(error, KilledWorker | MemoryError):
        return "Its workers died or ran out of memory. Give them more memory, or fewer threads."
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}. Mend that, and run the study again."
    return "".join(traceback.format_exception(error, limit=-4)).strip()
