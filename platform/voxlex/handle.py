"""A run as seen from anywhere that has its workspace. No connection to the cluster is needed."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from voxlex.summary import RunError, Summary, count_states, list_failures
from voxlex.wording import duration
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.pulse import HEARTBEAT_SECONDS
from voxlex_catalog.runs import RunLog, RunState, UnitRecord

UNDER_WAY = ("queued", "running")
POLL_SECONDS = 0.25
#: A driver looks for `cancel` every second, so one that takes this long is not there.
CANCEL_SECONDS = 4 * HEARTBEAT_SECONDS


@dataclass(frozen=True, repr=False)
class Status(Summary):
    """`steps` and `subjects` have a row each, with the number of units in each state."""

    study: str
    started: str
    steps: list[dict[str, Any]]
    subjects: list[dict[str, Any]]


@dataclass(frozen=True)
class Run:
    """A handle on a run, from `Workspace.submit` or `Workspace.handle`."""

    log: RunLog

    @property
    def id(self) -> str:
        return self.log.id

    def __repr__(self) -> str:
        return f"<run {self.id}: {self.log.state()}>"

    def status(self) -> Status:
        """Progress and failures, by step and by subject."""
        state, ending, record = self.log.state(), self.log.ending(), self.log.current()
        if record is None:
            raise WorkspaceError(f"The records of run {self.id} are gone.")
        silence, note = self.log.listen()
        distinct: dict[str, tuple[str, UnitRecord]] = {}
        subjects: dict[str, list[UnitRecord]] = {}
        for step in record["steps"]:
            for unit in step["units"]:
                distinct.setdefault(unit["key"], (step["name"], unit))
                if "subject" in unit["labels"]:
                    subjects.setdefault(str(unit["labels"]["subject"]), []).append(unit)
        end = datetime.fromisoformat(ending["ended"]).timestamp() if ending else time.time()
        return Status(
            self.id,
            ending["state"] if ending else state,
            **count_states(unit for _, unit in distinct.values()),
            seconds=round(end - datetime.fromisoformat(record["started"]).timestamp(), 1),
            failures=list_failures((name, u["labels"], u) for name, u in distinct.values()),
            reason=ending["reason"] if ending else _hold_up(state, silence, note),
            study=record["study"],
            started=record["started"],
            steps=[{"step": step["name"], **_row(step["units"])} for step in record["steps"]],
            subjects=[{"subject": name, **_row(units)} for name, units in subjects.items()],
        )

    def wait(self, timeout: float | None = None) -> Status:
        """Block until the run ends. Raises `RunError` unless it finished, or `TimeoutError`."""
        self._await_end(math.inf if timeout is None else timeout)
        status = self.status()
        if status.state != "finished":
            raise RunError(status)
        return status

    def cancel(self) -> Status:
        """Stop the run. Finished results are kept, and a later run goes on from them."""
        if self.log.ending() is None:
            self.log.cancel()
            if self.log.state() == "running":
                with suppress(TimeoutError):
                    self._await_end(CANCEL_SECONDS)
            if self.log.ending() is None:
                self.log.end("cancelled")
        return self.status()

    def _await_end(self, seconds: float) -> None:
        start = time.monotonic()
        while self.log.state() in UNDER_WAY:
            if (waited := time.monotonic() - start) > seconds:
                raise TimeoutError(f"Run {self.id} has not ended after {duration(seconds)}.")
            time.sleep(min(POLL_SECONDS + waited / 100, HEARTBEAT_SECONDS))


def _row(units: list[UnitRecord]) -> dict[str, int]:
    return {"units": len(units), **count_states(units)}


def _hold_up(state: RunState, silence: float, note: str) -> str:
    if state == "queued":
        return (
            "No worker has taken it up yet. It needs one that has this voxlex and sees the "
            "workspace. If the scheduler has been restarted, cancel it and submit it again."
        )
    if state == "lost":
        return (
            "Its driver was killed or cut off. Finished results are kept: "
            "run or submit the study again to go on."
        )
    if silence > 3 * HEARTBEAT_SECONDS:
        return f"Its driver was last heard from {duration(silence)} ago."
    return note
