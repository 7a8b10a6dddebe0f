"""A study: named steps, each a job and its parameters, from a TOML file or a dict."""

import io
import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from voxlex.problems import InputError, suggest

MOST_BYTES = 10_000_000
MOST_STEPS = 2_000
MOST_SETTINGS = 10_000

StudyLike = str | os.PathLike[str] | Mapping[str, Any]


def study_error(message: str) -> InputError:
    return InputError(message, topic="study file")


@dataclass(frozen=True)
class Step:
    name: str
    job: str
    parameters: dict[str, Any]
    #: Subjects left out, with the reason.
    exclude: dict[str, str]
    #: Parameters to try at several values.
    sweep: dict[str, list[Any]]

    def references(self) -> list[str]:
        """What follows `@` in its parameters."""
        return list(dict.fromkeys(references([self.parameters, self.sweep]).values()))

    def settings(self) -> list[dict[str, Any]]:
        """Every combination of the swept values; one empty one without a sweep."""
        combinations = product(*self.sweep.values())
        return [dict(zip(self.sweep, values, strict=True)) for values in combinations]


@dataclass(frozen=True)
class Study:
    name: str
    file: Path | None
    #: Where relative paths start.
    folder: Path
    #: Each after the steps that it needs.
    steps: dict[str, Step]


def load_study(source: StudyLike, overrides: Iterable[str] = ()) -> Study:
    """Read a study. `overrides` are texts like `rsa.permutations=1000`."""
    if isinstance(source, Mapping):
        file, document = None, deepcopy(dict(source))
    else:
        file = Path(source).expanduser().absolute()
        document = read_toml(file, what="study")
    for key in document.keys() - {"name", "steps"}:
        raise study_error(
            f"A study has `name` and [steps.NAME] tables, not {key!r}. For a step, "
            f"write [steps.{key if key != 'step' else 'NAME'}]."
        )
    tables = document.get("steps")
    if not isinstance(tables, dict) or not 0 < len(tables) <= MOST_STEPS:
        raise study_error(f"{file or 'A study'} needs 1 to {MOST_STEPS:,} [steps.NAME] tables.")
    for text in [overrides] if isinstance(overrides, str) else overrides:
        _override(tables, text)
    steps = {name: _step(name, table) for name, table in tables.items()}
    name = str(document.get("name") or (file.stem if file else "study"))
    return Study(name, file, file.parent if file else Path.cwd(), _in_order(steps))


def read_toml(file: Path, *, what: str) -> dict[str, Any]:
    """A study file or a cluster file, as `what` says."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise study_error(f"The {what} file {file} cannot be read: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise study_error(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a {what} file.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise study_error(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # As a repr, the line shows the no-break spaces that pasting from a web page leaves.
        place = re.search(r"at line (\d+)", str(error))
        line = " in " + repr(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise study_error(
            f"{file} is not valid TOML: {error}{line}. Write `name = value` with plain spaces, "
            "text in straight quotes, and paths with /."
        ) from None


def _override(tables: dict[str, Any], text: str) -> None:
    target, equals, typed = text.partition("=")
    step, *path = target.strip().split(".")
    if not equals or not path:
        raise study_error(f"--set takes STEP.PARAM=VALUE, not {text!r}.")
    if step not in tables:
        raise study_error(f"--set {text}: there is no step {step!r}. {suggest(step, tables)}")
    try:
        value = tomllib.loads(f"value = {typed}")["value"]
    except tomllib.TOMLDecodeError:
        value = typed
    table = tables[step]
    for part in path[:-1]:
        table = table.setdefault(part, {}) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise study_error(f"--set {text}: {target.rpartition('.')[0]} is not a table.")
    table[path[-1]] = value
    if len(path) == 1 and isinstance(table.get("sweep"), dict):
        table["sweep"].pop(path[0], None)


def _step(name: str, table: Any) -> Step:
    if not re.fullmatch(r"[\w-]+", name):
        raise study_error(f"Step {name!r}: a name has only letters, digits, _ and -.")
    if not isinstance(table, dict) or not isinstance(table.get("job"), str):
        raise study_error(f'Step {name!r} needs job = "NAME". `voxlex jobs` lists the jobs.')
    parameters = dict(table)
    job, exclude, sweep = (parameters.pop(key, {}) for key in ("job", "exclude", "sweep"))
    if isinstance(exclude, list) and all(isinstance(subject, str) for subject in exclude):
        exclude = dict.fromkeys(exclude, "no reason given")
    if not isinstance(exclude, dict) or not all(isinstance(v, str) for v in exclude.values()):
        raise study_error(f'Step {name!r}: write exclude = {{ "07" = "the reason" }}.')
    if not isinstance(sweep, dict) or not all(isinstance(v, list) and v for v in sweep.values()):
        raise study_error(f"Step {name!r}: write sweep = {{ PARAM = [VALUE, VALUE] }}.")
    if prod(map(len, sweep.values())) > MOST_SETTINGS:
        raise study_error(f"Step {name!r} sweeps more than {MOST_SETTINGS:,} settings.")
    distinct = {k: list({as_json(v): v for v in values}.values()) for k, values in sweep.items()}
    subjects = {subject.removeprefix("sub-"): reason for subject, reason in exclude.items()}
    return Step(name, job, parameters, subjects, distinct)


def _in_order(steps: dict[str, Step]) -> dict[str, Step]:
    """The file's order, except that a step comes after those that it needs."""
    needs = {name: [n for n in step.references() if n in steps] for name, step in steps.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = " → ".join(error.args[1])
        raise study_error(f"These steps need each other in a cycle: {circle}.") from None
    ordered: dict[str, Step] = {}
    waiting = list(reversed(steps))
    while waiting:
        if first := [name for name in needs[waiting[-1]] if name not in ordered]:
            waiting.append(first[0])
        else:
            name = waiting.pop()
            ordered[name] = steps[name]
    return ordered


def references(value: Any, role: str = "") -> dict[str, str]:
    """The step names that follow `@` anywhere in a value, by where they stand."""
    if isinstance(value, str):
        return {role: value[1:]} if value.startswith("@") else {}
    items = enumerate(value) if isinstance(value, list | tuple) else ()
    inside = value.items() if isinstance(value, dict) else items
    return {k: v for name, item in inside for k, v in references(item, f"{role}.{name}").items()}


def as_json(value: Any) -> str:
    """A study's values as text, with the paths and dates that Python or TOML allow in them."""
    return json.dumps(value, default=str, ensure_ascii=False)
