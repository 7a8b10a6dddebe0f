"""Groups and covariates from a BIDS `participants.tsv`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxlex.problems import InputError, note, some
from voxlex_jobs.group.design import Design, Floats, design
from voxlex_jobs.inputs.labels import fold, match_labels, natural_sorted, repeated
from voxlex_jobs.inputs.numbers import is_number, is_text
from voxlex_jobs.inputs.tables import Table, read_table

_IDENTIFIERS = ("participant_id", "subject", "participant", "subject_id")


class Sample(NamedTuple):
    """The subjects of a test, and what is known of each."""

    subjects: list[str]
    #: What the effect is: `mean`, `patient - control` or `slope of age`.
    effect: str
    #: (subject,), or None where the mean is tested.
    tested: Floats | None
    #: (subject, column)
    covariates: Floats

    def design(self, subjects: Sequence[str]) -> Design:
        """The model for some of the subjects."""
        rows = match_labels(subjects, self.subjects)
        tested = None if self.tested is None else self.tested[rows]
        return design(len(rows), tested=tested, covariates=self.covariates[rows])


def read_sample(
    subjects: Sequence[str],
    path: Path | None,
    *,
    groups: str | None,
    compare: Sequence[str] | None,
    slope: str | None,
    covariates: Sequence[str],
) -> Sample:
    """Join subjects to their rows. Those with a gap in a column that is used are left out."""
    if path is None:
        return Sample(list(subjects), "mean", None, np.zeros((len(subjects), 0)))
    table = read_table(path, expect=_IDENTIFIERS)
    rows = _rows(table, subjects)
    columns = {name: _column(table, name) for name in covariates}
    if slope:
        columns[slope] = _present(table.numbers(slope))
    if groups:
        columns[groups] = list(table.text(groups))
    for name, column in columns.items():
        if gaps := [subject for subject, row in rows.items() if column[row] is None]:
            note("missing covariate", f"{path}: no {name} for subject {some(gaps)}. Left out.")
            rows = {subject: row for subject, row in rows.items() if column[row] is not None}

    effect, tested = "mean", None
    if groups:
        member = {subject: str(columns[groups][row]) for subject, row in rows.items()}
        first, second = _two_groups(list(member.values()), compare, f"{path}, column {groups!r}")
        if others := [s for s in rows if fold(member[s]) not in (fold(first), fold(second))]:
            note("other groups", f"Subject {some(others)}: neither {first} nor {second}. Left out.")
            rows = {subject: row for subject, row in rows.items() if subject not in others}
        effect = f"{first} - {second}"
        tested = np.array([fold(member[subject]) == fold(first) for subject in rows], np.float64)
    elif slope:
        effect = f"slope of {slope}"
        tested = np.array([columns[slope][row] for row in rows.values()], np.float64)
    coded = [_code([columns[name][row] for row in rows.values()]) for name in covariates]
    return Sample(list(rows), effect, tested, np.column_stack([np.zeros((len(rows), 0)), *coded]))


def _rows(table: Table, subjects: Sequence[str]) -> dict[str, int]:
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


def _column(table: Table, name: str) -> list[float | str | None]:
    """Numbers if most cells are, so that a mistyped age is refused and not taken for a category."""
    cells = table.cells(name)
    if sum(map(is_number, cells)) > sum(map(is_text, cells)):
        return _present(table.numbers(name))
    return list(table.text(name))


def _present(numbers: Floats) -> list[float | str | None]:
    return [number if np.isfinite(number) else None for number in numbers.tolist()]


def _code(values: list[float | str | None]) -> Floats:
    """Numbers as they are, and text as an indicator for each value."""
    if not any(isinstance(value, str) for value in values):
        return np.array(values, np.float64)
    levels, codes = np.unique([fold(str(value)) for value in values], return_inverse=True)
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
