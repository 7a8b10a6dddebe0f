"""Checks every result against its checksums, sets damage aside, and rebuilds the catalog."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from voxlex.results import describe
from voxlex.upkeep.contents import result_keys
from voxlex_catalog import database
from voxlex_catalog.index import Index
from voxlex_catalog.layout import require_workspace
from voxlex_catalog.manifest import is_sealed
from voxlex_catalog.pulse import upkeep
from voxlex_catalog.runs import Event, RunLog, new_id
from voxlex_catalog.storage import Disk, Storage, manifest_path, result_folder

THREADS = 8
SET_ASIDE = "Its result was damaged, and `voxlex verify` set it aside."


@dataclass(frozen=True)
class Damage:
    """`path` is a result's folder, a run's record or the catalog, and `what` says whose it is."""

    path: str
    what: str
    cause: str


@dataclass(frozen=True)
class Verified:
    ok: bool
    #: How many results were found sound, and their size.
    results: int
    bytes: int
    damaged: list[Damage]
    #: Where damaged results and records were moved to, if any were.
    set_aside: str | None


def verify(storage: Storage, shared: str | None = None, *, repair: bool = True) -> Verified:
    """`shared` is as for `Index`. Without `repair`, nothing is written."""
    require_workspace(storage)
    records = _Records(storage)
    sound, faults = _inspect_all(storage, {*result_keys(storage), *records.stored})
    damaged, aside = [], None
    if records.damaged or faults.keys() & records.stored.keys() or any(faults.values()):
        # Reading may have taken hours, in which runs have published and `gc` may have removed.
        with upkeep(storage) if repair else nullcontext():
            records = _Records(storage)
            mended, faults = _inspect_all(storage, set(faults))
            sound |= mended
            faults = {k: cause for k, cause in faults.items() if cause or k in records.stored}
            damaged = records.damaged + [records.describe(*fault) for fault in faults.items()]
            if repair and damaged:
                aside = _set_aside(storage, damaged)
                records.correct(lost=set(faults), sound=set(sound))
    if not shared and database.is_corrupt(file := database.sqlite_file(storage)):
        damaged.append(Damage(str(file), "the catalog", "it is corrupt"))
        for ending in ("", "-journal") if repair else ():
            Path(f"{file}{ending}").unlink(missing_ok=True)
    if repair:
        with Index(storage, shared).syncing() as sync:
            sync.rebuild(sound)
    return Verified(not damaged, len(sound), sum(sound.values()), damaged, aside)


def _inspect_all(storage: Storage, keys: set[str]) -> tuple[dict[str, int], dict[str, str]]:
    """The size of each sound result, and what is wrong with each of the others."""
    with ThreadPoolExecutor(THREADS) as pool:
        found = dict(pool.map(lambda key: (key, _inspect(storage, key)), sorted(keys)))
    sizes = {key: size for key, size in found.items() if isinstance(size, int)}
    return sizes, {key: cause for key, cause in found.items() if isinstance(cause, str)}


def _inspect(storage: Storage, key: str) -> int | str:
    """A result's size, or else its fault, which is empty where nothing is published."""
    path, size = "its manifest", 0
    try:
        data = storage.read(manifest_path(key))
        if not is_sealed(data) or (manifest := json.loads(data))["key"] != key:
            return "its manifest has changed"
        for path, checksum in manifest["checksums"].items():
            data = storage.read(f"{result_folder(key)}/{manifest['store']}/{path}")
            if xxh3_64_hexdigest(data) != checksum:
                return f"{path} has changed"
            size += len(data)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return "" if path == "its manifest" else f"{path} is missing"
    except OSError as error:
        # A missing permission or a network's fault says nothing about the result.
        if error.errno != errno.EIO or not isinstance(storage, Disk):
            raise
        return f"the disk cannot read {path}"
    return size


def _set_aside(storage: Storage, damaged: list[Damage]) -> str:
    aside = f"damaged/{new_id()}"
    for damage in damaged:
        if storage.exists(damage.path):
            storage.move(damage.path, f"{aside}/{damage.path}")
    return aside


class _Records:
    """What the runs' records say is stored, and which of the records are damaged."""

    def __init__(self, storage: Storage) -> None:
        self.damaged: list[Damage] = []
        self.stored: dict[str, str] = {}
        self._logs, self._holed = RunLog.all(storage), set[RunLog]()
        for log in self._logs:
            broken = log.damaged_files()
            paths = [log.folder] if "plan.json" in broken else [f"{log.folder}/{n}" for n in broken]
            self.damaged += [Damage(path, f"run {log.id}", "a record is damaged") for path in paths]
            if broken:
                self._holed.add(log)
            elif record := log.current():
                for step in record["steps"]:
                    for unit in step["units"]:
                        if unit["state"] in ("computed", "reused"):
                            labels = {"step": step["name"], **unit["labels"]}
                            self.stored[unit["key"]] = describe(labels)

    def describe(self, key: str, cause: str) -> Damage:
        what = self.stored.get(key, "a result of no run")
        return Damage(result_folder(key), what, cause or "its manifest is missing")

    def correct(self, *, lost: set[str], sound: set[str]) -> None:
        """Tell each run of its lost results, and make up for the events that it has lost."""
        for log in self._logs:
            record, events = log.current(), {}
            for step in record["steps"] if record else ():
                for unit in step["units"]:
                    key = unit["key"]
                    if key in lost and unit["state"] in ("computed", "reused"):
                        events[key] = Event(key=key, state="failed", error=SET_ASIDE)
                    elif log in self._holed and key in sound and unit["state"] == "pending":
                        events[key] = Event(key=key, state="computed")
            if events:
                log.append(list(events.values()))
