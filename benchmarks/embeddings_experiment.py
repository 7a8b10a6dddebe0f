"""The experiment of docs/embeddings.md, on ../shared: examples/embeddings.toml, and the variants.

    python benchmarks/embeddings_experiment.py WORKSPACE [example] [variants] [--threads N]

Each model takes about 18 s of one core. A second call reuses what the workspace holds.
"""

import argparse
import tomllib
from pathlib import Path

import voxlex
from harness import SHARED, Table

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/embeddings.toml"
MITCHELL = SHARED / "data/mitchell2008"
FILES = {
    ("corpus", "files"): SHARED / "data/corpus/enwiki-*.txt.xz",
    ("patterns", "files"): MITCHELL / "patterns/sub-*_patterns.tsv.gz",
    ("nouns", "file"): MITCHELL / "things_pairs.tsv",
    ("wordsim353", "file"): SHARED / "data/wordsim/wordsim353.tsv",
    ("men", "file"): SHARED / "data/wordsim/EN-MEN-TR-3k.txt",
    ("constraints", "categories"): MITCHELL / "stimuli.tsv",
}
PAPER = {"categories": str(MITCHELL / "stimuli.tsv")}
AGREED = {"min_agreement": 0.85}  # eight of nine subjects

#: The parameters of `constraints` and of `swe`. Each is tried with one seed.
VARIANTS = {
    "agreed_even": (AGREED, {"rule": "even", "beta": [0, 1, 3, 10, 30]}),
    "agreed_occurrence": (AGREED, {"beta": [0, 0.003, 0.01, 0.03]}),
    "every_even": ({}, {"rule": "even", "beta": [0, 1, 3, 10]}),
    "paper_even": (PAPER, {"rule": "even", "beta": [0, 1, 3, 10]}),
    "paper_agreed": (PAPER | AGREED, {"beta": [0, 0.3, 1, 2.8]}),
    "paper": (PAPER, {"beta": [0, 0.1, 0.3, 1, 2.8]}),
}


def example():
    steps = tomllib.loads(EXAMPLE.read_text())["steps"]
    for (step, parameter), path in FILES.items():
        steps[step][parameter] = str(path)
    return steps


def variants():
    whole = example()
    steps = {name: step for name, step in whole.items() if step["job"].startswith("read.")}
    for name, (triplets, training) in VARIANTS.items():
        steps[f"{name}_triplets"] = {"job": "constraints", "patterns": "@patterns", **triplets}
        given = {"corpus": "@corpus", "constraints": f"@{name}_triplets"}
        steps[f"{name}_vectors"] = {"job": "swe", **given, **training}
        steps[name] = whole["scores"] | {"vectors": f"@{name}_vectors"}
    return steps


def show(title, frame):
    print(f"\n{title}")
    table = Table(*frame.columns)
    for row in frame.round(3).itertuples(index=False):
        table.row(*row)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("parts", nargs="*", default=["example", "variants"])
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    workspace = voxlex.Workspace(options.workspace)
    for part in options.parts:
        steps = {"example": example, "variants": variants}[part]()
        workspace.run({"steps": steps}, threads=options.threads)
        for name in (name for name, step in steps.items() if step["job"] == "wordsim"):
            for title, frame in workspace.tables(name).items():
                show(f"{name}: {title}", frame)


if __name__ == "__main__":
    main()
