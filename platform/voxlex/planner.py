"""From a study to its units, their keys, and everything that is wrong with them.

Planning reads folders, headers and tables, and writes nothing.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from voxlex.fingerprints import Fingerprints
from voxlex.job import Job, Unit
from voxlex.parameters import Scope
from voxlex.planned import Planned
from voxlex.problems import (
    Effect,
    Faults,
    InputError,
    Problem,
    UnreadableError,
    collect_notes,
    some,
    suggest,
)
from voxlex.registry import find_job
from voxlex.results import Results
from voxlex.study import MOST_SETTINGS, Step, Study, as_json, study_error
from voxlex.validation import build_job
from voxlex_catalog.manifest import Label
from voxlex_catalog.storage import Storage

#: The values that swept parameters have, by step and parameter.
Setting = dict[tuple[str, str], Any]


@dataclass
class PlannedStep:
    step: Step
    kind: str = ""
    #: The step's units under each setting. None at all if it could not be planned.
    variants: list[tuple[Setting, list[Planned]]] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def units(self) -> list[Planned]:
        return [unit for _, units in self.variants for unit in units]

    def attempt(self, part: Callable[..., None], *args: object) -> None:
        """Run a part of planning, and keep its faults as the whole step's."""
        faults = Faults()
        faults.attempt(part, *args)
        self.problems += faults.found
        if faults.blocked:
            message = "It cannot be planned until the problems of the steps before it are solved."
            self.problems.append(InputError(message, topic="earlier step"))


class Plan:
    def __init__(self, study: Study, storage: Storage, prints: Fingerprints | None = None) -> None:
        self.study, self.storage = study, storage
        self.prints = prints or Fingerprints(storage)
        self.steps: dict[str, PlannedStep] = {}
        for step in study.steps.values():
            planned = self.steps[step.name] = PlannedStep(step)
            with collect_notes() as planned.notes:
                planned.attempt(self._plan, planned)

    def problems(self) -> list[Problem]:
        """Errors and notes, each once however many units or settings share it."""
        found: dict[Problem, None] = {}
        for name, planned in self.steps.items():
            owners: list[PlannedStep | Planned] = [planned, *planned.units]
            for owner in owners:
                labels = owner.labels if isinstance(owner, Planned) else {}
                for error in owner.problems:
                    fails = isinstance(error, UnreadableError) and owner is not planned
                    subject = str((labels or error.labels).get("subject", ""))
                    effect: Effect = "fails" if fails else "stops"
                    found[Problem(effect, name, subject, error.topic, str(error))] = None
                for topic, message in owner.notes:
                    subject = str(labels.get("subject", ""))
                    found[Problem("repaired", name, subject, topic, message)] = None
        return list(found)

    def finish_keys(self) -> None:
        """See which further results come to light, once the large files have been hashed."""
        for planned in self.steps.values():
            units = [unit for unit in planned.units if not unit.stored]
            stored = self.storage.published({unit.key for unit in units})
            for unit in units:
                unit.stored = unit.key in stored
                unit.check_files()

    def sweep_labels(self, setting: Setting) -> dict[str, Label]:
        """A setting as table columns: `voxels`, or `stable.voxels` where two steps sweep it."""
        if not setting:
            return {}
        uses = Counter(name for step in self.study.steps.values() for name in step.sweep)
        return {
            name if uses[name] == 1 else f"{step}.{name}": (
                value if type(value) in (str, int, float) else as_json(value)
            )
            for (step, name), value in setting.items()
        }

    def _plan(self, planned: PlannedStep) -> None:
        step = planned.step
        job_type = find_job(step.job)
        planned.kind = job_type.gives
        needed = [self.steps[name] for name in step.references() if name in self.steps]
        for setting in _settings(step, needed):
            own = {name: setting[step.name, name] for name in step.sweep}
            scope = Scope(self.study.folder, lambda name, s=setting: self._results(name, s))  # type: ignore[misc]
            job = build_job(job_type, step.parameters | own, scope)
            if all(other.variants for other in needed):
                units = self._units(planned, job)
                self._check(planned, job, units)
                planned.variants += [(setting, units)] if units else []

    def _results(self, name: str, setting: Setting) -> Results:
        if name not in self.steps:
            raise ValueError(f"there is no step {name!r}. {suggest(name, self.study.steps)}")
        variants = self.steps[name].variants
        return Results(next((u for own, u in variants if _agree(own, setting)), []), name)

    def _units(self, planned: PlannedStep, job: Job) -> list[Planned]:
        step, excluded = planned.step, planned.step.exclude.keys()
        subjects = {r.labels.get("subject") for results in _inputs(job).values() for r in results}
        job = _without(job, set(excluded))
        items = list(job.plan())
        subjects |= {item.labels.get("subject") for item in items}
        if unknown := sorted(excluded - subjects):
            hint = suggest(unknown[0], (str(subject) for subject in subjects if subject))
            planned.problems.append(study_error(f"`exclude`: no subject {some(unknown)}. {hint}"))
        items = [item for item in items if item.labels.get("subject") not in excluded]
        if not items:
            raise study_error("Nothing is left to compute.")
        planned.problems += [item for item in items if isinstance(item, InputError)]
        units = [item for item in items if isinstance(item, Unit)]
        return [Planned(self.storage, step.job, unit, self.prints) for unit in units]

    def _check(self, planned: PlannedStep, job: Job, units: list[Planned]) -> None:
        stored = self.storage.published({unit.key for unit in units if unit.keyed})
        for unit in units:
            unit.stored = unit.keyed and unit.key in stored
            if not unit.stored:
                unit.check()
        # The run goes on without a unit that fails, so the others are still checked together.
        sound = [unit for unit in units if not unit.broken]
        if not all(unit.stored for unit in sound):
            planned.attempt(job.check_together, (unit.facts for unit in sound))


def _inputs(job: Job) -> dict[str, Results]:
    return {name: value for name, value in job if isinstance(value, Results)}


def _without(job: Job, subjects: set[str]) -> Job:
    """Subjects are left out of direct inputs only: those of a model are other people."""
    if not subjects:
        return job
    kept = {
        name: Results((r for r in results if r.labels.get("subject") not in subjects), results.step)
        for name, results in _inputs(job).items()
    }
    if not all(kept.values()):
        raise study_error("`exclude` leaves no subject.")
    return job.model_copy(update=kept)


def _agree(first: Setting, second: Setting) -> bool:
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def _settings(step: Step, needed: list[PlannedStep]) -> list[Setting]:
    """A step runs once for each consistent choice among its own sweep and those before it."""
    settings: list[Setting] = [{}]
    own = [{(step.name, name): value for name, value in s.items()} for s in step.settings()]
    for choices in [*([s for s, _ in other.variants] or [{}] for other in needed), own]:
        joined = (a | b for a in settings for b in choices if _agree(a, b))
        settings = [setting for setting, _ in zip(joined, range(MOST_SETTINGS + 1), strict=False)]
        if len(settings) > MOST_SETTINGS:
            raise study_error(f"With the sweeps before it, it has over {MOST_SETTINGS:,} settings.")
    return settings
