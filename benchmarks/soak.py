"""Kill a worker, the scheduler or the client at random moments, and compare what is resumed.

    python benchmarks/soak.py [KILLS] [SEED]

After each kill, every visible result is checked against its checksums. Each resumed study must
equal an undisturbed one in every stored byte and table.
"""

import random
import sys
import tempfile
from pathlib import Path

from harness import Table
from voxlex import Workspace

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from clusters.rig import Rig, contents
from faults.soak import VICTIMS, Soak


def main(kills=50, seed=0):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as name, Rig(folder := Path(name)) as rig:
        rig.call("simulate", folder / "study", "--subjects", 40, "--runs", 3)
        study = folder / "study/study.toml"
        rig.call("run", study, "-w", folder / "calm")
        soak = Soak(rig, study, contents(Workspace(folder / "calm")), chance)
        for number in range(kills):
            soak.strike(victim := chance.choice(VICTIMS))
            print(f"{number + 1}: killed a {victim}", file=sys.stderr, flush=True)
        soak.resume()
    table = Table(*(f"Kills of a {victim}" for victim in VICTIMS), "Units", "Studies compared")
    table.row(*(soak.kills[victim] for victim in VICTIMS), len(soak.expected), soak.resumed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
