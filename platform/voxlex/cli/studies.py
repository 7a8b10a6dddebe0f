"""Commands that take a study, or help to write one."""

import sys
import textwrap
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter, validators

from voxlex.cli.options import (
    JsonOption,
    NameOption,
    SetOption,
    StudyArgument,
    WorkspaceOption,
)
from voxlex.cli.output import heading, print_json, print_table, printable, say
from voxlex.kind import HEADLINE
from voxlex.registry import find_kind
from voxlex.workspace import Workspace
from voxlex_catalog.lookup import StepRef, count_units, list_steps


def check(
    study: StudyArgument,
    /,
    *,
    overrides: SetOption = (),
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> int:
    """List a study's problems, and what a run would compute, why, and at what cost.

    It reads headers and tables, not whole images, and computes nothing.
    """
    found = Workspace(workspace).check(study, overrides=overrides)
    if as_json:
        print_json(asdict(found))
        return not found.ok
    rows = [
        {"step": s.step, "job": s.job, "units": s.units, "to compute": s.to_compute}
        | {"why": "; ".join(s.reasons) or None}
        for s in found.steps
    ]
    print_table(rows)
    say(f"\n{found}")
    return not found.ok


def run(
    study: StudyArgument,
    /,
    *,
    cluster: str | None = None,
    threads: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    overrides: SetOption = (),
    name: NameOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> int:
    """Compute what is missing of a study. Run it again to resume.

    Parameters
    ----------
    cluster
        A Dask scheduler's address, or a cluster file. Without it, work runs in this process.
    threads
        How many threads to use in this process. Default: one for each core.
    """
    from voxlex.summary import RunError

    ws = Workspace(workspace)
    try:
        summary = ws.run(study, cluster=cluster, threads=threads, overrides=overrides, name=name)
    except RunError as error:
        summary = error.summary
    if as_json:
        print_json(summary.as_dict())
    else:
        print_headlines(ws, summary.run_id)
    fine = summary.state == "finished"
    print(printable(str(summary)), file=sys.stdout if fine and not as_json else sys.stderr)
    return not fine


def print_headlines(ws: Workspace, run_id: str) -> None:
    """The main table of each step that gives findings."""
    index = ws.index()
    for step in list_steps(index, run_id):
        ref, kind = StepRef(run_id, step["step"]), find_kind(step["kind"])
        counts = count_units(index, ref)
        if kind.headline and counts["computed"] + counts["reused"] == counts["units"]:
            results = ws.results(str(ref))
            for position, (name, rows) in enumerate(results.rows().items()):
                if rows and (position == 0 or name == HEADLINE):
                    titles = [*results[0].sweep, *results[0].labels, *kind.brief.get(name, rows[0])]
                    heading(f"{step['step']}: {name}" if position else step["step"])
                    print_table([{title: row.get(title) for title in titles} for row in rows], 30)
                    say()


def jobs(
    job: str | None = None,
    /,
    *,
    markdown: bool = False,
    # A script may pass this to every command. Jobs are the installation's, so it is not used.
    workspace: Annotated[str | None, Parameter(alias="-w", show=False)] = None,
    as_json: JsonOption = False,
) -> None:
    """List the installed jobs, or one job's parameters.

    Parameters
    ----------
    job
        The job to describe.
    markdown
        Print the whole reference as Markdown.
    """
    from voxlex import reference

    described = [reference.describe_job(job)] if job else reference.describe_jobs()
    if as_json:
        print_json(described[0] if job else described)
    elif markdown:
        say(reference.markdown([one for one in described if one["gives"]]))
    elif not job:
        print_table([{k: one[k] for k in ("job", "gives", "summary")} for one in described])
    else:
        (one,) = described
        heading(f"{job} (version {one['version']}) gives {one['gives']}")
        say(f"\n{one['description']}\n")
        for parameter in one["parameters"]:
            default = reference.shown_default(parameter)
            heading(f"{parameter['name']}: {parameter['type']}{default and f' ({default})'}")
            say(textwrap.indent(textwrap.fill(parameter["description"], 76), "    "))


def schema() -> None:
    """Print the JSON Schema from which editors complete and check study files."""
    from voxlex.reference import study_schema

    print_json(study_schema())
