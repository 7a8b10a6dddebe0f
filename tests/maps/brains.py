"""Small simulated studies of beta images, with a model's geometry planted in one place."""

import nibabel as nib
import numpy as np

SHAPE = (10, 9, 7)
AFFINE = np.array([[-3.0, 0, 0, 45], [0, 3, 0, -60], [0, 0, 4, -28], [0, 0, 0, 1]])
#: The planted blob's centre, in mm.
CENTRE = np.array([39, -51, -20])
STIMULI = [f"s{n}" for n in range(12)]
POINTS = nib.affines.apply_affine(AFFINE, np.moveaxis(np.indices(SHAPE), 0, -1))
BLOB = np.linalg.norm(POINTS - CENTRE, axis=-1) <= 6


def features(seed):
    return np.random.default_rng(seed).normal(size=(len(STIMULI), 3))


def betas(subject, run, signal=2.0):
    """(x, y, z, stimulus)"""
    volumes = np.random.default_rng([subject, run]).normal(size=(*SHAPE, len(STIMULI)))
    weights = np.random.default_rng([subject, 99]).normal(size=(BLOB.sum(), 3))
    volumes[BLOB] += signal * weights @ features(1).T
    return volumes.astype(np.float32)


def write_study(folder, subjects=8, *, runs=2, space="MNI", change=lambda subject, image: image):
    """Write the files, and give the steps. `subjects` is a count, or their labels in file order."""
    folder.mkdir(exist_ok=True)
    labels = [f"{n + 1:02}" for n in range(subjects)] if isinstance(subjects, int) else subjects
    rows = ["subject\trun\tstimulus\tpath\tvolume"]
    for number, subject in enumerate(sorted(labels)):
        for run in range(1, runs + 1):
            name = f"{number}-{run}.nii"
            change(subject, nib.Nifti1Image(betas(number, run), AFFINE)).to_filename(folder / name)
            rows += [f"{subject}\t{run}\t{s}\t{name}\t{n}" for n, s in enumerate(STIMULI)]
    rows[1:] = sorted(rows[1:], key=lambda row: labels.index(row.split("\t")[0]))
    (folder / "betas.tsv").write_text("\n".join(rows))
    steps = {"betas": {"job": "read.betas", "table": str(folder / "betas.tsv")}}
    if space:
        steps["betas"]["space"] = space
    for seed, model in enumerate(("planted", "other"), 1):
        lines = ["\t".join([s, *map(str, f)]) for s, f in zip(STIMULI, features(seed), strict=True)]
        (folder / f"{model}.tsv").write_text("\n".join(["stimulus\ta\tb\tc", *lines]))
        steps[model] = {"job": "read.features", "file": str(folder / f"{model}.tsv")}
    models = {"planted": "@planted", "other": "@other"}
    return {
        **steps,
        "light": {"job": "searchlight", "patterns": "@betas", "models": models, "radius_mm": 6},
    }


def write_atlas(folder):
    """Two labels on a 2 mm grid of its own, which meet at x = 30."""
    volume = np.ones((30, 30, 30), np.int16)
    volume[15:] = 7
    affine = np.array([[2, 0, 0, 1], [0, 2, 0, -80], [0, 0, 2, -40], [0, 0, 0, 1]])
    nib.Nifti1Image(volume, affine).to_filename(folder / "atlas.nii.gz")
    (folder / "labels.tsv").write_text("index\tname\n1\tLingual_R\n7\tFusiform_R\n")
    files = {"image": str(folder / "atlas.nii.gz"), "labels": str(folder / "labels.tsv")}
    return {"job": "read.atlas", **files}
