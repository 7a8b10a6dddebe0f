"""Finds runs and steps by the names that users type, and says what they hold."""

import json
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, get_args

from sqlalchemy import BigInteger, ColumnElement, case, cast, func, select

from voxlex_catalog import schema as db
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.index import Index, Row
from voxlex_catalog.summaries import summarise

By = Literal["step", "subject", "both"]
STATES = ("computed", "reused", "pending", "failed", "blocked")


@dataclass(frozen=True)
class StepRef:
    """One step of one run."""

    run_id: str
    step: str

    def __str__(self) -> str:
        return f"{self.run_id}:{self.step}"

    def units(self) -> ColumnElement[bool]:
        return (db.run_units.c.run_id == self.run_id) & (db.run_units.c.step == self.step)


def list_runs(index: Index) -> list[Row]:
    """This workspace's runs, the latest first."""
    columns = [c for c in db.runs.c if c.name not in ("workspace", "event_files")]
    mine = select(*columns).where(db.runs.c.workspace == index.workspace)
    return index.rows(mine.order_by(db.runs.c.run_id.desc()))


def find_run(index: Index, text: str = "latest") -> Row:
    """A run by its name, the start or end of its id, `latest` or `previous`."""
    runs = list_runs(index)
    if text in ("latest", "previous"):
        found = runs[text == "previous" :][:1]
        if runs and not found:
            raise WorkspaceError("The workspace has only one run, so there is no previous one.")
    else:
        found = [run for run in runs if run["name"] == text] or [
            run for run in runs if run["run_id"].startswith(text) or run["run_id"].endswith(text)
        ]
    if len(found) != 1:
        count = "More than one run is" if found else "No run is"
        raise WorkspaceError(f"{count} called {text!r}. `voxlex ls --runs` lists them.")
    return found[0]


def find_step(index: Index, text: str) -> StepRef:
    """`RUN:STEP`, or a bare step name, which means the latest run that has it."""
    run, _, name = text.rpartition(":")
    name = name.removeprefix("@")
    steps = select(db.steps.c.step, func.max(db.steps.c.run_id).label("run_id"))
    steps = steps.join(db.runs, db.runs.c.run_id == db.steps.c.run_id)
    steps = steps.where(db.runs.c.workspace == index.workspace).group_by(db.steps.c.step)
    if run:
        steps = steps.where(db.steps.c.run_id == find_run(index, run)["run_id"])
    latest = {row["step"]: row["run_id"] for row in index.rows(steps)}
    if name not in latest:
        near = get_close_matches(name, latest, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Steps: {', '.join(latest) or 'none'}."
        raise WorkspaceError(
            f"{f'Run {run}' if run else 'The workspace'} has no step {name!r}. {hint}"
        )
    return StepRef(latest[name], name)


def list_steps(index: Index, run_id: str | None = None) -> list[Row]:
    """One run's steps, or else each step name in the latest run that has it."""
    steps = select(db.steps, db.runs.c.study).join(db.runs, db.runs.c.run_id == db.steps.c.run_id)
    steps = steps.where(db.runs.c.workspace == index.workspace)
    if run_id:
        steps = steps.where(db.steps.c.run_id == run_id)
    rows = index.rows(steps.order_by(db.steps.c.run_id, db.steps.c.position))
    latest = {row["step"]: row["run_id"] for row in rows}
    return [row for row in rows if latest[row["step"]] == row["run_id"]]


def step_record(index: Index, ref: StepRef) -> Row:
    return next(row for row in list_steps(index, ref.run_id) if row["step"] == ref.step)


def count_units(index: Index, ref: StepRef) -> Row:
    """How many of a step's units are in each state."""
    counts = [func.count(case((db.run_units.c.state == s, 1))).label(s) for s in STATES]
    return index.rows(select(func.count().label("units"), *counts).where(ref.units()))[0]


def step_units(index: Index, ref: StepRef, *states: str, limit: int | None = None) -> list[Row]:
    units = select(db.run_units).where(ref.units()).order_by(db.run_units.c.position)
    if states:
        units = units.where(db.run_units.c.state.in_(states))
    return index.rows(units.limit(limit))


def step_metrics(index: Index, ref: StepRef) -> list[Row]:
    """One row for each stored unit: its labels, its job's figures, and what it took."""
    figures: dict[str, Row] = {}
    keys = select(db.run_units.c.key).where(ref.units())
    for row in index.rows(select(db.metrics).where(db.metrics.c.key.in_(keys))):
        value = row["text"] if row["number"] is None else json.loads(row["text"])
        figures.setdefault(row["key"], {})[row["name"]] = value
    took = [db.units.c.seconds, db.units.c.memory, db.units.c.bytes, db.units.c.key]
    units = select(db.run_units.c.sweep, db.run_units.c.labels, *took).where(ref.units())
    units = units.join(db.units, db.units.c.key == db.run_units.c.key)
    return [
        row.pop("sweep") | row.pop("labels") | figures.get(row["key"], {}) | row
        for row in index.rows(units.order_by(db.run_units.c.position))
    ]


def step_summary(index: Index, step: Row) -> dict[str, list[Row]]:
    """The `metrics` and `warnings` of a `step_record`, with the warnings from its planning."""
    with index.reading() as connection:
        summary = step["summary"] or summarise(connection, step["run_id"], step["step"])
    rows = {row["warning"]: row for row in summary["warnings"]}
    for topic, message in step["warnings"]:
        rows.setdefault(topic, {"warning": topic, "count": 0, "example": message})["count"] += 1
    return {"metrics": summary["metrics"], "warnings": list(rows.values())}


def exclusions(index: Index, ref: StepRef) -> list[Row]:
    table = db.exclusions.c
    query = select(table.subject.label("excluded"), table.reason).order_by(table.subject)
    return index.rows(query.where(table.run_id == ref.run_id, table.step == ref.step))


def usage(index: Index, run_id: str, by: By) -> list[Row]:
    """What a run's results took when they were computed, the slowest first."""
    if by not in get_args(By):
        raise WorkspaceError(f"Usage is added up by {', '.join(get_args(By))}, not by {by!r}.")
    groups = [db.run_units.c[name] for name in ("step", "subject") if by in (name, "both")]
    unit = db.units.c
    seconds = func.sum(unit.seconds).label("seconds")
    totals = [cast(func.sum(unit[name]), BigInteger).label(name) for name in ("bytes", "files")]
    query = select(
        *groups,
        func.count().label("units"),
        seconds,
        func.max(unit.memory).label("memory"),
        *totals,
    ).join(db.units, unit.key == db.run_units.c.key)
    query = query.where(db.run_units.c.run_id == run_id)
    return index.rows(query.group_by(*groups).order_by(seconds.desc()))
