"""Groups and covariates from a BIDS `participants.tsv`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from voxlex.problems import InputError, note, some
from voxlex_jobs.group.design import Design, Floats, design
from voxlex_jobs.inputs.labels import fold, match_labels, natural_sorted, repeated
from voxlex_jobs.inputs.tables import Table, read_table

_IDENTIFIERS = ("participant_id", "subject", "participant", "subject_id")

T = TypeVar("T")
#: Each subject's row in the table.
Rows = dict[str, int]


class Sample(NamedTuple):
    """The subjects of a test, and what is known of each."""

    subjects: list[str]
    #: What the effect is: `mean`, `patient - control` or `slope of age`.
    effect: str
    #: (subject,), or None where the mean is tested.
    tested: Floats | None
    #: (subject, column)
    covariates: Floats

    def design(self, *, equal_variance: bool) -> Design:
        return design(
            len(self.subjects),
            tested=self.tested,
            covariates=self.covariates,
            equal_variance=equal_variance,
        )


def read_sample(
    subjects: Sequence[str],
    path: Path | None,
    *,
    groups: str | None,
    compare: Sequence[str] | None,
    slope: str | None,
    covariates: Sequence[str],
) -> Sample:
    """Join subjects to their rows."""
    if path is None:
        return Sample(list(subjects), "mean", None, np.zeros((len(subjects), 0)))
    table = read_table(path, expect=_IDENTIFIERS)
    rows = _rows(table, subjects)
    effect, tested = "mean", None
    if groups:
        member = dict(zip(rows, _complete(table, groups, table.text(groups), rows), strict=True))
        first, second = _two_groups(list(member.values()), compare, f"{path}, column {groups!r}")
        if others := [s for s in rows if fold(member[s]) not in (fold(first), fold(second))]:
            note("other groups", f"Subject {some(others)}: neither {first} nor {second}. Left out.")
            rows = {subject: row for subject, row in rows.items() if subject not in others}
        effect = f"{first} - {second}"
        tested = np.array([fold(member[subject]) == fold(first) for subject in rows], np.float64)
    elif slope:
        effect, tested = f"slope of {slope}", _numbers(table, slope, rows)
    coded = [_covariate(table, name, rows) for name in covariates]
    return Sample(list(rows), effect, tested, np.column_stack([np.zeros((len(rows), 0)), *coded]))


def _rows(table: Table, subjects: Sequence[str]) -> Rows:
    column = table.require(*_IDENTIFIERS)
    listed = [name[4:] if name[:4].lower() == "sub-" else name for name in table.labels(column)]
    if twice := repeated(listed):
        raise InputError(
            f"{table.path}, column {column!r}: subject {some(twice)} has more than one row. "
            "Keep one row for each subject.",
            topic="repeated label",
        )
    rows = match_labels(subjects, listed).tolist()
    if absent := [subject for subject, row in zip(subjects, rows, strict=True) if row < 0]:
        raise InputError(
            f"{table.path}, column {column!r}: there is no row for subject {some(absent)}. It "
            f"lists {some(listed)}. Add the rows, with the labels spelled as in the file names.",
            topic="unknown participant",
        )
    return dict(zip(subjects, rows, strict=True))


def _complete(table: Table, name: str, column: Sequence[T | None], rows: Rows) -> list[T]:
    """The subjects' values in a column, where none may be missing."""
    if gaps := [subject for subject, row in rows.items() if column[row] is None]:
        raise InputError(
            f"{table.place(rows[gaps[0]], name)}: there is no value for subject {some(gaps)}. "
            f'Fill it in, or put exclude = {{ "{gaps[0]}" = "no {name}" }} in the group step.',
            topic="missing covariate",
        )
    return [value for row in rows.values() if (value := column[row]) is not None]


def _numbers(table: Table, name: str, rows: Rows) -> Floats:
    column = [number if np.isfinite(number) else None for number in table.numbers(name).tolist()]
    return np.array(_complete(table, name, column, rows), np.float64)


def _covariate(table: Table, name: str, rows: Rows) -> Floats:
    """Numbers as they are, and text as an indicator for each value."""
    if not table.is_words(name):
        return _numbers(table, name, rows)
    values = [fold(value) for value in _complete(table, name, table.text(name), rows)]
    levels, codes = np.unique(values, return_inverse=True)
    return np.eye(len(levels))[codes]


def _two_groups(members: list[str], compare: Sequence[str] | None, place: str) -> tuple[str, str]:
    levels = {fold(name): name for name in natural_sorted(set(members))}
    wanted = [fold(name) for name in compare] if compare else list(levels)
    if len(set(wanted)) != 2 or not set(wanted) <= levels.keys():
        raise InputError(
            f"{place}: the subjects' groups are {some(levels.values()) or 'all missing'}, and a "
            'test compares two of them. Name those, as in compare = ["patient", "control"].',
            topic="group design",
        )
    return levels[wanted[0]], levels[wanted[1]]
