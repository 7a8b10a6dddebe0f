"""Crossnobis beside rsatoolbox on simulated responses, and where its noise should be estimated."""

import warnings
from functools import partial

import numpy as np
from rsatoolbox.data import Dataset, prec_from_unbalanced
from rsatoolbox.rdm import calc_rdm_crossnobis

from harness import Race, Table, best_of, peer
from voxlex_jobs.rdm.distances import rdm

#: Runs, stimuli and voxels: the whole brain and a lobe of Ruan, a region of Endres, and another.
SHAPES = [(6, 60, 500), (6, 60, 100), (48, 72, 100), (10, 40, 1000)]


def simulate(shape, *, signal=0.3, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(*shape[:2], 5)) @ rng.normal(size=(5, shape[2])) * 0.3
    return signal * rng.normal(size=shape[1:]) + shared + rng.normal(size=shape)


def dataset(response):
    run, stimulus = np.indices(response.shape[:2]).reshape(2, -1)
    return Dataset(response[run, stimulus], obs_descriptors={"run": run, "stimulus": stimulus})


def precision(data):
    return prec_from_unbalanced(data, "stimulus", method="shrinkage_diag")


def noise_once(response):
    """rsatoolbox's usual recipe: one noise estimate, from all runs."""
    data = dataset(response)
    return calc_rdm_crossnobis(data, "stimulus", precision(data), "run").dissimilarities[0]


def noise_by_fold(response, folds=None):
    """The same numbers as voxlex gives: a noise estimate from each fold's training runs."""
    results = []
    for run in range(folds or len(response)):
        train = np.delete(response, run, axis=0)
        sides = dataset(np.stack([train.mean(axis=0), response[run]]))
        result = calc_rdm_crossnobis(sides, "stimulus", precision(dataset(train)), "run")
        results.append(result.dissimilarities[0])
    return np.mean(results, axis=0)


def identity(response):
    return calc_rdm_crossnobis(dataset(response), "stimulus", None, "run").dissimilarities[0]


def ours(response, noise="shrinkage"):
    return rdm(response, metric="crossnobis", noise=noise)[np.triu_indices(response.shape[1], 1)]


def speed():
    race, name = Race(), peer("rsatoolbox")
    for shape in SHAPES:
        response, size = simulate(shape), " × ".join(f"{n:,}" for n in shape)
        seconds = best_of(partial(ours, response), 5)
        scaled = best_of(partial(noise_by_fold, response, 2), 1) * shape[0] / 2
        race.add(
            f"Crossnobis, {size}", f"{name}, noise by fold (2 folds, scaled)", scaled, seconds, 10
        )
        once = best_of(partial(noise_once, response), 2)
        race.add("The same", f"{name}, one noise estimate", once, seconds, 10)
        plain = best_of(partial(identity, response), 2), best_of(partial(ours, response, "none"), 5)
        race.add("The same, identity noise", name, *plain, 10)


def bias():
    response = simulate((6, 60, 100))
    np.testing.assert_allclose(ours(response), noise_by_fold(response), atol=1e-9)
    table = Table("Noise estimated from", "Mean distance on noise", "SE", "r with voxlex on signal")
    for name, estimate in (("Training runs (voxlex)", ours), ("All runs", noise_once)):
        means = [estimate(simulate((6, 60, 100), signal=0, seed=n)).mean() for n in range(40)]
        agreement = np.corrcoef(estimate(response), ours(response))[0, 1]
        table.row(
            name, f"{np.mean(means):.4f}", f"{np.std(means) / 40**0.5:.4f}", f"{agreement:.4f}"
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "invalid value encountered in cast")  # From rsatoolbox.
    speed()
    bias()
