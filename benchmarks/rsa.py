"""Permutation tests against scikit-bio, the bootstrap against rsatoolbox, and how a step scales.

python benchmarks/rsa.py [permutations] [gaps] [bootstrap] [scale]

The RDMs are simulated. Each side may use every core.
"""

import contextlib
import io
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

from harness import CORES, VOXLEX, Race, Table, best_of, command, peer
from voxlex_jobs.rsa.bootstrap import bootstrap
from voxlex_jobs.rsa.ceilings import noise_ceiling
from voxlex_jobs.rsa.permutation import permutation_test
from voxlex_jobs.rsa.subjects import Resampled, interval

RNG = np.random.default_rng(0)


def rdms(count, stimuli):
    return np.array([pdist(RNG.normal(size=(stimuli, 30)), "cosine") for _ in range(count)])


def mantel_table(brain, models, engine):
    from skbio.stats.distance import mantel

    options = {"permutations": 10_000, "alternative": "greater", "engine": engine, "seed": 0}
    return np.array([[mantel(x, y, "spearman", **options)[:2] for y in models] for x in brain])


def permutations():
    from skbio import DistanceMatrix

    race = Race()
    for stimuli, regions, count, target in (60, 1, 1, 5), (720, 1, 1, 3), (60, 5, 3, 15):
        brain, models = rdms(regions, stimuli), rdms(count, stimuli)
        matrices = [[DistanceMatrix(pairs) for pairs in side] for side in (brain, models)]
        ours = partial(permutation_test, brain, models, threads=CORES)
        theirs = [partial(mantel_table, *matrices, engine) for engine in ("cython", "numba")]
        found, expected = ours(), theirs[1]()
        np.testing.assert_allclose(found.rho, expected[..., 0], atol=1e-9)
        np.testing.assert_allclose(found.p, expected[..., 1], atol=0.03)
        repeats = 2 if stimuli > 100 else 5
        race.add(
            f"10,000 permutations, {stimuli} stimuli, {regions} × {count}",
            f"{peer('scikit-bio')} `mantel`",
            min(best_of(engine, repeats) for engine in theirs),
            best_of(ours, repeats),
            target,
        )


def gaps():
    """Missing pairs need new ranks for each order. scikit-bio does not take them."""
    table = Table("10,000 permutations, 60 stimuli", "Seconds")
    for name, sides in {"the model": [1], "the brain": [0], "both": [0, 1]}.items():
        both = rdms(2, 60)
        for side in sides:
            both[side, RNG.random(both.shape[1]) < 0.1] = np.nan
        seconds = best_of(partial(permutation_test, *both, threads=CORES), 2)
        table.row(f"10% of pairs missing in {name}", f"{seconds:.2f}")


def toolbox_bootstrap(brain, models, draws):
    from rsatoolbox.inference import eval_bootstrap
    from rsatoolbox.model import ModelFixed
    from rsatoolbox.rdm import RDMs

    fixed = [ModelFixed(str(n), RDMs(model[None])) for n, model in enumerate(models)]
    with contextlib.redirect_stderr(io.StringIO()):
        eval_bootstrap(fixed, RDMs(brain), method="spearman", N=draws, boot_noise_ceil=False)


def our_bootstrap(brain, models):
    """What the job does: groups of subjects side by side, then the intervals."""
    with ThreadPoolExecutor(CORES) as pool:
        parts = pool.map(partial(bootstrap, models=models), np.array_split(brain, CORES))
        rho = np.concatenate(list(parts), axis=1)
    stimuli = len(squareform(models[0]))
    return interval(rho[0], resampled=Resampled.of(rho[1:]), stimuli=stimuli), noise_ceiling(brain)


def resampling():
    race = Race()
    with ProcessPoolExecutor(CORES, initializer=threadpool_limits, initargs=(1,)) as pool:
        for subjects, stimuli, count in (9, 60, 3), (15, 92, 4):
            brain, models = rdms(subjects, stimuli), rdms(count, stimuli)
            theirs = partial(toolbox_bootstrap, brain, models)
            list(pool.map(theirs, [5] * CORES))
            race.add(
                f"1,000 bootstraps, {subjects} subjects, {stimuli} stimuli, {count} models",
                f"{peer('rsatoolbox')} `eval_bootstrap`, a process per core",
                best_of(lambda: list(pool.map(theirs, [1000 // CORES] * CORES)), 1),  # noqa: B023
                best_of(partial(our_bootstrap, brain, models)),
                20,
            )


def write_study(folder, subjects, stimuli, models):
    """A study whose inputs are already in its workspace. Gives the command that runs it."""
    import pandas as pd

    names, text = [f"s{n}" for n in range(stimuli)], ""
    for step, count in {"brain": subjects, **{f"model{n}": 1 for n in range(models)}}.items():
        for subject, pairs in enumerate(rdms(count, stimuli)):
            table = pd.DataFrame(squareform(pairs).round(6), names, names)
            table.to_csv(folder / f"{step}_sub-{subject}.tsv", sep="\t", index_label="stimulus")
        text += f'[steps.{step}]\njob = "read.rdms"\nfiles = "{step}_sub-*.tsv"\n'
    listed = ", ".join(f'model{n} = "@model{n}"' for n in range(models))
    words = [*VOXLEX, "run", folder / "study.toml", "--workspace", folder / "workspace", "--json"]
    (folder / "study.toml").write_text(text)
    command(*words)
    rsa = f'[steps.rsa]\njob = "rsa"\nbrain = "@brain"\nmodels = {{ {listed} }}\n'
    (folder / "study.toml").write_text(text + rsa)
    return words


def scale():
    table = Table(
        "Subjects", "Stimuli", "Permutations", "Command, s", "Of which rsa, s", "Peak, MB"
    )
    sizes = (10, 60, [10**4, 10**6]), (100, 60, [10**4]), (1000, 60, [10**4]), (10, 720, [10**4])
    for subjects, stimuli, counts in sizes:
        with tempfile.TemporaryDirectory() as folder:
            words = write_study(Path(folder), subjects, stimuli, 3)
            for count in counts:
                first, again = (
                    command(*words, "--set", f"rsa.permutations={count}") for _ in range(2)
                )
                seconds = f"{first.seconds:.1f}", f"{first.seconds - again.seconds:.1f}"
                table.row(f"{subjects:,}", stimuli, f"{count:,}", *seconds, f"{first.peak_mb:.0f}")


if __name__ == "__main__":
    parts = {"permutations": permutations, "gaps": gaps, "bootstrap": resampling, "scale": scale}
    for name in sys.argv[1:] or parts:
        parts[name]()
