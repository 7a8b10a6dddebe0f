"""Whole studies as whole commands, beside a script that does the same (study_script.py).

    python benchmarks/study.py [--subjects 12] [--data DIR] [--only haxby ols ar1]

The large study is simulated: 6 runs of 64 × 64 × 38 voxels and 60 stimuli for each subject.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import CORES, SHARED, VOXLEX, Race, Table, command

SCRIPT = sys.executable, Path(__file__).with_name("study_script.py")
PEER = "nilearn, NumPy and scikit-bio"


def voxlex(study, *overrides):
    """The command's time, its answers, and the time that jobs' own tasks took."""
    from voxlex import Workspace

    with tempfile.TemporaryDirectory() as folder:
        seconds = command(*VOXLEX, "run", study, "-w", folder, "--json", *overrides).seconds
        ws = Workspace(folder)
        rho = {f"{row.region} {row.model}": row.rho for row in ws.table("rsa").itertuples()}
        return seconds, rho, ws.usage().seconds.sum()


def main(data, subjects, cases):
    from voxlex_jobs.simulation.study import Simulation

    haxby = SHARED / "studies/haxby.toml"
    races = {}
    if "haxby" in cases and haxby.exists():
        script = "haxby", SHARED / "data/haxby2001", "ols"
        races["Haxby, 12 runs of one slice"] = [haxby], script, 3, 1
    for noise, name in {"ar1": "AR(1)", "ols": "OLS"}.items():
        if noise in cases:
            if not data.exists():
                Simulation(subjects=subjects, runs=6, stimuli=60, shape=(64, 64, 38)).write(data)
            ours = data / "study.toml", "--set", f"betas.noise={noise}"
            races[f"{subjects} subjects × 6 runs, {name}"] = ours, ("simulated", data, noise), 1, 8
    race, details = Race(), []
    for work, (study, script, repeats, target) in races.items():
        # The extra first run compiles kernels, and brings the files into memory for both.
        runs = [voxlex(*study) for _ in range(repeats + 1)][1:]
        seconds, rho, busy = min(runs, key=lambda run: run[0])
        theirs = min((command(*SCRIPT, *script) for _ in range(repeats)), key=lambda c: c.seconds)
        race.add(work, PEER, theirs.seconds, seconds, target)
        gap = max(abs(rho[cell] - value) for cell, (value, _) in json.loads(theirs.output).items())
        details.append((work, f"{gap:.1g}", f"{1 - busy / CORES / seconds:.0%}"))
    table = Table("Work", "Largest difference in rho", "Cores' time outside jobs' tasks")
    for row in details:
        table.row(*row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--subjects", type=int, default=12)
    parser.add_argument("--data", type=Path, help="keep the simulated study here (3 GB)")
    cases = ["haxby", "ar1", "ols"]
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.data or Path(scratch, "study"), options.subjects, options.only)
