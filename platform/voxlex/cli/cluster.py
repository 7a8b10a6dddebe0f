"""Commands for runs that go on without you. `status` and `cancel` need only the workspace."""

import sys

from voxlex.cli.options import (
    JsonOption,
    NameOption,
    RunArgument,
    SetOption,
    StudyArgument,
    WorkspaceOption,
)
from voxlex.cli.output import heading, print_json, print_table, say
from voxlex.handle import UNDER_WAY, Run, Status
from voxlex.problems import InputError, some
from voxlex.summary import RunError
from voxlex.workspace import Workspace
from voxlex_catalog.layout import require_workspace
from voxlex_catalog.runs import RunLog


def submit(
    study: StudyArgument,
    /,
    *,
    cluster: str,
    overrides: SetOption = (),
    name: NameOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> int:
    """Check a study, hand it to a cluster and return. The work goes on after you log out.

    Parameters
    ----------
    cluster
        A Dask scheduler's address, or a cluster file.
    """
    run = Workspace(workspace).submit(study, cluster=cluster, overrides=overrides, name=name)
    found = run.status()
    if as_json:
        print_json(found.as_dict())
    else:
        say(str(found))
    if found.state in UNDER_WAY:
        print("`voxlex status` shows how far it is, and `voxlex cancel` stops it.", file=sys.stderr)
    # What fails after the handover is for `status` to tell, however soon it fails.
    return found.state == "failed" and not _had_work(run)


def status(
    run: RunArgument = "latest",
    /,
    *,
    subjects: bool = False,
    wait: bool = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> int:
    """Show a run's progress and failures, by step and subject.

    Parameters
    ----------
    subjects
        Give a row for each subject.
    wait
        Return only when the run has ended, with a non-zero status unless it finished.
    """
    handle = Workspace(workspace).handle(run)
    try:
        found = handle.wait() if wait else handle.status()
    except RunError:
        found = handle.status()
    _show(found, subjects=subjects, as_json=as_json)
    if others := [other.id for other in _under_way(workspace) if other != handle]:
        print(f"Also under way: {some(others)}.", file=sys.stderr)
    return wait and found.state != "finished"


def cancel(
    run: str | None = None, /, *, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Stop a run. Finished results are kept, and running the study again goes on from them.

    Parameters
    ----------
    run
        A run's name or id. Default: the one that is under way.
    """
    active = [] if run else _under_way(workspace)
    if len(active) > 1:
        raise InputError(f"Name one of the runs under way: {some(other.id for other in active)}.")
    handle = active[0] if active else Workspace(workspace).handle(run or "latest")
    if handle.log.ending():
        print(f"Run {handle.id} has ended already.", file=sys.stderr)
    _show(handle.cancel(), subjects=False, as_json=as_json)


def _had_work(run: Run) -> bool:
    plan = run.log.plan()
    units = (unit for step in (plan["steps"] if plan else ()) for unit in step["units"])
    return any(unit["state"] == "pending" for unit in units)


def _under_way(workspace: str | None) -> list[Run]:
    storage = Workspace(workspace).storage
    require_workspace(storage)
    return [Run(log) for log in RunLog.all(storage) if log.state() in UNDER_WAY]


def _show(found: Status, *, subjects: bool, as_json: bool) -> None:
    if as_json:
        return print_json(found.as_dict())
    heading(f"Study {found.study}")
    for rows in [found.steps, found.subjects][: 1 + subjects]:
        print_table([{title: value or None for title, value in row.items()} for row in rows])
        say()
    if found.subjects:
        done = sum(row["computed"] + row["reused"] == row["units"] for row in found.subjects)
        say(f"{done:,} of {len(found.subjects):,} subjects are done.")
    return say(str(found))
