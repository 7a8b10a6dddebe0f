"""Run records: what each run set out to do, and what became of it.

A run's folder only gains files, so the same records serve a disk and a bucket, and readers need
no lock. Only the two signals, `alive` and `cancel`, are ever written again.
"""

import json
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, TypedDict

from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.manifest import Label
from voxlex_catalog.storage import Storage

#: A `blocked` unit was not tried, because one that it needs failed.
UnitState = Literal["pending", "computed", "reused", "failed", "blocked"]
RunState = Literal["running", "lost", "finished", "failed", "cancelled"]

HEARTBEAT_SECONDS = 5
#: Without a heartbeat for this long, a run that has not ended counts as lost.
LOST_SECONDS = 120


class Event(TypedDict):
    key: str
    state: UnitState
    error: NotRequired[str]


class UnitRecord(Event):
    labels: dict[str, Label]
    sweep: dict[str, Label]
    paths: dict[str, str]


class StepRecord(TypedDict):
    name: str
    job: str
    kind: str
    parameters: dict[str, Any]
    excluded: dict[str, str]
    warnings: list[tuple[str, str]]
    units: list[UnitRecord]


class RunRecord(TypedDict):
    study: str
    file: str | None
    started: str
    steps: list[StepRecord]


class Ending(TypedDict):
    state: RunState
    ended: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class RunLog:
    """One run's folder. Ids sort by the time at which their runs began."""

    storage: Storage
    id: str

    @classmethod
    def start(cls, storage: Storage, record: RunRecord) -> "RunLog":
        moment = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
        log = cls(storage, moment + secrets.token_hex(2))
        log.beat()
        log._write("plan.json", record)
        return log

    @classmethod
    def all(cls, storage: Storage) -> list["RunLog"]:
        return [cls(storage, name) for name in storage.names("runs") if name[:8].isdigit()]

    @property
    def folder(self) -> str:
        return f"runs/{self.id}"

    def append(self, events: list[Event]) -> None:
        self._write(f"events-{time.time_ns()}-{secrets.token_hex(2)}.json", events)

    def end(self, state: RunState) -> None:
        self._write("end.json", Ending(state=state, ended=now()))

    def beat(self) -> None:
        self._write("alive", time.time())

    def cancel(self) -> None:
        self._write("cancel", now())

    def set_name(self, name: str) -> None:
        """An empty name removes the run's name."""
        self.storage.replace(f"names/{self.id}", name.encode())

    def plan(self) -> RunRecord | None:
        record: RunRecord | None = self._read("plan.json")
        return record

    def ending(self) -> Ending | None:
        ending: Ending | None = self._read("end.json")
        return ending

    def event_files(self) -> list[str]:
        names = self.storage.names(self.folder)
        return [name for name in names if name.startswith("events-") and name.endswith(".json")]

    def events(self, file: str) -> list[Event]:
        return self._read(file) or []

    def cancelled(self) -> bool:
        return self.storage.exists(f"{self.folder}/cancel")

    def state(self) -> RunState:
        if ending := self.ending():
            return ending["state"]
        return "running" if time.time() - (self._read("alive") or 0) < LOST_SECONDS else "lost"

    def _write(self, name: str, value: object) -> None:
        self.storage.replace(f"{self.folder}/{name}", json.dumps(value).encode())

    def _read(self, name: str) -> Any:
        try:
            return json.loads(self.storage.read(f"{self.folder}/{name}"))
        except FileNotFoundError:
            return None
        except ValueError:
            raise WorkspaceError(
                f"The run record {self.storage.url}/{self.folder}/{name} is damaged. "
                "`voxlex verify` sets it aside."
            ) from None


def run_names(storage: Storage) -> dict[str, str]:
    """The names that users gave, by run id."""
    ids = (name for name in storage.names("names") if not name.endswith(".part"))
    return {run: name for run in ids if (name := storage.read(f"names/{run}").decode())}
