"""Commands that write results out for other people and programs."""

from pathlib import Path

from voxlex.cli.options import (
    ForceOption,
    RunArgument,
    StepArgument,
    SubjectOption,
    WhereOption,
    WorkspaceOption,
    chosen_labels,
)
from voxlex.cli.output import say
from voxlex.problems import some
from voxlex.workspace import Workspace


def export(
    step: StepArgument,
    file: Path,
    /,
    *,
    table: str | None = None,
    figure: int = 1,
    subject: SubjectOption = None,
    where: WhereOption = (),
    force: ForceOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a step to a file, in the format that its extension names.

    Tables: .tsv, .csv, .xlsx, .parquet. Arrays: .nc, and .nii or .nii.gz for voxels.
    Figures: .svg, .pdf, .png. Lineage as W3C PROV: .prov.json, .provn.
    Word vectors: .txt, .bin. Contexts: .cxt.

    Parameters
    ----------
    file
        Where to write.
    table
        Another table than the step's main one. `show` lists them.
    figure
        Which of the step's figures.
    """
    labels = chosen_labels(subject, where)
    ws = Workspace(workspace)
    written = ws.export(step, file, table=table, figure=figure, force=force, where=labels)
    say(f"Wrote {some(written)}")


def report(
    file: Path,
    /,
    *,
    run: RunArgument = "latest",
    subjects: tuple[str, ...] = (),
    force: ForceOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write one run's findings, methods, quality control and lineage as one HTML file.

    Parameters
    ----------
    file
        Where to write. An earlier report there is replaced.
    subjects
        Whose quality-control figures to draw first, where there are too many to draw all.
    """
    say(f"Wrote {Workspace(workspace).report(file, run=run, subjects=subjects, force=force)}")
