"""Read a corpus once, on several threads, in memory for its vocabulary and a few blocks.

A word's final number depends on every count. So each thread numbers words as it meets them, and
puts those numbers in a temporary file, from which they are renumbered as they are read back.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note
from voxlex_jobs.corpus.tokeniser import BREAK, MAX_WORD_BYTES, Lexicon, Split
from voxlex_jobs.kernels.threads import cores

#: Each thread has its own lexicon, and a few already outrun a disk.
MAX_THREADS = 4


class _Piece(NamedTuple):
    """Where the numbers of one block of one source lie."""

    source: int
    block: int
    thread: int
    offset: int
    length: int


@dataclass(frozen=True)
class Corpus:
    """A vocabulary by falling count, ties in code-point order, and the text as its numbers."""

    words: list[str]
    counts: NDArray[np.int64]
    #: Tokens and distinct words before rare ones were dropped.
    all_tokens: int
    all_words: int
    _pieces: list[_Piece]
    _spools: list[IO[bytes]]
    _numbers: list[NDArray[np.int32]]

    def chunks(self) -> Iterator[NDArray[np.int32]]:
        """Word numbers without the rare words, and one `BREAK` after each line that has any."""
        last = BREAK
        for piece in self._pieces:
            spool = self._spools[piece.thread]
            spool.seek(piece.offset)
            tokens = self._numbers[piece.thread][np.frombuffer(spool.read(piece.length), np.int32)]
            tokens = tokens[tokens >= BREAK]
            if len(tokens):
                before, last = np.append(np.int32(last), tokens[:-1]), tokens[-1]
                yield tokens[(tokens != BREAK) | (before != BREAK)]


@contextmanager
def read_corpus(
    sources: Sequence[Iterable[bytes]],
    *,
    min_count: int = 5,
    split: Split = "words",
    threads: int | None = None,
) -> Iterator[Corpus]:
    """Tokenise and count sources such as `read_blocks(path)`. Threads do not change the result."""
    threads = min(threads or cores(), MAX_THREADS)
    with ExitStack() as stack:
        spools: list[IO[bytes]] = [stack.enter_context(TemporaryFile()) for _ in range(threads)]
        lexicons = [Lexicon(split) for _ in spools]
        pieces = _tokenise(sources, lexicons, spools)
        whole = lexicons[0]
        merged = [np.arange(whole.size, dtype=np.int32)]
        merged += [whole.absorb(other) for other in lexicons[1:]]
        if whole.overlong:
            note(
                "overlong word",
                f"{whole.overlong:,} words of more than {MAX_WORD_BYTES} bytes were left out.",
            )

        kept = np.flatnonzero(whole.counts >= min_count)
        if len(kept) < 2:
            raise InputError(
                f"Fewer than two words occur {min_count} times or more among the corpus's "
                f"{whole.counts.sum():,} tokens. Lower min_count, or give more text.",
                topic="empty corpus",
            )
        words = np.array(whole.words(kept), dtype=object)
        order = np.array(sorted(range(len(kept)), key=words.tolist().__getitem__))
        order = order[np.argsort(-whole.counts[kept[order]], kind="stable")]
        final = np.full(whole.size, BREAK - 1, np.int32)
        final[kept[order]] = np.arange(len(kept))
        # BREAK is −1, and so finds itself at the end.
        numbers = [np.append(final[own], np.int32(BREAK)) for own in merged]
        totals = int(whole.counts.sum()), whole.size
        corpus = Corpus(
            words[order].tolist(), whole.counts[kept[order]], *totals, pieces, spools, numbers
        )
        del lexicons, whole, merged
        yield corpus


def _tokenise(
    sources: Sequence[Iterable[bytes]], lexicons: list[Lexicon], spools: list[IO[bytes]]
) -> list[_Piece]:
    """Threads take turns at reading a source, and start another only when all are being read."""
    waiting = deque((number, enumerate(source)) for number, source in enumerate(sources))
    unfinished, changed = len(sources), threading.Condition()
    pieces: list[_Piece] = []

    def work(thread: int) -> None:
        nonlocal unfinished
        try:
            while True:
                with changed:
                    while unfinished > 0 and not waiting:
                        changed.wait()
                    if unfinished <= 0:
                        return
                    source, blocks = waiting.popleft()
                item = next(blocks, None)
                with changed:
                    if item is None:
                        unfinished -= 1
                    else:
                        waiting.appendleft((source, blocks))
                    changed.notify_all()
                if item is not None:
                    spool, numbers = spools[thread], lexicons[thread].encode(item[1])
                    pieces.append(_Piece(source, item[0], thread, spool.tell(), numbers.nbytes))
                    spool.write(numbers.data)
        finally:
            with changed:
                unfinished = 0  # after a failure, this stops the others
                changed.notify_all()

    together(work, len(spools))
    return sorted(pieces)


def together(work: Callable[[int], None], threads: int) -> None:
    """Run `work(0)` here, where Ctrl-C arrives, beside `work(1)` and so on in the same context."""
    with ThreadPoolExecutor(threads) as pool:
        helpers = [pool.submit(copy_context().run, work, n) for n in range(1, threads)]
        work(0)
        for helper in helpers:
            helper.result()


def rechunk(chunks: Iterable[NDArray[np.int32]], size: int) -> Iterator[NDArray[np.int32]]:
    """The same tokens in pieces of `size`, and a last one that may be shorter."""
    rest = np.empty(0, np.int32)
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            rest = np.concatenate([rest, chunk[start : start + size]], dtype=np.int32)
            if len(rest) >= size:
                yield rest[:size]
                rest = rest[size:]
    if len(rest):
        yield rest
