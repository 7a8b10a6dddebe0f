"""read.rdms"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Facts, Job, Output, Unit
from voxlex.parameters import File, Files
from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.entities import labelled_files
from voxlex_jobs.inputs.labels import match_labels, natural_sorted
from voxlex_jobs.inputs.stimuli import (
    numeric_matrix,
    read_stimulus_table,
    require_few_stimuli,
    require_finite,
    subjects_own,
)
from voxlex_jobs.patterns.categories import read_categories
from voxlex_jobs.rdm.kind import rdm_facts, rdms_output


class ReadRdms(Job):
    """Representational dissimilarity matrices from square tables with labelled rows and columns.

    One triangle is enough. Where both are filled they are averaged, and a pair that neither has
    is missing.
    """

    version = 1
    gives = "rdms"

    files: Files
    """One table per subject and region, named like `sub-01_region-IT_rdm.tsv`. With no `region-`
    in the names the region is `all`, and a single model needs no `sub-`."""
    scale: Literal["distance", "similarity"] = "distance"
    """Similarities are subtracted from the table's largest value: 1 − r, for correlations."""
    categories: File | None = None
    """A table of `stimulus` and `category`, which orders and colours the figures."""

    def plan(self) -> Iterator[Unit | InputError]:
        for found in labelled_files(self.files, "region"):
            yield found if isinstance(found, InputError) else self.unit(found[0], files=[found[1]])

    def check(self, unit: Unit) -> Facts:
        with subjects_own():
            stimuli, distance = read_rdm(self.files[0], scale=self.scale)
        if self.categories:
            read_categories(self.categories, stimuli)
        gaps = int(np.isnan(distance).sum()) // 2
        return rdm_facts(stimuli=stimuli, regions=[str(unit.labels["region"])], gaps=gaps)

    def compute(self, unit: Unit) -> Output:
        stimuli, distance = read_rdm(self.files[0], scale=self.scale)
        categories = read_categories(self.categories, stimuli) if self.categories else None
        return rdms_output(distance, stimuli=stimuli, categories=categories)


def read_rdm(path: Path, *, scale: str = "distance") -> tuple[list[str], NDArray[np.float64]]:
    """The stimuli in natural order and their distances: symmetric, 0 on the diagonal, else NaN."""
    table, label, columns = read_stimulus_table(path, square=True)
    require_few_stimuli(path, max(len(table), len(columns)))
    rows = table.labels(label, unique=True)
    columns, values = numeric_matrix(table, columns, ragged=True)
    found = match_labels(columns, rows)
    # A triangle may lack the one row and the one column in which it has no cell.
    extra = [column for column, row in zip(columns, found, strict=True) if row < 0]
    lacking = [rows[row] for row in np.setdiff1d(np.arange(len(rows)), found)]
    if len(extra) > 1 or len(lacking) > 1:
        raise _unmatched(path, extra, lacking)
    if not np.isnan(values[np.triu_indices(len(rows), 1, len(columns))]).all():
        table.matrix(columns)  # Only the rows of a lower triangle may end early.
    require_finite(table, columns, values)

    stimuli = natural_sorted([*rows, *extra])
    at_rows = match_labels(rows, stimuli)
    at_columns = np.where(found >= 0, at_rows[found], stimuli.index(extra[0]) if extra else 0)
    square = np.full((len(stimuli), len(stimuli)), np.nan)
    square[np.ix_(at_rows, at_columns)] = values
    diagonal, largest = square.diagonal().copy(), np.nanmax(square, initial=-np.inf)
    np.fill_diagonal(square, np.nan)
    both = ~np.isnan(square) & ~np.isnan(square.T)
    if (extra or lacking) and both.any():
        raise _unmatched(path, extra, lacking)
    if np.isnan(square).all():
        raise InputError(f"{path} holds no distances. Export it again.", topic="no rows")

    distance = _symmetric(path, square, both)
    if scale == "similarity":
        distance = largest - distance
    elif (diagonal > max(np.nanmedian(distance), 0)).all():
        raise InputError(
            f"{path} has large values on the diagonal, so it holds similarities, not "
            'distances. Say so with `scale = "similarity"`.',
            topic="scale",
        )
    np.fill_diagonal(distance, 0)
    if gaps := np.isnan(distance).sum() // 2:
        note("missing pairs", f"{path} lacks {gaps:,} pairs.")
    return stimuli, distance


def _symmetric(
    path: Path, square: NDArray[np.float64], both: NDArray[np.bool_]
) -> NDArray[np.float64]:
    zero = square == 0
    differ = both & ~np.isclose(square, square.T, rtol=1e-4, atol=0)
    differ |= differ.T
    if differ.any() and (zero | zero.T)[both].all():
        # NumPy's and MATLAB's triu and tril leave zeros in the triangle that they do not fill.
        return np.nan_to_num(square) + np.where(both, square.T, np.nan)
    if differ.any():
        note("asymmetry", f"{path}: the triangles differ in {differ.sum() // 2:,} pairs: averaged.")
    return np.where(both, (square + square.T) / 2, np.fmax(square, square.T))


def _unmatched(path: Path, columns: list[str], rows: list[str]) -> InputError:
    return InputError(
        f"{path} is not a labelled square table. Columns with no row: {some(columns) or 'none'}. "
        f"Rows with no column: {some(rows) or 'none'}. Give both the same labels; for a list of "
        "pairs use read.ratings.",
        topic="table layout",
    )
