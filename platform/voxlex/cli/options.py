"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from voxlex.problems import InputError

StudyArgument = Annotated[Path, Parameter(help="The study file.")]
StepArgument = Annotated[str, Parameter(help="A step's name, or RUN:STEP.")]
RunArgument = Annotated[str, Parameter(help="A run's name or id, `latest` or `previous`.")]
NameOption = Annotated[
    str | None, Parameter(help="Name the run, so that it can be found later and `gc` keeps it.")
]
WorkspaceOption = Annotated[
    str | None,
    Parameter(
        alias="-w", help="A folder or s3:// prefix. Default: $VOXLEX_WORKSPACE, or ./workspace."
    ),
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON.", show_default=False)]
SetOption = Annotated[
    tuple[str, ...],
    Parameter(name="--set", help="STEP.PARAM=VALUE, over the study file's.", show_default=False),
]
SubjectOption = Annotated[str | None, Parameter(help="Only this subject's results.")]
WhereOption = Annotated[
    tuple[str, ...],
    Parameter(help="LABEL=VALUE: only results with this label or swept value.", show_default=False),
]
ForceOption = Annotated[bool, Parameter(help="Overwrite files that exist.", show_default=False)]


def chosen_labels(subject: str | None, where: tuple[str, ...]) -> dict[str, list[str]]:
    labels = {"subject": [subject.removeprefix("sub-")]} if subject else {}
    for text in where:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where takes LABEL=VALUE, not {text!r}.")
        labels.setdefault(name, []).append(value)
    return labels
