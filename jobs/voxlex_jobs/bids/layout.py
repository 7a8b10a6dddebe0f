"""Finding a dataset's runs, and the files that belong to each, from names alone.

Nothing here opens a file: a study of a thousand subjects is planned on every `voxlex run`.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from voxlex.problems import InputError, note, some, suggest
from voxlex_jobs.inputs.entities import entities, run_label, run_number
from voxlex_jobs.inputs.grids import UNKNOWN, is_template, same_space
from voxlex_jobs.inputs.labels import natural_key, natural_sorted

IMAGES = ("nii", "nii.gz", "hdr", "hdr.gz")
TABLES = ("tsv", "tsv.gz", "csv", "csv.gz", "xlsx")
#: What `space` calls the images whose names have no space, when others have one.
NATIVE = "native"

#: What a file is to us, by its suffix and extension.
_ROLES = {
    **{f"bold.{extension}": "bold" for extension in IMAGES},
    **{f"mask.{extension}": "mask" for extension in IMAGES},
    **{f"events.{extension}": "events" for extension in TABLES},
    **{f"{old}.{extension}": old for old in ("timeseries", "regressors") for extension in TABLES},
    **{f"{old}.json": f"{old} sidecar" for old in ("timeseries", "regressors")},
    "bold.json": "sidecar",
}
_DESCRIPTIONS = {"mask": "brain", "timeseries": "confounds", "regressors": "confounds"}
#: Entities that tell versions of one run apart, so that a study must settle on one value of each.
_VERSIONS = ("res", "cohort", "desc", "echo", "part")


class Entry(NamedTuple):
    """A file, with the entities in its name."""

    folder: Path
    name: str
    entities: dict[str, str]

    @property
    def path(self) -> Path:
        return self.folder / self.name


#: One folder's files, by role.
Listing = dict[str, list[Entry]]


@dataclass(frozen=True)
class Run:
    """A BOLD image, with the folders that it inherits from, the most general first."""

    #: By the folder that the image lies in.
    subject: str
    image: Entry
    raw: Sequence[Listing]
    derived: Sequence[Listing]

    @property
    def entities(self) -> dict[str, str]:
        """Those of the image's name. A run with no number is run 1."""
        return {"run": "1", **self.image.entities}

    @property
    def label(self) -> str:
        return run_label(self.image.entities)

    def require_own_name(self) -> None:
        """Refuse an image that is named after another subject than its folder."""
        if self.image.entities.get("sub") != self.subject:
            raise InputError(
                f"{self.image.path} lies in the folder of sub-{self.subject}, but its name does "
                f"not start with sub-{self.subject}_. Rename or move it.",
                topic="misplaced image",
            )

    def sidecars(self) -> list[Path]:
        """The JSON files that apply, in the order in which later ones override earlier."""
        levels = (*self.raw, *self.derived)
        return [entry.path for level in levels for entry in self.applying(level, "sidecar")]

    def events(self) -> Path | None:
        """The most specific events table of the raw dataset, or else of the derivatives."""
        for level in (*self.raw[::-1], *self.derived[::-1]):
            if found := self.applying(level, "events"):
                return _most_specific(found)
        return None

    def mask(self) -> Path | None:
        """The brain mask beside the image. One in another space is no mask of it."""
        space = self.image.entities.get("space")
        masks = self.applying(self._home, "mask")
        return _most_specific([mask for mask in masks if mask.entities.get("space") == space])

    def confounds(self) -> tuple[Path | None, Path | None]:
        """The run's own confounds table and its sidecar, under fMRIPrep's new name or its old."""
        for role in ("timeseries", "regressors"):
            if table := self._own(role):
                return table, self._own(f"{role} sidecar")
        return None, None

    @property
    def _home(self) -> Listing:
        return (self.derived or self.raw)[-1]

    def _own(self, role: str) -> Path | None:
        found = self.applying(self._home, role)
        return _most_specific([entry for entry in found if run_label(entry.entities) == self.label])

    def applying(self, level: Listing, role: str) -> list[Entry]:
        """BIDS inheritance: a file applies if the image has all of its entities."""
        ours = self.entities.items()
        found = [entry for entry in level.get(role, ()) if entry.entities.items() <= ours]
        return sorted(found, key=lambda entry: len(entry.entities))


def find_runs(
    root: Path, derivatives: Path | None = None, *, subjects: Collection[str] | None = None
) -> list[Run]:
    """Every volumetric BOLD image of `derivatives`, or without it of `root`."""
    home = derivatives or root
    top, available = _list(home, "sub-")
    if subjects is not None:
        wanted = [f"sub-{subject.removeprefix('sub-')}" for subject in subjects]
        if absent := [name for name in wanted if name not in available]:
            raise InputError(
                f"{home} has no {some(absent)}. {suggest(absent[0], available)} "
                "Labels count as typed: 01 is not 1.",
                topic="missing subject",
            )
        available = list(dict.fromkeys(wanted))
    raw_top, raw_subjects = _list(root, "sub-") if derivatives else (top, [])

    runs = []
    for name in natural_sorted(available):
        for parts, levels in _func_folders(home, name):
            raw, derived = [top, *levels], []
            if derivatives:
                above = [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
                raw, derived = [raw_top, *(_list(folder)[0] for folder in above)], raw
            for image in levels[-1].get("bold", ()):
                if len(parts) == 3:
                    image.entities.setdefault("ses", parts[1].removeprefix("ses-"))
                runs.append(Run(name.removeprefix("sub-"), image, raw, derived))
    if not runs:
        raise _no_images(root, home)
    # fMRIPrep leaves a subject's folder behind even if it failed on every run.
    expected = {*available, *(raw_subjects if subjects is None else ())}
    if lost := expected - {f"sub-{run.subject}" for run in runs}:
        note("runs left out", f"{home} has no BOLD images of {some(natural_sorted(lost))}.")
    return runs


def choose_runs(
    runs: Sequence[Run],
    *,
    task: str | None = None,
    space: str | None = None,
    filters: Mapping[str, Sequence[str]] | None = None,
) -> tuple[list[Run], str]:
    """One version of each run of one task, and the name of their space.

    `space` chooses among the spaces in the names, and may go on as fMRIPrep's do (`MNI:res-2`).
    Where no name has a space it declares one.
    """
    filters = dict(filters or {})
    if space:
        space, *rest = re.split("[:_](?=[a-z]+-)", space.removeprefix("space-"))
        filters |= {key: [value] for key, value in entities("_".join(rest)).items()}
    if task is not None:
        filters["task"] = [task.removeprefix("task-")]
    subjects = {run.subject for run in runs}
    for key, values in filters.items():
        runs = _having(runs, key, [run_number(v) for v in values] if key == "run" else values)
    _require_one(runs, "task", 'task = "{}"')
    everything = runs
    if "sub" not in filters and (absent := subjects - {run.subject for run in runs}):
        wanted = some(f"{key}-{'/'.join(values)}" for key, values in filters.items())
        note("runs left out", f"No run has {wanted} for subjects {some(natural_sorted(absent))}.")

    named = {run.image.entities.get("space", NATIVE) for run in runs}
    if space and named != {NATIVE}:
        alike = [name for name in named if is_template(name) and same_space(name, space)]
        # "MNI" stands for any of its templates; the name of one of them stands for no other.
        runs = _having(runs, "space", alike if space.upper() == "MNI" and alike else [space])
    runs = preferred(runs)
    _require_one(runs, "space", 'space = "{}"')
    for key in _VERSIONS:
        _require_one(runs, key, f'entities = {{{{ {key} = "{{}}" }}}}')

    if lost := _identities(everything) - _identities(runs):
        names = natural_sorted(f"sub-{subject} run {label}" for subject, label in lost)
        note("runs left out", f"These runs lack the chosen kind of image: {some(names)}.")
    chosen = sorted(runs, key=lambda run: (natural_key(run.subject), natural_key(run.label)))
    declared = space if space and named == {NATIVE} else NATIVE if len(named) > 1 else UNKNOWN
    if is_template(declared):
        note("space declared", f"The images' names give no space. They are taken to be in {space}.")
    return chosen, runs[0].image.entities.get("space", declared)


def preferred(runs: Sequence[Run]) -> Sequence[Run]:
    """Where there is a choice: fMRIPrep's main output, combined echoes, and the magnitude."""
    for key, values in (("desc", {"preproc"}), ("echo", {None}), ("part", {None, "mag"})):
        runs = [run for run in runs if run.image.entities.get(key) in values] or runs
    return runs


def lost_subjects(
    runs: Sequence[Run],
    root: Path,
    derivatives: Path | None,
    filters: Mapping[str, Sequence[str]],
) -> dict[str, Path]:
    """Those who have none of the chosen `runs`, each with a file that shows that they did the task.

    That is what a failed preprocessing leaves behind.
    """
    wanted = {key: values for key, values in filters.items() if key not in _VERSIONS}
    wanted |= {"task": [_value(runs[0], "task")]}
    if "run" in wanted:
        wanted["run"] = list(map(run_number, wanted["run"]))
    present, lost = {f"sub-{run.subject}" for run in runs}, dict[str, Path]()
    for home in dict.fromkeys([root, derivatives or root]):
        absent = set(_list(home, "sub-")[1]) - present
        if "sub" in wanted:
            absent &= {f"sub-{subject}" for subject in wanted["sub"]}
        for name in natural_sorted(absent):
            for _, (*_, files) in _func_folders(home, name):
                for entry in (*files.get("bold", ()), *files.get("events", ())):
                    if all(entry.entities.get(k, v[0]) in v for k, v in wanted.items()):
                        lost.setdefault(name.removeprefix("sub-"), entry.path)
    return lost


def unused_events(runs: Sequence[Run]) -> list[str]:
    """Events tables of this task that lie beside those of `runs` but belong to no image."""
    task = runs[0].image.entities.get("task")
    folders = {id(run.raw[-1]): run.raw[-1] for run in runs}
    used = {entry.name for run in runs for entry in run.applying(run.raw[-1], "events")}
    tables = (entry for folder in folders.values() for entry in folder.get("events", ()))
    return [e.name for e in tables if e.entities.get("task") == task and e.name not in used]


def _list(folder: Path, prefix: str = "/") -> tuple[Listing, list[str]]:
    """A folder's files by role, and the names of its subfolders that start with `prefix`."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 (a Path for each name doubles the time)
    except (FileNotFoundError, NotADirectoryError):
        return {}, []
    except OSError as error:
        raise InputError(
            f"{folder} cannot be listed: {error.strerror}. Check its permissions.",
            topic="unreadable file",
        ) from None
    listing: Listing = {}
    for name in names:
        # A leading dot marks the copies that macOS and editors leave behind.
        if (role := _ROLES.get(name.rpartition("_")[2].lower())) and not name.startswith("."):
            found = entities(name)
            usual = _DESCRIPTIONS.get(role.removesuffix(" sidecar"))
            if usual is None or found.pop("desc", usual if role == "mask" else "") == usual:
                listing.setdefault(role, []).append(Entry(folder, name, found))
    return listing, [name for name in names if name.startswith(prefix) and "." not in name]


def _func_folders(home: Path, subject: str) -> Iterator[tuple[tuple[str, ...], list[Listing]]]:
    """Each `func` folder of a subject, with the listings from the subject's folder down to it."""
    own, sessions = _list(home / subject, "ses-")
    yield (subject, "func"), [own, _list(home / subject / "func")[0]]
    for session in sessions:
        folder = home / subject / session
        yield (subject, session, "func"), [own, _list(folder)[0], _list(folder / "func")[0]]


def _most_specific(found: Sequence[Entry]) -> Path | None:
    for other in found[:-1]:
        if not other.entities.items() < found[-1].entities.items():
            raise InputError(
                f"{other.path} and {found[-1].name} apply equally to one run. Remove one.",
                topic="two files for one run",
            )
    return found[-1].path if found else None


def _identities(runs: Iterable[Run]) -> set[tuple[str, str]]:
    return {(run.subject, run.label) for run in runs}


def _value(run: Run, key: str) -> str:
    return run.entities.get(key, NATIVE if key == "space" else "none")


def _having(runs: Sequence[Run], key: str, values: Sequence[str]) -> list[Run]:
    known = {_value(run, key) for run in runs}
    if absent := [value for value in values if value not in known]:
        raise InputError(
            f"No BOLD image has {key}-{absent[0]} in its name. "
            f"Choose from: {some(natural_sorted(known), 40)}.",
            topic="BIDS names",
        )
    return [run for run in runs if _value(run, key) in values]


def _require_one(runs: Sequence[Run], key: str, setting: str) -> None:
    if len(choices := natural_sorted({_value(run, key) for run in runs})) > 1:
        noun = {"res": "resolutions", "echo": "echoes", "desc": "descriptions"}.get(key, f"{key}s")
        raise InputError(
            f"The BOLD images come in several {noun}: {some((f'{key}-{c}' for c in choices), 40)}. "
            f"Choose one, as in `{setting.format(choices[0])}`.",
            topic="BIDS names",
        )


def _no_images(root: Path, home: Path) -> InputError:
    nested = [*home.glob("*/sub-*"), *root.glob("derivatives/*/sub-*")]
    others = sorted({str(path.parent) for path in nested} - {str(home)})
    remedy = f"Set `derivatives` to one of: {some(others)}." if others else "Check the path."
    return InputError(
        f"{home} has no images named sub-*/[ses-*/]func/*_bold.nii[.gz]. {remedy}",
        topic="BIDS names",
    )
