"""WordSim-353 and MEN for voxlex's skip-gram and one-thread gensim's, on ../shared/data/corpus.

    python benchmarks/embeddings_quality.py [--only gensim|voxlex] [--cache DIR]

Eighteen models on 26M tokens take a while, so each score is kept in DIR and a second call
computes only what is missing. gensim's own evaluation scores both programs.
"""

import argparse
import json
import lzma
import tempfile
from pathlib import Path

import numpy as np

from harness import SHARED, Table, peer

MODES = {"Negative sampling": (8, False), "Hierarchical softmax": (0, True), "Both": (8, True)}
RATINGS = {"WordSim-353": "wordsim353.tsv", "MEN": "EN-MEN-TR-3k.txt"}
SEEDS = (0, 1, 2)
SHARDS = sorted((SHARED / "data/corpus").glob("enwiki-*.txt.xz"))


def plain_text(path, shards=SHARDS):
    """The shards as one uncompressed file, which gensim's fastest reader needs."""
    if not path.exists():
        with path.open("wb") as file:
            for shard in shards:
                file.write(lzma.decompress(shard.read_bytes()))
    return path


def train_gensim(text, negative, hierarchical, seed):
    from gensim.models import Word2Vec

    return Word2Vec(
        corpus_file=str(text), sg=1, vector_size=200, window=8, negative=negative,
        hs=int(hierarchical), alpha=0.05, sample=1e-4, min_count=5, epochs=1, workers=1, seed=seed,
    ).wv  # fmt: skip


def train_voxlex(text, negative, hierarchical, seed):
    from voxlex_jobs.embeddings.word2vec import word2vec

    return word2vec(text, negative=negative, hierarchical=hierarchical, seed=seed).keyed_vectors()


def scores(program, mode, seed, cache):
    kept = cache / f"{program}-{mode.split()[0].lower()}-{seed}.json"
    if not kept.exists():
        train = {"gensim": train_gensim, "voxlex": train_voxlex}[program]
        vectors = train(plain_text(cache / "corpus.txt"), *MODES[mode], seed)
        found = {
            name: vectors.evaluate_word_pairs(SHARED / "data/wordsim" / file)[1].statistic
            for name, file in RATINGS.items()
        }
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["gensim", "voxlex"])
    parser.add_argument(
        "--cache", type=Path, default=Path(tempfile.gettempdir()) / "voxlex-quality"
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    if options.only:
        for seed in SEEDS:
            for mode in MODES:
                print(mode, seed, scores(options.only, mode, seed, options.cache), flush=True)
        return

    table = Table("Mode", "Ratings", peer("gensim"), "voxlex", "Difference", "Target")
    for mode in MODES:
        for name in RATINGS:
            theirs, ours = (
                np.array([scores(program, mode, seed, options.cache)[name] for seed in SEEDS])
                for program in ("gensim", "voxlex")
            )
            gap = ours.mean() - theirs.mean()
            cells = (f"{rho.mean():.3f} ± {rho.std(ddof=1):.3f}" for rho in (theirs, ours))
            table.row(
                mode, name, *cells, f"{gap:+.3f}", "≥ −0.01" + " **missed**" * int(gap < -0.01)
            )


if __name__ == "__main__":
    main()
