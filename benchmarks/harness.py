"""Timing and reporting shared by the benchmarks. Each script prints Markdown tables."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
CORES = len(os.sched_getaffinity(0))
VOXLEX = (sys.executable, "-m", "voxlex")


def best_of(function, repeats=3):
    """The shortest wall time of `function()`, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


@dataclass
class Command:
    seconds: float
    peak_mb: float
    output: str


def command(*words):
    """Run a command: its wall time, its output, and the peak memory of all its processes."""
    import psutil

    start, peak = time.perf_counter(), 0
    process = psutil.Popen([str(word) for word in words], stdout=subprocess.PIPE, text=True)
    while True:
        try:
            output, _ = process.communicate(timeout=0.1)
            break
        except subprocess.TimeoutExpired:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                continue
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args, output)
    return Command(time.perf_counter() - start, peak / 1e6, output)


def peer(distribution):
    """A peer's name with its installed version."""
    return f"{distribution} {version(distribution)}"


class Table:
    """A Markdown table, printed a row at a time."""

    def __init__(self, *columns):
        print()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


class Race(Table):
    """voxlex beside a peer, with the target for their ratio."""

    def __init__(self):
        super().__init__("Work", "Peer", "Peer, s", "voxlex, s", "Ratio", "Target")

    def add(self, work, peer, theirs, ours, target=None):
        ratio = theirs / ours
        verdict = "" if target is None else f"{target:g}×" + (" **missed**" * (ratio < target))
        self.row(work, peer, f"{theirs:.3g}", f"{ours:.3g}", f"{ratio:,.1f}×", verdict)
