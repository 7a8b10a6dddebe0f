"""Jobs that hold still until a test lets them go, so that no test of a fault depends on timing."""

import os
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import toys

from voxlex import Job, Output, Results, Takes
from voxlex.tasks import progress


def pass_gate(folder, subject):
    """Leave `SUBJECT.PID` in the folder, and wait until it holds `open` or `open-SUBJECT`."""
    Path(folder, f"{subject}.{os.getpid()}").touch()
    if Path(folder, f"die-{subject}").exists():
        os._exit(1)
    while not any(Path(folder, name).exists() for name in ("open", f"open-{subject}")):
        if not Path(folder, "deaf").exists():
            progress("at the gate")
        time.sleep(0.1)


class Gate(Job):
    """Copies numbers, once its gate is open."""

    version = 1
    gives = "numbers"

    numbers: Annotated[Results, Takes("numbers")]
    """What to copy."""
    folder: str
    """The gate."""
    ballast: int = 0
    """Bytes of noise to store as well."""

    def plan(self):
        for part in self.numbers.by("subject"):
            yield self.unit(part.labels, numbers=part)

    def compute(self, unit):
        pass_gate(self.folder, unit.labels["subject"])
        source = self.numbers.one()
        noise = np.random.default_rng(0).integers(256, size=self.ballast + 1, dtype=np.uint8)
        return Output(
            arrays={"value": (("voxel",), source.read("value")), "noise": (("byte",), noise)},
            coords={"voxel": source.read("voxel")},
        )


class SlowRead(toys.Read):
    """Reads its file only once its gate is open."""

    folder: str
    """The gate."""

    def compute(self, unit):
        pass_gate(self.folder, unit.labels["subject"])
        return super().compute(unit)
