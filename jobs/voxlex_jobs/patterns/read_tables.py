"""read.patterns"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Files
from voxlex.problems import InputError
from voxlex_jobs.inputs.entities import labelled_files
from voxlex_jobs.inputs.stimuli import (
    numeric_matrix,
    read_stimulus_table,
    require_few_stimuli,
    sorted_columns,
    sorted_stimuli,
    subjects_own,
)
from voxlex_jobs.patterns.kind import pattern_facts, patterns_output


class ReadPatterns(Job):
    """Response patterns from tables with a row per stimulus and a column per voxel.

    Tables give no voxel positions, so atlases, searchlights and maps need another reader.
    """

    version = 2
    gives = "patterns"

    files: Files
    """One table per subject and run, named like `sub-01_run-2_patterns.tsv`. With no `run-` in
    its name, a table is its subject's only run."""

    def plan(self) -> Iterator[Unit | InputError]:
        for found in labelled_files(self.files, "run"):
            yield found if isinstance(found, InputError) else self.unit(found[0], files=[found[1]])

    def check(self, unit: Unit) -> Facts:
        with subjects_own():
            stimuli, voxels, response = read_pattern_table(self.files[0])
        kept = [stimuli[row] for row in np.flatnonzero(np.isfinite(response).any(axis=1))]
        return pattern_facts(stimuli=kept, voxels=len(voxels))

    def cost(self, unit: Unit) -> Cost:
        cells = len(unit.facts["stimuli"]) * unit.facts["voxels"]
        return Cost(0.02 + 1e-7 * cells, 50 * cells, 4 * cells, 15)

    def compute(self, unit: Unit) -> Output:
        stimuli, voxels, response = read_pattern_table(self.files[0])
        return patterns_output(response, stimuli=stimuli, voxels=voxels)


def read_pattern_table(path: Path) -> tuple[list[str], list[str], NDArray[np.float64]]:
    """The stimuli, the voxels' names and the (stimulus, voxel) responses, in natural order."""
    table, label, others = read_stimulus_table(path, optional_header=True)
    require_few_stimuli(path, len(table))
    stimuli, rows = sorted_stimuli(table, label)
    voxels, response = numeric_matrix(table, sorted_columns(tuple(others)))
    if not np.isfinite(response).any():
        raise InputError(f"{path} holds no responses. Export it again.", topic="no rows")
    return stimuli, voxels, response[rows]
