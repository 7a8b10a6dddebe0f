"""Skip-gram against gensim with the paper's settings, on ../shared/data/corpus.

    python benchmarks/embeddings.py [training] [constraints] [command] [memory] [--scratch DIR]

`training` has the whole corpus's vocabulary, so that the model is as far from fitting in the cache
as it is in use, and trains on the first million tokens. gensim reads them from `corpus_file`, its
fastest way. Its time leaves out making the model; voxlex's includes it. Unset OPENBLAS_CORETYPE,
which would slow gensim.
"""

import argparse
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import voxlex
from embeddings_quality import SHARDS, plain_text
from fma_peak import peak_flops
from harness import SHARED, VOXLEX, Race, Table, best_of, command, peer
from voxlex_jobs.corpus.reading import read_corpus, rechunk
from voxlex_jobs.corpus.sources import read_blocks
from voxlex_jobs.embeddings.kinds import load_inequalities
from voxlex_jobs.embeddings.penalty import index_penalty
from voxlex_jobs.embeddings.sampling import keep_probability
from voxlex_jobs.embeddings.settings import PAPER_BETA, Settings
from voxlex_jobs.embeddings.training import train

RACES = [
    ("Negative sampling", {}, 7),
    ("Hierarchical softmax", {"negative": 0, "hierarchical": True}, 3),
    ("Both", {"hierarchical": True}, 4),
    ("Negative sampling, two threads", {"threads": 2}, 6),
    ("Hierarchical softmax, two threads", {"negative": 0, "hierarchical": True, "threads": 2}, 6),
    ("Both, two threads", {"hierarchical": True, "threads": 2}, 6),
    *((f"{n} dimensions", {"dimensions": n}, 4) for n in (50, 100, 300)),
    *((f"{n} negatives", {"negative": n}, 4) for n in (5, 15)),
]

GENSIM_COMMAND = """
import sys
from gensim.models import Word2Vec
text, out, threads = sys.argv[1:]
Word2Vec(corpus_file=text, sg=1, vector_size=200, window=8, negative=8, alpha=0.05, sample=1e-4,
         min_count=5, epochs=1, workers=int(threads)).wv.save(out)
"""


def corpus_start(scratch, length):
    """The whole corpus's words and counts, and its first tokens."""
    with read_corpus([read_blocks(plain_text(scratch / "corpus.txt"))]) as corpus:
        return corpus.words, corpus.counts, next(rechunk(corpus.chunks(), length))


def gensim_seconds(words, counts, text, length, settings):
    from gensim.models import Word2Vec

    model = Word2Vec(
        sg=1, vector_size=settings.dimensions, window=8, negative=settings.negative,
        hs=int(settings.hierarchical), alpha=0.05, sample=1e-4, workers=settings.threads,
    )  # fmt: skip
    model.build_vocab_from_freq(dict(zip(words, counts.tolist(), strict=True)))
    return best_of(lambda: model.train(corpus_file=str(text), total_words=length, epochs=1), 1)


def training(scratch):
    words, counts, tokens = corpus_start(scratch, 1_000_000)
    (text := scratch / "start.txt").write_text(" ".join(np.array([*words, "\n"], object)[tokens]))
    length = int((tokens >= 0).sum())
    train(lambda: [tokens[:100]], counts, Settings(hierarchical=True))
    race = Race()
    for name, options, target in RACES:
        settings = Settings(**options)
        ours = best_of(lambda settings=settings: train(lambda: [tokens], counts, settings), 2)
        race.add(
            name,
            peer("gensim"),
            gensim_seconds(words, counts, text, length, settings),
            ours,
            target,
        )


def context_pairs(tokens, counts, window=8):
    """How many (context, centre) pairs training meets, from one draw of the subsampling."""
    keep = np.append(keep_probability(counts, 1e-4), 1)
    kept = tokens[np.random.default_rng(0).random(len(tokens)) < keep[tokens]]
    line = np.cumsum(kept < 0)[kept >= 0]
    near = [np.count_nonzero(line[far:] == line[:-far]) for far in range(1, window + 1)]
    return 2 * near[0] + sum(2 * n * (1 - far / window) for far, n in enumerate(near[1:], 1))


def constraints(scratch):
    """The cost of the paper's 1,020 constraints, and the share of the core's peak."""
    words, counts, tokens = corpus_start(scratch, 5_000_000)
    folder = SHARED / "data/mitchell2008"
    steps = {
        "p": {"job": "read.patterns", "files": str(folder / "patterns/sub-*.tsv.gz")},
        "c": {"job": "constraints", "patterns": "@p", "categories": str(folder / "stimuli.tsv")},
    }
    workspace = voxlex.Workspace(scratch / "constraints")
    workspace.run({"steps": steps}, progress=False)
    rows = load_inequalities(workspace.results("c").one()).within(words).rows
    penalty = index_penalty(rows, len(words))

    def seconds(beta):
        return best_of(
            lambda: train(lambda: [tokens], counts, Settings(), penalty=penalty, beta=beta), 1
        )

    plain, pulled = np.min([[seconds(0), seconds(PAPER_BETA)] for _ in range(3)], axis=0)
    # Each pair of a context word and a target takes three multiply-adds for each dimension.
    flops, peak = context_pairs(tokens, counts) * 9 * 200 * 3 * 2 / plain, peak_flops()
    table = Table("Measure", "Figure")
    table.row("β = 0, 5M tokens, one thread", f"{plain:.2f} s, {5 / plain:.2f}M words a second")
    table.row(f"With {len(rows):,} constraints", f"{pulled:.2f} s, {pulled / plain - 1:+.1%}")
    table.row("Useful arithmetic", f"{flops / 1e9:.0f} GFLOP/s")
    table.row("Measured FMA peak", f"{peak / 1e9:.0f} GFLOP/s, of which {flops / peak:.0%}")


def run_study(scratch, files, *, min_count=5, threads=1):
    shutil.rmtree(workspace := scratch / "workspace", ignore_errors=True)
    (study := scratch / "study.toml").write_text(
        f'[steps.corpus]\njob = "read.corpus"\nfiles = "{files}"\nmin_count = {min_count}\n'
        f'[steps.vectors]\njob = "swe"\ncorpus = "@corpus"\nthreads = {threads}\n'
    )
    return command(*VOXLEX, "run", study, "--workspace", workspace, "--threads", threads, "--json")


def whole_command(scratch):
    text = plain_text(scratch / "8M.txt", SHARDS[:4])
    with text.open() as file:
        (scratch / "warm.txt").write_text("".join(islice(file, 100)))
    run_study(scratch, "warm.txt")
    race = Race()
    for threads in (1, 2):
        theirs = command(sys.executable, "-c", GENSIM_COMMAND, text, scratch / "out.kv", threads)
        ours = run_study(scratch, text.name, threads=threads)
        work = f"Text file to stored vectors, 8M tokens, {threads} thread{'s' * (threads > 1)}"
        race.add(work, peer("gensim"), theirs.seconds, ours.seconds, 6)


def memory(scratch):
    """Ten copies of 13M tokens, with ten times the min_count, have the same vocabulary."""
    whole = plain_text(scratch / "corpus.txt").read_bytes()
    (scratch / "13M.txt").write_bytes(whole[: whole.index(b"\n", len(whole) // 2)])
    for copy in range(10):
        (scratch / f"copy{copy}.txt").unlink(missing_ok=True)
        (scratch / f"copy{copy}.txt").symlink_to("13M.txt")
    table = Table("Tokens", "Words", "Model, MB", "Peak of the whole command, MB")
    for files, min_count in (("13M.txt", 5), ("copy*.txt", 50)):
        peak = run_study(scratch, files, min_count=min_count).peak_mb
        found = voxlex.Workspace(scratch / "workspace").results("corpus").one().metrics
        model = 2 * found["words"] * 208 * 4 / 1e6
        table.row(f"{found['tokens']:,}", f"{found['words']:,}", f"{model:.0f}", f"{peak:.0f}")


def main():
    parts = {
        "training": training,
        "constraints": constraints,
        "command": whole_command,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for part in options.parts:
            parts[part](options.scratch or Path(temporary))


if __name__ == "__main__":
    main()
