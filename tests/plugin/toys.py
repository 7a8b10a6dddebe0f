"""Three small jobs, installed as another package's would be, for testing the platform alone."""

import time
from typing import Annotated, Literal

import numpy as np

from voxlex import InputError, Job, Kind, Output, Results, Takes
from voxlex.parameters import Files
from voxlex.problems import UnreadableError, note
from voxlex.store import blocks

NUMBERS = Kind()
MEANS = Kind()
MEANS.headline = True


def parse(file):
    """Lines of `voxel value`."""
    return np.array([line.split() for line in file.read_text().splitlines()], float)


class Read(Job):
    """Numbers by voxel, from one file per subject."""

    version = 1
    gives = "numbers"

    files: Files
    """Named SUBJECT.txt."""

    def plan(self):
        for file in self.files:
            yield self.unit({"subject": file.stem}, files=[file])

    def check(self, unit):
        text = self.files[0].read_text()
        if text.startswith("bad"):
            raise InputError(f"{self.files[0]} is bad.", topic="bad file")
        if not text:
            raise UnreadableError(f"{self.files[0]} is empty.")
        if not text.endswith("\n"):
            note("last newline", f"{self.files[0].name} has no last newline.")
        return {"lines": len(text.splitlines())}

    def compute(self, unit):
        rows = parse(self.files[0])
        voxels = rows[:, 0].astype(int)
        return Output(
            arrays={"value": (("voxel",), rows[:, 1])},
            coords={"voxel": voxels, "i": ("voxel", voxels * 10)},
            metrics={"voxels": len(voxels)},
        )


class Scale(Job):
    """Multiplies, two voxels to a task."""

    version = 1
    gives = "numbers"

    numbers: Annotated[Results, Takes("numbers")]
    """What to multiply."""
    factor: float = 2
    """By how much."""
    sign: Literal["plus", "minus"] = "plus"
    """Of the result."""
    pause: float = 0
    """Seconds for each task."""

    def plan(self):
        for part in self.numbers.by("subject"):
            yield self.unit(part.labels, numbers=part)

    def check(self, unit):
        return self.numbers.one().facts

    def graph(self, unit, tasks):
        source = self.numbers.one()
        size = source.sizes["voxel"]
        scaled = unit.array("value", ["voxel"], [size], float, chunks=[2])
        for block in blocks(size, 2):
            tasks.add(self.scale, scaled, block)
        return Output(arrays={"value": scaled}, coords={"voxel": source.read("voxel")})

    def scale(self, scaled, block):
        time.sleep(self.pause)
        sign = 1 if self.sign == "plus" else -1
        scaled[block] = sign * self.factor * self.numbers.one().read("value", voxel=block)


class Mean(Job):
    """The mean over subjects of their sums."""

    version = 1
    gives = "means"
    citations = ("Toy, A. (2000). On means.",)

    numbers: Annotated[Results, Takes("numbers")]
    """What to average."""
    label: str = "all"
    """For the table."""

    def graph(self, unit, tasks):
        return tasks.add(self.average, [tasks.add(total, result) for result in self.numbers])

    def average(self, totals):
        table = {
            "label": [self.label],
            "n": [len(totals)],
            "mean": [np.mean(totals)],
            "p": [np.nan],
        }
        return Output(tables={"means": table}, methods="Sums were averaged (Toy 2000).")


def total(result):
    return result.read("value").sum()
