"""A first study file for a dataset: make each choice that `read.bids` would ask for, and say so."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from voxlex.problems import InputError, collect_notes, some
from voxlex_jobs.bids.events import condition_columns
from voxlex_jobs.bids.layout import NATIVE, Run, choose_runs, find_runs, lost_subjects, preferred
from voxlex_jobs.glm.confounds import MOTION
from voxlex_jobs.inputs.grids import UNKNOWN, is_template
from voxlex_jobs.inputs.labels import natural_sorted
from voxlex_jobs.inputs.tables import Table, read_table

_BASELINE = re.compile(r"rest|fix(ation)?|baseline|null|blank|iti|isi", re.IGNORECASE)
_NO_STIMULUS = re.compile(r"(target|catch|response|button|instruction|cue|probe)s?", re.IGNORECASE)
_MOTION = re.compile(r"(motion|trans|rot|rp)_?([xyz]|\d)", re.IGNORECASE)

_MODEL_HINT = """
# To test a model, make a table with a row for each stimulus, and uncomment these steps.
# [steps.model]
# job = "read.features"
# file = "features.tsv"
#
# [steps.rsa]
# job = "rsa"
# brain = "@brain"
# models = { model = "@model" }
"""


def starter_study(
    root: Path, *, beside: Path, derivatives: Path | None = None, task: str | None = None
) -> str:
    """The text of a study file that will lie in the folder `beside`."""
    with collect_notes():  # The study's own check will make them.
        home, others, runs = _images(root, derivatives)
        lines = ["[steps.bold]", 'job = "read.bids"', _line("root", _relative(root, beside))]
        if home:
            also = [_relative(other, beside) for other in others]
            lines.append(_line("derivatives", _relative(home, beside), also))
        runs = _narrow(runs, task, lines)
        if lost := lost_subjects(runs, root, home, {}):
            listed = ", ".join(f'{_text(subject)} = "no such images"' for subject in lost)
            lines.append(f"exclude = {{ {listed} }}")
        tables = _events(runs, lines)
        runs = [run for run in runs if run.events()]
        column = _condition_column(tables, lines)
        lines += ["", "[steps.betas]", 'job = "glm"', 'bold = "@bold"', *_confounds(runs)]
        stimuli = _stimuli(tables, column, lines)

    counts = Counter(run.subject for run in runs)
    return "\n".join([
        f"# Subjects: {len(counts):,}. Runs: {len(runs):,}. Stimuli: {len(stimuli):,}.",
        f"# {some(map(_text, stimuli), 6)}",
        "# `voxlex jobs JOB` lists all of a job's parameters.",
        "",
        *lines,
        *_analysis(stimuli, min(counts.values())),
    ])  # fmt: skip


def _images(root: Path, given: Path | None) -> tuple[Path | None, list[Path], list[Run]]:
    """The likeliest folder of derivatives, the others, and its runs."""
    found = {}
    candidates = [root / "derivatives", *sorted(root.glob("derivatives/*/"))]
    for folder in [] if given else candidates:
        try:
            found[folder] = find_runs(root, folder)
        except InputError:
            continue
    if not found:
        return given, [], find_runs(root, given)
    best = max(found, key=lambda folder: ("fmriprep" in folder.name.lower(), len(found[folder])))
    return best, [folder for folder in found if folder != best], found[best]


def _narrow(runs: Sequence[Run], task: str | None, lines: list[str]) -> list[Run]:
    """Settle on a task, a space and one version of each run."""
    tasks = Counter(run.entities.get("task") for run in runs if run.events())
    task = task or next((name for name, _ in tasks.most_common()), None)
    if task:
        lines.append(_line("task", task, _values(runs, "task")))
    own = preferred([run for run in runs if run.entities.get("task") == task] or runs)

    space = None
    if spaces := _values(own, "space"):
        space = max(spaces, key=lambda name: (name.startswith("MNI152"), is_template(name)))
        native = [NATIVE] * any("space" not in run.entities for run in own)
        lines.append(_line("space", space, spaces + native))
        own = [run for run in own if run.entities.get("space") == space]

    filters, hints = {}, []
    for key in ("res", "cohort", "desc", "echo"):
        if len(values := natural_sorted({run.entities.get(key, "none") for run in own})) > 1:
            # Of several echoes, the middle one is nearest to the usual echo time.
            filters[key] = [values[len(values) // 2 if key == "echo" else 0]]
            own = [run for run in own if run.entities.get(key, "none") in filters[key]]
            hints.append(f"{key}: {some(map(_text, values))}")
    if filters:
        chosen = ", ".join(f"{key} = {_text(value)}" for key, (value,) in filters.items())
        lines.append(f"entities = {{ {chosen} }}  # {'; '.join(hints)}")

    kept, space = choose_runs(runs, task=task, space=space, filters=filters)
    if space == UNKNOWN:
        lines.append('# space = "MNI"  # If they are normalised. Atlases and group maps need it.')
    if not any(run.mask() for run in kept):
        lines.append('# mask = "brain.nii.gz"  # No masks were found, so every voxel is kept.')
    return kept


def _events(runs: Sequence[Run], lines: list[str]) -> list[Table]:
    paths = [run.events() for run in runs]
    if not any(paths):
        raise InputError(
            f"No _events.tsv belongs to {runs[0].image.path} or to the task's other runs. Give the "
            "raw dataset, which has the events, and name these images with --derivatives."
        )
    if bare := [run.image.name for run, path in zip(runs, paths, strict=True) if not path]:
        names = [re.split("_space-|_desc-|_bold", name)[0] for name in bare]
        lines.append(f"skip_runs = {_text(names)}  # They have no events.")
    return [read_table(path, expect=("onset",)) for path in dict.fromkeys(paths) if path]


def _condition_column(tables: Sequence[Table], lines: list[str]) -> str:
    if all(table.find("trial_type") for table in tables):
        return "trial_type"
    shared = [c for c in condition_columns(tables[0]) if all(table.find(c) for table in tables)]
    if not shared:
        raise InputError(f"{tables[0].path} names no stimuli. Add a column trial_type that does.")
    lines += [
        "# There is no trial_type. Check this guess.",
        _line("condition_column", shared[0], shared),
    ]
    return shared[0]


def _confounds(runs: Sequence[Run]) -> list[str]:
    paths = [run.confounds()[0] for run in runs]
    if paths[0] is None or not all(paths):
        return ["# Not every run has a confounds table, so none are used."]
    table = read_table(paths[0], expect=MOTION)
    if all(map(table.find, MOTION)):
        return ['confounds = ["motion"]  # Also: "motion24", "wm_csf", "compcor", "scrub".']
    motion = [name for name in table.columns if _MOTION.fullmatch(name)]
    return [
        f"confounds = {_text(motion)}" + "  # No motion columns were recognised." * (not motion)
    ]


def _stimuli(tables: Sequence[Table], column: str, lines: list[str]) -> list[str]:
    """Set aside the conditions that have no times, or that are not stimuli by their names."""
    found: set[str] = set()
    untimed: set[str] = set()
    for table in tables:
        times = table.numbers("onset") + table.numbers("duration")
        rows = [(name, t) for name, t in zip(table.text(column), times, strict=True) if name]
        found.update(name for name, _ in rows)
        untimed.update(name for name, time in rows if time != time)
    ignored = untimed | set(filter(_BASELINE.fullmatch, found))
    nuisance = set(filter(_NO_STIMULUS.fullmatch, found)) - ignored
    if found <= ignored | nuisance:
        return natural_sorted(found)
    if ignored:
        why = "A baseline by their names, or without times."
        lines.append(f"ignore_conditions = {_text(natural_sorted(ignored))}  # {why}")
    why = "Modelled, but not stimuli." + " Guessed from their names." * bool(nuisance)
    lines.append(f"nuisance_conditions = {_text(natural_sorted(nuisance))}  # {why}")
    return natural_sorted(found - ignored - nuisance)


def _analysis(stimuli: Sequence[str], runs: int) -> Iterator[str]:
    if stimuli:
        names = [name if re.fullmatch(r"\w+", name) else f"`{name}`" for name in stimuli[:2]]
        contrast = f"contrasts = {{ first = {_text(' - '.join(names))} }}"
        yield "# " * (len(stimuli) > 2) + f"{contrast}  # Effect and t maps."
    yield ""
    if len(stimuli) < 3:
        return
    patterns = "@betas"
    # Runs are compared with voxels chosen on the others, and choosing takes two.
    if runs >= 3:
        patterns = "@stable"
        yield '[steps.stable]\njob = "select.stability"\npatterns = "@betas"\nvoxels = 500\n'
    yield f'[steps.brain]\njob = "rdm"\npatterns = "{patterns}"\nmetric = "correlation"'
    yield _MODEL_HINT


def _values(runs: Sequence[Run], key: str) -> list[str]:
    return natural_sorted({run.entities[key] for run in runs if key in run.entities})


def _line(name: str, value: str, choices: Sequence[str] = ()) -> str:
    others = [_text(choice) for choice in choices if choice != value]
    return f"{name} = {_text(value)}" + f"  # Or: {some(others)}." * bool(others)


def _relative(path: Path, beside: Path) -> str:
    """Relative where the study lies near its data, so that they can move together."""
    path, beside = path.resolve(), beside.resolve()
    near = path.is_relative_to(beside) or path.parts[:2] == beside.parts[:2]
    return Path(os.path.relpath(path, beside) if near else path).as_posix()


def _text(value: str | list[str]) -> str:
    """JSON's strings and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
