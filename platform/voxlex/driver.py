"""Feeds a schedule to a Dask cluster, and records what becomes of each unit.

A unit's graph is built once its inputs exist, since their shapes decide how it splits. Only a
few units per thread are with the scheduler at a time, so its load does not grow with the study.
"""

import math
import queue
import secrets
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dask.task_spec import DataNode, Task
from distributed import Client, Future, KilledWorker

from voxlex.agenda import Agenda
from voxlex.batches import (
    BATCH_SECONDS,
    BRIEF_SECONDS,
    Outcome,
    compute_batch,
    ends_the_run,
    explain,
    failure,
)
from voxlex.clusters.helpers import Helpers
from voxlex.clusters.vetting import ClusterLostError, Crew
from voxlex.schedule import Entry, Schedule
from voxlex.tasks import StoppedError, Ticket
from voxlex.work import Work
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.pulse import HEARTBEAT_SECONDS
from voxlex_catalog.runs import RunState

SENT_PER_THREAD = 3
FEWEST_SENT = 6
REVIEW_SECONDS = 1.0
#: A helper takes a second or two to get going, and repays that over about this many brief units.
UNITS_PER_HELPER = 200


@dataclass(eq=False)
class Sent:
    """One unit's graph, or a batch of units, while it is with the scheduler."""

    keys: list[str]
    attempt: str
    batched: bool
    future: "Future[Any]"
    #: Those that it is confined to, once some worker has been refused.
    workers: list[str] | None


class Driver:
    """`survives` is for a driver that the cluster starts again if its worker is lost."""

    def __init__(
        self,
        schedule: Schedule,
        client: Client,
        report: Callable[[Entry], None] = lambda _: None,
        tell: Callable[[str], None] = lambda _: None,
        *,
        survives: bool = False,
    ) -> None:
        self.log, self.entries = schedule.log, schedule.entries
        self.client, self.tell, self.survives = client, tell, survives
        self.agenda, self.crew = Agenda(self.entries, report), Crew(client, schedule.needs)
        self.helpers = Helpers()
        self.ticket = Ticket(self.log, schedule.needs)
        self.sent: set[Sent] = set()
        self.finished: queue.SimpleQueue[Sent] = queue.SimpleQueue()
        #: The seconds that each step's last unit took.
        self.pace: dict[str, float] = {}
        #: Units that were on workers as these died. Each is tried once more, alone.
        self.suspects: list[str] = []
        self.alone: set[str] = set()
        #: What stopped the whole run, if anything did.
        self.reason = self.note = ""
        self.count = 0
        self.started = time.monotonic()
        self.reviewed = self.recorded = self.beaten = -math.inf

    def drive(self) -> RunState:
        try:
            state = self._loop()
        except StoppedError:
            state = "cancelled"
        except Exception as error:
            cause = error if self.client.status == "running" else ClusterLostError()
            if self.survives and isinstance(cause, ClusterLostError):
                raise cause from None
            state, self.reason = "failed", explain(cause)
        except BaseException:
            self._stop("cancelled")
            raise
        finally:
            self.helpers.close()
        self._stop(state)
        return state

    def _loop(self) -> RunState:
        while self.agenda or self.sent or self.suspects:
            if time.monotonic() - self.reviewed > REVIEW_SECONDS:
                self.ticket.require_wanted()
                self._review()
                self._record()
            self._enlist()
            self._feed()
            with suppress(queue.Empty):
                self._receive(self.finished.get(timeout=REVIEW_SECONDS / 4 if self.sent else 0))
        failed = any(entry.event["state"] == "failed" for entry in self.entries.values())
        return "failed" if failed else "finished"

    def _review(self) -> None:
        self.reviewed = time.monotonic()
        self.crew.review(demand=len(self.agenda) + sum(len(sent.keys) for sent in self.sent))
        note = self.crew.refusal() if self.crew.fit else "Waiting for a worker."
        if note != self.note:
            self.note, self.beaten = note, -math.inf
            if note:
                self.tell(note)
        for sent in list(self.sent):
            # The workers that it is confined to have all gone.
            if sent.workers and self.crew.fit and not self.crew.fit.keys() & sent.workers:
                self._take_back(sent)

    def _record(self) -> None:
        now = time.monotonic()
        if now - self.beaten > HEARTBEAT_SECONDS:
            self.log.beat(self.note, survives=self.survives)
            self.beaten = now
        # Ever more rarely, so that a run of days leaves thousands of files and not a million.
        if self.agenda.events and now - self.recorded > min(30, (now - self.started) / 100):
            self.log.append(self.agenda.events)
            self.agenda.events, self.recorded = [], now

    def _enlist(self) -> None:
        if self.ticket.needs is None:
            brief = (step for step, pace in self.pace.items() if pace < BRIEF_SECONDS)
            wanted = sum(self.agenda.left[step] for step in brief) // UNITS_PER_HELPER
            self.helpers.grow(min(wanted, sum(self.crew.fit.values()) - 1))

    def _feed(self) -> None:
        threads = sum(self.crew.fit.values()) or 1
        while self.agenda and len(self.sent) < max(FEWEST_SENT, SENT_PER_THREAD * threads):
            if any(sent.keys[0] in self.alone for sent in self.sent):
                return
            step = self.agenda.next_step()
            if (pace := self.pace.get(step, math.inf)) < BRIEF_SECONDS:
                # Batches shrink towards a step's end, so that all threads finish together.
                share = math.ceil(self.agenda.left[step] / (2 * threads))
                most = min(math.ceil(BATCH_SECONDS / pace), share)
                self._send(self.agenda.take(most), batched=True)
            else:
                self._send(self.agenda.take(1))
        if self.suspects and not self.sent:
            self._send([self.suspects.pop()])

    def _send(self, keys: list[str], *, batched: bool = False) -> None:
        attempt, entry = secrets.token_hex(4), self.entries[keys[0]]
        last: Any = (entry.step, keys[0] + attempt)
        if batched:
            packed = DataNode(None, [self.entries[key].work for key in keys])
            graph = {last: Task(last, compute_batch, self.ticket, attempt, packed)}
        else:
            work = Work.unpack(entry.work, attempt)
            try:
                graph, last = work.graph(self.ticket, entry.step)
            except Exception as error:
                return self.agenda.fail(work.key, failure(work, error).error)
        self.count += 1
        workers = list(self.crew.fit) if self.crew.refused else None
        future = self.client.get(graph, last, sync=False, priority=-self.count, workers=workers)
        return self._watch(Sent(keys, attempt, batched, future, workers))

    def _watch(self, sent: Sent) -> None:
        self.sent.add(sent)
        sent.future.add_done_callback(lambda _: self.finished.put(sent))

    def _receive(self, sent: Sent) -> None:
        if sent not in self.sent:
            return None
        try:
            if sent.future.status == "error":
                raise sent.future.exception()
            result = sent.future.result(timeout=HEARTBEAT_SECONDS)
        except TimeoutError as error:
            if sent.future.status == "error":
                return self._failed(sent, error)
            # Its worker was lost just now, and Dask is running it again.
            return self._watch(sent)
        except CancelledError:
            raise ClusterLostError from None
        except Exception as error:
            return self._failed(sent, error)
        return self._settle(sent, result if sent.batched else [Outcome(result)])

    def _settle(self, sent: Sent, outcomes: list[Outcome]) -> None:
        step = self.entries[sent.keys[0]].step
        if seconds := [outcome.seconds for outcome in outcomes if outcome.seconds]:
            self.pace[step] = sum(seconds) / len(seconds)
        for key, outcome in zip(sent.keys, outcomes, strict=False):
            self.agenda.fail(key, outcome.error) if outcome.error else self.agenda.succeed(key)
        if handed_back := sent.keys[len(outcomes) :]:
            self.pace[step] = math.inf
            self.agenda.offer(*handed_back)
        self._release(sent)

    def _failed(self, sent: Sent, error: Exception) -> None:
        if ends_the_run(error):
            raise error
        self._review()
        if sent not in self.sent:
            return
        if self.crew.refused and sent.workers is None:
            self._take_back(sent)
        elif isinstance(error, KilledWorker) and sent.keys[0] not in self.alone:
            self.suspects += sent.keys
            self.alone.update(sent.keys)
            self._discard(sent)
            self._release(sent)
        else:
            works = (Work.unpack(self.entries[key].work, sent.attempt) for key in sent.keys)
            self._settle(sent, [failure(work, error) for work in works])

    def _take_back(self, sent: Sent) -> None:
        self.agenda.offer(*sent.keys)
        self._discard(sent)
        self._release(sent)

    def _discard(self, sent: Sent) -> None:
        with suppress(OSError, WorkspaceError):
            for key in sent.keys:
                self.log.storage.abandon(key, sent.attempt)

    def _release(self, sent: Sent) -> None:
        self.sent.remove(sent)
        sent.future.release()

    def _stop(self, state: RunState) -> None:
        unfinished = [key for sent in self.sent for key in sent.keys]
        # On a full disk even these may fail, and the run is then seen as lost.
        with suppress(OSError, WorkspaceError):
            if unfinished:
                self.log.cancel()
        for sent in list(self.sent):
            self._release(sent)
            self._discard(sent)
        with suppress(OSError, WorkspaceError):
            for key in self.log.storage.published(unfinished):
                self.agenda.succeed(key)
            if self.agenda.events:
                self.log.append(self.agenda.events)
            self.log.end(state, self.reason)
