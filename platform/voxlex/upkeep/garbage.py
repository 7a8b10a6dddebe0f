"""Finds what no kept run needs, and deletes it when told to.

Runs are kept whole. A run's plan lists the inputs of all its units, so whatever a kept result was
computed from is kept with it.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from voxlex.problems import some
from voxlex.upkeep.contents import ASIDE, ATTEMPT, KEY, matching, result_keys
from voxlex_catalog.errors import DamagedError, WorkspaceError
from voxlex_catalog.layout import require_workspace
from voxlex_catalog.manifest import read_manifest
from voxlex_catalog.pulse import upkeep
from voxlex_catalog.runs import RunLog, RunRecord, run_names
from voxlex_catalog.storage import Disk, Storage, manifest_path, result_folder

#: A driver that has fallen silent may come back, say when its cluster gets a worker again.
GRACE_SECONDS = 24 * 3600

Sort = Literal["run records", "results", "unfinished results", "set aside by verify"]
#: What makes a thing visible is deleted first, so that an interruption leaves no half of it.
_FIRST = {"run records": ("alive", "plan.json"), "results": ("manifest.json",)}


@dataclass(frozen=True)
class Item:
    sort: Sort
    path: str
    bytes: int
    files: int


@dataclass(frozen=True)
class Garbage:
    """What can be freed, or was if `deleted`. `kept` says which runs hold results, and why."""

    deleted: bool
    bytes: int
    items: list[Item]
    kept: dict[str, str]


def collect(storage: Storage, *, delete: bool = False) -> Garbage:
    require_workspace(storage)
    _require_plans(storage)
    with upkeep(storage) if delete else nullcontext():
        survey = _Survey(storage)
        items = [_measured(storage, sort, path) for sort, path in survey.garbage()]
        for item in items if delete else ():
            for name in _FIRST.get(item.sort, ()):
                storage.remove(f"{item.path}/{name}")
            storage.remove(item.path)
    return Garbage(delete, sum(item.bytes for item in items), items, survey.kept)


def _require_plans(storage: Storage) -> None:
    """The results of a run whose plan was damaged would look as if nothing needed them."""
    logs = RunLog.all(storage)
    for log in filter(RunLog.lost_its_plan, logs):
        raise WorkspaceError(f"The plan of run {log.id} is missing. Run `voxlex verify`.")
    latest = max((log.id for log in logs), default="")
    for name in matching(storage, "damaged", ASIDE):
        runs = f"damaged/{name}/runs"
        moved = {file for run in storage.names(runs) for file in storage.names(f"{runs}/{run}")}
        if name > latest and moved & {"alive", "plan.json"}:
            raise WorkspaceError(
                "`voxlex verify` set a run's plan aside, so nothing says which results it needs. "
                f"Run its study again, which computes nothing, or delete damaged/{name}."
            )


def _measured(storage: Storage, sort: Sort, path: str) -> Item:
    sizes = [entry.size for entry in storage.walk(path)]
    return Item(sort, path, sum(sizes), len(sizes))


class _Survey:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.kept: dict[str, str] = {}
        #: The keys of kept runs, and those that a run in progress may be writing.
        self.needed: set[str] = set()
        self.in_hand: set[str] = set()
        self.dropped: list[RunLog] = []
        self._names = run_names(storage)
        #: Each study's steps whose latest run has been seen, and whether a whole one has.
        self._whole: dict[tuple[str, str | None, str], bool] = {}
        #: For each study's name, its files, each with the one that it counts as.
        self._files: dict[str, dict[str | None, str | None]] = {}
        for log in reversed(RunLog.all(storage)):
            self._weigh(log)

    def _weigh(self, log: RunLog) -> None:
        """Runs come here the latest first, so `needed` holds all that later runs keep."""
        active = not log.ending() and (log.state() == "queued" or log.listen()[0] < GRACE_SECONDS)
        record = log.current()
        latest, keys = [], set[str]()
        for step in record["steps"] if record else ():
            assert record
            name = record["study"], self._file(record), step["name"]
            whole = all(unit["state"] in ("computed", "reused") for unit in step["units"])
            # A run that failed halfway must not cost the last complete results.
            if name not in self._whole or (whole and not self._whole[name]):
                latest.append(step["name"])
                self._whole[name] = whole
            keys.update(unit["key"] for unit in step["units"])
        if active:
            self.kept[log.id] = "in progress"
            self.in_hand |= keys
        elif log.id in self._names:
            self.kept[log.id] = f"named {self._names[log.id]}"
        elif latest:
            self.kept[log.id] = f"the latest of {some(latest, 4)}"
        elif not record or not keys <= self.needed:
            self.dropped.append(log)
            return
        # A run that needs nothing beyond these keeps its record too, as history.
        self.needed.update(keys)

    def _file(self, record: RunRecord) -> str | None:
        """Many studies are called `study`. One in another folder that read other data is another
        study, and one that read nothing else has only been moved or copied."""
        file, known = record["file"], self._files.setdefault(record["study"], {})
        if file not in known:
            read = {u["key"] for step in record["steps"] for u in step["units"] if u["paths"]}
            known[file] = next(iter(known), file) if read <= self.needed else file
        return known[file]

    def garbage(self) -> Iterator[tuple[Sort, str]]:
        """Records come first, so that none is ever left naming a result that has gone."""
        storage = self.storage
        for log in self.dropped:
            yield "run records", log.folder
        for key in result_keys(storage):
            if key not in self.needed:
                whole = storage.exists(manifest_path(key))
                yield "results" if whole else "unfinished results", result_folder(key)
            elif key not in self.in_hand and not isinstance(storage, Disk):
                yield from (("unfinished results", path) for path in self._losers(key))
        for name in matching(storage, "drafts", f"{KEY}-{ATTEMPT}"):
            if name.partition("-")[0] not in self.in_hand:
                yield "unfinished results", f"drafts/{name}"
        for name in matching(storage, "damaged", ASIDE):
            yield "set aside by verify", f"damaged/{name}"

    def _losers(self, key: str) -> list[str]:
        """On S3, attempts that were never published lie beside the one that was."""
        stores = set(matching(self.storage, result_folder(key), rf"{ATTEMPT}\.zarr"))
        if self.storage.exists(manifest_path(key)):
            try:
                stores.discard(read_manifest(self.storage, key)["store"])
            except DamagedError:
                return []
        return [f"{result_folder(key)}/{store}" for store in sorted(stores)]
