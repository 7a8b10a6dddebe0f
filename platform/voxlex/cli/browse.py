"""Commands that look into the catalog. They load none of the array stack."""

import csv
import sys

from voxlex.cli.options import (
    JsonOption,
    RunArgument,
    StepArgument,
    WorkspaceOption,
)
from voxlex.cli.output import heading, print_json, print_table, say
from voxlex.questions.overview import step_overview, workspace_overview
from voxlex.results import describe
from voxlex.wording import as_text, cell, counted, duration, size
from voxlex.workspace import Workspace
from voxlex_catalog import lookup

ROWS = 20


def ls(
    run: str | None = None,
    /,
    *,
    runs: bool = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List each step in the latest run that has it, or one run's steps, or the runs.

    Parameters
    ----------
    run
        A run's name or id, `latest` or `previous`.
    runs
        List the runs.
    """
    index = Workspace(workspace).index()
    rows = lookup.list_runs(index) if runs else workspace_overview(index, run)
    if as_json:
        print_json(rows)
    else:
        hidden = ("file", "ended", "computed", "reused")
        print_table([{k: v or None for k, v in row.items() if k not in hidden} for row in rows])


def show(
    step: StepArgument, /, *, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Describe a step: its parameters, arrays, recorded figures, warnings and tables."""
    found = step_overview(Workspace(workspace).index(), step)
    if as_json:
        return print_json(found)
    states = ", ".join(f"{found[state]:,} {state}" for state in lookup.STATES if found[state])
    heading(f"{found['step']}: {found['job']} gives {found['kind']}")
    say(
        f"Run {found['run_id']} of {found['study']}. {counted(found['units'], 'unit')}: {states}.\n"
    )
    for name, value in found["parameters"].items():
        say(f"{name} = {cell(value)}")
    arrays = [
        {"array": name, "type": array["dtype"], "sizes": describe(array["sizes"])}
        for name, array in found["arrays"].items()
    ]
    failures = [{"failed": describe(f["labels"]), "error": f["error"]} for f in found["failures"]]
    for rows in (arrays, found["metrics"], found["exclusions"], found["warnings"], failures):
        if rows:
            say()
            print_table(rows, ROWS)
    for name, rows in found["tables"].items():
        say(f"\nTable {name}{'' if found['tables_complete'] else ', from the first units'}:")
        print_table(rows, ROWS)
    return None


def query(sql: str, /, *, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Ask the catalog in SQL. It cannot write. Into a pipe, it prints TSV in full precision.

    Parameters
    ----------
    sql
        One SELECT, such as "select * from rsa where p < 0.01".
    """
    columns, rows = Workspace(workspace).index().query(sql)
    # A join can give two columns one name.
    titles = [f"{c}_{n}" if c in columns[:n] else c for n, c in enumerate(columns)]
    records = [dict(zip(titles, row, strict=True)) for row in rows]
    if as_json:
        print_json([{k: _json_value(v) for k, v in record.items()} for record in records])
    elif sys.stdout.isatty():
        print_table(records) if rows else say("No rows.")
    else:
        writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
        writer.writerows([as_text(value) for value in row] for row in [titles, *rows])


def _json_value(value: object) -> object:
    """SQL has types that JSON lacks, such as PostgreSQL's exact sums."""
    if value is None or isinstance(value, str | int | float | dict | list):
        return value
    return float(value) if hasattr(value, "__float__") else str(value)


def usage(
    run: RunArgument = "latest",
    /,
    *,
    by: lookup.By = "step",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what took the time, memory and disk.

    Parameters
    ----------
    by
        What to add up by.
    """
    index = Workspace(workspace).index()
    rows = lookup.usage(index, lookup.find_run(index, run)["run_id"], by)
    if as_json:
        return print_json(rows)
    for row in rows:
        row["time"] = duration(row.pop("seconds"))
        row["peak memory"], row["disk"] = size(row.pop("memory")), size(row.pop("bytes"))
    return print_table(rows)


def name(name: str, /, *, run: RunArgument = "latest", workspace: WorkspaceOption = None) -> None:
    """Name a run, so that it can be found later and `gc` keeps it.

    Parameters
    ----------
    name
        Such as "submitted". An empty name removes the run's name.
    """
    run_id = Workspace(workspace).name(name, run=run)
    say(f"Run {run_id} is now called {name}." if name else f"Run {run_id} has no name now.")
