"""Why two runs or steps differ, and by how much."""

from dataclasses import dataclass

from voxlex.problems import InputError
from voxlex.questions.movement import largest, movement
from voxlex.results import Result, describe
from voxlex.study import references
from voxlex_catalog import lookup
from voxlex_catalog.changes import changed_values, changes, tally
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.index import Index
from voxlex_catalog.lookup import StepRef


@dataclass(frozen=True)
class Difference:
    """For one step. Without reasons, it is the same in both."""

    step: str
    reasons: list[str]
    #: The largest absolute change of each array or column; NaN where a change has no size.
    moved: dict[str, float]


def diff(index: Index, old: str, new: str) -> list[Difference]:
    """Compare two runs, or two steps and then whatever they came from that differs."""
    first, second = _steps(index, old), _steps(index, new)
    if isinstance(first, dict) and isinstance(second, dict):
        return [_compare(index, first.get(n), second.get(n)) for n in first | second]
    if isinstance(first, dict) or isinstance(second, dict):
        raise InputError(f"Of {old!r} and {new!r}, one is a run and one a step. Use RUN:STEP.")
    pairs, found = [(first, second)], []
    for a, b in pairs:
        found.append(_compare(index, a, b))
        before, after = _sources(index, a), _sources(index, b)
        shared = [(before[role], after[role]) for role in before if role in after]
        pairs += [pair for pair in shared if pair not in pairs and found[-1].reasons]
    return found


def _steps(index: Index, text: str) -> StepRef | dict[str, StepRef]:
    try:
        return lookup.find_step(index, text)
    except WorkspaceError as no_step:
        try:
            run_id = lookup.find_run(index, text)["run_id"]
        except WorkspaceError as no_run:
            if text in ("latest", "previous"):
                raise
            raise WorkspaceError(f"{no_step} {'' if ':' in text else no_run}") from None
    return {s["step"]: StepRef(run_id, s["step"]) for s in lookup.list_steps(index, run_id)}


def _sources(index: Index, ref: StepRef) -> dict[str, StepRef]:
    steps = {step["step"]: step for step in lookup.list_steps(index, ref.run_id)}
    named = references(steps[ref.step]["parameters"])
    return {role: StepRef(ref.run_id, name) for role, name in named.items() if name in steps}


def _compare(index: Index, old: StepRef | None, new: StepRef | None) -> Difference:
    if not (old and new):
        only = old or new
        assert only
        return Difference(only.step, [f"only in run {only.run_id}"], {})
    before, after = _keys(index, old), _keys(index, new)
    reasons = [
        f"{labels or 'its result'} is only in {old}" for labels in before if labels not in after
    ]
    reasons += [
        f"{labels or 'its result'} is only in {new}" for labels in after if labels not in before
    ]
    moved: dict[str, float] = {}
    for labels in before.keys() & after.keys():
        if before[labels] != after[labels]:
            a, b = (Result.load(index.storage, keys[labels]) for keys in (before, after))
            was, now = a.manifest["packages"], b.manifest["packages"]
            reasons += changes(a.manifest, b.manifest)
            # A package that only one of the workers had loaded is no difference.
            reasons += changed_values("package", now | was, was | now)
            largest(moved, movement(a, b))
    name = old.step if old.step == new.step else f"{old.step} → {new.step}"
    return Difference(name, tally(sorted(reasons)), moved)


def _keys(index: Index, ref: StepRef) -> dict[str, str]:
    units = lookup.step_units(index, ref, "computed", "reused")
    return {describe(unit["sweep"] | unit["labels"]): unit["key"] for unit in units}
