"""Seeded simulated inputs for `growth.py`.

Each function writes its files under the current folder, once, and gives the study step that reads
them. Its defaults are the usual size. A step that needs another holds it in place of `"@name"`.
"""

import inspect
import runpy
import shutil
from functools import wraps
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from voxlex_jobs.simulation.anatomy import anatomy
from voxlex_jobs.simulation.study import DERIVATIVES, Simulation


def written(write):
    """Turn `write(folder, rng, **sizes)` into a function of the sizes that gives the folder."""

    @wraps(write)
    def folder(**sizes):
        bound = inspect.signature(write).bind(None, None, **sizes)
        bound.apply_defaults()
        path = Path("inputs", "-".join(map(str, [write.__name__, *bound.args[2:]]))).absolute()
        if not path.exists():
            shutil.rmtree(draft := path.with_suffix(".draft"), ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft, np.random.default_rng(0), **sizes)
            draft.rename(path)
        return path

    return folder


def words(count):
    return [f"w{n}" for n in range(count)]


def table(path, header, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in (header, *rows)))


def matrix(path, values, columns=None):
    header = ["stimulus", *(columns or (f"c{n}" for n in range(values.shape[1])))]
    table(path, header, ([f"w{n}", *row] for n, row in enumerate(values.round(4).tolist())))


def brain(voxels):
    """A brain of about this many voxels."""
    return anatomy(tuple(round(n * (voxels / 55_000) ** (1 / 3)) for n in (64, 64, 38)))


def responses(rng, runs, stimuli, voxels):
    """(run, stimulus, voxel): four binary attributes with a pattern each, under noise."""
    has = np.random.default_rng(0).random((stimuli, 4)) < 0.5
    signal = has @ rng.exponential(0.5, (4, voxels))
    return rng.standard_normal((runs, stimuli, voxels), np.float32) + signal.astype(np.float32)


@written
def bids(folder, _, subjects=1, runs=4, stimuli=24, side=48):
    shape = side, side, side * 5 // 8
    Simulation(subjects=subjects, runs=runs, stimuli=stimuli, shape=shape).write(folder)


@written
def beta_images(folder, rng, subjects=1, runs=6, stimuli=60, voxels=20_000):
    head, rows = brain(voxels), []
    for subject in range(subjects):
        for run, values in enumerate(responses(rng, runs, stimuli, head.mask.sum())):
            image = np.zeros((*head.mask.shape, stimuli), np.float32)
            image[head.mask] = values.T
            name = f"{subject}-{run}.nii"
            nibabel.Nifti1Image(image, head.affine).to_filename(folder / name)
            rows += [(subject, run, word, name, n) for n, word in enumerate(words(stimuli))]
    table(folder / "betas.tsv", ["subject", "run", "stimulus", "path", "volume"], rows)


@written
def pattern_tables(folder, rng, runs=6, stimuli=60, voxels=2_000):
    for run, values in enumerate(responses(rng, runs, stimuli, voxels)):
        matrix(folder / f"sub-01_run-{run}_patterns.tsv", values.astype(float))


@written
def matlab_files(folder, rng, subjects=1, voxels=20_000):
    writer = runpy.run_path(str(Path(__file__).parents[1] / "tests/patterns/mitchell_files.py"))
    ijk = 1 + np.stack(np.unravel_index(np.arange(voxels), (51, 61, 23)), axis=1)
    first = folder / "data-science-P1.mat"
    writer["write_mitchell"](first, responses(rng, 6, 60, voxels), words(60), ijk)
    for subject in range(2, subjects + 1):
        shutil.copy(first, folder / f"data-science-P{subject}.mat")


@written
def atlas_image(folder, _, voxels=200_000):
    head = brain(voxels)
    nibabel.Nifti1Image(head.atlas, head.affine).to_filename(folder / "atlas.nii.gz")
    table(folder / "labels.tsv", ["index", "name"], enumerate(head.names, 1))


@written
def feature_table(folder, rng, stimuli=60, features=25):
    matrix(folder / "features.tsv", rng.normal(size=(stimuli, features)))
    rows = ((word, f"w{stimuli + n // 5}") for n, word in enumerate(words(stimuli)))
    table(folder / "categories.tsv", ["stimulus", "category"], rows)


@written
def vector_file(folder, rng, vocabulary=5_000, dimensions=300):
    values = rng.normal(size=(vocabulary, 40)) @ rng.normal(size=(40, dimensions))
    lines = (f"w{n} {' '.join(map(str, row))}\n" for n, row in enumerate(values.round(4).tolist()))
    (folder / "vectors.txt").write_text("".join(lines))


@written
def rdm_tables(folder, rng, subjects=15, stimuli=60):
    for subject in range(subjects):
        for region, values in zip(("IT", "V1"), responses(rng, 2, stimuli, 50), strict=True):
            name = f"sub-{subject}_region-{region}_rdm.tsv"
            matrix(folder / name, 1 - np.corrcoef(values), words(stimuli))


@written
def rating_table(folder, rng, pairs=3_000, raters=10):
    """Each word is in about eight pairs, as in MEN."""
    sides = rng.integers(pairs // 4, size=(pairs, 2)).tolist()
    rows = ((r, f"w{a}", f"w{b}", rng.integers(1, 8)) for r in range(raters) for a, b in sides)
    table(folder / "ratings.tsv", ["rater", "first", "second", "rating"], rows)


@written
def cross_table(folder, rng, objects=1_000, attributes=60, density=0.1):
    matrix(folder / "context.tsv", 1 * (rng.random((objects, attributes)) < density))


@written
def text_file(folder, rng, tokens=2_000_000):
    """Zipf's law, so that the vocabulary grows with the text."""
    with (folder / "text.txt").open("w") as file:
        for _ in range(tokens // 1000):
            ranks = ((rng.zipf(1.25, 1000) - 1) * 10 + rng.integers(10, size=1000)) % 10**7
            file.write("w" + " w".join(map(str, ranks.tolist())) + "\n")


@written
def picture_folder(folder, rng, pictures=92):
    for word in words(pictures):
        blobs = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
        blobs.resize((175, 175), Image.Resampling.BICUBIC).save(folder / f"{word}.jpg")


def step(job, **parameters):
    return {"job": job, **parameters}


def bold(**sizes):
    folder = bids(**sizes)
    return step("read.bids", root=folder / "bids", derivatives=folder / DERIVATIVES)


def betas(**sizes):
    return step("read.betas", table=beta_images(**sizes) / "betas.tsv", space="MNI")


def selection(keep=500, **sizes):
    return step("select.stability", patterns=betas(**sizes), voxels=keep)


def atlas(**sizes):
    folder = atlas_image(**sizes)
    return step(
        "read.atlas", image=folder / "atlas.nii.gz", labels=folder / "labels.tsv", regions="lobes"
    )


def features(stimuli):
    return step("read.features", file=feature_table(stimuli=stimuli) / "features.tsv")


def vectors(**sizes):
    return step("read.features", file=vector_file(**sizes) / "vectors.txt")


def rdms(**sizes):
    return step("read.rdms", files=rdm_tables(**sizes) / "*.tsv")


def ratings(**sizes):
    return step("read.ratings", file=rating_table(**sizes) / "ratings.tsv")


def context(**sizes):
    return step("read.context", file=cross_table(**sizes) / "context.tsv")


def corpus(**sizes):
    return step("read.corpus", files=text_file(**sizes) / "text.txt")


def constraints(subjects=9, stimuli=60):
    patterns = betas(subjects=subjects, stimuli=stimuli, voxels=500)
    categories = feature_table(stimuli=stimuli) / "categories.tsv"
    return step("constraints", patterns=patterns, categories=categories)


def searchlight(stimuli=60, **sizes):
    patterns = betas(stimuli=stimuli, **sizes)
    return step("searchlight", patterns=patterns, models={"model": features(stimuli)})
