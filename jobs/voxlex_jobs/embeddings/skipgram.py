"""The training loop: skip-gram (Ruan et al. 2016, equation 1) with the penalty of equation 6.

As in word2vec, each word of a window predicts the centre word through logistic regressions on a
few rows of the output matrix, the *targets*: the centre and its negatives, or the nodes on its
Huffman path, or both. The words of one window share their negatives (Ji et al. 2016), and are
trained two at a time, so that a target is fetched once for the whole window.

Kernels here allocate nothing, and skip numba's reference counting.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.embeddings.penalty import Matrix, Penalty, descend
from voxlex_jobs.embeddings.simd import TILE, errors, prefetch, update
from voxlex_jobs.kernel import kernel

#: Centre words whose targets are drawn together, ahead of their use.
BATCH = 256


class Model(NamedTuple):
    """The weights, and the tables of `sampling` that say which to train."""

    inputs: Matrix  # the paper's W⁽¹⁾
    outputs: Matrix  # W⁽²⁾: a row for each word, then one for each inner node of the tree
    keep: NDArray[np.uint32]
    alias: NDArray[np.uint32]
    path_starts: NDArray[np.int64]
    path_steps: NDArray[np.uint32]
    first_node: int  # the root's row in `outputs`
    window: int
    negative: int


class Work(NamedTuple):
    """What one thread has to itself."""

    random: NDArray[np.uint64]  # the generator's state
    words: NDArray[np.int32]  # the block after subsampling
    context: NDArray[np.int32]
    targets: NDArray[np.uint32]  # centre n of a batch has `targets[starts[n]:starts[n + 1]]`
    labels: NDArray[np.uint8]
    starts: NDArray[np.int64]
    steps: Matrix
    known: NDArray[np.float64]
    gradient: Matrix
    own_nodes: int  # this many of the busiest inner nodes have a private copy,
    first_own: int  # from this row of `outputs`


@kernel(_nrt=False)
def random_bits(state: np.uint64) -> tuple[np.uint64, np.uint64, np.uint64]:
    """SplitMix64: the next state, and two random numbers of 32 bits."""
    z = state = state + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return state, z >> np.uint64(32), z & np.uint64(0xFFFFFFFF)


@kernel(_nrt=False)
def subsample(tokens: NDArray[np.int32], model: Model, work: Work) -> int:
    """Copy the tokens that survive, and every line break, to `work.words`. Returns how many."""
    state, n = work.random[0], 0
    for token in tokens:
        state, bits, _ = random_bits(state)
        work.words[n] = token
        n += (token < 0) | (bits <= model.keep[max(token, 0)])
    work.random[0] = state
    return n


@kernel(_nrt=False)
def draw_targets(centres: NDArray[np.int32], model: Model, work: Work) -> None:
    """List each centre word's targets and their labels."""
    state, n = work.random[0], 0
    targets, labels = work.targets, work.labels
    for position, word in enumerate(centres):
        if word >= 0:
            for step in model.path_steps[model.path_starts[word] : model.path_starts[word + 1]]:
                node = step >> 1
                targets[n] = node + (work.first_own if node < work.own_nodes else model.first_node)
                labels[n] = step & 1
                n += 1
        if word >= 0 and model.negative:
            targets[n], labels[n] = word, 1
            n += 1
            for _ in range(model.negative):
                state, place, coin = random_bits(state)
                row = np.int64(place * np.uint64(len(model.alias)) >> np.uint64(32))
                other = np.int64(model.alias[row, 1])
                noise = other + (row - other) * (coin <= model.alias[row, 0])
                targets[n], labels[n] = noise, 0
                n += noise != word
        work.starts[position + 1] = n
    work.random[0] = state


@kernel(_nrt=False)
def draw_context(words: NDArray[np.int32], centre: int, model: Model, work: Work) -> int:
    """Fill `work.context` from 1 to `window` words each side, within the line. Returns how many."""
    work.random[0], bits, _ = random_bits(work.random[0])
    reach = 1 + np.int64(bits * np.uint64(model.window) >> np.uint64(32))
    n, left, right = 0, True, True
    for distance in range(1, reach + 1):
        left = left and centre >= distance and words[centre - distance] >= 0
        right = right and centre + distance < len(words) and words[centre + distance] >= 0
        if left:
            work.context[n] = words[centre - distance]
            n += 1
        if right:
            work.context[n] = words[centre + distance]
            n += 1
    return n


@kernel(_nrt=False, forceinline=True)
def fetch(model: Model, work: Work, start: int, stop: int) -> int:
    """Prefetch the rows of `work.targets[start:stop]`. Returns where to go on from."""
    for target in range(start, stop):
        prefetch(model.outputs, work.targets[target])
    return max(start, stop)


@kernel(_nrt=False, forceinline=True)
def predict(
    model: Model, work: Work, a: int, b: int, centre: int, rate_a: float, rate_b: float
) -> None:
    """One gradient step for the context words a and b, on the targets of a batch's centre."""
    inputs, outputs, targets, steps = model.inputs, model.outputs, work.targets, work.steps
    first, last = work.starts[centre], work.starts[centre + 1]
    for tile, at in enumerate(range(first, last, TILE)):
        n = min(TILE, last - at)
        errors(inputs, a, b, outputs, targets, work.labels, at, n, rate_a, rate_b, steps, tile)
    for tile, at in enumerate(range(first, last, TILE)):
        update(inputs, a, b, outputs, targets, at, min(TILE, last - at), steps, tile)


@kernel(_nrt=False)
def train_block(
    tokens: NDArray[np.int32],
    model: Model,
    penalty: Penalty,
    work: Work,
    first_rate: float,
    last_rate: float,
    beta: float,
) -> None:
    """One pass over word numbers, with −1 between lines, as the learning rate falls evenly."""
    words = work.words[: subsample(tokens, model, work)]
    for batch in range(0, len(words), BATCH):
        centres, fetched = words[batch : batch + BATCH], 0
        rate = first_rate + (last_rate - first_rate) * batch / len(words)
        draw_targets(centres, model, work)
        for n, word in enumerate(centres):
            coming = words[min(batch + n + model.window + 1, len(words) - 1)]
            prefetch(model.inputs, max(coming, 0))
            if word < 0:
                continue
            if beta and penalty.starts[word] < penalty.starts[word + 1]:
                row: Any = np.int64(word)  # An int32 would have the penalty compiled twice.
                descend(model.inputs, row, rate * beta, penalty, work.known, work.gradient)

            # Rows are fetched a few at a time, two centres ahead, while the arithmetic goes on.
            horizon = work.starts[min(n + 3, len(centres))]
            size = draw_context(words, batch + n, model, work)
            for pair in range(0, size, 2):
                fetched = fetch(model, work, fetched, min(fetched + 3, horizon))
                # An odd word out is paired with itself, at no rate.
                a, b = work.context[pair], work.context[min(pair + 1, size - 1)]
                predict(model, work, a, b, n, rate, rate * (pair + 1 < size))
            fetched = fetch(model, work, fetched, work.starts[min(n + 2, len(centres))])
