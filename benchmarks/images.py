"""Gabor and bag-of-visual-words features beside the usual scripts, on the same cores.

Pictures are those of shared/data/objects92, and for the larger sets random crops of them saved as
JPEG. Peers use every core: a thread per core over pictures, and scikit-learn's own threads.
"""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from harness import CORES, SHARED, VOXLEX, Race, Table, best_of, command, peer

OBJECTS = SHARED / "data/objects92/images"


def gabor_bank():
    y, x = np.mgrid[-19:20, -19:20]
    for u, v in np.ndindex(5, 8):
        f, angle = 0.25 / np.sqrt(2) ** u, v * np.pi / 8
        along = x * np.cos(angle) + y * np.sin(angle)
        yield f**2 / (2 * np.pi) * np.exp(-(f**2) * (x**2 + y**2) / 2 + 2j * np.pi * f * along)


def z_scored(magnitudes):
    flat = np.reshape(magnitudes, (40, -1))
    return ((flat - flat.mean(axis=1, keepdims=True)) / flat.std(axis=1, keepdims=True)).ravel()


def over_cores(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(function, items))


def scipy_gabor(images, *, batched):
    """`fftconvolve` filter by filter, or tuned: the whole bank in one call, in single precision."""
    from scipy.signal import fftconvolve

    bank = np.array(list(gabor_bank()), dtype=np.complex64 if batched else complex)

    def features(image):
        if batched:
            full = fftconvolve(image[None].astype(np.float32), bank, axes=(1, 2))
            return z_scored(np.abs(full[:, 19:-19, 19:-19]))
        return z_scored([np.abs(fftconvolve(image.astype(float), g, "same")) for g in bank])

    return over_cores(features, images)


def skimage_gabor(images):
    from skimage.filters import gabor

    def magnitude(image, f, angle):
        shape = {"sigma_x": 1 / f, "sigma_y": 1 / f, "n_stds": 19 * f * 0.999}
        return np.hypot(*gabor(image.astype(float), f, angle, mode="constant", **shape))

    bank = [(0.25 / np.sqrt(2) ** u, v * np.pi / 8) for u, v in np.ndindex(5, 8)]
    return over_cores(lambda image: z_scored([magnitude(image, *g) for g in bank]), images)


def stimuli_in(folder):
    return [sorted(p.iterdir()) if p.is_dir() else [p] for p in sorted(folder.iterdir())]


def thumbnail(path):
    return np.asarray(Image.open(path).convert("L").resize((64, 64), Image.Resampling.BICUBIC))


def gabor_script(folder):
    images = (over_cores(thumbnail, paths) for paths in stimuli_in(folder))
    if all(path.is_file() for path in folder.iterdir()):
        features = np.array(scipy_gabor([own[0] for own in images], batched=True))
    else:
        features = np.array([np.mean(scipy_gabor(own, batched=True), axis=0) for own in images])
    values, vectors = np.linalg.eigh(features @ features.T)
    return vectors * np.sqrt(values.clip(0))


def bovw_script(folder):
    """The same grid, patch size, sample size and regions as voxlex's defaults."""
    import cv2
    from sklearn.cluster import MiniBatchKMeans

    cv2.setNumThreads(1)

    def describe(path):
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        y, x = np.mgrid[1 : image.shape[0] : 4, 1 : image.shape[1] : 4].reshape(2, -1)
        points = [cv2.KeyPoint(float(a), float(b), 4 / 1.5, 0) for a, b in zip(x, y, strict=True)]
        descriptors = cv2.SIFT_create().compute(image, points)[1].astype(np.uint8)
        return descriptors, y / image.shape[0], x / image.shape[1]

    stimuli = stimuli_in(folder)
    described = over_cores(describe, [path for paths in stimuli for path in paths])
    rng, each = np.random.default_rng(0), 100_000 // len(described) + 1
    sample = np.concatenate([rng.permutation(d)[:each] for d, _, _ in described])
    model = MiniBatchKMeans(1000, batch_size=4096, random_state=0).fit(sample.astype(np.float32))
    rows = np.repeat(np.arange(len(stimuli)), [len(paths) for paths in stimuli])
    counts = np.zeros((len(stimuli), 8000))
    for row, (descriptors, y, x) in zip(rows, described, strict=True):
        words = model.predict(descriptors.astype(np.float32))
        for region in (0, 1 + 2 * (y >= 0.5) + (x >= 0.5), 5 + (3 * y).astype(int)):
            counts[row] += np.bincount(1000 * region + words, minlength=8000) / len(words)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return np.log(np.maximum(counts / np.maximum(expected, 1e-12), 1))


def make_crops(folder, count):
    """`count` different JPEGs of 256 × 192 pixels in the subfolders of 20 stimuli."""
    rng, sources = np.random.default_rng(0), [Image.open(p) for p in sorted(OBJECTS.iterdir())]
    for n in range(count):
        (folder / f"s{n % 20}").mkdir(parents=True, exist_ok=True)
        box = (*rng.uniform(20, 50, 2), *rng.uniform(125, 155, 2))
        sources[n % 92].resize((256, 192), box=box).save(folder / f"s{n % 20}/{n}.jpg")
    return folder


def run_voxlex(job, folder, scratch):
    (scratch / "study.toml").write_text(f'[steps.model]\njob = "{job}"\nimages = "{folder}"\n')
    shutil.rmtree(scratch / "workspace", ignore_errors=True)
    return command(*VOXLEX, "run", scratch / "study.toml", "--workspace", scratch / "workspace")


def race_gabor(scratch):
    from threadpoolctl import threadpool_limits

    from voxlex_jobs.images.gabor import gabor_features

    images = np.array([thumbnail(path) for path in sorted(OBJECTS.iterdir())])
    np.testing.assert_allclose(
        gabor_features(images), scipy_gabor(images, batched=False), atol=1e-2
    )
    with threadpool_limits(1):
        ours = best_of(lambda: over_cores(gabor_features, np.array_split(images, CORES)), 7)
    race, work, scipy = Race(), "Gabor features of 92 pictures in memory", peer("scipy")
    for name, batched in (("filter by filter", False), ("whole bank, float32", True)):
        theirs = best_of(lambda batched=batched: scipy_gabor(images, batched=batched), 2)
        race.add(work, f"{scipy} `fftconvolve`, {name}", theirs, ours, 10)
    theirs = best_of(lambda: skimage_gabor(images[:CORES]), 1) * 92 / CORES
    race.add(work, f"{peer('scikit-image')}, scaled from {CORES} pictures", theirs, ours, 10)
    for count, folder in ((92, OBJECTS), (2000, make_crops(scratch / "2000", 2000))):
        theirs = command(sys.executable, __file__, "gabor_script", folder).seconds
        ours = run_voxlex("gabor", folder, scratch).seconds
        race.add(f"`gabor`, {count:,} pictures, whole command", "script, whole bank", theirs, ours)


def race_bovw(scratch):
    race, name = Race(), f"{peer('opencv-python-headless')}, {peer('scikit-learn')}"
    memory = []
    for count, folder in ((92, OBJECTS), (300, make_crops(scratch / "300", 300))):
        theirs = command(sys.executable, __file__, "bovw_script", folder)
        ours = run_voxlex("bovw", folder, scratch)
        race.add(f"`bovw`, {count} pictures, whole command", name, theirs.seconds, ours.seconds, 2)
        memory.append((count, ours))
    memory.append((3000, run_voxlex("bovw", make_crops(scratch / "3000", 3000), scratch)))
    table = Table("`bovw`, pictures", "Seconds", "Peak memory, MB")
    for count, ours in memory:
        table.row(f"{count:,}", f"{ours.seconds:.1f}", f"{ours.peak_mb:.0f}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        {"gabor_script": gabor_script, "bovw_script": bovw_script}[sys.argv[1]](Path(sys.argv[2]))
    else:
        for model in sys.argv[1:] or ("gabor", "bovw"):
            with tempfile.TemporaryDirectory() as scratch:
                {"gabor": race_gabor, "bovw": race_bovw}[model](Path(scratch))
