"""Searchlights beside rsatoolbox, and group tests beside nilearn, on simulated data.

python benchmarks/maps.py [searchlight] [group] [modes] [memory]

Peers get every core. They are timed on a part of the work, and scaled as each row says.
"""

import sys
import tempfile
import time
import tracemalloc
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import nibabel as nib
import numpy as np
from joblib import Parallel, delayed
from scipy import ndimage, stats
from scipy.spatial.distance import pdist

from harness import CORES, VOXLEX, Race, Table, best_of, command, peer
from voxlex_jobs.group.permutation import group_test
from voxlex_jobs.maps.geometry import Neighbourhood, sphere_steps
from voxlex_jobs.searchlight.search import searchlight

SHAPE, AFFINE = (53, 63, 46), np.diag([3.0, 3, 3, 1])
#: 93 voxels, before the mask clips them.
RADIUS, STIMULI = 8.5, 60
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(STIMULI, 20))
MODEL = pdist(FEATURES, "cosine")[None]


def brain(voxels):
    """An ellipsoid of exactly this many voxels."""
    offsets = (np.argwhere(np.ones(SHAPE)) - np.array(SHAPE) / 2) / SHAPE
    mask = np.zeros(SHAPE, bool)
    mask.flat[np.argsort((offsets**2).sum(axis=1))[:voxels]] = True
    return mask


def smooth_maps(count, mask):
    volumes = RNG.standard_normal((count, *SHAPE), np.float32)
    return np.ascontiguousarray(ndimage.gaussian_filter(volumes, (0, 1, 1, 1))[:, mask])


def rsatoolbox_part(data, spheres):
    """Its fastest way: all the RDMs, then one comparison. Finding the spheres is not timed."""
    from rsatoolbox.rdm import RDMs, compare
    from rsatoolbox.util.searchlight import get_searchlight_RDMs

    spheres = [sphere[sphere >= 0] for sphere in spheres]
    start = time.perf_counter()
    with redirect_stderr(StringIO()):
        rdms = get_searchlight_RDMs(data, np.arange(len(spheres)), spheres, np.arange(STIMULI))
    return compare(RDMs(MODEL), rdms, "spearman")[0], time.perf_counter() - start


def write_study(folder, mask, subjects):
    rows = ["subject\trun\tstimulus\tpath\tvolume"]
    for subject in range(subjects):
        volumes = np.zeros((*SHAPE, STIMULI), np.float32)
        volumes[mask] = RNG.standard_normal((mask.sum(), STIMULI), np.float32)
        nib.Nifti1Image(volumes, AFFINE).to_filename(folder / f"{subject}.nii")
        rows += [f"{subject}\t1\ts{n}\t{subject}.nii\t{n}" for n in range(STIMULI)]
    (folder / "betas.tsv").write_text("\n".join(rows))
    lines = [["stimulus", *(f"f{n}" for n in range(FEATURES.shape[1]))]]
    lines += [[f"s{n}", *map(str, row)] for n, row in enumerate(FEATURES)]
    (folder / "model.tsv").write_text("\n".join(map("\t".join, lines)))
    (folder / "study.toml").write_text(
        f"""[steps]
betas = {{ job = "read.betas", table = "betas.tsv", space = "MNI" }}
model = {{ job = "read.features", file = "model.tsv" }}
maps = {{ job = "searchlight", patterns = "@betas", models.m = "@model", radius_mm = {RADIUS} }}
"""
    )
    return folder / "study.toml"


def race_searchlight():
    mask = brain(55_000)
    ijk, response = np.argwhere(mask), smooth_maps(STIMULI, mask)[None]
    rho = searchlight(response, ijk, AFFINE, MODEL, radius_mm=RADIUS)
    ours = best_of(lambda: searchlight(response, ijk, AFFINE, MODEL, radius_mm=RADIUS))

    centres = RNG.choice(len(ijk), (CORES, 2750), replace=False)
    near = Neighbourhood(ijk, sphere_steps(AFFINE, RADIUS, ijk))
    data = stats.zscore(response[0].astype(float))
    parts = Parallel(CORES)(delayed(rsatoolbox_part)(data, near.table(own)) for own in centres)
    theirs = sum(seconds for _, seconds in parts) / CORES * len(ijk) / centres.size
    error = np.abs(rho[0, centres] - [values for values, _ in parts]).max()

    with tempfile.TemporaryDirectory() as name:
        study = write_study(Path(name), mask, 8)
        runs = [command(*VOXLEX, "run", study, "--workspace", f"{name}/{n}") for n in range(2)]
    race, scaled = Race(), f"{peer('rsatoolbox')}, scaled from {centres.size:,} centres"
    race.add("55,000 spheres, 60 stimuli, in memory", scaled, theirs, ours, 50)
    whole = min(run.seconds for run in runs)
    race.add(
        "8 subjects, `voxlex run` from NIfTI", "The same × 8, in memory", 8 * theirs, whole, 40
    )
    print(f"\nSpheres hold {(near.table() >= 0).sum(axis=1).mean():.0f} voxels on average.")
    print(
        f"The maps differ by at most {error:.1g}. The command peaks at {runs[-1].peak_mb:.0f} MB."
    )


def race_group():
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    mask = brain(50_000)
    maps, ijk = smooth_maps(40, mask), np.argwhere(mask)
    masker = NiftiMasker(nib.Nifti1Image(mask.astype(np.uint8), AFFINE), standardize=None).fit()

    def nilearn(few, many, **options):
        """The time for 10,000, from the difference between two runs on warm workers."""

        def run(count):
            permuted_ols(np.ones((40, 1)), maps, n_perm=count, n_jobs=CORES, **options)

        fixed = best_of(lambda: run(few), 2)
        return fixed + (best_of(lambda: run(many), 1) - fixed) / (many - few) * (10_000 - few)

    group_test(maps, permutations=10, tfce_ijk=ijk)
    race, name = Race(), f"{peer('nilearn')} `permuted_ols`, scaled from"
    work = "Maximum t, 40 subjects × 50,000 voxels, 10,000 permutations"
    race.add(work, f"{name} 2,000", nilearn(20, 2000), best_of(lambda: group_test(maps)), 30)
    theirs = nilearn(2 * CORES, 16 * CORES, tfce=True, masker=masker)
    ours = best_of(lambda: group_test(maps, tfce_ijk=ijk), 1)
    race.add("The same with TFCE", f"{name} {16 * CORES}", theirs, ours, 20)


def time_modes():
    table = Table("Searchlight of 55,000 spheres, 60 stimuli, 6 runs", "Seconds")
    ijk = np.argwhere(brain(55_000))
    response = RNG.standard_normal((6, STIMULI, len(ijk)), np.float32)
    for name, options in [
        ("Correlation, runs averaged", {"runs": "average"}),
        ("Correlation across runs", {}),
        ("Crossnobis, diagonal noise", {"metric": "crossnobis", "noise": "diagonal"}),
        ("Crossnobis, shrinkage", {"metric": "crossnobis"}),
    ]:
        searchlight(response[..., :50], ijk[:50], AFFINE, MODEL, **options)
        start = time.perf_counter()
        searchlight(response, ijk, AFFINE, MODEL, radius_mm=RADIUS, **options)
        table.row(name, f"{time.perf_counter() - start:.3g}")


def measure_memory():
    table = Table("Subjects", "Voxels", "Permutations", "Seconds", "Peak memory, MB")
    group_test(RNG.normal(size=(9, 9)))
    for subjects, voxels, permutations in [
        (40, 50_000, 1000),
        (40, 50_000, 10_000),
        (40, 50_000, 100_000),
        (400, 50_000, 10_000),
        (40, 500_000, 10_000),
    ]:
        maps = RNG.standard_normal((subjects, voxels), np.float32)
        tracemalloc.start()
        start = time.perf_counter()
        group_test(maps, permutations=permutations)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        table.row(
            subjects, f"{voxels:,}", f"{permutations:,}", f"{seconds:.2g}", f"{peak / 1e6:.0f}"
        )


PARTS = {
    "searchlight": race_searchlight,
    "group": race_group,
    "modes": time_modes,
    "memory": measure_memory,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
