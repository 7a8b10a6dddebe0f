"""Run records: what each run set out to do, and what became of it.

A run's folder only gains files, so the same records serve a disk and a bucket, and readers need
no lock. Only the two signals, `alive` and `cancel`, are ever written again.
"""

import json
import re
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, TypedDict

from voxlex_catalog import pulse
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.manifest import Label
from voxlex_catalog.storage import Storage

#: A `blocked` unit was not tried, because one that it needs failed.
UnitState = Literal["pending", "computed", "reused", "failed", "blocked"]
#: A `queued` run is with a cluster that has not taken it up yet. A `lost` one stopped without
#: saying so, as when its process was killed.
RunState = Literal["queued", "running", "lost", "finished", "failed", "cancelled"]

RUN_ID = re.compile(r"\d{8}-\d{6}-\d{3}[0-9a-f]{4}")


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
    #: What stopped the whole run, as opposed to one unit.
    reason: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_id() -> str:
    return datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3] + secrets.token_hex(2)


@dataclass(frozen=True)
class RunLog:
    """One run's folder. Ids sort by the time at which their runs began."""

    storage: Storage
    id: str

    @classmethod
    def start(cls, storage: Storage, record: RunRecord) -> "RunLog":
        log = cls(storage, new_id())
        try:
            log.beat()
            log._write("plan.json", record)
        except OSError:
            storage.remove(log.folder)
            raise
        return log

    @classmethod
    def all(cls, storage: Storage) -> list["RunLog"]:
        return [cls(storage, name) for name in storage.names("runs") if RUN_ID.fullmatch(name)]

    @property
    def folder(self) -> str:
        return f"runs/{self.id}"

    def append(self, events: list[Event]) -> None:
        self._write(f"events-{time.time_ns()}-{secrets.token_hex(2)}.json", events)

    def end(self, state: RunState, reason: str = "") -> None:
        self._write("end.json", Ending(state=state, ended=now(), reason=reason))

    def beat(self, note: str = "", *, survives: bool = False) -> None:
        """`survives` says that another process takes over if this one dies."""
        pulse.beat(self.storage, f"{self.folder}/alive", note, survives=survives)

    def queue(self) -> None:
        self.beat("queued", survives=True)

    def listen(self) -> tuple[float, str]:
        """Seconds since the driver was heard from, and what it said."""
        return pulse.listen(self.storage, f"{self.folder}/alive")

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

    def current(self) -> RunRecord | None:
        """The plan, with each unit in its latest state."""
        record = self.plan()
        latest = {event["key"]: event for f in self.event_files() for event in self.events(f)}
        for step in record["steps"] if record else ():
            for unit in step["units"]:
                if event := latest.get(unit["key"]):
                    unit["state"], unit["error"] = event["state"], event.get("error", "")
        return record

    def damaged_files(self) -> list[str]:
        damaged = ["plan.json"] * self.lost_its_plan()
        for name in ("plan.json", "end.json", *self.event_files()):
            try:
                self._read(name)
            except WorkspaceError:
                damaged.append(name)
        return damaged

    def lost_its_plan(self) -> bool:
        """A run that is starting has only `alive`, and one that `gc` is deleting lacks it."""
        names = self.storage.names(self.folder)
        began = any(name.startswith(("events-", "end.json")) for name in names)
        return began and "alive" in names and "plan.json" not in names

    def cancelled(self) -> bool:
        return self.storage.exists(f"{self.folder}/cancel")

    def state(self) -> RunState:
        # In this order, a run that ends and exits in between is not taken for lost.
        silence, note = self.listen()
        if ending := self.ending():
            return ending["state"]
        if note == "queued":
            return "queued"
        return "running" if silence < pulse.LOST_SECONDS else "lost"

    def _write(self, name: str, value: object) -> None:
        self.storage.replace(f"{self.folder}/{name}", json.dumps(value).encode())

    def _read(self, name: str) -> Any:
        try:
            record = json.loads(self.storage.read(f"{self.folder}/{name}"))
            _require_shape(name, record)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise WorkspaceError(
                f"The run record {self.storage.url}/{self.folder}/{name} is damaged. "
                "`voxlex verify` sets it aside."
            ) from None
        return record


def _require_shape(name: str, record: Any) -> None:
    parts: list[tuple[Any, Any]]
    if name == "plan.json":
        parts = [(RunRecord, record), *((StepRecord, step) for step in record["steps"])]
        parts += [(UnitRecord, unit) for step in record["steps"] for unit in step["units"]]
    else:
        parts = [(Ending, record)] if name == "end.json" else [(Event, event) for event in record]
    for shape, part in parts:
        if missing := shape.__required_keys__.difference(part):
            raise KeyError(missing)


def run_names(storage: Storage) -> dict[str, str]:
    """The names that users gave, by run id."""
    ids = filter(RUN_ID.fullmatch, storage.names("names"))
    names = {run: storage.read(f"names/{run}").decode(errors="replace") for run in ids}
    return {run: name for run, name in names.items() if name}
