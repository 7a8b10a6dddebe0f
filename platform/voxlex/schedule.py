"""From a checked plan to a recorded run, and the work that is left for a cluster."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from voxlex.clusters.needs import Needs
from voxlex.planned import Planned
from voxlex.planner import Plan, PlannedStep
from voxlex.problems import StudyError
from voxlex.study import as_json
from voxlex_catalog.manifest import Label
from voxlex_catalog.runs import Event, RunLog, RunRecord, StepRecord, UnitRecord, now


@dataclass(slots=True)
class Entry:
    """One distinct unit of a run."""

    step: str
    labels: dict[str, Label]
    event: Event
    #: The keys of the pending units that it waits for.
    needs: list[str] = field(default_factory=list)
    #: A packed `Work`, while the unit is pending.
    work: bytes = b""


@dataclass
class Schedule:
    """What a driver needs, here or on the cluster. Entries come after those that they need."""

    log: RunLog
    entries: dict[str, Entry]
    #: What a worker must have. None if the workers are this very process.
    needs: Needs | None = None


def require_sound(plan: Plan) -> None:
    if stops := [problem for problem in plan.problems() if problem.effect == "stops"]:
        raise StudyError(stops)


def list_entries(plan: Plan) -> dict[str, Entry]:
    """Each distinct unit of a plan whose keys are finished."""
    entries: dict[str, Entry] = {}
    for name, planned in plan.steps.items():
        for unit in planned.units:
            if unit.key not in entries:
                entries[unit.key] = _entry(plan, name, unit, entries)
    return entries


def worker_needs(plan: Plan, entries: dict[str, Entry]) -> Needs:
    jobs: dict[str, list[Path]] = {}
    for planned in plan.steps.values():
        for unit in planned.units:
            if entries[unit.key].work:
                jobs.setdefault(unit.job, []).extend(unit.files.values())
    return Needs.of(plan.storage, jobs)


def record_run(plan: Plan, entries: dict[str, Entry], needs: Needs | None) -> Schedule:
    """Write the run's first record."""
    record = RunRecord(
        study=plan.study.name,
        file=str(plan.study.file) if plan.study.file else None,
        started=now(),
        steps=[_step_record(plan, planned, entries) for planned in plan.steps.values()],
    )
    log = RunLog.start(plan.storage, record)
    return Schedule(log, entries, needs and replace(needs, proof=f"{log.folder}/plan.json"))


def _entry(plan: Plan, step: str, unit: Planned, earlier: dict[str, Entry]) -> Entry:
    entry = Entry(step, unit.labels, Event(key=unit.key, state="reused"))
    if unit.stored:
        return entry
    states = {need.key: earlier[need.key].event["state"] for need in unit.needs()}
    if unit.problems:
        entry.event.update({"state": "failed", "error": " ".join(map(str, unit.problems))})
    elif unit.blocked or {"failed", "blocked"} & set(states.values()):
        entry.event["state"] = "blocked"
    else:
        from voxlex.work import Work

        files = {path: plan.prints.states[path] for path in unit.files.values()}
        entry.event["state"] = "pending"
        entry.needs = [key for key, state in states.items() if state == "pending"]
        entry.work = Work(plan.storage, unit.unit, unit.recipe(), files, unit.notes).pack()
    return entry


def _step_record(plan: Plan, planned: PlannedStep, entries: dict[str, Entry]) -> StepRecord:
    step = planned.step
    units = [
        UnitRecord(
            **entries[unit.key].event,
            labels=unit.labels,
            sweep=plan.sweep_labels(setting),
            paths={role: str(path) for role, path in unit.files.items()},
        )
        for setting, units in planned.variants
        for unit in units
    ]
    swept = {"sweep": step.sweep} if step.sweep else {}
    return StepRecord(
        name=step.name,
        job=step.job,
        kind=planned.kind,
        parameters=json.loads(as_json(step.parameters | swept)),
        excluded=step.exclude,
        warnings=list(dict.fromkeys(planned.notes)),
        units=units,
    )
