"""Tables built from word counts: which tokens to keep, which negatives to draw, the Huffman tree.

All follow Mikolov et al. (2013), Distributed representations of words and phrases, and its
program word2vec. Counts are int64 and sorted from most to least frequent.
"""

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel


def keep_probability(counts: NDArray[np.int64], sample: float) -> NDArray[np.float64]:
    """min(1, √(t/f) + t/f) for a word of relative frequency f, with t = `sample`; 1 if t = 0."""
    if sample == 0:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / counts
    return np.asarray(np.minimum(1, np.sqrt(ratio) + ratio))


def thresholds(probability: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Probabilities as the largest 32-bit random number that counts as a success."""
    return np.round(probability * (2**32 - 1)).astype(np.uint32)


def alias_table(weights: NDArray[np.float64]) -> NDArray[np.uint32]:
    """Walker's table for drawing i in proportion to `weights[i]`, in constant time: (n, 2).

    Draw a row i uniformly. Take i if 32 random bits are at most `table[i, 0]`, and otherwise
    `table[i, 1]`.
    """
    share = weights * (len(weights) / weights.sum())
    alias = np.arange(len(weights))
    _fill_alias(share, alias, np.flatnonzero(share < 1), np.flatnonzero(share >= 1))
    return np.stack([thresholds(np.clip(share, 0, 1)), alias.astype(np.uint32)], axis=1)


@kernel()
def _fill_alias(
    share: NDArray[np.float64],
    alias: NDArray[np.int64],
    small: NDArray[np.int64],
    large: NDArray[np.int64],
) -> None:
    donor = 0
    for short in small:
        # A donor that has given too much is the next to be topped up.
        while donor < len(large) and share[short] < 1:
            alias[short] = large[donor]
            share[large[donor]] -= 1 - share[short]
            if share[large[donor]] >= 1:
                break
            short = large[donor]
            donor += 1


def huffman_paths(counts: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Each word's path from the root of the Huffman tree.

    Word w takes `steps[starts[w]:starts[w + 1]]`, each 2·node + branch. The n − 1 inner nodes are
    numbered by falling count, so the root is 0. Returns (starts, steps).
    """
    n = len(counts)
    weight = np.concatenate([counts, np.zeros(n - 1, np.int64)])
    step, depth = np.zeros((2, 2 * n - 1), np.int64)
    _merge(weight, step, depth)
    starts = np.concatenate([[0], np.cumsum(depth[:n])])
    steps = np.empty(starts[-1], np.uint32)
    _climb(step, starts, steps)
    return starts, steps


@kernel()
def _climb(step: NDArray[np.int64], starts: NDArray[np.int64], steps: NDArray[np.uint32]) -> None:
    """Go from each word to the root, filling its path from the end."""
    n = len(starts) - 1
    for word in range(n):
        node = word
        for at in range(starts[word + 1] - 1, starts[word] - 1, -1):
            steps[at] = step[node]
            node = n + (step[node] >> 1)


@kernel()
def _merge(weight: NDArray[np.int64], step: NDArray[np.int64], depth: NDArray[np.int64]) -> None:
    """Join the two lightest trees until one is left. Words come first, then inner nodes."""
    n = (len(weight) + 1) // 2
    word, tree = n - 1, 2 * n - 2
    for parent in range(2 * n - 2, n - 1, -1):
        for branch in range(2):
            if word >= 0 and (tree == parent or weight[word] < weight[tree]):
                child, word = word, word - 1
            else:
                child, tree = tree, tree - 1
            weight[parent] += weight[child]
            step[child] = 2 * (parent - n) + branch
    for node in range(n + 1, 2 * n - 1):
        depth[node] = depth[n + step[node] // 2] + 1
    for word in range(n if n > 1 else 0):
        depth[word] = depth[n + step[word] // 2] + 1
