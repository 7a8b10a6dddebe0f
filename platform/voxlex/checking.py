"""What a run would do, what it would cost, and what stands in its way."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from voxlex.job import Cost
from voxlex.planned import Planned
from voxlex.planner import Plan, PlannedStep
from voxlex.problems import Problem, summarise
from voxlex.wording import counted, duration, size
from voxlex_catalog.changes import changes, tally
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.lookup import find_step, step_units
from voxlex_catalog.manifest import read_manifest

if TYPE_CHECKING:
    from voxlex_catalog.index import Index

_HEADINGS = {
    "repaired": "Repaired or assumed, and recorded with the results",
    "fails": "These units will fail, while the others finish",
    "stops": "These stop the run",
}


@dataclass(frozen=True)
class Forecast:
    """For one step. Seconds are of one core, and memory is that of the largest task."""

    step: str
    job: str
    units: int
    to_compute: int
    reasons: list[str]
    seconds: float
    memory: float
    disk: float
    files: int


@dataclass(frozen=True)
class Check:
    ok: bool
    steps: list[Forecast]
    problems: list[Problem]
    #: How many units were not checked in full, because something that they need has a problem.
    unchecked: int
    #: The study's folder, which paths are shown without.
    folder: str

    def __str__(self) -> str:
        parts = [
            f"{heading} ({len(found):,}):\n{summarise(found)}"
            for effect, heading in _HEADINGS.items()
            if (found := [problem for problem in self.problems if problem.effect == effect])
        ]
        parts = [part.replace(f" {self.folder}{os.sep}", " ") for part in parts]
        if any("For example:\n" in part for part in parts):
            parts.append("`voxlex check --json` lists every one.")
        if self.unchecked:
            parts.append(
                f"{counted(self.unchecked, 'later unit')} could not be checked in full. Check "
                "again once these are mended, or their subjects are in a step's `exclude`."
            )
        if any(problem.effect == "stops" for problem in self.problems):
            return "\n\n".join(parts)
        if not (count := sum(step.to_compute for step in self.steps)):
            return "\n\n".join([*parts, "Nothing to compute."])
        forecast = (
            f"{counted(count, 'unit')} to compute. Roughly: "
            f"{duration(sum(step.seconds for step in self.steps))} of one core's time, "
            f"{size(max(step.memory for step in self.steps))} of memory per thread, "
            f"{size(sum(step.disk for step in self.steps))} of disk in "
            f"{counted(sum(step.files for step in self.steps), 'file')}."
        )
        return "\n\n".join([*parts, forecast])

    __repr__ = __str__


def check_plan(plan: Plan, index: "Index | None") -> Check:
    # A file that two steps read is repaired by both, and once is enough.
    distinct: dict[Problem, Problem] = {}
    for problem in plan.problems():
        alike = replace(problem, step="") if problem.effect == "repaired" else problem
        distinct.setdefault(alike, problem)
    problems = list(distinct.values())
    steps = [_forecast(plan, planned, index) for planned in plan.steps.values()]
    ok = all(problem.effect == "repaired" for problem in problems)
    unchecked = sum(unit.blocked for planned in plan.steps.values() for unit in planned.units)
    return Check(ok, steps, problems, unchecked, str(plan.study.folder.resolve()))


def _forecast(plan: Plan, planned: PlannedStep, index: "Index | None") -> Forecast:
    distinct = {unit.key: unit for unit in planned.units}
    missing = [unit for unit in distinct.values() if not unit.stored]
    costs = [unit.unit.job.cost(unit.unit) for unit in missing if not unit.broken]
    total = Cost(*map(sum, zip(Cost(0, 0, 0, 0), *costs, strict=True)))
    return Forecast(
        step=planned.step.name,
        job=planned.step.job,
        units=len(distinct),
        to_compute=len(missing),
        reasons=_reasons(plan, planned.step.name, missing, index) if missing else [],
        seconds=total.seconds,
        memory=max((cost.memory for cost in costs), default=0),
        disk=total.disk,
        files=total.files,
    )


def _reasons(plan: Plan, step: str, missing: list[Planned], index: "Index | None") -> list[str]:
    """Each unit is compared with the one of the same labels in the step's latest run."""
    try:
        before = step_units(index, find_step(index, step)) if index else []
    except WorkspaceError:
        before = []
    if not before:
        return ["not run before"]
    keys = {frozenset(unit["labels"].items()): unit["key"] for unit in before}
    stored = plan.storage.published(keys.values())
    reasons = []
    for unit in missing:
        key = keys.get(frozenset(unit.labels.items()))
        if key is None:
            reasons.append("new " + " and ".join(unit.labels or ["unit"]))
        elif key not in stored:
            reasons.append("has no result yet")
        elif not unit.broken:
            reasons += changes(read_manifest(plan.storage, key), unit.recipe())
    return tally(reasons)
