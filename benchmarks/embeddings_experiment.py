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

import numpy as np

import voxlex
from harness import SHARED, Table
from voxlex_jobs.features.load import look_up
from voxlex_jobs.wordsim.scores import held_out, influence, standard_error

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


def chosen(workspace, step, region, words, pairs, ratings):
    """The held-out rho of one region's models, and each pair's influence on it."""
    curve = {}
    for model in workspace.results(step):
        if not model.labels["beta"] or model.labels["region"] == region:
            vectors = look_up(model, words)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            curve.setdefault(model.labels["beta"], []).append(vectors[pairs].prod(axis=1).sum(1))
    cosines = np.array([curve[beta] for beta in sorted(curve)])
    found = held_out(cosines, ratings, pairs)
    pulls = np.mean([[influence(seed, ratings) for seed in own] for own in cosines], axis=1)
    return np.r_[found.rho, found.chosen @ pulls]


def differences(workspace):
    """Paired differences in held-out rho on the nouns."""
    nouns = workspace.results("nouns").one()
    words, pairs = np.unique([nouns.read("first"), nouns.read("second")], return_inverse=True)
    rated = words.tolist(), pairs.reshape(2, -1).T, nouns.read("rating").astype(float)
    paper, agreed = ("vectors", "all"), ("agreed_vectors", "all")
    table = Table("Models", "Less", "Difference (95% interval)")
    for first, second in (
        (paper, ("vectors", "all, shuffled")),
        (agreed, ("agreed_vectors", "all, shuffled")),
        (agreed, paper),
        (agreed, ("vectors", "categories only")),
    ):
        gap, *pulls = chosen(workspace, *first, *rated) - chosen(workspace, *second, *rated)
        reach = 1.96 * standard_error(np.array(pulls), rated[1])
        cell = f"{gap:.3f} ({gap - reach:.3f} to {gap + reach:.3f})"
        table.row(": ".join(first), ": ".join(second), cell)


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
    if {"scores", "agreed_scores"} <= set(options.scores):
        differences(workspace)


if __name__ == "__main__":
    main()
