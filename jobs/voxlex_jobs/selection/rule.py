"""A selection as a rule: a chain of stages that can be applied to any training set.

Choosing 500 of 20,000 voxels of pure noise on all runs makes those runs agree almost perfectly.
So whatever cross-validates takes the rule, not the mask that it gave on all of the data.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats, Mask, usable
from voxlex_jobs.selection import scores
from voxlex_jobs.selection.holdout import Holdout

#: The region that holds every usable voxel.
ALL = "all"

#: For each region, the columns that each fold keeps, in rising order.
Chosen = dict[str, list[Columns]]


class Criterion(NamedTuple):
    score: Callable[[Floats, Holdout], Floats]
    least_runs: int


CRITERIA = {
    "stability": Criterion(scores.fold_stability, 2),
    "activity": Criterion(scores.fold_activity, 1),
    "activity_t": Criterion(partial(scores.fold_activity, t=True), 2),
    "information": Criterion(scores.fold_information, 2),
}


def best(score: Floats, count: int) -> Columns:
    """The positions of the `count` highest scores, in rising order. NaN is never chosen.

    A tie at the boundary goes to the lower position.
    """
    scored = np.flatnonzero(~np.isnan(score))
    if len(scored) <= count:
        return scored
    values = score[scored]
    boundary = np.partition(values, -count)[-count]
    keep = values > boundary
    keep[np.flatnonzero(values == boundary)[: count - keep.sum()]] = True
    return np.compress(keep, scored)


@dataclass(frozen=True)
class Stage:
    """Keep the best voxels of each region, by one criterion."""

    criterion: str
    """A name in `CRITERIA`."""
    voxels: Mapping[str, int | None]
    """How many voxels each region keeps. None keeps them all, unscored."""
    members: Mapping[str, Mask] = field(default_factory=dict)
    """(voxel,) for each region that does not hold every voxel."""

    @property
    def least_runs(self) -> int:
        """How many runs a training set needs."""
        scored = any(count is not None for count in self.voxels.values())
        return CRITERIA[self.criterion].least_runs if scored else 1

    def candidates(self, before: Chosen) -> Chosen:
        """What each region may choose from, given what the previous stage kept.

        A region continues the previous region of its name. A new one draws on all of them.
        """
        pools = {}
        for region in self.voxels:
            pool = before.get(region)
            if pool is None:
                pool = [union(*kept) for kept in zip(*before.values(), strict=True)]
            if region in self.members:
                # Folds that share one array of columns go on sharing one.
                distinct = {id(columns): columns for columns in pool}
                inside = {k: some[self.members[region][some]] for k, some in distinct.items()}
                pool = [inside[id(columns)] for columns in pool]
            pools[region] = pool
        return pools

    def contested(self, pools: Chosen) -> Columns:
        """The columns that need a score."""
        limited = [pools[region] for region, count in self.voxels.items() if count is not None]
        return union(*(columns for pool in limited for columns in pool))

    def keep(self, pools: Chosen, scored: Columns, score: Floats) -> Chosen:
        """The best of each pool, given the `score` (fold, column) of the columns `scored`."""
        position = np.zeros(scored.max(initial=0) + 1, dtype=np.intp)
        position[scored] = np.arange(len(scored))
        chosen = dict(pools)
        for region, count in self.voxels.items():
            if count is not None:
                chosen[region] = [
                    columns[best(fold[position[columns]], count)]
                    for columns, fold in zip(pools[region], score, strict=True)
                ]
        return chosen


@dataclass(frozen=True)
class Rule:
    """Stages, each choosing among what the one before it kept. With none, every voxel is kept.

    >>> rule = Rule((Stage("activity", {"all": 300}), Stage("information", {"all": 100})))
    >>> rule.apply(response, Holdout.of_runs(range(len(response))))["all"]  # doctest: +SKIP
    """

    stages: tuple[Stage, ...] = ()

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(self.stages[-1].voxels) if self.stages else (ALL,)

    @property
    def least_runs(self) -> int:
        """How many runs a training set needs."""
        return max((stage.least_runs for stage in self.stages), default=1)

    @property
    def selects(self) -> bool:
        """Whether the responses have any say in which voxels are kept."""
        return any(count is not None for stage in self.stages for count in stage.voxels.values())

    def pools(self, n_voxels: int) -> dict[str, Columns]:
        """The columns that each region could end up with, whatever the responses."""
        pools = everything(n_voxels, 1)
        for stage in self.stages:
            pools = stage.candidates(pools)
        return {region: columns for region, (columns,) in pools.items()}

    def apply(self, response: Floats, holdout: Holdout, *, screen: bool = True) -> Chosen:
        """The columns of `response` (run, stimulus, voxel) that each region keeps in each fold.

        Constant and non-finite voxels are left out first, unless `screen` is off.
        """
        start = np.flatnonzero(usable(response)) if screen else np.arange(response.shape[2])

        def score(criterion: str, columns: Columns) -> Floats:
            # To score a few voxels in vain is quicker than to copy all the others.
            if 2 * len(columns) > response.shape[2] == len(start):
                return CRITERIA[criterion].score(response, holdout)[:, columns]
            return CRITERIA[criterion].score(response.take(columns, axis=2), holdout)

        return self.choose(score, {ALL: [start] * len(holdout)})

    def choose(self, score: Callable[[str, Columns], Floats], chosen: Chosen) -> Chosen:
        """`apply`, from `chosen` on, for data that `score(criterion, columns)` reads itself."""
        for stage in self.stages:
            chosen = stage.candidates(chosen)
            columns = stage.contested(chosen)
            if len(columns):
                chosen = stage.keep(chosen, columns, score(stage.criterion, columns))
        return chosen


def everything(n_voxels: int, n_folds: int) -> Chosen:
    """What a rule starts from."""
    return {ALL: [np.arange(n_voxels)] * n_folds}


def union(*columns: Columns) -> Columns:
    """The columns that occur in any of the sets, in rising order."""
    distinct = {id(some): some for some in columns}.values()
    if len(distinct) == 1:
        return columns[0]
    seen = np.zeros(max((some.max(initial=0) for some in distinct), default=0) + 1, dtype=bool)
    for some in distinct:
        seen[some] = True
    return np.flatnonzero(seen)
