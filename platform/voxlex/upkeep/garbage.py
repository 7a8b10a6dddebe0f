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
from voxlex_catalog.errors import DamagedError
from voxlex_catalog.layout import require_workspace
from voxlex_catalog.manifest import read_manifest
from voxlex_catalog.pulse import upkeep
from voxlex_catalog.runs import RunLog, run_names
from voxlex_catalog.storage import Disk, Storage, manifest_path, result_folder

#: A driver that has fallen silent may come back, say when its cluster gets a worker again.
GRACE_SECONDS = 24 * 3600

Sort = Literal["run records", "results", "unfinished results", "set aside by verify"]
#: What makes a thing visible is deleted first, so that an interruption leaves no half of it.
_FIRST = {"run records": "plan.json", "results": "manifest.json"}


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
    with upkeep(storage) if delete else nullcontext():
        survey = _Survey(storage)
        items = [_measured(storage, sort, path) for sort, path in survey.garbage()]
        for item in items if delete else ():
            if item.sort in _FIRST:
                storage.remove(f"{item.path}/{_FIRST[item.sort]}")
            storage.remove(item.path)
    return Garbage(delete, sum(item.bytes for item in items), items, survey.kept)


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
        self._whole: dict[tuple[str, str], bool] = {}
        for log in reversed(RunLog.all(storage)):
            self._weigh(log)

    def _weigh(self, log: RunLog) -> None:
        """Runs come here the latest first, so `needed` holds all that later runs keep."""
        active = not log.ending() and (log.state() == "queued" or log.listen()[0] < GRACE_SECONDS)
        record = log.current()
        latest, keys = [], set[str]()
        for step in record["steps"] if record else ():
            assert record
            name = record["study"], step["name"]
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
