"""From SIFT descriptors to a bag of visual words, as in Ruan et al. (2016)."""

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.images.sift import grid_points

#: The whole image, its quadrants and three horizontal bands.
REGIONS = (
    *("whole", "upper_left", "upper_right", "lower_left", "lower_right"),
    *("top", "middle", "bottom"),
)

_BATCH, _BATCHES = 4096, 50
# This many descriptors' scores for 1,000 words stay in the processor's cache.
_BLOCK = 256

Floats = NDArray[np.float32]


def learn_vocabulary(descriptors: Floats, words: int, *, seed: int = 0) -> Floats:
    """(n, d) descriptors → (words, d) centres, by mini-batch k-means (Sculley, 2010).

    Word 0 is the zero descriptor of a flat patch, so that a plain background takes up one word
    and not hundreds. Words beyond the number of distinct descriptors stay zero and are never used.
    """
    rng = np.random.default_rng(seed)
    textured = np.flatnonzero(descriptors.any(axis=1))
    start = np.unique(descriptors[rng.permutation(textured)[: 4 * words]], axis=0)
    vocabulary = np.zeros((words, descriptors.shape[1]), dtype=np.float32)
    centres = vocabulary[1 : 1 + len(start)]
    centres[:] = rng.permutation(start)[: len(centres)]
    seen = np.zeros(len(centres))
    for _ in range(_BATCHES if len(centres) else 0):
        batch = descriptors[rng.choice(textured, min(_BATCH, len(textured)), replace=False)]
        nearest = nearest_word(batch, centres)
        order = np.argsort(nearest, kind="stable")
        used, first, count = np.unique(nearest[order], return_index=True, return_counts=True)
        # Early batches were assigned to poor centres, and fade from the running mean.
        seen *= 0.9
        seen[used] += count
        sums = np.add.reduceat(batch[order], first)
        centres[used] += (sums - count[:, None] * centres[used]) / seen[used, None]
    return vocabulary


def nearest_word(descriptors: Floats, vocabulary: Floats) -> NDArray[np.intp]:
    """The Euclidean nearest word of each descriptor: the largest x·c − ‖c‖²/2."""
    offset = np.vecdot(vocabulary, vocabulary) / 2
    words = np.ascontiguousarray(vocabulary.T)
    nearest = np.empty(len(descriptors), dtype=np.intp)
    for start in range(0, len(descriptors), _BLOCK):
        scores = descriptors[start : start + _BLOCK] @ words
        scores -= offset
        scores.argmax(axis=1, out=nearest[start : start + _BLOCK])
    return nearest


def word_histograms(
    descriptors: Floats, vocabulary: Floats, *, shape: tuple[int, ...], step: int
) -> NDArray[np.float64]:
    """`dense_sift` of an image of that `shape` → (region, word), as shares of its descriptors."""
    flat = descriptors.reshape(-1, descriptors.shape[-1])
    textured = np.flatnonzero(flat.any(axis=1))
    words = np.zeros(len(flat), dtype=np.intp)
    words[textured] = nearest_word(flat[textured], vocabulary)
    y, x = ((grid_points(length, step) + 0.5) / length for length in shape)
    quadrant = 1 + 2 * (y[:, None] >= 0.5) + (x >= 0.5)
    band = 5 + (3 * y[:, None]).astype(np.intp)
    regions = np.array(np.broadcast_arrays(0, quadrant, band)).reshape(3, -1)
    size = len(vocabulary)
    counts = np.bincount((regions * size + words).ravel(), minlength=len(REGIONS) * size)
    return counts.reshape(len(REGIONS), size) / len(words)


def positive_pmi(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """max(0, log(p(s, w) / (p(s)·p(w)))) of (stimulus, feature) counts (Church & Hanks, 1990)."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    above = counts > expected
    return np.asarray(np.log(np.divide(counts, expected, out=np.ones_like(expected), where=above)))
