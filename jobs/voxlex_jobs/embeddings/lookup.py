"""A few words' rows from stored vectors, which may be too large to read whole."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxlex.results import Result
from voxlex_jobs.inputs.labels import fold, match_labels


def look_up(result: Result, words: Sequence[str]) -> NDArray[np.float64]:
    """These words' stored vectors, (word, dimension), with NaN for a word that is absent.

    The store may hold vectors or features. It is read one chunk at a time.
    """
    array = result.array(result.kind)
    labels, folded = result.read(array.dims[0]), set(map(fold, words))
    # Only the labels that could match are indexed, not a vocabulary of millions.
    near = np.flatnonzero([fold(label) in folded for label in labels])
    rows = np.append(near, -1)[match_labels(words, labels[near].tolist())]
    found = np.full((len(words), array.shape[1]), np.nan)
    size = array.chunks[0]
    for chunk in np.unique(rows[rows >= 0] // size):
        here = rows // size == chunk
        found[here] = array[chunk * size : (chunk + 1) * size][rows[here] % size]
    return found
