"""Commands that look after a workspace."""

from dataclasses import asdict

from voxlex.cli.options import JsonOption, WorkspaceOption
from voxlex.cli.output import print_json, print_table, say
from voxlex.wording import counted, size
from voxlex.workspace import Workspace

ROWS = 30


def verify(
    *, dry_run: bool = False, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> int:
    """Check every result's checksums, set damage aside, and rebuild the catalog.

    The next run computes again what was set aside. The status is non-zero if there was damage.

    Parameters
    ----------
    dry_run
        Only report, and change nothing.
    """
    found = Workspace(workspace).verify(repair=not dry_run)
    if as_json:
        print_json(asdict(found))
        return not found.ok
    rows = [{"damaged": item.what, "cause": item.cause, "at": item.path} for item in found.damaged]
    if rows:
        print_table(rows, ROWS)
        say()
    verb = "is" if found.results == 1 else "are"
    say(f"{counted(found.results, 'result')} ({size(found.bytes)}) {verb} sound.")
    if found.set_aside:
        say(f"The damage is now in {found.set_aside}. Run the study again.")
    if not dry_run:
        say("The catalog was rebuilt.")
    return not found.ok


def gc(
    *, delete: bool = False, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Show what no kept run needs, and with --delete, free it.

    Kept are named runs, runs in progress, and the latest results of each step of each study, with
    all that they were computed from.

    Parameters
    ----------
    delete
        Delete it. This cannot be undone.
    """
    found = Workspace(workspace).gc(delete=delete)
    if as_json:
        return print_json(asdict(found))
    if kept := [{"kept run": run, "because it is": why} for run, why in found.kept.items()]:
        print_table(kept, ROWS)
        say()
    if not found.items:
        return say("There is nothing to free.")
    rows = []
    for sort in dict.fromkeys(item.sort for item in found.items):
        items = [item for item in found.items if item.sort == sort]
        files, total = sum(item.files for item in items), sum(item.bytes for item in items)
        rows.append({"not needed": sort, "count": len(items), "files": files, "size": size(total)})
    print_table(rows)
    freed = size(found.bytes)
    return say(f"\nFreed {freed}." if delete else f"\n`voxlex gc --delete` would free {freed}.")
