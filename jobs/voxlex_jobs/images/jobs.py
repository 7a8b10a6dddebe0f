"""gabor and bovw"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import FolderOrEntries
from voxlex.problems import Faults, note, some
from voxlex.tasks import Tasks
from voxlex_jobs.citations import RUAN
from voxlex_jobs.features.kind import feature_facts, features_output
from voxlex_jobs.images import gabor
from voxlex_jobs.images.pictures import find_pictures, picture_size, read_grey, read_thumbnail
from voxlex_jobs.images.sift import LENGTH, dense_sift
from voxlex_jobs.images.words import REGIONS, learn_vocabulary, positive_pmi, word_histograms
from voxlex_jobs.inputs.labels import natural_sorted

T = TypeVar("T")

#: The vocabulary is learnt from this many descriptors per word, out of at most so many pictures.
SAMPLES_PER_WORD, SAMPLED_PICTURES = 100, 500


class PictureJob(Job):
    """What the two image models share: one unit, whose key holds every picture and its label."""

    gives = "features"

    images: FolderOrEntries
    """A folder with one picture per stimulus, named after it (`bear.png`), or one subfolder of
    pictures per stimulus (`bear/*.jpg`); or a glob of such pictures or subfolders. A stimulus's
    features are the mean over its pictures."""

    def plan(self) -> Iterator[Unit]:
        found = find_pictures(self.images).items()
        yield self.unit(reads={f"{s}/{n}": p for s, paths in found for n, p in enumerate(paths)})

    def _checked_stimuli(self, unit: Unit) -> list[str]:
        faults = Faults()
        for path in unit.files.values():
            faults.attempt(picture_size, path)
        faults.raise_any()
        return list(_pictures(unit))


class Gabor(PictureJob):
    """Primary visual features: the magnitudes of 40 Gabor filters on 64 × 64 grey pixels.

    The 163,840 values are reduced to one component per stimulus by an uncentred SVD, which keeps
    every distance between stimuli.
    """

    version = 1
    citations = (RUAN,)

    trim: bool = False
    """Cut off each picture's plain border first, as Ruan et al. do. That discards the size and
    position of objects, to which early visual cortex responds."""

    def check(self, unit: Unit) -> Facts:
        stimuli = self._checked_stimuli(unit)
        return feature_facts(stimuli=stimuli, features=len(stimuli))

    def cost(self, unit: Unit) -> Cost:
        pictures, n = len(unit.files), unit.facts["features"]
        memory = 8_192 * pictures + 131_072 * n + 50 * n**2
        return Cost(3e-3 * pictures + 3e-6 * n**2 + 2e-10 * n**3, memory, 8 * n**2)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        pictures = _pictures(unit)
        paths = [path for own in pictures.values() for path in own]
        counts = [len(own) for own in pictures.values()]
        thumbnails = [tasks.add(self._thumbnails, block) for block in _blocks(paths, least=64)]
        grams = [tasks.add(_gram, thumbnails, counts, scale) for scale in range(gabor.SCALES)]
        return tasks.add(self._output, list(pictures), grams)

    def _thumbnails(self, paths: Sequence[Path]) -> NDArray[np.uint8]:
        return np.array([read_thumbnail(path, side=gabor.SIDE, trim=self.trim) for path in paths])

    def _output(self, stimuli: list[str], grams: list[NDArray[np.float64]]) -> Output:
        gram = sum(grams[1:], start=grams[0])
        scores, black = gabor.principal_scores(gram), gram.diagonal() == 0
        scores[black] = np.nan
        if black.any():
            names = some(np.array(stimuli)[black])
            note("blank picture", f"These are all black, and have no Gabor features: {names}.")
        return features_output(
            scores,
            stimuli=stimuli,
            names=[f"component{n + 1}" for n in range(len(stimuli))],
            methods=f"Pictures were {'trimmed of their borders, ' * self.trim}resized to 64 × 64 "
            "pixels and filtered by Gabor wavelets of 5 scales and 8 orientations. Magnitudes were "
            "z-scored per filter and reduced by an uncentred SVD (Ruan et al., 2016).",
        )


class Bovw(PictureJob):
    """Visual semantic vectors: a bag of visual words from dense SIFT, weighted by positive PMI.

    Words are counted in 8 regions: the whole picture, its quadrants and three horizontal bands.
    Pictures stream through in blocks, so there may be any number.
    """

    version = 1
    citations = (
        RUAN,
        "Lowe DG (2004). Distinctive image features from scale-invariant keypoints. "
        "International Journal of Computer Vision 60:91.",
    )

    words: int = Field(1000, ge=2, le=10_000)
    """The size of the vocabulary that k-means learns from a sample of descriptors."""
    cell_pixels: int = Field(4, ge=2, le=128)
    """The side of one of a SIFT descriptor's 4 × 4 cells, so by default a patch is 16 pixels."""
    step_pixels: int = Field(4, ge=2, le=128)
    """The distance between descriptors."""
    longest_side: int = Field(256, ge=16, le=2048)
    """Larger pictures are shrunk to this many pixels first."""
    seed: int = Field(0, ge=0)
    """For the sample and for k-means."""

    def check(self, unit: Unit) -> Facts:
        size = len(REGIONS) * self.words
        return feature_facts(stimuli=self._checked_stimuli(unit), features=size)

    def cost(self, unit: Unit) -> Cost:
        descriptors = (self.longest_side / self.step_pixels) ** 2
        seconds = len(unit.files) * (3e-3 + descriptors * (1e-6 + 3e-9 * self.words))
        stored = 8 * len(unit.facts["stimuli"]) * unit.facts["features"]
        return Cost(1 + seconds, 1e5 * self.words + 2e3 * descriptors + 4 * stored, stored)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        pictures = _pictures(unit)
        every = [(row, path) for row, own in enumerate(pictures.values()) for path in own]
        # Each stimulus lends its first picture before any lends a second.
        rng = np.random.default_rng(self.seed)
        turns = np.concatenate([rng.permutation(len(own)) for own in pictures.values()])
        chosen = np.sort(np.argsort(turns + rng.random(len(turns)))[:SAMPLED_PICTURES])
        each = -(-SAMPLES_PER_WORD * self.words // len(chosen))
        lent = [(int(n), every[n][1]) for n in chosen]
        samples = [tasks.add(self._sample, block, each) for block in _blocks(lent, least=48)]
        vocabulary = tasks.add(self._learn, samples)
        sums = [tasks.add(self._count, block, vocabulary) for block in _blocks(every, least=24)]
        return tasks.add(self._output, {s: len(own) for s, own in pictures.items()}, sums)

    def _describe(self, path: Path) -> tuple[NDArray[np.float32], tuple[int, ...]]:
        grey = read_grey(path, longest=self.longest_side)
        return dense_sift(grey, cell=self.cell_pixels, step=self.step_pixels), grey.shape

    def _sample(self, pictures: Sequence[tuple[int, Path]], each: int) -> NDArray[np.float32]:
        samples = []
        for number, path in pictures:
            descriptors = self._describe(path)[0].reshape(-1, LENGTH)
            order = np.random.default_rng([self.seed, number]).permutation(len(descriptors))
            samples.append(descriptors[order[:each]])
        return np.concatenate(samples)

    def _learn(self, samples: list[NDArray[np.float32]]) -> NDArray[np.float32]:
        vocabulary = learn_vocabulary(np.concatenate(samples), self.words, seed=self.seed)
        if (learnt := 1 + vocabulary.any(axis=1).sum()) < self.words:
            note("visual words", f"The pictures have enough variety for only {learnt} words.")
        return vocabulary

    def _count(
        self, pictures: Sequence[tuple[int, Path]], vocabulary: NDArray[np.float32]
    ) -> dict[int, Any]:
        """The summed histograms of a block of pictures, by their stimulus's row."""
        sums: dict[int, Any] = {}
        for row, path in pictures:
            descriptors, shape = self._describe(path)
            counts = word_histograms(descriptors, vocabulary, shape=shape, step=self.step_pixels)
            sums[row] = sums.get(row, 0) + counts.ravel()
        return sums

    def _output(self, pictures: dict[str, int], blocks: list[dict[int, Any]]) -> Output:
        total = np.zeros((len(pictures), len(REGIONS) * self.words))
        for sums in blocks:
            for row, counts in sums.items():
                total[row] += counts
        total /= np.array(list(pictures.values()))[:, None]
        return features_output(
            positive_pmi(total),
            stimuli=list(pictures),
            names=[f"{region}_{word}" for region in REGIONS for word in range(self.words)],
            metrics={"pictures": sum(pictures.values())},
            methods=f"Dense SIFT descriptors (Lowe, 2004; cells of {self.cell_pixels} pixels, "
            f"every {self.step_pixels} pixels) were assigned to {self.words:,} k-means words and "
            "counted in 8 regions. Counts were averaged over each stimulus's pictures and turned "
            "into non-negative pointwise mutual information (Ruan et al., 2016).",
        )


def _pictures(unit: Unit) -> dict[str, list[Path]]:
    """Each stimulus's pictures, from the roles that `plan` gave them."""
    counts = Counter(role.partition("/")[0] for role in unit.files)
    return {s: [unit.files[f"{s}/{n}"] for n in range(counts[s])] for s in natural_sorted(counts)}


def _blocks(items: Sequence[T], *, least: int) -> list[Sequence[T]]:
    """At most 256 blocks, so that what the tasks hand on does not grow with the pictures."""
    size = max(least, -(-len(items) // 256))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _gram(blocks: list[NDArray[np.uint8]], counts: list[int], scale: int) -> NDArray[np.float64]:
    return gabor.gabor_gram(np.concatenate(blocks), counts, scale=scale)
