"""Computes results again from their manifests alone, and compares."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client

from voxlex.driver import Driver
from voxlex.fingerprints import Fingerprints
from voxlex.job import Unit
from voxlex.problems import InputError
from voxlex.questions.movement import movement
from voxlex.registry import find_job
from voxlex.results import Result, Results
from voxlex.schedule import Entry, Schedule
from voxlex.work import Work
from voxlex_catalog.lineage import as_of_run, placements
from voxlex_catalog.manifest import Label, Manifest, Recipe
from voxlex_catalog.runs import Event, RunLog
from voxlex_catalog.storage import Disk, Storage


@dataclass(frozen=True)
class Reproduction:
    labels: dict[str, Label]
    key: str
    #: Whether every array and table came out the same, bit for bit.
    identical: bool
    moved: dict[str, float]
    error: str | None


def reproduce(results: Results, run_id: str, client: Client) -> list[Reproduction]:
    """Inputs are read from the workspace, and the new results go to a temporary folder."""
    storage = results[0].storage
    placed, prints = placements(storage, run_id), Fingerprints(storage)
    with tempfile.TemporaryDirectory(prefix="voxlex-") as folder:
        scratch = Disk(folder)
        entries = {}
        for result in results:
            as_of_run(result.manifest, placed[result.key][1])
            work = _rebuild(result, scratch, prints).pack()
            event = Event(key=result.key, state="pending")
            entries[result.key] = Entry(results.step, result.labels, event, [], work)
        Driver(Schedule(RunLog(scratch, "again"), entries), client).drive()
        return [_compare(r, scratch, entries[r.key].event.get("error")) for r in results]


def _compare(old: Result, scratch: Storage, error: str | None) -> Reproduction:
    moved = {} if error else movement(old, Result.load(scratch, old.key))
    return Reproduction(old.labels, old.key, not (error or moved), moved, error)


def _rebuild(result: Result, scratch: Storage, prints: Fingerprints) -> Work:
    manifest = result.manifest
    job = find_job(manifest["job"])
    if job.version != manifest["version"]:
        raise InputError(
            f"The result is from version {manifest['version']} of {manifest['job']}, and version "
            f"{job.version} is installed. It was made with {manifest['packages']}."
        )
    files = _unchanged_files(manifest, prints)
    unit_files = dict(files)

    def restore(value: Any) -> Any:
        match value:
            case {"input": str(role)} if role in manifest["inputs"]:
                return result.input(role)
            case {"file": str(role)} if role in files:
                return unit_files.pop(role)
            case {"folder": str()}:
                return Path.cwd()
            case dict():
                return {name: restore(item) for name, item in value.items()}
            case list():
                return [restore(item) for item in value]
        return value

    rebuilt = job.model_validate({k: restore(v) for k, v in manifest["parameters"].items()})
    unit = Unit(rebuilt, manifest["labels"], unit_files, manifest["details"], manifest["facts"])
    recipe: Any = {name: manifest[name] for name in Recipe.__annotations__}  # type: ignore[literal-required]
    return Work(scratch, unit, recipe, {path: prints.states[path] for path in files.values()}, [])


def _unchanged_files(manifest: Manifest, prints: Fingerprints) -> dict[str, Path]:
    files = {role: Path(source["path"]) for role, source in manifest["files"].items()}
    with prints.hashing():
        for path in files.values():
            prints.look(path)
    for role, path in files.items():
        if path in prints.errors:
            raise InputError(
                f"{prints.errors[path]} If it has moved, run the study again, which computes "
                "nothing and records where the file is now."
            )
        if prints.digests.get(path) != manifest["files"][role]["sha256"]:
            raise InputError(f"{path} has changed since the result was computed from it.")
    return files
