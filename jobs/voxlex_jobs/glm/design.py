"""A run's design matrix, and what can be estimated from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.glm.hrf import RESPONSES, Hrf, regressors
from voxlex_jobs.inputs.labels import natural_sorted

#: Unit-length columns that span less than this in some direction are dependent. Confounds come
#: from text, so a copy of another column agrees with it only to about six digits.
RANK_TOLERANCE = 1e-5
#: A condition whose regressor stays below this share of a whole response is out of the run.
LEAST_SEEN = 0.1


@dataclass(frozen=True)
class Design:
    """X = [conditions | confounds | cosines | constant], and the volumes that count.

    The first `conditions` columns are of interest. The others must span the constant.
    """

    #: (time, regressor)
    matrix: NDArray[np.float64]
    names: Sequence[str]
    conditions: int
    #: (time,): False for a censored volume.
    kept: NDArray[np.bool_]
    #: (condition,): False where next to nothing of the response lies in the kept volumes.
    seen: NDArray[np.bool_]

    @classmethod
    def of(cls, matrix: ArrayLike, *, conditions: int) -> "Design":
        """A design from a ready (time, regressor) matrix. A constant is added."""
        x = np.asarray(matrix, np.float64)
        names = [*map(str, range(x.shape[1])), "constant"]
        kept, seen = np.ones(len(x), bool), np.ones(conditions, bool)
        return cls(np.column_stack([x, kept]), names, conditions, kept, seen)

    @property
    def basis(self) -> NDArray[np.float64]:
        """(time, rank): orthonormal columns Q that span X, with a spike for each censored volume.

        A spike takes its volume out of the fit exactly, also when the noise is correlated.
        """
        return self._factors[0]

    @property
    def dof(self) -> int:
        """Residual degrees of freedom: the kept volumes less the rank of the design."""
        return int(self.basis.shape[0] - self.basis.shape[1])

    def readout(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """(row, rank): takes the coordinates c of a fit Qc to `weights` @ betas.

        `weights` is (row, condition). A row that the design does not determine is NaN.
        """
        _, inverse, lengths, null = self._factors
        scaled = weights / lengths
        aliased = np.linalg.norm(scaled @ null, axis=1) > 1e-3 * np.linalg.norm(scaled, axis=1)
        unseen = (weights[:, ~self.seen] != 0).any(axis=1)
        return np.where((aliased | unseen)[:, None], np.nan, scaled @ inverse)

    @cached_property
    def _factors(self) -> tuple[NDArray[np.float64], ...]:
        # The nuisance columns go first, so that a dependence among them touches no condition.
        x, nuisance = np.hsplit(self.matrix[self.kept], [self.conditions])
        varying = nuisance[:, np.ptp(nuisance, axis=0) > 1e-12 * np.abs(nuisance).max(axis=0)]
        varying = np.column_stack([varying - varying.mean(axis=0), np.ones(len(x))])
        u, s, _ = np.linalg.svd(varying / np.linalg.norm(varying, axis=0), full_matrices=False)
        background = u[:, s > RANK_TOLERANCE]

        lengths = np.linalg.norm(x, axis=0)
        lengths[lengths == 0] = 1
        x = (x - background @ (background.T @ x)) / lengths
        u, s, vt = np.linalg.svd(x, full_matrices=len(x) < self.conditions)
        rank = np.count_nonzero(s > RANK_TOLERANCE)

        censored = np.flatnonzero(~self.kept)
        fitted = rank + background.shape[1]
        basis = np.zeros((len(self.kept), fitted + len(censored)))
        basis[self.kept, :fitted] = np.column_stack([u[:, :rank], background])
        basis[censored, fitted + np.arange(len(censored))] = 1
        inverse = np.zeros((self.conditions, basis.shape[1]))
        inverse[:, :rank] = vt[:rank].T / s[:rank]
        return basis, inverse, lengths, vt[rank:].T


def cosine_count(volumes: int, tr: float, *, high_pass_seconds: float = 128) -> int:
    """⌊2·N·TR / period⌋: how many discrete cosines are at least that slow. 0 s gives none."""
    count = int(2 * volumes * tr / high_pass_seconds + 1e-9) if high_pass_seconds else 0
    return min(count, volumes - 1)


def cosines(volumes: int, count: int) -> NDArray[np.float64]:
    """(time, count): the slowest columns of the discrete cosine transform, without the constant."""
    phase = np.pi * (np.arange(volumes) + 0.5) / volumes
    return np.asarray(np.sqrt(2 / volumes) * np.cos(np.outer(phase, np.arange(1, count + 1))))


def design_matrix(
    onsets: ArrayLike,
    durations: ArrayLike,
    conditions: Sequence[str],
    heights: ArrayLike = 1,
    *,
    volumes: int,
    tr: float,
    start_time: float = 0,
    hrf: Hrf = "spm",
    high_pass_seconds: float = 128,
    confounds: Mapping[str, NDArray[np.float64]] | None = None,
    censored: NDArray[np.bool_] | None = None,
) -> Design:
    """The design of one run, with a column for each distinct condition, in natural order.

    Volume i lies at `start_time` + i·`tr` seconds. `censored` (time,) marks volumes to leave out
    once the design is built, so that onsets do not shift. `heights` scale the events, and are not
    centred.
    """
    names = natural_sorted(set(conditions))
    place = {name: index for index, name in enumerate(names)}
    column = np.array([place[name] for name in conditions], np.intp)
    onsets, durations = np.asarray(onsets, np.float64), np.asarray(durations, np.float64)
    heights = np.broadcast_to(np.asarray(heights, np.float64), len(onsets))
    # Summing in one order makes the result independent of the order of the events, bit for bit.
    order = np.lexsort((heights, durations, onsets))
    onsets, durations, heights = onsets[order], durations[order], heights[order]
    column = column[order]
    times = start_time + tr * np.arange(volumes)
    x = regressors(times, onsets, durations, column, heights, count=len(names), hrf=hrf)
    kept = np.ones(volumes, bool) if censored is None else ~censored

    # A response peaks about 5 s after the middle of a short event, and a long one reaches 1.
    peaks = RESPONSES[hrf].event(5 + durations / 2, durations) * np.abs(heights)
    smallest = np.full(len(names), np.inf)
    np.minimum.at(smallest, column[heights != 0], peaks[heights != 0])
    seen = np.abs(x[kept]).max(axis=0, initial=0) >= LEAST_SEEN * smallest

    confounds = confounds or {}
    drift = cosines(volumes, cosine_count(volumes, tr, high_pass_seconds=high_pass_seconds))
    others = [*confounds, *(f"drift {n + 1}" for n in range(drift.shape[1])), "constant"]
    return Design(
        np.column_stack([x, *confounds.values(), drift, np.ones(volumes)]),
        [*names, *(f"{name} (nuisance)" if name in place else name for name in others)],
        len(names),
        kept,
        seen,
    )
