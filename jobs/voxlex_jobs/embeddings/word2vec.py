"""Skip-gram and SWE with no workspace.

vectors = word2vec("text8", dimensions=100, threads=2)
vectors.keyed_vectors().most_similar("dog")
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from voxlex.problems import InputError
from voxlex_jobs.corpus.reading import read_corpus
from voxlex_jobs.corpus.sources import BLOCK_BYTES, read_blocks
from voxlex_jobs.embeddings.inequalities import Inequalities
from voxlex_jobs.embeddings.penalty import index_penalty
from voxlex_jobs.embeddings.settings import PAPER_BETA, Settings
from voxlex_jobs.embeddings.training import train
from voxlex_jobs.embeddings.vectors import WordVectors

File = str | PathLike[str]


def word2vec(
    text: File | Iterable[File] | Iterable[Sequence[str]],
    *,
    min_count: int = 5,
    split: Literal["words", "spaces"] = "words",
    constraints: Iterable[Sequence[str]] | None = None,
    beta: float = PAPER_BETA,
    seed: int = 0,
    **settings: Any,
) -> WordVectors:
    """Train word vectors: the jobs `read.corpus` and `swe` in one call, with the same result.

    `text` is a file, several files, or sentences as lists of tokens, which are read once and kept
    as typed. `constraints` are triplets of words (i, j, k) for sim(i, j) > sim(i, k), or groups of
    four for sim(a, b) > sim(c, d). `settings` are those of `Settings`: `dimensions`, `window`,
    `negative`, `hierarchical`, `learning_rate`, `sample`, `epochs`, `rule`, `margin` and `threads`.
    """
    options = Settings(**settings)
    items: Iterator[Any] = iter([text] if isinstance(text, str | PathLike) else text)
    first: Any = next(items, [])
    sources: list[Iterable[bytes]]
    if isinstance(first, str | PathLike):
        sources = [read_blocks(Path(name)) for name in chain([first], items)]
    else:
        sources, split = [_joined(chain([first], items))], "spaces"
    with read_corpus(sources, min_count=min_count, split=split, threads=options.threads) as corpus:
        penalty = None
        if constraints is not None:
            rows = Inequalities.of(constraints).within(corpus.words).rows
            penalty = index_penalty(rows, len(corpus.words), margin=options.margin)
        values = train(corpus.chunks, corpus.counts, options, penalty=penalty, beta=beta, seed=seed)
    return WordVectors(corpus.words, values, corpus.counts)


def _joined(sentences: Iterable[Sequence[str]]) -> Iterator[bytes]:
    block = bytearray()
    for number, sentence in enumerate(sentences, 1):
        line = " ".join(sentence).encode()
        if isinstance(sentence, str) or len(line.split()) > len(sentence):
            raise InputError(
                f"Sentence {number:,} must be a list of tokens with no spaces in them. "
                "Split it, and join phrases with an underscore."
            )
        block += line + b"\n"
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)
