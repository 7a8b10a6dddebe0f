"""One simulated subject's responses, and the events, motion and BOLD signal of a run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.glm.hrf import regressors
from voxlex_jobs.simulation.anatomy import Anatomy
from voxlex_jobs.simulation.stimuli import DIMENSIONS, Stimuli

# The timing of Endres et al. (2012), in seconds.
DURATION, TRIAL, FIXATION, TAIL = 1.3, 2.8, 7.0, 30.0
BLOCK = 6
SHARED_SOURCES = 4


@dataclass(frozen=True)
class Schedule:
    """A run's trials. Condition `s` is stimulus `s`; the last, `count`, is the target."""

    onsets: NDArray[np.float64]
    conditions: NDArray[np.intp]
    count: int

    def regressors(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """(time, condition): the canonical response to each condition."""
        durations = np.full(len(self.onsets), DURATION)
        return regressors(times, self.onsets, durations, self.conditions, count=self.count + 1)


def schedule(rng: np.random.Generator, categories: list[str], *, blocked: bool = False) -> Schedule:
    """Each stimulus twice, in blocks of six between fixations, with a target in every other block.

    The order is random. With `blocked`, a category's trials follow one another, as in the paper.
    """
    count = len(categories)
    order = rng.permutation(np.tile(np.arange(count), 2))
    if blocked:
        names, category = np.unique(categories, return_inverse=True)
        order = order[np.argsort(rng.permutation(len(names))[category[order]], kind="stable")]
    block = np.arange(len(order)) // BLOCK
    pairs = np.arange(len(order) // (2 * BLOCK))
    targets = 2 * BLOCK * pairs + rng.integers(2 * BLOCK, size=len(pairs))
    order, block = np.insert(order, targets, count), np.insert(block, targets, block[targets])
    onsets = FIXATION * (block + 1) + TRIAL * np.arange(len(order))
    return Schedule(onsets.round(3), order, count)


def run_seconds(count: int) -> float:
    """How long a run of `count` stimuli lasts, with time for the last response to fade."""
    trials = 2 * count
    return FIXATION * (1 + -(-trials // BLOCK)) + TRIAL * (trials + trials // (2 * BLOCK)) + TAIL


def responses(
    rng: np.random.Generator, truth: Stimuli, brain: Anatomy, *, signal: float = 2.0
) -> NDArray[np.float32]:
    """(stimulus, voxel): one subject's true responses, in percent signal change.

    Subjects share the geometry and differ in which voxel carries which part of it. In planted
    regions responses vary over stimuli with an SD of about `signal`; elsewhere they are zero.
    """
    planted = np.zeros((len(truth.names), np.count_nonzero(brain.mask)), np.float32)
    for structure, features in (("semantic", truth.semantic), ("visual", truth.visual)):
        voxels = brain.holds(structure)
        weights = rng.normal(size=(DIMENSIONS, np.count_nonzero(voxels))) / DIMENSIONS**0.5
        planted[:, voxels] = signal * (1 + features @ weights)
    # Equation 3 of Endres et al.: each attribute that is present adds a non-negative map.
    voxels, attributes = brain.holds("attributes"), truth.attributes.shape[1]
    maps = rng.exponential(size=(attributes, np.count_nonzero(voxels))) * (2 / attributes) ** 0.5
    planted[:, voxels] = signal * (truth.attributes @ maps)
    return planted


def ar1_noise(
    rng: np.random.Generator, volumes: int, voxels: int, *, ar1: float = 0.3
) -> NDArray[np.float32]:
    """(time, voxel): stationary Gaussian AR(1) noise of variance 1."""
    noise = rng.standard_normal((volumes, voxels), np.float32)
    noise[1:] *= np.float32((1 - ar1**2) ** 0.5)
    for previous, current in zip(noise[:-1], noise[1:], strict=True):  # noqa: RUF007
        current += np.float32(ar1) * previous
    return noise


def head_motion(rng: np.random.Generator, volumes: int) -> NDArray[np.float64]:
    """(time, 6): three shifts in millimetres and three turns in radians, with occasional jerks."""
    jerks = np.where(rng.random((volumes, 1)) < 0.02, 10.0, 1.0)
    steps = rng.normal(size=(volumes, 6)) * jerks * np.repeat([0.02, 0.0004], 3)
    return np.asarray(np.cumsum(steps * rng.lognormal(sigma=0.3), axis=0))


def bold(
    rng: np.random.Generator,
    design: NDArray[np.float64],
    planted: NDArray[np.float32],
    motion: NDArray[np.float64],
    *,
    ar1: float = 0.3,
    shared_noise: float = 0.1,
) -> NDArray[np.float32]:
    """(time, voxel): a run in percent of each voxel's baseline, which is 100.

    `design` is (time, stimulus + target) and `planted` is (stimulus, voxel). The noise is AR(1)
    with an SD of 1, and `shared_noise` of its variance comes from a few sources that all voxels
    share. Slow drift and an effect of head motion are added.
    """
    volumes, voxels = len(design), planted.shape[1]
    noise = ar1_noise(rng, volumes, voxels + SHARED_SOURCES, ar1=ar1)
    phase = np.pi * (np.arange(volumes) + 0.5) / volumes
    courses = np.column_stack([
        noise[:, voxels:] * (shared_noise / SHARED_SOURCES) ** 0.5,
        np.cos(phase),
        0.5 * np.cos(2 * phase),
        (motion - motion.mean(axis=0)) * np.repeat([1.0, 50.0], 3),
        design[:, -1],
    ]).astype(np.float32)  # fmt: skip
    run = np.float32((1 - shared_noise) ** 0.5) * noise[:, :voxels]
    run += courses @ rng.standard_normal((courses.shape[1], voxels), np.float32)
    run += design[:, :-1].astype(np.float32) @ planted
    # Percent signal change is relative to the run's mean, so that is what is set to 100.
    run += 100 - run.mean(axis=0)
    return run
