"""The experiment of docs/embeddings.md, on ../shared: examples/embeddings.toml, and the variants.

    python benchmarks/embeddings_experiment.py WORKSPACE [STEP ...] [--seeds N] [--threads N]

STEP is a `wordsim` step of the example, or the name of a variant; by default all of them.
Each model takes about 18 s of one core. A second call reuses what the workspace holds.
"""

import argparse
import json
import re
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
SCORES = ("scores", "jnnse_scores", "agreed_scores")
PAPER = {"categories": str(MITCHELL / "stimuli.tsv")}
AGREED = {"min_agreement": 0.85}  # eight of nine subjects

#: The parameters of `constraints` and of `swe`. Each is tried with one seed.
VARIANTS = {
    "agreed_even": (AGREED, {"rule": "even", "beta": [0, 1, 3, 10, 30]}),
    "agreed_occurrence": (AGREED, {"beta": [0, 0.003, 0.01, 0.03]}),
    "every_even": ({}, {"rule": "even", "beta": [0, 1, 3, 10]}),
    "paper_even": (PAPER, {"rule": "even", "beta": [0, 1, 3, 10]}),
    "paper_agreed": (PAPER | AGREED, {"beta": [0, 0.3, 1, 2.8]}),
}


def example():
    steps = tomllib.loads(EXAMPLE.read_text())["steps"]
    for (step, parameter), path in FILES.items():
        steps[step][parameter] = str(path)
    return steps


def all_steps():
    steps = example()
    for name, (triplets, training) in VARIANTS.items():
        steps[f"{name}_triplets"] = {"job": "constraints", "patterns": "@patterns", **triplets}
        given = {"corpus": "@corpus", "constraints": f"@{name}_triplets"}
        steps[f"{name}_vectors"] = {"job": "swe", **given, **training}
        steps[name] = steps["scores"] | {"vectors": f"@{name}_vectors"}
    return steps


def needed(steps, name):
    """A step, with every step that it draws on."""
    found = {name: steps[name]}
    for other in re.findall(r'"@(\w+)"', json.dumps(steps[name])):
        found = needed(steps, other) | found
    return found


def show(title, frame):
    print(f"\n{title}")
    table = Table(*frame.columns)
    for row in frame.round(3).itertuples(index=False):
        table.row(*row)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("scores", nargs="*", default=[*SCORES, *VARIANTS])
    parser.add_argument("--seeds", type=int, help="how many, in place of each step's own")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    workspace = voxlex.Workspace(options.workspace)
    steps = all_steps()
    for step in steps.values():
        if options.seeds and step["job"] == "swe":
            step["seed"] = list(range(options.seeds))
    for name in options.scores:
        workspace.run({"steps": needed(steps, name)}, threads=options.threads)
        for title, frame in workspace.tables(name).items():
            show(f"{name}: {title}", frame)


if __name__ == "__main__":
    main()
