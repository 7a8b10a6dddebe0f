"""Simulated trials of attribute recovery, the choice of K, and the order tests' level.

python benchmarks/concepts_validity.py [recovery] [ceiling] [choice] [level]
"""

import sys
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from harness import Table
from voxlex_jobs.attributes.choice import Learner, learn_attributes
from voxlex_jobs.attributes.evidence import Evidence
from voxlex_jobs.attributes.planted import Planted, wrong_cells
from voxlex_jobs.attributes.vbem import fit_attributes
from voxlex_jobs.order.conditionals import Conditional, order_test

#: The search was developed on seeds below this.
FIRST_SEED = 1000


def draws(planted, trials):
    return (planted.draw(FIRST_SEED + trial) for trial in range(trials))


def told_the_rest(context, responses):
    """Whether each stimulus's row is decoded rightly by one who knows every other stimulus's.

    That is near the most that the data allow, where noise is independent.
    """
    means = responses.mean(axis=0)
    rows = np.array(list(product((0, 1), repeat=context.shape[1])))
    for stimulus in range(len(context)):
        known, seen = np.delete(context, stimulus, 0), np.delete(means, stimulus, 0)
        features = np.linalg.lstsq(known - known.mean(0), seen - seen.mean(0))[0].clip(0)
        errors = means[stimulus] - seen.mean(0) - (rows - known.mean(0)) @ features
        if (rows[np.argmin(np.sum(errors**2, axis=1))] != context[stimulus]).any():
            return False
    return True


def recovery():
    table = Table(
        "Simulation", "Fit", "Exact, first 20", "Exact, all", "Mean wrong cells", "Told the rest"
    )
    paper, independent = {"search": "annealing", "shared": False}, {"shared": False}
    for name, planted, options, trials in [
        ("K = 5", Planted(5), {}, 100),
        ("K = 8", Planted(8), {}, 100),
        ("K = 5", Planted(5), paper, 20),
        ("K = 8", Planted(8), paper, 20),
        ("K = 5, density 0.5", Planted(5, density=0.5), {}, 100),
        ("K = 8, density 0.5", Planted(8, density=0.5), {}, 100),
        ("K = 5, Gamma(2) features", Planted(5, shape=2), {}, 100),
        ("K = 8, Gamma(2) features", Planted(8, shape=2), {}, 100),
        ("K = 5, 20% shared noise", Planted(5, shared=0.2), {}, 100),
        ("K = 5, 20% shared noise", Planted(5, shared=0.2), independent, 20),
        ("K = 8, 20% shared noise", Planted(8, shared=0.2), {}, 100),
        ("K = 8, 20% shared noise", Planted(8, shared=0.2), independent, 20),
    ]:
        wrong, told = [], []
        for context, responses in draws(planted, trials):
            evidence = Evidence.of(responses, shared=options.get("shared", True))
            fit = fit_attributes(
                evidence, planted.attributes, search=options.get("search", "moves")
            )
            wrong.append(wrong_cells(context, fit.context))
            if not options and not planted.shared:
                told.append(told_the_rest(context, responses))
        how = "paper's" if options is paper else "independent noise" if options else "default"
        exact = f"{wrong[:20].count(0)}/20", f"{wrong.count(0)}/{trials}"
        table.row(name, how, *exact, f"{np.mean(wrong):.2f}", f"{sum(told)}/{trials}" * bool(told))


def most_probable(planted, context, responses, sweeps=200):
    """Each stimulus's most probable row, by a Gibbs sampler of the model that made the data.

    It knows the noise and the density, and starts from the truth: no method can expect more.
    """
    rng, means = np.random.default_rng(0), responses.mean(axis=0)
    rows = np.array(list(product((0.0, 1), repeat=planted.attributes)))
    prior = rows.sum(axis=1) * np.log(planted.density / (1 - planted.density))
    variance, context, total = (1 - planted.explainable) / planted.runs, context * 1.0, 0
    features = np.linalg.lstsq(context - context.mean(0), means - means.mean(0))[0].clip(1e-3)
    rate = 1 / features.mean()
    for sweep in range(sweeps):
        centred = context - context.mean(axis=0)
        gram, drive = centred.T @ centred, centred.T @ means
        for k, own in enumerate(gram.diagonal()):
            mode = (drive[k] - gram[k] @ features - rate * variance) / own + features[k]
            spread = np.sqrt(variance / own)
            features[k] = mode - spread * ndtri(rng.random(planted.voxels) * ndtr(mode / spread))
        baseline = (means - context @ features).mean(axis=0)
        baseline += rng.normal(size=planted.voxels) * np.sqrt(variance / planted.stimuli)
        patterns = rows @ features
        fit = (means - baseline) @ patterns.T - np.sum(patterns**2, axis=1) / 2
        chances = softmax(fit / variance + prior, axis=1)
        total += chances * (sweep > 20)
        drawn = np.sum(chances.cumsum(axis=1) < rng.random((planted.stimuli, 1)), axis=1)
        context = rows[drawn.clip(max=len(rows) - 1)]
    return rows[total.argmax(axis=1)] > 0


def ceiling(trials=100):
    planted = Planted(8)
    exact = [(most_probable(planted, *draw) == draw[0]).all() for draw in draws(planted, trials)]
    Table("Simulation", "Exact, by the true model").row("K = 8", f"{sum(exact)}/{trials}")


CHOICES = [
    ("K = 5", Planted(5), "predictive", range(2, 11), 12),
    ("K = 8", Planted(8), "predictive", range(2, 11), 12),
    ("K = 5, 20% shared noise", Planted(5, shared=0.2), "predictive", range(3, 8), 4),
    ("K = 5", Planted(5), "bound", range(2, 7), 12),
    ("No signal", Planted(1, explainable=0), "predictive", range(1, 5), 4),
    ("No signal, 20% shared", Planted(1, explainable=0, shared=0.2), "predictive", [1, 2], 4),
    ("No signal, 4 runs", Planted(1, explainable=0, runs=4), "predictive", range(1, 5), 4),
]


def choice():
    table = Table("Simulation", "Score", "Right", "Chosen K")
    for name, planted, score, counts, folds in CHOICES:
        chosen = [
            learn_attributes(responses, counts, folds=folds, learner=Learner(score=score)).chosen
            for _, responses in draws(planted, 10)
        ]
        right = chosen.count(planted.attributes if planted.explainable else 0)
        name += f"; K from {min(counts)} to {max(counts)}, {folds} folds"
        table.row(name, score, f"{right}/10", " ".join(map(str, chosen)))


def level(trials=1000):
    """Ratings have structure of their own, since stimuli differ in how typical they are."""
    table = Table("Test", "Ratings", "K", "p ≤ 0.05", "z-test p ≤ 0.05")
    for test, likert, count in product(("familiarity", "similarity"), (True, False), (3, 8)):
        rejected = np.zeros(2)
        for trial in range(trials):
            rng = np.random.default_rng([count, trial])
            context, ratings = rng.random((72, count)) < 0.4, rng.normal(size=72)
            if test == "similarity":
                features = rng.normal(size=(72, 5))
                ratings = features @ features.T / 2 + (ratings + ratings[:, None]) / 2
            ratings = np.rint(1.5 * ratings).clip(-3, 3) if likert else ratings
            conditional = getattr(Conditional, test)(context, ratings)
            result = order_test(conditional, permutations=119, seed=trial)
            rejected += [result.p <= 0.05, result.p_z <= 0.05]
        scale = "7-point" if likert else "continuous"
        table.row(test, scale, count, *(f"{share:.1%}" for share in rejected / trials))


if __name__ == "__main__":
    for part in (recovery, ceiling, choice, level):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
