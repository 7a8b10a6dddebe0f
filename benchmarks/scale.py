"""How a whole study scales with subjects, cores and memory, on simulated data.

    python benchmarks/scale.py FOLDER [PART...]

The parts are `data`, which writes several GB into FOLDER once, and then `subjects`, `cores`,
`memory` and `tasks`.
"""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import VOXLEX, Table, command
from voxlex import Workspace

STUDIES = {
    "small": "--subjects 1001 --runs 2 --stimuli 12",
    "large": "--subjects 8 --runs 6 --stimuli 48 --shape 64 64 38",
    "huge": "--subjects 1 --runs 48 --stimuli 72 --shape 64 64 38 --dtype float32",
}
WORKER_MB = 500


def data(folder):
    for name, options in STUDIES.items():
        if not (folder / name).exists():
            command(*VOXLEX, "simulate", folder / name, *options.split())
    # Kernels are compiled, and the files' times settle, before anything is timed.
    with only(folder, 4) as study:
        run(study, fresh(folder))


@contextmanager
def only(folder, count):
    """The small study, with all subjects but the first `count` moved out of it."""
    bids, away = folder / "small/bids", folder / "away"
    away.mkdir(exist_ok=True)
    roots = enumerate([bids, bids / "derivatives/simulated"])
    moves = [(s, away / f"{n}-{s.name}") for n, r in roots for s in sorted(r.glob("sub-*"))[count:]]
    try:
        for source, target in moves:
            source.rename(target)
        yield folder / "small/study.toml"
    finally:
        for source, target in moves:
            target.rename(source)


def fresh(folder, name="workspace"):
    shutil.rmtree(folder / name, ignore_errors=True)
    return folder / name


def run(study, workspace, *options, cores=None):
    pinned = ("taskset", "--cpu-list", cores) if cores else ()
    return command(*pinned, *VOXLEX, "run", study, "-w", workspace, "--json", *options)


def judged(value, most):
    return f"{value:.1%}", f"at most {most:.0%}" + " **missed**" * (value > most)


def subjects(folder):
    first = {}
    for count in (2, 100, 1000):
        with only(folder, count) as study:
            workspace = fresh(folder)
            if count == 100:
                forecast = command(*VOXLEX, "check", study, "-w", workspace, "--json")
            first[count] = run(study, workspace)
            if count == 100:
                took = Workspace(workspace).query(TOOK).set_index("step")
            if count == 1000:
                idle = run(study, workspace)
    added = run(study, workspace)
    table = Table("Run", "Computed", "Reused", "Seconds", "Peak memory, MB")
    runs = {f"{count:,} subjects": done for count, done in first.items()}
    for name, done in (runs | {"Again": idle, "With subject 1,001": added}).items():
        counts = json.loads(done.output)
        numbers = (f"{counts[state]:,}" for state in ("computed", "reused"))
        table.row(name, *numbers, f"{done.seconds:.1f}", f"{done.peak_mb:.0f}")
    start, few, many = first.values()
    beyond = (many.seconds - start.seconds) / 998 / ((few.seconds - start.seconds) / 98)
    table = Table("From 100 to 1,000 subjects", "Measured", "Target")
    table.row("Growth of time per subject", *judged(many.seconds / few.seconds / 10 - 1, 0.1))
    table.row("The same, less the run of 2 subjects", *judged(beyond - 1, 0.1))
    table.row("Growth of peak memory", *judged(many.peak_mb / few.peak_mb - 1, 0.5))
    table.row("A run with nothing to do", *judged(idle.seconds / many.seconds, 0.05))
    compare(json.loads(forecast.output), took, "100 small subjects")


TOOK = """
select step, sum(seconds) as seconds, sum(bytes) as disk, sum(files) as files
from run_units join units using (key) group by step
"""


def compare(forecast, took, title):
    table = Table(f"Forecast ÷ measured, {title}", "Time", "Disk", "Files")
    steps = [step for step in forecast["steps"] if not step["job"].startswith("read.features")]
    measures = ("seconds", "disk", "files")
    for step in steps:
        table.row(step["job"], *(f"{step[m] / took[m][step['step']]:.2f}" for m in measures))
    sums = (sum(step[m] for step in forecast["steps"]) / took[m].sum() for m in measures)
    table.row("All", *(f"{ratio:.2f}" for ratio in sums))


def cores(folder):
    """Two cores' speed-up, over that of two one-core runs side by side, is pair ÷ (2 × ours)."""
    (processes := folder / "processes.toml").write_text(
        'kind = "local"\nprocesses = 2\nthreads = 1'
    )
    columns = "Two runs on a core each, s", "Of that in jobs", "Default, s", "Two processes, s"
    table = Table("Study", *columns)
    with only(folder, 200) as small:
        for name, study in {"200 small": small, "8 large": folder / "large/study.toml"}.items():
            pair = side_by_side(study, [fresh(folder, f"core-{core}") for core in "01"])
            took = Workspace(folder / "core-0").query(TOOK).set_index("step")
            forecast = command(*VOXLEX, "check", study, "-w", fresh(folder), "--json")
            ways = ("--threads", 2), ("--cluster", processes)
            times = [run(study, fresh(folder), *way, cores="0,1").seconds for way in ways]
            shares = [f"{seconds:.1f} ({pair / 2 / seconds:.0%})" for seconds in times]
            table.row(
                f"{name} subjects", f"{pair:.1f}", f"{took.seconds.sum() / pair:.0%}", *shares
            )
    compare(json.loads(forecast.output), took, "8 large subjects")


def side_by_side(study, workspaces):
    start = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: run(study, workspaces[n], "--threads", 1, cores=str(n)), (0, 1)))
    return time.perf_counter() - start


def memory(folder):
    """The worker's nanny ends it if it passes 95% of the limit."""
    settings = f'kind = "local"\nprocesses = 1\nthreads = 2\nmemory = "{WORKER_MB}MB"'
    (limited := folder / "limited.toml").write_text(settings)
    run(folder / "huge/study.toml", workspace := fresh(folder), "--cluster", limited)
    ws = Workspace(workspace)
    peak = ws.query("select max(memory) as peak from units").peak.item()
    table = Table("BOLD in the mask, MB", "Worker's limit, MB", "Worker's peak, MB")
    size = ws.open("bold").bold.nbytes
    table.row(f"{size / 1e6:,.0f}", WORKER_MB, f"{peak / 1e6:.0f}")


def tasks(_, count=1000):
    """Dask's own cost, for empty tasks sent and fetched one by one as the driver does."""
    from voxlex.clusters.local import local_client

    with local_client(2) as client:
        start, sent = time.process_time(), []
        for number in range(count):
            sent.append(client.get({f"task-{number}": (int,)}, f"task-{number}", sync=False))
            if len(sent) > 6:
                sent.pop(0).result()
        spent = time.process_time() - start
    Table("CPU time for an empty task, ms").row(f"{spent / count * 1000:.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (data, subjects, cores, memory, tasks)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]).resolve())
