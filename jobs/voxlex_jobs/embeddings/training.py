"""Train skip-gram or SWE on word numbers, in memory for the model and a block of text a thread."""

import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex.store import blocks
from voxlex_jobs.corpus.reading import rechunk, together
from voxlex_jobs.embeddings import penalty as hinge
from voxlex_jobs.embeddings import sampling
from voxlex_jobs.embeddings.penalty import Matrix, Penalty
from voxlex_jobs.embeddings.settings import Settings
from voxlex_jobs.embeddings.simd import PAD, SLOT, TILE
from voxlex_jobs.embeddings.skipgram import BATCH, Model, Work, train_block
from voxlex_jobs.kernels.threads import threaded
from voxlex_jobs.kernels.tiles import aligned_zeros, round_up

Tokens = NDArray[np.int32]

#: Tokens in one call of the kernel. Windows stop at a block's edge, as at a line's.
BLOCK = 1 << 15
#: The learning rate ends at this fraction of its first value, as in word2vec.
LAST_RATE = 1e-4
#: Every word's path passes through the top of the tree, so threads would fight over those rows.
OWN_NODES = 128
#: Under the even rule, how many times the penalty moves each word.
SWEEPS = 200


def train(
    chunks: Callable[[], Iterable[Tokens]],
    counts: NDArray[np.int64],
    settings: Settings,
    *,
    penalty: Penalty | None = None,
    beta: float = 0.0,
    seed: int = 0,
    progress: Callable[[float, Matrix], None] | None = None,
) -> Matrix:
    """Maximise Q − β·D (Ruan et al. 2016, equation 6) by stochastic gradient descent.

    `chunks()` yields the text once an epoch, as word numbers with −1 between lines, in pieces of
    any size. `counts` is (word,), in falling order. `progress` is called after each block with the
    share of the work done and the vectors so far. Returns (word, dimension).

    Random numbers depend on the seed and the block alone. So one thread is reproducible, and
    models that differ only in β see the same windows and negatives.
    """
    if len(counts) < 2 or counts[-1] < 1 or (np.diff(counts) > 0).any():
        raise InputError("Training needs the counts of two words or more, in falling order.")
    if penalty is None:
        penalty = hinge.index_penalty(np.empty((0, 4), np.int64), len(counts))
    if len(penalty.starts) != len(counts) + 1:
        raise InputError("The penalty was indexed for another vocabulary than that of the counts.")
    own = min(OWN_NODES, len(counts) - 1) if settings.hierarchical and settings.threads > 1 else 0
    model = _new_model(counts, settings, seed, spare_rows=own * settings.threads)
    schedule = _schedule(chunks, counts, settings.epochs)
    per_token, sweeps = (0.0, SWEEPS) if settings.rule == "even" else (float(beta), 0)
    turn, stop = threading.Lock(), threading.Event()

    def rate(done: float) -> float:
        return settings.learning_rate * max(1 - done, LAST_RATE)

    def run(thread: int) -> None:
        work = _new_work(model, penalty, own, len(model.outputs) - own * (thread + 1))
        shared = model.outputs[model.first_node :][:own]
        mine = model.outputs[work.first_own :][:own]
        before = mine.copy()
        try:
            while not stop.is_set():
                with turn:
                    # Each copy settles within a block, so their moves are averaged, not added.
                    shared += (mine - before) / settings.threads
                    mine[:] = before[:] = shared
                    if (item := next(schedule, None)) is None:
                        return
                number, tokens, start, end = item
                work.random[:] = np.random.SeedSequence([seed, number]).generate_state(1, np.uint64)
                train_block(tokens, model, penalty, work, rate(start), rate(end), per_token)
                for n in range(int(start * sweeps), int(end * sweeps)):
                    step = rate(n / sweeps) * beta
                    hinge.sweep(model.inputs, step, penalty, work.known, work.gradient)
                if progress is not None:
                    with turn:
                        progress(end, model.inputs)
        finally:
            stop.set()

    together(run, settings.threads)
    if not np.isfinite(model.inputs.sum()):
        raise InputError("Training diverged. Lower learning_rate or beta.", topic="diverged")
    return model.inputs[:, : settings.dimensions]


def _schedule(
    chunks: Callable[[], Iterable[Tokens]], counts: NDArray[np.int64], epochs: int
) -> Iterator[tuple[int, Tokens, float, float]]:
    """Each block with its number, and the share of all training done before and after it."""
    total, done = int(counts.sum()) * epochs, 0
    text = (block for _ in range(epochs) for block in rechunk(chunks(), BLOCK))
    for number, block in enumerate(text):
        # The kernel does not check its indices.
        if block.max() >= len(counts):
            raise InputError(f"The text has word number {block.max()}, which has no count.")
        start, done = done, done + int(np.count_nonzero(block >= 0))
        yield number, block, start / total, done / total


def padded_zeros(rows: int, columns: int) -> Matrix:
    """A matrix with at least `columns`, whose rows each start on a cache line."""
    return aligned_zeros((rows, round_up(columns, PAD)), np.float32)


def _first_inputs(n: int, dimensions: int, seed: int, threads: int) -> Matrix:
    """Uniform within ±1/dimensions, from one stream of which each thread draws its own stretch."""
    inputs = padded_zeros(n, dimensions)

    def fill(part: slice) -> None:
        # A step of the generator gives two numbers.
        random = np.random.Generator(np.random.PCG64(seed).advance(inputs[: part.start].size // 2))
        for few in blocks(part.stop - part.start, 512):  # These stay in the cache.
            rows = random.random(out=inputs[part][few], dtype=np.float32)
            rows -= 0.5
            rows *= 2 / dimensions
            rows[:, dimensions:] = 0  # The padding then has no gradient, and stays zero.

    list(threaded(fill, blocks(n, -(-n // threads)), threads=threads))
    return inputs


def _new_model(counts: NDArray[np.int64], settings: Settings, seed: int, spare_rows: int) -> Model:
    n, dimensions = len(counts), settings.dimensions
    first_node = n if settings.negative else 0
    paths = np.zeros(n + 1, np.int64), np.empty(0, np.uint32)
    return Model(
        _first_inputs(n, dimensions, seed, settings.threads),
        padded_zeros(first_node + (n - 1) * settings.hierarchical + spare_rows, dimensions),
        sampling.thresholds(sampling.keep_probability(counts, settings.sample)),
        sampling.alias_table(counts.astype(np.float64) ** 0.75),
        *(sampling.huffman_paths(counts) if settings.hierarchical else paths),
        first_node,
        settings.window,
        settings.negative,
    )


def _new_work(model: Model, penalty: Penalty, own_nodes: int, first_own: int) -> Work:
    most = int(np.diff(model.path_starts).max()) + 1 + model.negative
    return Work(
        np.zeros(PAD, np.uint64)[:1],  # apart from other threads' states
        np.empty(BLOCK, np.int32),
        np.empty(2 * model.window + PAD, np.int32),
        np.zeros(BATCH * most, np.uint32),
        np.zeros(BATCH * most + SLOT, np.uint8),
        np.zeros(BATCH + 1, np.int64),
        padded_zeros(most // TILE + 1, SLOT),
        *hinge.scratch(penalty, model.inputs.shape[1]),
        own_nodes,
        first_own,
    )
