"""The GLM beside nilearn's, on simulated runs of the Endres design: 64 × 64 × 38 × 209, 72 stimuli.

    python benchmarks/glm.py [--runs 48] [--data DIR] [--only int16-ar1 ...]

Both sides go from `.nii.gz` to each run's betas in a new process, on all cores. nilearn's stay in
memory, and voxlex's are stored, together with the masked BOLD and the checksum of every input.
"""

import argparse
import gzip
import shutil
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

from harness import CORES, VOXLEX, Race, Table, best_of, command, peer

DISTINCT_RUNS = 4
CASES = ["memory", "int16-ar1", "int16-ols", "float32-ar1", "float32-ols"]
TARGETS = {"ar1": 8, "ols": 5}
STUDY = """
[steps.bold]
job = "read.bids"
root = "bids"
derivatives = "bids/derivatives/simulated"
entities = {{ run = {runs} }}

[steps.betas]
job = "glm"
bold = "@bold"
confounds = ["motion"]
nuisance_conditions = ["target"]
noise = "{noise}"
"""


def make_data(folder, dtype, runs):
    """A few distinct runs, compressed as nibabel and fMRIPrep do, and copied to make the rest."""
    from isal import igzip

    from voxlex_jobs.simulation.study import Simulation

    if not folder.exists():
        Simulation(
            subjects=1, runs=DISTINCT_RUNS, stimuli=72, shape=(64, 64, 38), dtype=dtype
        ).write(folder)
        for path in folder.rglob("*_bold.nii.gz"):
            path.write_bytes(gzip.compress(igzip.decompress(path.read_bytes()), compresslevel=1))
    for run in range(DISTINCT_RUNS, runs):
        old, new = f"run-{run % DISTINCT_RUNS + 1:02}", f"run-{run + 1:02}"
        for path in list(folder.rglob(f"*_{old}_*")):
            if not (copy := path.with_name(path.name.replace(old, new))).exists():
                shutil.copyfile(path, copy)


def cached(folder):
    """Read the images once, so that neither side waits for the disk."""
    for path in folder.rglob("*_bold.nii.gz"):
        path.read_bytes()
    return folder


def run_files(folder, run):
    """The image, mask, events and confounds of a run."""
    suffixes = ("bold.nii.gz", "mask.nii.gz", "events.tsv", "timeseries.tsv")
    return [next(folder.rglob(f"*_run-{run:02}*_{suffix}")) for suffix in suffixes]


def nilearn_run(folder, run, noise):
    import pandas as pd
    from nilearn.glm.first_level import FirstLevelModel

    warnings.filterwarnings("ignore", ".*Given mask will be used")
    image, mask, events, confounds = run_files(folder, run)
    model = FirstLevelModel(
        t_r=3.08, hrf_model="spm", high_pass=1 / 128, noise_model=noise, mask_img=mask
    )
    model.fit(image, pd.read_table(events), pd.read_table(confounds).iloc[:, :6])


def nilearn_command(folder, runs, noise):
    """One process for each core, each with one BLAS thread."""
    from joblib import Parallel, delayed

    Parallel(CORES)(delayed(nilearn_run)(folder, run + 1, noise) for run in range(runs))


def voxlex_command(folder, runs, noise):
    study = folder / "benchmark.toml"
    study.write_text(STUDY.format(runs=[str(run + 1) for run in range(runs)], noise=noise))
    with tempfile.TemporaryDirectory(dir=folder.parent) as workspace:
        return command(*VOXLEX, "run", study, "--workspace", workspace, "--json")


def in_memory(race, folder):
    import nibabel as nib
    import numpy as np
    from nilearn.glm.first_level import run_glm
    from threadpoolctl import threadpool_limits

    from voxlex_jobs.bids.events import read_events
    from voxlex_jobs.glm.confounds import Confounds
    from voxlex_jobs.glm.design import Design, design_matrix
    from voxlex_jobs.glm.fit import fit_glm

    image, mask, events, confounds = run_files(folder, 1)
    inside = nib.load(mask).get_fdata() > 0
    bold = np.ascontiguousarray(nib.load(image).get_fdata(dtype=np.float32)[inside].T)
    design = design_matrix(
        *read_events(events, volumes=209, tr=3.08).modelled(),
        volumes=209,
        tr=3.08,
        confounds=Confounds(confounds, volumes=209).select(["motion"]),
    )

    positions = np.array(np.nonzero(inside))

    def ours(threads):
        fresh = Design.of(design.matrix[:, :-1], conditions=design.conditions)
        fit_glm(bold, fresh, positions=positions, threads=threads)

    def theirs(blas, jobs):
        with threadpool_limits(blas):
            return best_of(lambda: run_glm(bold, design.matrix, noise_model="ar1", n_jobs=jobs), 2)

    # On several cores nilearn gets the fastest of one thread, BLAS threads and processes.
    alone = theirs(1, 1)
    for cores, seconds in ((1, alone), (CORES, min(alone, theirs(CORES, 1), theirs(1, CORES)))):
        work = f"One run in memory, AR(1), {cores} core{'s' * (cores > 1)}"
        race.add(
            work, f"{peer('nilearn')} `run_glm`", seconds, best_of(partial(ours, cores), 5), 20
        )


def main(data, runs, cases):
    for dtype in {"int16" if case == "memory" else case.split("-")[0] for case in cases}:
        make_data(data / dtype, dtype, runs)
    race, memory = Race(), []
    for case in cases:
        if case == "memory":
            in_memory(race, data / "int16")
            continue
        dtype, noise = case.split("-")
        folder = data / dtype
        fewer = voxlex_command(folder, max(runs // 4, 1), noise)
        ours = voxlex_command(cached(folder), runs, noise)
        cached(folder)
        theirs = command(sys.executable, __file__, "--nilearn", folder, noise, "--runs", runs)
        work = f"{runs} runs, {dtype}, {'AR(1)' if noise == 'ar1' else 'OLS'}, whole command"
        name = f"{peer('nilearn')} `FirstLevelModel.fit`"
        race.add(work, name, theirs.seconds, ours.seconds, TARGETS[noise])
        if noise == "ar1":
            memory.append((dtype, theirs.peak_mb, ours.peak_mb, fewer.peak_mb))
    if memory:
        table = Table(
            "Peak memory, AR(1)",
            "nilearn, MB",
            f"voxlex at {runs} runs, MB",
            f"At {max(runs // 4, 1)}, MB",
            "Share",
            "Target",
        )
        for dtype, theirs, ours, fewer in memory:
            target = "under half" + " **missed**" * (ours >= theirs / 2)
            sizes = (f"{mb:,.0f}" for mb in (theirs, ours, fewer))
            table.row(dtype, *sizes, f"{ours / theirs:.0%}", target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=48)
    parser.add_argument("--data", type=Path, help="keep the simulated data here (8 GB)")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--nilearn", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nilearn:
        nilearn_command(Path(options.nilearn[0]), options.runs, options.nilearn[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(options.data or Path(scratch), options.runs, options.only)
