"""The `read.corpus` job."""

from typing import Literal

import numpy as np
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Files
from voxlex.problems import Faults

CHUNK = 1 << 20


class ReadCorpus(Job):
    """Tokenise and count text, and store it as word numbers for every model to share.

    A context window never reaches across a line break. One long line, as in text8, is fine.
    """

    version = 1
    gives = "corpus"

    files: Files
    """UTF-8 text or MediaWiki XML dumps, each plain or compressed (.gz, .bz2, .xz, .zip)."""
    min_count: int = Field(5, ge=1)
    """Words that occur less often are dropped."""
    split: Literal["words", "spaces"] = "words"
    """`"words"` lower-cases the text and drops punctuation, except an apostrophe, hyphen or
    underscore inside a word. `"spaces"` keeps tokens as typed, for text already tokenised."""

    def check(self, unit: Unit) -> Facts:
        from voxlex_jobs.corpus.sources import check_start

        faults, tokens = Faults(), 0.0
        for path in self.files:
            faults.attempt(check_start, path)
        faults.raise_any()
        for path in self.files:
            # English takes about six bytes a word, and compresses about fourfold.
            packed = path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip")
            tokens += path.stat().st_size * (4 if packed else 1) / 6
        # Heaps' law, fitted to Wikipedia. Both figures serve only to forecast costs.
        return {"about_tokens": round(tokens), "about_words": round(18 * tokens**0.5)}

    def cost(self, unit: Unit) -> Cost:
        tokens = unit.facts["about_tokens"]
        memory = 1e8 + 1e3 * unit.facts["about_words"]
        return Cost(0.3 + tokens * 1.5e-7, memory, 2.2 * tokens, 10 + tokens // CHUNK)

    def compute(self, unit: Unit) -> Output:
        from voxlex_jobs.corpus.reading import read_corpus, rechunk
        from voxlex_jobs.corpus.sources import read_blocks

        sources = [read_blocks(path) for path in self.files]
        with read_corpus(
            sources, min_count=self.min_count, split=self.split, threads=_worker_threads()
        ) as corpus:
            kept, length = int(corpus.counts.sum()), 0
            # At worst, every word is a line.
            tokens = unit.array("token", ["position"], [2 * kept], np.int32, chunks=[CHUNK])
            for chunk in rechunk(corpus.chunks(), CHUNK):
                tokens.cut(length + len(chunk))[length:] = chunk
                length += len(chunk)
        return Output(
            arrays={"token": tokens.cut(length), "count": (("word",), corpus.counts)},
            coords={"word": corpus.words},
            metrics={
                "tokens": corpus.all_tokens,
                "kept_tokens": kept,
                "distinct_words": corpus.all_words,
                "words": len(corpus.words),
                "lines": length - kept,
            },
            methods=f"The corpus held {corpus.all_tokens:,} tokens. The {len(corpus.words):,} "
            f"words that occurred at least {self.min_count} times were kept.",
        )


def _worker_threads() -> int:
    """What `--threads`, or the cluster, gave the worker that is running this task."""
    from distributed import get_worker

    try:
        return int(get_worker().state.nthreads)
    except ValueError:  # a helper process, which stands for one thread
        return 1
