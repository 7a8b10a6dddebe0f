"""From a result back to its input files, and from a file forward to what depends on it."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlalchemy import func, or_, select

from voxlex_catalog import schema as db
from voxlex_catalog.index import Index, Row
from voxlex_catalog.manifest import Manifest, read_manifest
from voxlex_catalog.runs import RunLog, UnitRecord
from voxlex_catalog.storage import Storage

_RECORDED = (
    "key job version kind labels parameters details inputs files warnings metrics packages cpu "
    "created seconds attrs"
)


def placements(storage: Storage, run_id: str) -> dict[str, tuple[str, UnitRecord]]:
    """Each of a run's keys, with its step and its record in that run."""
    plan = RunLog(storage, run_id).plan()
    steps = reversed(plan["steps"]) if plan else []
    return {unit["key"]: (step["name"], unit) for step in steps for unit in step["units"]}


def as_of_run(manifest: Manifest, record: UnitRecord | None) -> Manifest:
    """A manifest with the paths at which a later run, which reused it, found the same files."""
    for role, path in (record["paths"] if record else {}).items():
        manifest["files"][role]["path"] = path
    return manifest


def lineage(storage: Storage, run_id: str, keys: Iterable[str]) -> list[Row]:
    """The units with these keys and all that they came from, the nearest first."""
    placed = placements(storage, run_id)
    queue = list(dict.fromkeys(keys))
    seen, units = set(queue), []
    for key in queue:
        step, record = placed.get(key, (None, None))
        manifest: Any = as_of_run(read_manifest(storage, key), record)
        units.append({"step": step} | {name: manifest[name] for name in _RECORDED.split()})
        for needed in (k for role in manifest["inputs"].values() for k in role if k not in seen):
            seen.add(needed)
            queue.append(needed)
    return units


def by_step(units: list[Row]) -> list[Row]:
    """A lineage condensed to one entry for each step."""
    step_of = {unit["key"]: unit["step"] for unit in units}
    groups: dict[str, list[Row]] = {}
    for unit in units:
        groups.setdefault(unit["step"], []).append(unit)
    return [_condense(step, group, step_of) for step, group in groups.items()]


def _condense(step: str, units: list[Row], step_of: dict[str, str]) -> Row:
    first = units[0]
    values: dict[str, dict[str, Any]] = {}
    for unit in units:
        # A default that depends on the data is settled later, and kept as a detail or attribute.
        later = unit["details"] | {
            k: v for k, v in unit["attrs"].items() if k in unit["parameters"]
        }
        settled = {k: v for k, v in later.items() if isinstance(v, str | int | float)}
        for name, value in (unit["parameters"] | settled).items():
            if value is not None and not _is_source(value):
                values.setdefault(name, {})[repr(value)] = value
    files = {file["path"]: file for unit in units for file in unit["files"].values()}
    needed = (step_of[key] for unit in units for keys in unit["inputs"].values() for key in keys)
    return {
        "step": step,
        "job": first["job"],
        "version": first["version"],
        "units": len(units),
        "from": list(dict.fromkeys(needed)),
        "parameters": {name: list(each.values()) for name, each in values.items()},
        "files": list(files.values()),
        "warnings": dict(Counter(topic for unit in units for topic, _ in unit["warnings"])),
    }


def _is_source(value: Any) -> bool:
    """Whether a parameter only points to inputs, files or a folder, which are listed apart."""
    if isinstance(value, dict):
        if len(value) == 1 and value.keys() <= {"input", "file", "folder"}:
            return True
        value = list(value.values())
    return isinstance(value, list) and bool(value) and all(map(_is_source, value))


def packages(units: Iterable[Any]) -> dict[str, str]:
    """Every version that took part."""
    versions: dict[str, dict[str, None]] = {}
    for unit in units:
        for name, version in unit["packages"].items():
            versions.setdefault(name, {})[version] = None
    return {name: ", ".join(each) for name, each in versions.items()}


def dependents(index: Index, file: str) -> list[Row]:
    """Every run's results that depend on a file or folder, given by its path, name or SHA-256.

    A file that exists is also known by its content, wherever it lay when it was read.
    """
    path = Path(file)
    known = db.files.c
    if path.is_file():
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        named = known.path == str(path.parent.resolve() / path.name)
        matches = or_(named, known.sha256 == digest)
    elif re.fullmatch("[0-9a-f]{8,64}", file):
        matches = known.sha256.startswith(file)
    else:
        # Not LIKE, which ignores letter case in SQLite.
        whole = known.path + "/"
        tails = [path.resolve()] if path.is_dir() else [path, path.resolve()]
        parts = (db.storable(f"/{tail.as_posix().strip('/')}/") for tail in tails)
        matches = or_(*(func.replace(whole, part, "") != whole for part in parts))
    reached = select(known.key).where(matches).cte("reached", recursive=True)
    reached = reached.union(
        select(db.inputs.c.key).join(reached, db.inputs.c.input == reached.c.key)
    )
    run, unit = db.runs.c, db.run_units.c
    query = (
        select(run.study, run.run_id, run.name, unit.step, unit.labels, unit.key)
        .join(db.run_units, unit.run_id == run.run_id)
        .join(db.steps, (db.steps.c.run_id == unit.run_id) & (db.steps.c.step == unit.step))
        .where(unit.key.in_(select(reached.c.key)))
        .order_by(run.run_id.desc(), db.steps.c.position, unit.position)
    )
    return index.rows(query)
