"""Voxelwise permutation tests over subjects.

Covariates are handled as Freedman and Lane (1983) do: what they explain is removed, the rest is
flipped or reordered, and the whole model is fitted again. With the rest scaled to unit length,
that fit is a few inner products, and t = r·√(dof / (1 − r²)) rises with the partial correlation
r. So permutations work on r, in single precision, and only TFCE ever turns it into t.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.blas import one_blas_thread
from voxlex.problems import InputError
from voxlex.store import blocks
from voxlex_jobs.group.cost import count_parts
from voxlex_jobs.group.design import Alternative, Design, Floats, design
from voxlex_jobs.group.kernels import STRIP, Integers, Singles, tally
from voxlex_jobs.group.tfce import enhanced
from voxlex_jobs.kernels.threads import threaded
from voxlex_jobs.kernels.tiles import TILE_ROWS, aligned_zeros, round_up
from voxlex_jobs.maps.geometry import FACES, Neighbourhood
from voxlex_jobs.stats.corrections import fdr, max_statistic
from voxlex_jobs.stats.permutations import Orders, SignFlips

#: Statistics this close are equal but for single-precision rounding, and count as ties.
_TIE, _TFCE_TIE = 1e-6, 1e-5


@dataclass(frozen=True)
class GroupMaps:
    """The result of a test. Maps are (voxel,), and NaN at voxels that were not tested."""

    #: The mean, the difference between groups or the slope, in the maps' units.
    effect: Floats
    t: Floats
    #: Permutation p of each voxel alone.
    p: Floats
    #: p corrected for family-wise error, by the maximum of t or of TFCE.
    p_fwe: Floats
    #: `p` adjusted for the false discovery rate.
    p_fdr: Floats
    #: The enhanced t map, if TFCE was asked for.
    tfce: Floats | None
    #: The greatest t, or TFCE, of each permutation. The first is the observed one. If subjects
    #: were both flipped and reordered, these are the flips'.
    maxima: Floats
    dof: int
    #: Whether every possible permutation was used.
    exhaustive: bool


class Tally(NamedTuple):
    """What a run of permutations leaves behind."""

    #: (voxel,): how many reached the observed statistic.
    reached: Integers
    #: (permutation,): the greatest r, or TFCE.
    maxima: Floats
    guard: "Tally | None"


class PermutationTest:
    """A test in three stages: prepare, `tally` its parts anywhere, and `finish`."""

    def __init__(
        self,
        maps: ArrayLike,
        model: Design,
        *,
        permutations: int,
        alternative: Alternative,
        seed: int,
        tfce_ijk: ArrayLike | None = None,
    ) -> None:
        if alternative not in ("two-sided", "greater", "less"):
            raise ValueError("alternative must be 'two-sided', 'greater' or 'less'")
        values = np.asarray(maps)
        self.model, self.two_sided = model, alternative == "two-sided"
        self.sign = -1 if alternative == "less" else 1
        fits = [model.fit(values[:, part]) for part in blocks(values.shape[1], 8 * STRIP)]
        self.effect, self.t = (np.concatenate(parts) for parts in zip(*fits, strict=True))
        self.tested = np.flatnonzero(~np.isnan(self.t))
        if not self.tested.size:
            raise InputError(
                "No voxel has a value in every subject and varies between them. "
                "Exclude the subjects whose maps are empty or lie elsewhere.",
                topic="no common voxels",
            )
        self.scheme = (SignFlips if model.flips else Orders)(len(values), permutations, seed=seed)
        # The last strip is filled with copies of the last voxel, which change no maximum.
        padded = np.pad(self.tested, (0, -len(self.tested) % STRIP), mode="edge")
        self.strips = aligned_zeros((len(padded) // STRIP, len(values), STRIP), np.float32)
        for part in blocks(len(self.strips), 8):
            rest = values.take(padded[part.start * STRIP : part.stop * STRIP], axis=1)
            rest = model.resampled(rest.astype(np.float64))
            rest *= self.sign / np.sqrt(np.einsum("sv,sv->v", rest, rest))
            self.strips[part] = rest.reshape(len(values), -1, STRIP).swapaxes(0, 1)
        self.neighbours = None
        if tfce_ijk is not None:
            self.neighbours = Neighbourhood(np.asarray(tfce_ijk)[self.tested], FACES).table()

        self.bar = np.zeros(len(padded), np.float32)
        #: The observed r, rounded just as the permuted ones are.
        self.r = self._correlate(slice(0, 1), np.zeros(len(padded), np.int32), keep=True)[1][0]
        self.bar[: len(self.r)] = self._sided(self.r) - _TIE
        self.guard: PermutationTest | None = None
        if model.guard is not None:
            self.guard = PermutationTest(
                values,
                model.guard,
                permutations=permutations,
                alternative=alternative,
                seed=seed,
                tfce_ijk=tfce_ijk,
            )

    def __sizeof__(self) -> int:
        """Dask decides by this whether to move the test or its tasks."""
        return int(self.strips.nbytes + 64 * len(self.t)) * (1 if self.guard is None else 2)

    def tally(self, part: int, parts: int) -> Tally:
        """Run one of `parts` equal shares of the permutations, a batch at a time."""
        rows = slice(*(len(self.scheme) * n // parts for n in (part, part + 1)))
        reached = np.zeros(len(self.bar), np.int32)
        maxima = np.empty(rows.stop - rows.start)
        keep = self.neighbours is not None
        size = TILE_ROWS * (2 if keep else 40)
        for start in range(0, len(maxima), size):
            batch = slice(rows.start + start, min(rows.start + start + size, rows.stop))
            greatest, maps = self._correlate(batch, reached, keep=keep)
            if keep:
                greatest = np.array([np.abs(self._enhance(r, self.two_sided)).max() for r in maps])
            maxima[start : start + size] = greatest
        guard = None if self.guard is None else self.guard.tally(part, parts)
        return Tally(reached[: len(self.tested)], maxima, guard)

    def finish(self, tallies: Iterable[Tally]) -> GroupMaps:
        """The maps, from every part's tally in order."""
        reached, parts, guards = np.zeros(len(self.tested), np.int64), [], []
        for part in tallies:
            reached += part.reached
            parts.append(part.maxima)
            if part.guard is not None:
                guards.append(part.guard)
        maxima, p = np.concatenate(parts), reached / len(self.scheme)
        if self.neighbours is None:
            scores = None
            p_fwe = max_statistic(self._sided(self.r), maxima, tolerance=_TIE)
            maxima = self._t(maxima)
        else:
            observed = self._enhance(self.r, True)
            p_fwe = max_statistic(self._sided(observed), maxima, tolerance=_TFCE_TIE)
            scores = self._spread(self.sign * observed)
        if self.guard is not None:
            other = self.guard.finish(guards)
            p = np.maximum(p, other.p[self.tested])
            p_fwe = np.maximum(p_fwe, other.p_fwe[self.tested])
        return GroupMaps(
            effect=self.effect,
            t=self.t,
            p=self._spread(p),
            p_fwe=self._spread(p_fwe),
            p_fdr=self._spread(fdr(p)),
            tfce=scores,
            maxima=maxima,
            dof=self.model.dof,
            exhaustive=self.scheme.exhaustive,
        )

    def _correlate(self, rows: slice, reached: Integers, *, keep: bool) -> tuple[Singles, Singles]:
        """Each permutation's greatest r and, with `keep`, its whole map. Adds to `reached`."""
        draws, basis = self.scheme[rows].T, self.model.basis.T
        subjects, count = draws.shape
        weights = np.zeros((len(basis), subjects, round_up(count, TILE_ROWS)), np.float32)
        weights[..., :count] = basis[..., None] * draws if self.model.flips else basis[:, draws]
        maxima = np.full(count, -2, np.float32)
        kept = np.empty((count * keep, len(self.bar)), np.float32)
        products = aligned_zeros((len(basis) * TILE_ROWS, STRIP), np.float32)
        everyone = np.arange(subjects, dtype=np.int32)
        tally(
            weights,
            self.strips,
            everyone,
            self.two_sided,
            self.bar,
            reached,
            maxima,
            kept,
            products,
        )
        return maxima, kept[:, : len(self.tested)]

    def _t(self, r: NDArray[np.floating]) -> Floats:
        exact = r.astype(np.float64)
        return np.asarray(exact * np.sqrt(self.model.dof / np.maximum(1 - exact * exact, 1e-7)))

    def _enhance(self, r: Singles, negative: bool) -> Floats:
        assert self.neighbours is not None
        return enhanced(self._t(r), self.neighbours, negative=negative)

    def _sided(self, statistic: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.abs(statistic) if self.two_sided else statistic

    def _spread(self, values: Floats) -> Floats:
        whole = np.full(len(self.t), np.nan)
        whole[self.tested] = values
        return whole


def group_test(
    maps: ArrayLike,
    *,
    tested: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    equal_variance: bool = False,
    permutations: int = 10_000,
    alternative: Alternative = "two-sided",
    tfce_ijk: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> GroupMaps:
    """Test `maps` (subject, voxel) at every voxel that is finite in all subjects and varies.

    With no `tested`, the mean is tested against 0. With `tested` (subject,), such as 1 and 0 for
    two groups, its slope is. See `design.design` for `covariates` and `equal_variance`.
    Family-wise error is controlled by the maximum t (Nichols and Holmes 2002) or, given the
    voxels' grid indices `tfce_ijk` (voxel, 3), by the maximum TFCE.
    `threads` defaults to all cores, and does not change the result.
    """
    values = np.asarray(maps)
    if values.ndim != 2 or not values.size:
        raise ValueError("maps must be (subject, voxel)")
    with one_blas_thread():
        test = PermutationTest(
            values,
            design(
                len(values), tested=tested, covariates=covariates, equal_variance=equal_variance
            ),
            permutations=permutations,
            alternative=alternative,
            seed=seed,
            tfce_ijk=tfce_ijk,
        )
    parts = count_parts(len(test.scheme), *values.shape, tfce=tfce_ijk is not None)
    return test.finish(threaded(lambda n: test.tally(n, parts), range(parts), threads=threads))
