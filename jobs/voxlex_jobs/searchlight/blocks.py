"""Splitting a brain into blocks of centres, by the data's shape alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Columns
from voxlex_jobs.rdm.options import Method


class Block(NamedTuple):
    """A box of centres, with the margin that their spheres can reach."""

    columns: Columns
    #: Places in `columns`.
    centres: Columns


def split(
    ijk: NDArray[np.intp], steps: NDArray[np.intp], method: Method, runs: int, stimuli: int
) -> list[Block]:
    """Blocks that cover the voxels at `ijk`, each sized for about 100 MB and at most 5 s."""
    seconds = sphere_seconds(method, runs=runs, stimuli=stimuli, voxels=len(steps))
    most = int(np.clip(min(10**6 / (runs * stimuli), 5 / seconds), 64, 2**14))
    axes, reach, blocks = ijk.T.copy(), np.abs(steps).max(axis=0)[:, None], []
    for centres in _boxes(axes, np.arange(len(ijk)), most):
        own = axes.take(centres, axis=1)
        low, high = own.min(axis=1, keepdims=True) - reach, own.max(axis=1, keepdims=True) + reach
        columns = np.flatnonzero(((axes >= low) & (axes <= high)).all(axis=0))
        blocks.append(Block(columns, np.searchsorted(columns, centres)))
    return blocks


def batches(
    centres: Columns, ijk: NDArray[np.intp], method: Method, stimuli: int, steps: int
) -> list[Columns]:
    """The `centres` to measure together, so that their RDMs stay near the second-level cache.

    Shrinkage multiplies all the voxels of a batch with each other, so its batches are boxes.
    """
    most = math.ceil(2**17 / (stimuli * stimuli / 2 + steps))
    if method.noise == "shrinkage" and len(centres):
        return _boxes(ijk.T.copy(), centres, min(2 * most, 128))
    return [centres[at : at + most] for at in range(0, len(centres), most)]


def _boxes(axes: NDArray[np.intp], voxels: Columns, most: int) -> list[Columns]:
    """Halve the longest side again and again. Cubes have thinner margins than slabs do."""
    if len(voxels) <= most:
        return [np.sort(voxels)]
    places = axes.take(voxels, axis=1)
    ordered = voxels[np.argsort(places[np.ptp(places, axis=1).argmax()], kind="stable")]
    return [box for half in np.array_split(ordered, 2) for box in _boxes(axes, half, most)]


def sphere_seconds(method: Method, *, runs: int, stimuli: int, voxels: float) -> float:
    """A rough time on one core for a sphere of `voxels`."""
    folds = runs if method.runs == "cross" else 0.5
    seconds = stimuli**2 * (2e-9 + folds * voxels * 2.5e-11)
    if method.noise == "shrinkage":
        side = min(voxels, 2 * runs * stimuli)
        seconds += folds * side * (1e-7 + (voxels + stimuli * runs) * side * 2e-11)
    return seconds + 1e-6
