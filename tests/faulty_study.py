"""A simulated BIDS study of tiny images, with a different fault in each of many subjects."""

import gzip
import json
import shutil
from typing import NamedTuple

import numpy as np

from bids_data import AFFINE, EVENTS, SHAPE, VOLUMES, Dataset, signal

STUDY = """\
[steps.bold]
job = "read.bids"
root = "bids"

[steps.betas]
job = "glm"
bold = "@bold"
confounds = ["motion", "csf_derivative1"]

[steps.brain]
job = "rdm"
patterns = "@betas"
"""
COLUMNS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "csf_derivative1"]
CONFOUNDS = dict(zip(COLUMNS, np.random.default_rng(0).normal(size=(7, VOLUMES)), strict=True))


class Fault(NamedTuple):
    """`plant(dataset, stem)` spoils one run, and `check` must then say `words` with `effect`."""

    effect: str
    words: str
    plant: object


def events(rows, **options):
    return lambda data, stem: data.events(stem, rows, **options)


def confounds(**columns):
    return lambda data, stem: data.confounds(stem, CONFOUNDS | columns)


def sidecar(**fields):
    return lambda data, stem: data.sidecar(f"{stem}_bold.json", **fields)


def mask(values, **options):
    return lambda data, stem: data.image(f"{stem}_desc-brain_mask.nii.gz", values, **options)


def rewrite(suffix, change):
    def plant(data, stem):
        path = data.path(f"{stem}_{suffix}")
        path.write_bytes(change(path.read_bytes()))

    return plant


def remove(suffix):
    return lambda data, stem: data.path(f"{stem}_{suffix}").unlink()


def gap(row):
    return np.where(np.arange(VOLUMES) == row, np.nan, CONFOUNDS["csf_derivative1"])


def dangle(data, stem):
    remove("bold.nii.gz")(data, stem)
    data.path(f"{stem}_bold.nii.gz").symlink_to("../../.git/annex/objects/absent")


def misname(data, stem):
    path = data.path(f"{stem}_bold.nii.gz")
    path.rename(path.with_name("sub-x_task-t_run-9_bold.nii.gz"))


def double(data, stem):
    again = stem.replace("run-", "run-0")
    shutil.copy(data.path(f"{stem}_bold.nii.gz"), data.path(f"{again}_bold.nii.gz"))


def disagree(data, stem):
    subject, task, run = stem.split("_")
    data.path(f"{subject}_{task}_bold.json").write_text(json.dumps({"RepetitionTime": 2}))
    data.path(f"{subject}_{run}_bold.json").write_text(json.dumps({"RepetitionTime": 1.5}))


FAULTS = [
    Fault("stops", "look like milliseconds", events([(1000 * o, d, c) for o, d, c in EVENTS])),
    Fault("stops", "is negative", events([(0, -1, "cat"), *EVENTS])),
    Fault("stops", "has no onset", events([(None, 1, "cat"), *EVENTS])),
    Fault("stops", "`condition_column`", events(EVENTS, columns=("onset", "duration", "what"))),
    Fault("stops", "has no events", remove("events.tsv")),
    Fault("stops", "UTF-8", rewrite("events.tsv", lambda data: data.decode().encode("utf-16"))),
    Fault("stops", "RepetitionTime is 2000", sidecar(RepetitionTime=2000)),
    Fault("stops", "disagree", disagree),
    Fault("stops", "only the first row's", confounds(csf_derivative1=gap(7))),
    Fault("stops", "59 rows", confounds(**{k: v[1:] for k, v in CONFOUNDS.items()})),
    Fault("stops", "has no _desc-confounds", remove("desc-confounds_timeseries.tsv")),
    Fault(
        "stops", "hardly overlaps", mask(np.ones(SHAPE, bool), affine=AFFINE + 99 * np.eye(4, k=3))
    ),
    Fault("stops", "lies in the folder", misname),
    Fault("stops", "are the same run", double),
    Fault("fails", "truncated", rewrite("bold.nii.gz", lambda data: data[:-3000])),
    Fault(
        "fails",
        "truncated",
        rewrite("bold.nii.gz", lambda data: gzip.compress(gzip.decompress(data)[:-99])),
    ),
    Fault("fails", "no content", dangle),
    Fault("repaired", "was filled", confounds(csf_derivative1=gap(0))),
    Fault(
        "repaired", "censored", confounds(non_steady_state_outlier00=1 * (np.arange(VOLUMES) == 0))
    ),
    Fault(
        "repaired", "overruled", lambda data, s: data.image(f"{s}_bold.nii.gz", signal(), tr=2000)
    ),
    Fault("repaired", "intersection", mask(np.arange(60).reshape(SHAPE) > 5)),
    Fault("repaired", "outside the run", events([*EVENTS, (130, 2, "late")])),
    Fault(
        "repaired",
        "not modelled",
        events([(o, d, None if c == "cat" else c) for o, d, c in EVENTS]),
    ),
    Fault(
        "repaired", "as a title", rewrite("events.tsv", lambda data: b"Exported events\n" + data)
    ),
]


def write_study(folder, subjects, *, faults=FAULTS, every=1):
    """Two runs a subject. Gives the study file, and the fault of every `every`-th subject."""
    data, planted = Dataset(folder / "bids"), {}
    for run in (1, 2):
        data.confounds(data.run(f"sub-001_task-t_run-{run}", signal(seed=run)), CONFOUNDS)
    clean = {path.name: path.read_bytes() for path in (data.root / "sub-001/func").iterdir()}
    for number in range(subjects):
        subject = f"{number + 1:03}"
        for name, content in clean.items():
            data.path(name.replace("001", subject)).write_bytes(content)
        if number % every == 0:
            planted[subject] = faults[number // every % len(faults)]
            planted[subject].plant(data, f"sub-{subject}_task-t_run-2")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml", planted
