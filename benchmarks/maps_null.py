"""How often simulated studies with no effect give any significant voxel, at alpha = 0.05.

python benchmarks/maps_null.py [ROW...]
"""

import sys

import numpy as np
from scipy import ndimage, stats
from scipy.spatial.distance import pdist

from harness import Table
from voxlex_jobs.group.permutation import group_test
from voxlex_jobs.searchlight.search import searchlight

SHAPE = (10, 10, 8)
IJK = np.argwhere(np.ones(SHAPE))
SUBJECTS, PERMUTATIONS = 16, 199


def noise(rng, *count):
    """Smooth, with a variance that changes across the brain."""
    white = rng.normal(size=(*count, *SHAPE))
    smooth = ndimage.gaussian_filter(white, 1, axes=(-3, -2, -1))
    return smooth.reshape(*count, -1) * np.linspace(1, 3, len(IJK))


def one_sample(rng):
    return noise(rng, SUBJECTS) * rng.lognormal(0, 0.5, (SUBJECTS, 1)), {}


def one_sample_with_age(rng):
    age = rng.normal(size=SUBJECTS)
    return noise(rng, SUBJECTS) + np.outer(age - age.mean(), noise(rng)), {"covariates": age}


def two_samples(rng):
    return noise(rng, SUBJECTS) + 1, {"tested": np.arange(SUBJECTS) < 6}


def two_samples_with_age(rng):
    group = np.arange(SUBJECTS) < 6
    age = rng.normal(size=SUBJECTS) + group
    return noise(rng, SUBJECTS) + np.outer(age, noise(rng)), {"tested": group, "covariates": age}


def unequal_spread(rng, **options):
    group = np.arange(SUBJECTS) < 6
    return noise(rng, SUBJECTS) * (1 + 0.5 * group[:, None]), {"tested": group, **options}


def lopsided(rng, *, spread=1.0, skewed=False, voxels=None):
    group, errors = np.arange(25) < 5, noise(rng, 25)
    if skewed:
        errors = np.exp(0.3 * errors / errors.std())
    errors[group, :voxels] *= spread
    return errors, {"tested": group}


def slope(rng):
    score = rng.exponential(size=20)
    return noise(rng, 20) * (1 + score[:, None]), {"tested": score}


def searchlights(rng):
    """16 stimuli in 4 blocks, whose members share noise within a run, against the block model."""
    category = np.arange(16) // 4
    model = pdist(category[:, None], "hamming")
    maps = []
    for _ in range(SUBJECTS):
        response = (
            rng.normal(size=(2, 16, len(IJK))) + rng.normal(size=(2, 4, len(IJK)))[:, category]
        )
        maps += [*searchlight(response, IJK, np.diag([3, 3, 3, 1]), model, radius_mm=6, threads=1)]
    return np.array(maps), {"alternative": "greater"}


STUDIES = {
    "One sample, subjects of unequal variance": one_sample,
    "One sample, with a covariate": one_sample_with_age,
    "Two samples of 6 and 10": two_samples,
    "The same, with a covariate that differs between them": two_samples_with_age,
    "Searchlights across runs on category-blocked noise": searchlights,
    "Two samples, the 6 with 1.5 times the spread": unequal_spread,
    "The same with `equal_variance = true`": lambda rng: unequal_spread(rng, equal_variance=True),
    "Two samples of 5 and 20, with skewed errors": lambda rng: lopsided(rng, skewed=True),
    "Two samples of 5 and 20, the 5 with twice the spread": lambda rng: lopsided(rng, spread=2),
    "The same with four times the spread": lambda rng: lopsided(rng, spread=4),
    "The same in a quarter of the voxels": lambda rng: lopsided(rng, spread=4, voxels=200),
    "A slope over 20 skewed scores, with a spread of 1 + score": slope,
}


def main(rows, count=600):
    low, high = np.array(stats.binom.interval(0.95, count, 0.05)) / count
    print(f"{count:,} simulated studies a row, of {len(IJK)} voxels.")
    print(f"A true rate of 5% gives {low:.1%} to {high:.1%} in 95% of such cells.")
    table = Table("Null study", "Maximum t", "TFCE", "FDR")
    for number in rows:
        (name, simulate), errors = list(STUDIES.items())[number], []
        for study in range(count):
            maps, options = simulate(np.random.default_rng([number, study]))
            options |= {"seed": study, "threads": 1}
            plain = group_test(maps, permutations=9999, **options)
            enhanced = group_test(maps, permutations=PERMUTATIONS, tfce_ijk=IJK, **options)
            errors.append(
                [np.nanmin(p) <= 0.05 for p in (plain.p_fwe, enhanced.p_fwe, plain.p_fdr)]
            )
        table.row(name, *(f"{rate:.1%}" for rate in np.mean(errors, axis=0)))


if __name__ == "__main__":
    main([int(row) for row in sys.argv[1:]] or range(len(STUDIES)))
