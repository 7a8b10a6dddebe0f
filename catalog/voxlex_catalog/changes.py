"""Why two units have different keys."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from voxlex_catalog.manifest import Recipe, Source


def changes(old: Recipe, new: Recipe) -> list[str]:
    """The job, version, parameters, files and inputs in which they differ."""
    if old["job"] != new["job"]:
        return [f"job: {old['job']} → {new['job']}"]
    found = []
    if old["version"] != new["version"]:
        found.append(f"version of {new['job']}: {old['version']} → {new['version']}")
    found += changed_values("parameter", old["parameters"], new["parameters"])
    found += changed_values("detail", old["details"], new["details"])
    for role in old["files"] | new["files"]:
        found += _changed_file(old["files"].get(role), new["files"].get(role))
    for role in old["inputs"] | new["inputs"]:
        before, after = old["inputs"].get(role, []), new["inputs"].get(role, [])
        if len(before) != len(after):
            found.append(f"input {role}: {len(before)} → {len(after)} results")
        elif before != after:
            found.append(f"input {role} changed")
    return found


def changed_values(what: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    texts = {
        name: (json.dumps(old.get(name)), json.dumps(new.get(name))) for name in {**old, **new}
    }
    return [f"{what} {name}: {_cut(a)} → {_cut(b)}" for name, (a, b) in texts.items() if a != b]


def _cut(text: str) -> str:
    return text if len(text) <= 100 else text[:99] + "…"


def _changed_file(old: Source | None, new: Source | None) -> list[str]:
    names = [PurePath(file["path"]).name for file in (old, new) if file]
    if not (old and new):
        return [f"file {names[0]} was {'added' if new else 'removed'}"]
    if not new["sha256"]:
        return [f"file {names[1]} was touched or moved, and is reused if its content is the same"]
    if old["sha256"] == new["sha256"]:
        return []
    return [f"file {' → '.join(dict.fromkeys(names))} has other content"]


def tally(reasons: Iterable[str], most: int = 6) -> list[str]:
    """The commonest reasons, with the number of units that each holds for."""
    counts = Counter(reasons)
    about_files = [text for text in counts if text.startswith("file ")]
    if len(about_files) > 2:
        counts = Counter({text: n for text, n in counts.items() if not text.startswith("file ")})
        counts[f"{len(about_files):,} files differ, for example: {about_files[0]}"] = 1
    lines = [f"{text} ({n:,} units)" if n > 1 else text for text, n in counts.most_common(most)]
    return lines + [f"and {len(counts) - most:,} more"] * (len(counts) > most)
