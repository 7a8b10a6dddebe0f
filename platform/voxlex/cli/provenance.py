"""Commands that say where results came from."""

from dataclasses import asdict
from pathlib import PurePath

from voxlex.cli.options import (
    JsonOption,
    StepArgument,
    SubjectOption,
    WhereOption,
    WorkspaceOption,
    chosen_labels,
)
from voxlex.cli.output import heading, print_json, print_table, say
from voxlex.problems import some
from voxlex.results import describe
from voxlex.wording import cell, counted
from voxlex.workspace import Workspace
from voxlex_catalog.lineage import by_step, dependents

FILES = 12


def lineage(
    step: StepArgument,
    /,
    *,
    subject: SubjectOption = None,
    where: WhereOption = (),
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Trace a step back to each input file and its checksum. `--json` leaves nothing out."""
    found = Workspace(workspace).lineage(step, **chosen_labels(subject, where))
    if as_json:
        return print_json(found)
    listed: set[str] = set()
    for one in by_step(found["units"]):
        sources = f" ← {', '.join(one['from'])}" if one["from"] else ""
        job = f"{one['job']} version {one['version']}, {counted(one['units'], 'unit')}"
        heading(f"{one['step']} ({job}){sources}")
        for name, values in one["parameters"].items():
            say(f"  {name} = {some(map(cell, values), 5)}")
        for topic, count in one["warnings"].items():
            say(f"  warning: {topic} ({count:,})")
        files = [file for file in one["files"] if file["path"] not in listed]
        if earlier := [f["path"] for f in one["files"] if f["path"] in listed]:
            say(f"  as above: {some(PurePath(path).name for path in earlier)}")
        listed.update(file["path"] for file in files)
        for file in files[:FILES]:
            say(f"  {file['sha256'][:12]}  {PurePath(file['path']).name}")
        if len(files) > FILES:
            say(f"  … and {len(files) - FILES:,} more files; see --subject or --json")
    versions = ", ".join(f"{name} {version}" for name, version in found["packages"].items())
    return say(f"\nRun {found['run_id']}. Checksums are SHA-256. Packages: {versions}.")


def depends(
    file: str, /, *, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """List the results, in every run, that depend on an input file.

    Parameters
    ----------
    file
        A file's or folder's path or name, or the start of a file's SHA-256.
    """
    rows = dependents(Workspace(workspace).index(), file)
    if as_json:
        return print_json(rows)
    groups: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        place = row["study"], row["name"] or row["run_id"], row["step"]
        groups.setdefault(place, []).append(describe(row["labels"]) or "all")
    print_table(
        [
            {"study": study, "run": run, "step": step, "units": len(units)}
            | {"which": "; ".join(units[:3]) + "; …" * (len(units) > 3)}
            for (study, run, step), units in groups.items()
        ]
    )
    return None if rows else say(f"No result depends on {file}.")


def diff(
    old: str = "previous",
    new: str = "latest",
    /,
    *,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why two runs or two steps differ, and how far the numbers moved.

    Parameters
    ----------
    old
        A run's name or id, a step, or RUN:STEP.
    new
        What to compare it with.
    """
    found = Workspace(workspace).diff(old, new)
    if as_json:
        return print_json([asdict(difference) for difference in found])
    for difference in found:
        if difference.reasons:
            heading(difference.step)
            say("\n".join(f"  {reason}" for reason in difference.reasons))
            if difference.moved or not difference.reasons[0].startswith("only in run"):
                say(f"  {_moved(difference.moved) or 'No number that is in both has moved.'}")
    same = [difference.step for difference in found if not difference.reasons]
    return say(f"The same: {', '.join(same)}.") if same else None


def _moved(moved: dict[str, float]) -> str:
    return "\n  ".join(
        f"{name} moved by up to {change:.3g}" if change == change else f"{name} has other entries"
        for name, change in moved.items()
    )


def reproduce(
    step: StepArgument,
    /,
    *,
    subject: SubjectOption = None,
    where: WhereOption = (),
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> int:
    """Compute a step again from its manifests alone, and compare. The workspace is not changed.

    The exit status is 0 only if every number is the same, bit for bit.
    """
    found = Workspace(workspace).reproduce(step, **chosen_labels(subject, where))
    others = [one for one in found if not one.identical]
    if as_json:
        print_json([asdict(one) for one in found])
    else:
        for one in others:
            say(f"{describe(one.labels) or step}:\n  {one.error or _moved(one.moved)}")
        say(f"{len(found) - len(others):,} of {counted(len(found), 'unit')} came out identical.")
    return bool(others)
