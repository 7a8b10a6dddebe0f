"""The groups of stimuli within which a test permutes: those that have the same features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, some
from voxlex.results import Results
from voxlex_jobs.features.load import covered_stimuli, look_up


def check_blocks(blocks: Results, stimuli: Sequence[str]) -> None:
    """Refuse stimuli that have no row, and a table in which no two rows are alike."""
    covered = set(covered_stimuli(blocks, stimuli))
    _refuse([label for label in stimuli if label not in covered])
    if (facts := blocks.one().facts).get("stimuli"):
        _require_shared(facts.get("distinct"), len(facts["stimuli"]))


def load_blocks(blocks: Results, stimuli: Sequence[str]) -> NDArray[np.intp]:
    """The number of each stimulus's block."""
    features = look_up(blocks.one(), stimuli)
    _refuse([stimuli[n] for n in np.flatnonzero(np.isnan(features).any(axis=1)).tolist()])
    distinct, numbers = np.unique(features, axis=0, return_inverse=True)
    _require_shared(len(distinct), len(features))
    return numbers


def _require_shared(distinct: int | None, stimuli: int) -> None:
    if distinct == stimuli:
        raise InputError(
            "blocks puts each stimulus in a block of its own, so none can be permuted. Read "
            'only the column that names the block, as in columns = ["category"].',
            topic="no block",
        )


def _refuse(absent: Sequence[str]) -> None:
    if absent:
        raise InputError(
            f"blocks has no value for {some(absent)}. Give every stimulus a block.",
            topic="no block",
        )
