"""Catalog commands on a workspace of 100,000 units, and the report at 200 subjects.

    python benchmarks/catalog.py [--data DIR]

The 100,000 units are copies of the manifests of a simulated study under other keys and subjects,
recorded as one run. They have no arrays, which these commands never open.
"""

import argparse
import hashlib
import sys
import tempfile
from pathlib import Path

from harness import VOXLEX, Table, best_of, command
from voxlex import Workspace
from voxlex_catalog.layout import create_workspace
from voxlex_catalog.manifest import read_manifest, sealed
from voxlex_catalog.runs import RunLog
from voxlex_catalog.storage import manifest_path
from voxlex_jobs.simulation.study import Simulation

UNITS = 100_000
SUBJECTS = 200


def enlarge(small, large):
    """Each copy stands for another cohort: all of the study again, group steps included."""
    plan = RunLog.all(small.storage)[-1].plan()
    copies = -(-UNITS // sum(len(step["units"]) for step in plan["steps"]))

    def key(old, copy):
        return hashlib.sha256(f"{old}{copy}".encode()).hexdigest()[:32]

    for step in plan["steps"]:
        originals, step["units"] = step["units"], []
        for unit in originals:
            manifest = read_manifest(small.storage, unit["key"])
            del manifest["seal"]
            for copy in range(copies):
                labels = {
                    k: f"{v}-{copy}" if k == "subject" else v for k, v in unit["labels"].items()
                }
                inputs = {r: [key(k, copy) for k in ks] for r, ks in manifest["inputs"].items()}
                new = {"key": key(unit["key"], copy), "labels": labels}
                copied = sealed(manifest | new | {"inputs": inputs})
                large.storage.write(manifest_path(new["key"]), copied)
                step["units"].append(unit | new | {"state": "computed"})
    create_workspace(large.storage)
    RunLog.start(large.storage, plan).end("finished")


def main(data):
    small, large = Workspace(data / "small"), Workspace(data / "large")
    if not data.exists():
        simulation = Simulation(subjects=SUBJECTS, runs=3, stimuli=16, shape=(12, 12, 8))
        small.run(simulation.write(data / "study"))
        enlarge(small, large)
    large.index()

    def seconds(*words):
        return best_of(lambda: command(*words), 5)

    imports = seconds(sys.executable, "-c", "import xarray, zarr, distributed")
    table = Table(f"With {len(large.query('select 1 from units')):,} units", "s", "Share", "Target")
    table.row("`import xarray, zarr, distributed`", f"{imports:.2f}", "", "")
    query = "select * from rsa where region = 'temporal' and p < 0.01"
    for words in (["ls"], ["show", "rsa"], ["show", "betas"], ["query", query]):
        took = seconds(*VOXLEX, *words, "-w", large.storage.url)
        target = "under half" + " **missed**" * (took >= imports / 2)
        table.row(f"`voxlex {' '.join(words)}`", f"{took:.2f}", f"{took / imports:.0%}", target)
    report = command(*VOXLEX, "report", data / "report.html", "-w", small.storage.url)
    size = (data / "report.html").stat().st_size / 1e6
    print(
        f"\nThe report of {SUBJECTS} subjects has {size:.1f} MB and takes {report.seconds:.0f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="keep the workspaces here")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().data or Path(scratch, "data"))
