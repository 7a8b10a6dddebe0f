"""Noise that stimuli share within a run, as when they are shown in one block.

Comparing across runs keeps it out of a distance's mean, but not out of its error. `rsa` needs its
size to keep a permutation test at its level.
"""

from collections.abc import Sequence

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats
from voxlex_jobs.rdm import distances
from voxlex_jobs.rdm.folds import Standardize, hollow
from voxlex_jobs.rdm.options import Method
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import Rule, union

#: More folds or voxels than these add little to the estimate.
MOST_FOLDS, MOST_VOXELS = 12, 512


def shared_noise(
    response: Floats, *, standardize: Standardize = "voxel", rule: Rule | None = None
) -> Floats:
    """How much more than average two stimuli's noise correlates, for `rdm` across runs.

    (run, stimulus, voxel) → (stimulus, other). `rule` selects the voxels of one region.
    """
    (columns,) = (rule or Rule()).apply(response, Holdout.of_runs(range(len(response)))).values()
    return of_sample(response, sample(columns), Method("correlation", "cross", standardize, "none"))


def sample(columns: Sequence[Columns]) -> dict[int, Columns]:
    """Evenly spaced folds, each with evenly spaced columns of its own selection."""
    folds = _spaced(len(columns), MOST_FOLDS).tolist()
    return {fold: columns[fold][_spaced(len(columns[fold]), MOST_VOXELS)] for fold in folds}


def of_sample(response: Floats, folds: dict[int, Columns], method: Method) -> Floats:
    """`shared_noise` of a `sample` of the columns of `response`.

    A side's noise is what it holds and the other side does not. Selecting voxels favours shared
    noise on the training side, so the two are estimated apart.
    """
    needed, covariances = union(*folds.values()), np.zeros(())
    both_sides = distances.sides(response[:, :, needed], method)
    for fold, columns in folds.items():
        sides = [side[fold][:, np.searchsorted(needed, columns)] for side in both_sides]
        a, b = (np.nan_to_num(x - x.sum(axis=1, keepdims=True) / max(x.shape[1], 1)) for x in sides)
        both = a.any(axis=1, keepdims=True) & b.any(axis=1, keepdims=True)
        a, b = a * both, b * both
        cross = a @ b.T
        covariances = covariances + np.stack([a @ a.T, b @ b.T]) - (cross + cross.T) / 2
    variance = np.diagonal(covariances, axis1=1, axis2=2)
    scale = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
    r = np.clip(covariances * scale[:, :, None] * scale[:, None, :], -1, 1).mean(axis=0)
    return hollow(r - r[np.triu_indices(len(r), 1)].mean())


def _spaced(size: int, most: int) -> Columns:
    count = min(size, most)
    return np.arange(count) * size // max(count, 1)
