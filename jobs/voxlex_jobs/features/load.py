"""What later steps ask of a features result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxlex.results import Results
from voxlex_jobs.inputs.labels import fold, match_labels


def covered_stimuli(features: Results, wanted: Sequence[str]) -> list[str]:
    """For a `check`: those of `wanted` that have features. A large vocabulary may have them all."""
    known = features.one().facts.get("stimuli")
    if known is None:
        return list(wanted)
    return [label for label, at in zip(wanted, match_labels(wanted, known), strict=True) if at >= 0]


def load_features(
    features: Results, wanted: Sequence[str] | None = None
) -> tuple[list[str], NDArray[np.float64]]:
    """The stimuli and their (stimulus, feature) values: all, or those `wanted` that it has.

    These keep the spelling and order of `wanted`. Only the chunks that hold them are read, so
    that 60 words from a vocabulary of millions take little memory.
    """
    result = features.one()
    labels, array = result.read("stimulus"), result.array("features")
    if wanted is None:
        return list(labels), array[:].astype(np.float64)
    folded = set(map(fold, wanted))
    near = np.flatnonzero([fold(label) in folded for label in labels])
    found = match_labels(wanted, list(labels[near]))
    rows = near[found[found >= 0]]
    values, height = np.empty((len(rows), array.shape[1])), array.chunks[0]
    for chunk in np.unique(rows // height):
        inside = rows // height == chunk
        values[inside] = array[chunk * height : (chunk + 1) * height][rows[inside] % height]
    return [label for label, at in zip(wanted, found, strict=True) if at >= 0], values
