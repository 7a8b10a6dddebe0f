"""What each fold of a cross-validation hides from a selection rule."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from voxlex_jobs.patterns.arrays import Columns, Mask


@dataclass(frozen=True)
class Holdout:
    """The runs and stimuli that are held out, fold by fold."""

    runs: Mask
    """(fold, run): True where the fold holds the run out."""
    stimuli: Columns
    """(fold, k): the positions of the k stimuli that the fold holds out. k may be 0."""

    @classmethod
    def nothing(cls, n_runs: int) -> "Holdout":
        """One fold, which trains on everything."""
        return cls(np.zeros((1, n_runs), dtype=bool), np.empty((1, 0), dtype=np.intp))

    @classmethod
    def of_runs(cls, folds: ArrayLike) -> "Holdout":
        """Fold `folds[r]` holds run r out. `range(n_runs)` leaves one run out at a time."""
        fold_of_run = np.asarray(folds)
        runs = np.arange(fold_of_run.max() + 1)[:, None] == fold_of_run
        return cls(runs, np.empty((len(runs), 0), dtype=np.intp))

    @classmethod
    def of_stimuli(cls, stimuli: ArrayLike, *, n_runs: int) -> "Holdout":
        """Fold f holds the stimuli `stimuli[f]` out of every run."""
        held = np.ascontiguousarray(stimuli, dtype=np.intp)
        return cls(np.zeros((len(held), n_runs), dtype=bool), held)

    def __len__(self) -> int:
        return len(self.runs)
