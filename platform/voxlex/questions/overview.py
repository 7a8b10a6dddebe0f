"""A workspace or a step at a glance, from the index and a few manifests."""

from collections.abc import Mapping

from voxlex.results import Result, Results, Wanted
from voxlex_catalog import lookup
from voxlex_catalog.errors import DamagedError
from voxlex_catalog.index import Index, Row
from voxlex_catalog.lookup import StepRef
from voxlex_catalog.storage import manifest_path

#: A step's overview reads the manifests of this many units at most.
SAMPLE = 50


def stored_results(
    index: Index, ref: StepRef, labels: Mapping[str, Wanted]
) -> tuple[Results, list[Result]]:
    """A step's results, and those of its units that were never computed. A lost one raises."""
    kind, units = lookup.step_record(index, ref)["kind"], lookup.step_units(index, ref)
    every = (Result(index.storage, u["key"], kind, u["labels"], u["sweep"]) for u in units)
    wanted = Results(every, ref.step).where(**labels)
    stored = index.storage.published({result.key for result in wanted})
    lacking = [result for result in wanted if result.key not in stored]
    recorded = {unit["key"] for unit in units if unit["state"] in ("computed", "reused")}
    for lost in recorded.intersection(result.key for result in lacking):
        raise DamagedError(f"{index.storage.url}/{manifest_path(lost)}")
    return Results((result for result in wanted if result.key in stored), ref.step), lacking


def workspace_overview(index: Index, run: str | None = None) -> list[Row]:
    steps = lookup.list_steps(index, run and lookup.find_run(index, run)["run_id"])
    return [
        {name: step[name] for name in ("step", "job", "kind")}
        | lookup.count_units(index, StepRef(step["run_id"], step["step"]))
        | {name: step[name] for name in ("study", "run_id")}
        for step in steps
    ]


def count_warnings(index: Index, run_id: str) -> dict[str, dict[str, int]]:
    """For each of a run's steps that has any, the warnings by topic."""
    return {
        step["step"]: {row["warning"]: row["count"] for row in rows}
        for step in lookup.list_steps(index, run_id)
        if (rows := lookup.step_summary(index, step)["warnings"])
    }


def step_overview(index: Index, text: str) -> Row:
    ref = lookup.find_step(index, text)
    step = lookup.step_record(index, ref) | lookup.count_units(index, ref)
    units = lookup.step_units(index, ref, "computed", "reused", limit=SAMPLE)
    stored = index.storage.published([unit["key"] for unit in units])
    results = Results(
        Result(index.storage, unit["key"], step["kind"], unit["labels"], unit["sweep"])
        for unit in units
        if unit["key"] in stored
    )
    parameters, arrays = step["parameters"], {}
    if results:
        first = results[0].manifest
        # As typed where they were typed, and otherwise the defaults that were used.
        parameters |= {
            name: value
            for name, value in first["parameters"].items()
            if name not in parameters.keys() | parameters.get("sweep", {}) and value is not None
        }
        arrays = {
            name: {"dtype": a["dtype"], "sizes": dict(zip(a["dims"], a["shape"], strict=True))}
            for name, a in first["arrays"].items()
            if name not in first["coords"]
        }
    step |= lookup.step_summary(index, step)
    del step["summary"]
    return step | {
        "parameters": parameters,
        "arrays": arrays,
        "exclusions": lookup.exclusions(index, ref),
        "failures": lookup.step_units(index, ref, "failed", limit=SAMPLE),
        "tables": results.rows(),
        "tables_complete": len(results) == step["units"],
    }
