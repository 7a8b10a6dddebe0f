"""Small simulated studies on disk, for the tests of the jobs that take patterns."""

import nibabel as nib
import numpy as np
import pandas as pd

AFFINE = np.diag([3.0, 3.0, 4.0, 1.0])
SHAPE = (6, 5, 4)


def responses(seed=0, runs=4, stimuli=10, voxels=120):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(stimuli, voxels)) * rng.random(voxels) + rng.normal(size=voxels)
    return (signal + rng.normal(size=(runs, stimuli, voxels))).astype(np.float32)


def names(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


def tables(folder, response, subject="01", change=lambda table, run: table):
    """A `read.patterns` step. Stimuli are s0, s1... and voxels v0, v1...; NaN rows are left out."""
    folder.mkdir(exist_ok=True)
    for run, values in enumerate(response):
        table = pd.DataFrame(values, names("s", len(values)), names("v", values.shape[1]))
        path = folder / f"sub-{subject}_run-{run + 1}_patterns.tsv"
        table = change(table.dropna(how="all"), run)
        table.to_csv(path, sep="\t", index_label="stimulus", na_rep="n/a")
    return {"job": "read.patterns", "files": f"{folder}/sub-*_patterns.tsv"}


def images(folder, response, shape=SHAPE, change=lambda image, run: image, space="MNI"):
    """A `read.betas` step for one subject, whose voxels fill `shape` in C order."""
    folder.mkdir(exist_ok=True)
    rows = []
    for run, values in enumerate(response):
        image = nib.Nifti1Image(values.T.reshape(*shape, -1), AFFINE)
        nib.save(change(image, run), folder / f"run{run}.nii")
        rows += [("01", run + 1, f"s{n}", f"run{run}.nii", n) for n in range(len(values))]
    table = pd.DataFrame(rows, columns=["subject", "run", "stimulus", "path", "volume"])
    table.to_csv(folder / "betas.tsv", sep="\t", index=False)
    return {"job": "read.betas", "table": str(folder / "betas.tsv"), "space": space}


def atlas(folder):
    """A `read.atlas` step on `SHAPE`: voxels 0–39 are `back`, 40–99 `front`, and the rest 0."""
    labels = np.repeat(np.int16([1, 2, 0]), [40, 60, 20]).reshape(SHAPE)
    nib.save(nib.Nifti1Image(labels, AFFINE), folder / "atlas.nii")
    (folder / "labels.tsv").write_text("index\tname\n1\tback\n2\tfront\n")
    return {
        "job": "read.atlas",
        "image": str(folder / "atlas.nii"),
        "labels": str(folder / "labels.tsv"),
    }


def flipped(image):
    """The same brain, stored with its first axis reversed and its last two swapped."""
    return image.as_reoriented(np.array([[0, -1], [2, 1], [1, 1]]))


def notes(workspace, step):
    return " ".join(str(result.manifest["warnings"]) for result in workspace.results(step))
