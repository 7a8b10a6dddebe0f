"""Whole studies as whole commands, beside a script that does the same (study_script.py).

    python benchmarks/study.py [--subjects 12] [--data DIR] [--only haxby ar1 ols same]

The large study is simulated: 6 runs of 64 × 64 × 38 voxels and 60 stimuli for each subject.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip

from harness import CORES, SHARED, VOXLEX, Race, Table, best_of, command
from voxlex import Workspace
from voxlex.fingerprints import sha256
from voxlex_jobs.simulation.study import Simulation

SCRIPT = sys.executable, Path(__file__).with_name("study_script.py")
PEER = "nilearn, NumPy and scikit-bio"


def voxlex(study, *overrides, python=False):
    """The run's time, its answers, and the share of the cores' time outside jobs' own tasks."""
    with tempfile.TemporaryDirectory() as folder:
        ws = Workspace(folder)
        if python:
            seconds = best_of(lambda: ws.run(study, overrides=overrides, progress=False), 1)
        else:
            sets = (word for override in overrides for word in ("--set", override))
            seconds = command(*VOXLEX, "run", study, "-w", folder, "--json", *sets).seconds
        answers = {f"{r.region} {r.model}": (r.rho, r.p) for r in ws.table("rsa").itertuples()}
        return seconds, answers, 1 - ws.usage().seconds.sum() / CORES / seconds


def agreement(ours, printed):
    """The largest difference in rho where there is an effect and elsewhere, and in verdicts."""
    theirs = json.loads(printed)
    effects = [{c for c in theirs if side[c][1] < 0.05 / len(theirs)} for side in (ours, theirs)]
    gaps = [
        max((abs(ours[cell][0] - theirs[cell][0]) for cell in cells), default=None)
        for cells in (effects[1], theirs.keys() - effects[1])
    ]
    differing = f"{len(effects[0] ^ effects[1])} of {len(theirs)}"
    return *("" if gap is None else f"{gap:.1g}" for gap in gaps), differing


def inflate(path):
    with igzip.open(path) as stream:
        while stream.read(1 << 20):
            pass


def floor(work, data):
    """The seconds that all cores take to do only `work` on every image."""
    with ThreadPoolExecutor(CORES) as pool:
        return best_of(lambda: list(pool.map(work, data.rglob("*_bold.nii.gz"))), 1)


def main(data, subjects, cases):
    haxby = SHARED / "studies/haxby.toml"
    races = {}
    if "haxby" in cases and haxby.exists():
        script = "haxby", SHARED / "data/haxby2001", "ols"
        races["Haxby, 12 runs of one slice"] = [haxby], script, 3, 1
    for noise, name in {"ar1": "AR(1)", "ols": "OLS"}.items():
        if noise in cases:
            if not data.exists():
                Simulation(subjects=subjects, runs=6, stimuli=60, shape=(64, 64, 38)).write(data)
            ours = data / "study.toml", f"betas.noise={noise}"
            races[f"{subjects} subjects × 6 runs, {name}"] = ours, ("simulated", data, noise), 1, 8
    race, shares, answers = Race(), [], []
    for work, (study, script, repeats, target) in races.items():
        # The extra first run loads libraries and kernels, and brings the files into memory.
        python = [voxlex(*study, python=True) for _ in range(repeats + 1)][1:]
        python_seconds, _, python_share = min(python, key=lambda run: run[0])
        seconds, ours, share = min((voxlex(*study) for _ in range(repeats)), key=lambda r: r[0])
        theirs = min((command(*SCRIPT, *script) for _ in range(repeats)), key=lambda c: c.seconds)
        race.add(work, PEER, theirs.seconds, seconds, target)
        shares.append((work, f"{share:.0%}", f"{python_seconds:.3g}", f"{python_share:.0%}"))
        answers.append((work, *agreement(ours, theirs.output)))
    if "same" in cases:
        with tempfile.TemporaryDirectory() as folder:
            small = Path(folder, "study")
            Simulation(subjects=3, runs=6, stimuli=24, shape=(32, 32, 20)).write(small)
            ours = voxlex(small / "study.toml", "betas.noise=ols")[1]
            for steps in (50, 1000):
                theirs = command(*SCRIPT, "simulated", small, "ols", steps).output
                work = f"3 small subjects, OLS, nilearn's `oversampling={steps}`"
                answers.append((work, *agreement(ours, theirs)))
    for rows, columns in (
        (shares, ("Outside jobs' tasks", "Through Python, s", "Outside tasks there")),
        (answers, ("rho differs, with an effect", "Without", "Verdicts that differ")),
    ):
        table = Table("Work", *columns)
        for row in rows:
            table.row(*row)
    if data.exists():
        inflating, hashing = floor(inflate, data), floor(sha256, data)
        print(f"\nInflating the images alone: {inflating:.1f} s. Hashing them: {hashing:.1f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--subjects", type=int, default=12)
    parser.add_argument("--data", type=Path, help="keep the simulated study here (3 GB)")
    cases = ["haxby", "ar1", "ols", "same"]
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.data or Path(scratch, "study"), options.subjects, options.only)
