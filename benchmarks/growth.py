"""Every job and command on a tiny input, a usual one and ten times that, on simulated data.

    python benchmarks/growth.py [NAME...] [--data DIR] [--cold] [--cpu]

A name is a job, a command or `first`, or a glob such as `'read.*'`. A job is timed alone, with the
steps that it needs already in the workspace: as `voxlex run`, and as `Workspace.run` in a warm
process. Its floor is the time to read and inflate its inputs and to write as many bytes as it did.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

from isal import igzip

import growth_inputs as make
from growth_inputs import step
from harness import VOXLEX, Table, command
from voxlex import Workspace
from voxlex.registry import installed

FEW = {"runs": 3, "stimuli": 12, "voxels": 1_000}


def attributes(method):
    def build(stimuli):
        patterns = make.selection(100, stimuli=stimuli, voxels=1_000)
        return step(f"attributes.{method}", patterns=patterns, **counts)

    counts = {} if method == "threshold" else {"attributes": [3, 4, 5], "folds": 3}
    return "stimuli", 60, {"stimuli": 12}, build


def select(rule):
    def build(**sizes):
        return step(f"select.{rule}", patterns=make.betas(**sizes), regions=make.atlas())

    return "voxels", 20_000, FEW, build


def swe(tokens, **parameters):
    text = make.corpus(tokens=tokens)
    return step("swe", corpus=text, constraints=make.constraints(), **parameters)


# The axis that grows, its usual size, the sizes of the tiny input, and the step for given sizes.
JOBS = {
    "read.atlas": ("voxels", 200_000, {"voxels": 1_000}, make.atlas),
    "read.betas": ("stimuli", 60, FEW, make.betas),
    "read.bids": ("runs", 4, {"runs": 1, "side": 12}, make.bold),
    "read.context": ("objects", 1_000, {"objects": 10}, make.context),
    "read.corpus": ("tokens", 2_000_000, {"tokens": 10_000}, make.corpus),
    "read.features": ("vocabulary", 5_000, {"vocabulary": 20}, make.vectors),
    "read.mitchell": ("subjects", 1, {"voxels": 100}, lambda **n: step(
        "read.mitchell", files=make.matlab_files(**n) / "*.mat")),
    "read.patterns": ("voxels", 2_000, FEW | {"voxels": 20}, lambda **n: step(
        "read.patterns", files=make.pattern_tables(**n) / "*.tsv")),
    "read.ratings": ("pairs", 3_000, {"pairs": 40}, make.ratings),
    "read.rdms": ("subjects", 15, {"subjects": 2, "stimuli": 12}, make.rdms),
    "glm": ("runs", 4, {"runs": 1, "side": 12}, lambda **n: step(
        "glm", bold=make.bold(**n), confounds=["motion"], nuisance_conditions=["target"])),
    **{f"select.{rule}": select(rule) for rule in ("stability", "activity", "information")},
    "rdm": ("stimuli", 60, FEW, lambda **n: step("rdm", patterns=make.selection(**n))),
    "rsa": ("stimuli", 60, {"subjects": 2, "stimuli": 12}, lambda **n: step(
        "rsa", brain=make.rdms(**n), models={"model": make.features(n["stimuli"])})),
    "gabor": ("pictures", 92, {"pictures": 3}, lambda **n: step(
        "gabor", images=make.picture_folder(**n))),
    "bovw": ("pictures", 92, {"pictures": 3}, lambda **n: step(
        "bovw", images=make.picture_folder(**n))),
    "constraints": ("subjects", 9, {"subjects": 1, "stimuli": 15}, make.constraints),
    "swe": ("tokens", 500_000, {"tokens": 10_000}, swe),
    "jnnse": ("vocabulary", 2_000, {"vocabulary": 20}, lambda **n: step(
        "jnnse", text=make.vectors(**n), patterns=make.betas(subjects=9, voxels=500))),
    "wordsim": ("pairs", 3_000, {"pairs": 40}, lambda **n: step(
        "wordsim", vectors=swe(500_000, beta=[0, 0.1, 0.3, 1, 3]),
        ratings={"pairs": make.ratings(**n)})),
    **{f"attributes.{way}": attributes(way) for way in ("vbem", "threshold", "pca", "nmf")},
    "lattice": ("objects", 1_000, {"objects": 10}, lambda **n: step(
        "lattice", context=make.context(**n))),
    "order_test": ("stimuli", 60, {"stimuli": 12}, lambda stimuli: step(
        "order_test", context=make.context(objects=stimuli, attributes=5, density=0.5),
        similarity=make.features(stimuli))),
    "searchlight": ("subjects", 1, FEW | {"voxels": 10_000}, make.searchlight),
    "group": ("subjects", 20, {"subjects": 4}, lambda **n: step(
        "group", maps=make.searchlight(runs=1, stimuli=8, **n))),
    "encode": ("stimuli", 60, FEW, lambda **n: step(
        "encode", patterns=make.betas(**n), features=make.features(n["stimuli"]))),
}  # fmt: skip

# The workspaces in `--data` remember the names that they were given.
NAME = f"final-{time.time_ns()}"
SQL = "select * from rsa where p < 0.01"
# The command's words, and the same from Python. `submit` and `cancel` need a cluster.
COMMANDS = {
    "jobs": ("jobs", None),
    "schema": ("schema", None),
    "simulate": ("simulate out --subjects {subjects} --runs 3 --shape 12 12 8", None),
    "init": ("init {folder}/bids --output out.toml", None),
    "check": ("check {study}", lambda ws, study: ws.check(study)),
    "run": ("run {study}", lambda ws, study: ws.run(study, progress=False)),
    "status": ("status", lambda ws, _: ws.handle().status()),
    "ls": ("ls", lambda ws, _: ws.ls()),
    "show": ("show betas", lambda ws, _: ws.metrics("betas")),
    "usage": ("usage", lambda ws, _: ws.usage()),
    "name": (f"name {NAME}", lambda ws, _: ws.name(NAME)),
    "query": ("query {sql}", lambda ws, _: ws.query(SQL)),
    "lineage": ("lineage rsa", lambda ws, _: ws.lineage("rsa")),
    "depends": ("depends atlas.nii.gz", lambda ws, _: ws.depends("atlas.nii.gz")),
    "diff": ("diff first latest", lambda ws, _: ws.diff("first", "latest")),
    "reproduce": ("reproduce rsa", lambda ws, _: ws.reproduce("rsa")),
    "export": ("export brain out.tsv", lambda ws, _: ws.export("brain", "out.tsv")),
    "report": ("report out.html", lambda ws, _: ws.report("out.html")),
    "verify": ("verify", lambda ws, _: ws.verify()),
    "gc": ("gc", lambda ws, _: ws.gc()),
}
SUBJECTS = 2, 200


def flatten(job, steps):
    """Add a step to `steps`, after those that it holds, and give the reference to it."""

    def plain(value):
        if isinstance(value, dict):
            return flatten(value, steps) if "job" in value else {k: plain(value[k]) for k in value}
        return str(value) if isinstance(value, Path) else value

    table = {name: plain(value) for name, value in job.items()}
    steps[name := f"step{len(steps)}"] = table
    return f"@{name}"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(value[key])}" for key in value) + "}"
    return json.dumps(value)


def fresh(base=None):
    """A copy of a workspace, with no output left from earlier. Results never change: link them."""

    def copy(source, target):
        (os.link if "results" in Path(source).parts else shutil.copy2)(source, target)

    for path in (Path("workspace"), *Path().glob("out*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if base and base.exists():
        shutil.copytree(base, "workspace", copy_function=copy)
    return Workspace("workspace")


def prepare(job):
    """Write `study.toml`. Gives a workspace that holds all its steps but the last, and that one."""
    flatten(job, steps := {})
    Path("study.toml").write_text(f"steps = {toml(steps)}\n")
    last, _ = steps.popitem()
    base = Path("workspaces", hashlib.sha256(toml(steps).encode()).hexdigest()[:12])
    if steps:  # Also if it is there: an earlier voxlex may have made it.
        Workspace(base).run({"steps": steps}, progress=False)
    return base, last


def floor(results):
    """Read a step's inputs, and write files of the sizes that it wrote."""
    sources = {path for result in results for path in result.files.values()}
    stored, waiting = {}, list(results)
    for result in waiting:
        for role in result.manifest["inputs"]:
            inputs = {own.key: own for own in result.input(role) if own.key not in stored}
            stored |= inputs
            waiting += [own for own in inputs.values() if own.kind == "selection"]
    folders = (Path("workspace", result.folder) for result in results)
    sizes = [path.stat().st_size for f in folders for path in f.rglob("*") if path.is_file()]
    Path("out").mkdir()

    def move():
        for path in sources:
            with (igzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                while file.read(1 << 20):
                    pass
        for result in stored.values():
            for name in result.manifest["arrays"]:
                result.read(name)
        for number, size in enumerate(sizes):
            Path(f"out/{number}").write_bytes(bytes(size))

    return timed(move)[0]


def timed(function, *arguments, **options):
    start = clock()
    result = function(*arguments, **options)
    return clock() - start, result


def cli(*words, workspace="workspace", cache=None):
    """Seconds and peak MB. Kernels are kept in `cache`, if that is given."""
    variables = [f"VOXLEX_WORKSPACE={workspace}"] + [f"NUMBA_CACHE_DIR={cache}"] * bool(cache)
    seconds, done = timed(command, "env", *variables, *VOXLEX, *words)
    return seconds, done.peak_mb


def cell(numbers, digits=2):
    return " / ".join(f"{number:,.{digits}f}" for number in numbers)


def jobs(names, cold):
    columns = "Usual size", "Command, s", "Python, s", "Growth", "× floor", "Peak, MB"
    table = Table("Job", *columns, *["First run, s"] * cold)
    for name in names:
        axis, usual, tiny, build = JOBS[name]
        commands, python, peaks, first = [], [], [], []
        for sizes in (tiny, {axis: usual}, {axis: 10 * usual}):
            base, last = prepare(build(**sizes))
            if sizes is tiny:
                fresh(base).run("study.toml", progress=False)  # compiles and imports
                if cold:
                    fresh(base)
                    first = [cell(cli("run", "study.toml", cache=Path("out").absolute())[:1], 1)]
            fresh(base)
            seconds, peak = cli("run", "study.toml")
            ws = fresh(base)
            python.append(timed(ws.run, "study.toml", progress=False)[0])
            commands, peaks = [*commands, seconds], [*peaks, peak]
        ratios = f"{python[2] / python[1]:.1f}×", f"{python[2] / floor(ws.results(last)):,.0f}"
        times = cell(commands, 1), cell(python)
        table.row(f"`{name}`", f"{usual:,} {axis}", *times, *ratios, cell(peaks, 0), *first)


def commands(names):
    """On a study from BIDS to RSA that was run twice, the second time with another metric."""
    table = Table("Command", "Command, s", "Python, s", "Peak, MB")
    for name in names:
        (words, function), rows = COMMANDS[name], []
        for subjects in SUBJECTS:
            folder = make.bids(subjects=subjects, runs=3, side=12)
            study, base = folder / "study.toml", Path("workspaces", folder.name)
            if not base.exists():
                fresh().run(study, overrides=["brain.metric=cosine"], name="first", progress=False)
                Workspace("workspace").run(study, progress=False)
                os.renames("workspace", base)
            if function and subjects == SUBJECTS[0]:
                function(Workspace(base), study)
            fresh()
            python = timed(function, Workspace(base), study)[0] if function else None
            fresh()
            places = {"folder": folder, "study": study, "subjects": subjects, "sql": SQL}
            typed = (word.format(**places) for word in words.split())
            rows.append((*cli(*typed, workspace=base), python))
        seconds, peaks, python = zip(*rows, strict=True)
        table.row(f"`{name}`", cell(seconds), cell(python) if function else "", cell(peaks, 0))


def first():
    fresh()
    cache = Path("out-kernels").absolute()
    runs = [cli("demo", f"out-{n}", cache=cache)[0] for n in range(2)]
    Table("`voxlex demo` after installing, s", "In a new folder after that, s").row(
        *(f"{seconds:.1f}" for seconds in runs)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--data", type=Path, help="keep the inputs here, which take several GB")
    parser.add_argument("--cold", action="store_true", help="also time each job with no kernels")
    parser.add_argument("--cpu", action="store_true", help="give CPU time, on a busy machine")
    options = parser.parse_args()
    if lacking := installed("jobs").keys() - JOBS.keys():
        print(f"No row for: {', '.join(lacking)}")

    def clock():
        return time.process_time() + sum(os.times()[2:4]) if options.cpu else time.perf_counter()

    def chosen(names):
        return [name for name in names if any(fnmatch(name, glob) for glob in options.names)]

    with tempfile.TemporaryDirectory() as scratch:
        (data := options.data or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.chdir(data)
        if chosen(JOBS):
            jobs(chosen(JOBS), options.cold)
        if chosen(COMMANDS):
            commands(chosen(COMMANDS))
        if chosen(["first"]):
            first()
