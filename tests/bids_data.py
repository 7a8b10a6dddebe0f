"""Tiny BIDS datasets, made file by file, for the tests of `read.bids`, `glm` and `init`."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from voxlex.problems import InputError
from voxlex_jobs.glm.hrf import regressors

AFFINE = np.array([[3.0, 0, 0, -6], [0, 3, 0, -3], [0, 0, 4, 2], [0, 0, 0, 1]])
SHAPE, VOLUMES, TR = (5, 4, 3), 60, 2.0
EVENTS = [(4.3 + 9.1 * n, 2.0, ("face", "house", "cat")[n % 3]) for n in range(10)]


def signal(events=EVENTS, *, tr=TR, start=0.0, volumes=VOLUMES, seed=0):
    """(x, y, z, time) around 1,000, with a response to each condition."""
    rng = np.random.default_rng(seed)
    onsets, durations, names = zip(*events, strict=True)
    _, column = np.unique(names, return_inverse=True)
    x = regressors(
        start + tr * np.arange(volumes), onsets, durations, column, count=max(column) + 1
    )
    betas = rng.normal(scale=20, size=(*SHAPE, x.shape[1]))
    return (1000 + betas @ x.T + rng.normal(scale=3, size=(*SHAPE, volumes))).astype(np.float32)


class Dataset:
    def __init__(self, root):
        self.root = root
        self.sidecar("task-t_bold.json", RepetitionTime=TR)

    def path(self, name):
        """Where BIDS puts a file of this name. One with a slash in it is taken as it is."""
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        path = self.root.joinpath(
            *([*folders, "func"] if folders and "/" not in name else []), name
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def sidecar(self, name, **fields):
        self.path(name).write_text(json.dumps(fields))

    def image(self, name, values, *, affine=AFFINE, tr=TR, kind=nib.Nifti1Image):
        image = kind(values.astype(np.uint8) if values.dtype == bool else values, affine)
        image.header["pixdim"][4] = tr
        nib.save(image, self.path(name))
        return self.path(name)

    def table(self, name, rows, columns=None):
        frame = pd.DataFrame(rows, columns=columns)
        frame.to_csv(self.path(name), sep="\t", index=False, na_rep="n/a")
        return self.path(name)

    def events(self, stem, rows=EVENTS, columns=("onset", "duration", "trial_type")):
        return self.table(f"{stem}_events.tsv", rows, columns)

    def confounds(self, stem, columns):
        return self.table(f"{stem}_desc-confounds_timeseries.tsv", columns)

    def run(self, stem="sub-01_task-t_run-1", values=None, *, events=EVENTS, mask=None):
        self.image(f"{stem}_bold.nii.gz", signal() if values is None else values)
        self.image(f"{stem}_desc-brain_mask.nii.gz", np.ones(SHAPE, bool) if mask is None else mask)
        self.events(stem, events)
        return stem

    def read(self, **parameters):
        return {"bold": {"job": "read.bids", "root": str(self.root), **parameters}}

    def fit(self, read=None, **parameters):
        betas = {"job": "glm", "bold": "@bold", **parameters}
        return {**self.read(**(read or {})), "betas": betas}


def notes(workspace, step):
    """The warnings in a step's manifests, as one text."""
    return json.dumps([result.manifest["warnings"] for result in workspace.results(step)])


def refusal(run, steps):
    with pytest.raises(InputError) as raised:
        run(steps)
    return str(raised.value)


@pytest.fixture
def dataset(tmp_path):
    return Dataset(tmp_path / "bids")
