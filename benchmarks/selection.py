"""Stability beside vectorised NumPy using the same identity, on simulated float32 responses."""

import numpy as np

from harness import Race, Table, best_of, peer
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.scores import fold_stability, stability

SHAPES = [(6, 60, 21_000), (48, 72, 55_000), (11, 37, 33_333)]


def whole(response):
    runs = len(response)
    z = response - response.mean(axis=1, keepdims=True)
    total = np.einsum("rsv,rv->sv", z, 1 / np.sqrt(np.einsum("rsv,rsv->rv", z, z)))
    return (np.einsum("sv,sv->v", total, total) - runs) / (runs * (runs - 1))


def run_by_run(response):
    runs = len(response)
    total, z = np.zeros_like(response[0]), np.empty_like(response[0])
    for run in response:
        np.subtract(run, run.mean(axis=0), out=z)
        z *= 1 / np.sqrt(np.einsum("sv,sv->v", z, z))
        total += z
    return (np.einsum("sv,sv->v", total, total) - runs) / (runs * (runs - 1))


def main():
    race, variants = Race(), []
    for shape, target in zip(SHAPES, (2, 2, None), strict=True):
        rng = np.random.default_rng(0)
        response = rng.standard_normal(shape, dtype=np.float32)
        response += rng.standard_normal(shape[1:], dtype=np.float32)
        np.testing.assert_allclose(stability(response), run_by_run(response), atol=1e-4)
        repeats = 3 if response.size > 1e8 else 15
        name = " × ".join(f"{n:,}" for n in shape)
        theirs = min(best_of(lambda: f(response), repeats) for f in (whole, run_by_run))  # noqa: B023
        ours = best_of(lambda: stability(response), repeats)  # noqa: B023
        race.add(
            f"Stability, {name}", f"{peer('numpy')}, the faster of two forms", theirs, ours, target
        )

        folds = Holdout.of_runs(range(shape[0]))
        every_fold = best_of(lambda: fold_stability(response, folds), 2)  # noqa: B023
        response[1, 5] = np.nan
        variants.append((name, ours, every_fold, best_of(lambda: stability(response), 2)))  # noqa: B023

    table = Table("Stability", "All runs, s", "Every leave-one-run-out fold, s", "One gap, s")
    for name, *seconds in variants:
        table.row(name, *(f"{s:.3g}" for s in seconds))


if __name__ == "__main__":
    main()
