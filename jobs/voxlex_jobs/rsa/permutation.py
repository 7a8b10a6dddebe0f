"""The permutation test of a table of regions × models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.kernels.threads import threaded
from voxlex_jobs.rsa.gaps import gapped_correlations
from voxlex_jobs.rsa.noise import inflation
from voxlex_jobs.rsa.similarity import (
    Floats,
    Method,
    by_gaps,
    centred,
    compare,
    count_stimuli,
    covariates_of,
    lengths,
    partial_correlation,
    to_square,
    unit_vectors,
)
from voxlex_jobs.rsa.strips import PermutedProducts
from voxlex_jobs.stats.permutations import FEW, Orders, count_reaching

Shuffle = Literal["stimuli", "pairs"]
#: From orders (order, stimulus) to correlations (order, region, model).
Null = Callable[[NDArray[np.uint32]], Floats]

#: Correlations are summed in float32, so two that are this close count as tied.
_TIED = 1e-6
#: The most numbers in an array that holds a batch of orders.
_BATCH = 1 << 18


class Tested(NamedTuple):
    """Each is (region, model)."""

    rho: Floats
    p: Floats
    p_fwe: Floats
    #: The factor by which shared noise widened the null's variance, and each p without it.
    inflation: Floats
    p_unadjusted: Floats
    p_fwe_unadjusted: Floats

    @property
    def widened(self) -> NDArray[np.bool_]:
        """Where allowing for shared noise changed a p."""
        return (self.p > self.p_unadjusted) | (self.p_fwe > self.p_fwe_unadjusted)


def permutation_test(
    brain: ArrayLike,
    models: ArrayLike,
    *,
    method: Method = "spearman",
    partial: Sequence[int] = (),
    permutations: int = 10_000,
    blocks: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    seed: int = 0,
    threads: int = 1,
) -> Tested:
    """Correlate `brain` (region, pair) with `models` (model, pair), and test by permuting stimuli.

    p is one-sided. `p_fwe` compares each rho with the largest in the table under each order.
    `blocks` gives each stimulus a label, and orders then stay within labels. `noise`
    (region, pair) is the `rdm.noise.shared_noise` of RDMs that compare runs. The result is the
    same for any number of `threads`.
    """
    test = PermutationTest(
        np.atleast_2d(np.asarray(brain, dtype=np.float64)),
        np.atleast_2d(np.asarray(models, dtype=np.float64)),
        method=method,
        partial=partial,
        permutations=permutations,
        blocks=blocks,
        noise=None if noise is None else np.atleast_2d(np.asarray(noise, dtype=np.float64)),
        seed=seed,
    )
    tallies = threaded(lambda part: test.tally(part, threads), range(threads), threads=threads)
    return test.conclude(tallies)


@dataclass
class PermutationTest:
    """`permutation_test` in parts that can run anywhere: `conclude(tally(k, n) for k < n)`.

    A partial correlation is tested after Freedman and Lane (1983): only what the covariates
    leave of the brain's RDM is permuted.
    """

    brain: Floats
    models: Floats
    method: Method = "spearman"
    partial: Sequence[int] = ()
    permutations: int = 10_000
    blocks: ArrayLike | None = None
    noise: Floats | None = None
    seed: int = 0
    #: "pairs" shuffles the pairs as if they were independent. They are not: see docs/rsa.md.
    shuffle: Shuffle = "stimuli"

    def __post_init__(self) -> None:
        if self.brain.shape[1] != self.models.shape[1]:
            raise ValueError("brain and models must hold the same pairs")
        if self.shuffle == "pairs":
            kept = ~np.isnan(self.models).any(axis=0) & ~np.isnan(self.brain).all(axis=0)
            self.brain, self.models = self.brain[:, kept], self.models[:, kept]
        pairs = self.brain.shape[1]
        self._size = pairs if self.shuffle == "pairs" else count_stimuli(pairs)
        self.orders = Orders(
            self._size, self.permutations, seed=self.seed, blocks=self.blocks, enumerate_up_to=FEW
        )
        # Models with the same covariates share the brain's residuals.
        self._sets: dict[tuple[int, ...], list[int]] = {}
        for model in range(len(self.models)):
            self._sets.setdefault(tuple(covariates_of(model, self.partial)), []).append(model)
        absent = np.isnan(self.brain)
        self._gaps = bool(np.isnan(self.models).any() or (absent.any(1) != absent.all(1)).any())
        self._scores = centred(self.brain, method=self.method)
        self._residuals = np.stack([self._residual(removed) for removed in self._sets])
        if self._gaps:
            self.rho = compare(self.brain, self.models, method=self.method, partial=self.partial)
        else:
            self._fixed = unit_vectors(self.models, method=self.method)
            self._among = self._fixed @ self._fixed.T
            self._lengths = lengths(self._residuals, method=self.method)
            cross = self._scores @ self._fixed.T / lengths(self._scores, method=self.method)
            self.rho = np.clip(partial_correlation(cross, self._among, self.partial), -1, 1)
        self.inflation = self._inflation()

    def tally(self, part: int, parts: int) -> NDArray[np.int64]:
        """For one of `parts` shares of the orders, how many reach each rho.

        The counts are (alone or over the table, widened or not, region, model).
        """
        null = self.null()
        centre = self._centre(null)
        observed = null(self.orders[:1])[0] - centre
        # Widening the null about its centre is the same as drawing the observed value in.
        bars = np.stack([np.minimum(observed, observed / np.sqrt(self.inflation)), observed])
        counts = np.zeros((2, *bars.shape), np.int64)
        # Without shared noise the two bars are one, and are counted once.
        bars = bars if (self.inflation > 1).any() else bars[:1]
        start, stop = (len(self.orders) * k // parts for k in (part, part + 1))
        gathered = self._gaps or self.shuffle == "pairs"
        each = (
            self._residuals.size if gathered else max(self._size, len(self._sets) * self.rho.size)
        )
        step = max(1, _BATCH // each)
        for at in range(start, stop, step):
            rho = null(self.orders[at : min(at + step, stop)])
            rho -= centre
            largest = np.fmax.reduce(rho.reshape(len(rho), -1), axis=1)
            counts[0] += count_reaching(rho[:, None], bars, tolerance=_TIED)
            counts[1] += count_reaching(largest[:, None, None, None], bars, tolerance=_TIED)
        return counts

    def conclude(self, tallies: Iterable[NDArray[np.int64]]) -> Tested:
        shares = np.sum(list(tallies), axis=0) / len(self.orders)
        p, p_fwe = np.where(np.isnan(self.rho), np.nan, shares)
        # An order that leaves a cell NaN counts against its own p, but is never the largest.
        p_fwe = np.maximum(p, p_fwe)
        return Tested(self.rho, p[0], p_fwe[0], self.inflation, p[1], p_fwe[1])

    def null(self) -> Null:
        """The statistic under any orders. Making it lays the RDMs out, so do that once a task."""
        if self._gaps:
            return self._null_with_gaps()
        moving = self._residuals.reshape(-1, self._residuals.shape[-1])
        if self.shuffle == "pairs":
            return lambda orders: self._finish(moving[:, orders].swapaxes(0, 1) @ self._fixed.T)
        products = PermutedProducts(moving, self._fixed)
        return lambda orders: self._finish(products(orders))

    def _inflation(self) -> Floats:
        if self.noise is None or self.shuffle == "pairs":
            return np.ones_like(self.rho)
        shared = np.where(np.isnan(self.models).any(axis=0), np.nan, self.models)
        units = np.nan_to_num(unit_vectors(shared, method=self.method))
        tested = np.empty_like(units)
        for removed, models in self._sets.items():
            tested[models] = _left(units[models], units[list(removed)])
        return inflation(self.noise, tested, blocks=self.blocks)

    def _residual(self, removed: tuple[int, ...]) -> Floats:
        """What some models leave of the brain's centred RDMs."""
        if not removed:
            return self._scores
        covariates, left = self.models[list(removed)], np.full_like(self.brain, np.nan)
        for rows, present in by_gaps(self.brain, covariates):
            x = centred(self.brain[rows][:, present], method=self.method)
            z = centred(covariates[:, present], method=self.method)
            left[np.ix_(np.array(rows), np.flatnonzero(present))] = _left(x, z)
        return left

    def _finish(self, cross: Floats) -> Floats:
        """From each residual's dot products with the models to each model's partial one."""
        cross = cross.reshape(len(cross), *self._residuals.shape[:2], len(self.models))
        cross /= self._lengths
        if not self.partial:
            return cross[:, 0]
        every = partial_correlation(cross, self._among, self.partial)
        rho = np.empty_like(every[:, 0])
        for number, models in enumerate(self._sets.values()):
            rho[..., models] = every[:, number][..., models]
        return rho

    def _null_with_gaps(self) -> Null:
        kept = np.flatnonzero(~np.isnan(self.models).any(axis=0))
        predictions, scores = self.models[:, kept], self._scores[:, kept]
        nothing = np.zeros_like(scores)
        if self.shuffle == "stimuli":
            first, second = (stimuli[kept] for stimuli in np.triu_indices(self._size, 1))
            pair_of = to_square(np.arange(self.brain.shape[1], dtype=np.uint32))

        def null(orders: NDArray[np.uint32]) -> Floats:
            moved = orders
            if self.shuffle == "stimuli":
                cells = orders.take(first, axis=1) * np.uint32(self._size)
                moved = pair_of.take(cells + orders.take(second, axis=1))
            rho = np.empty((len(orders), *self.rho.shape))
            for (removed, models), left in zip(self._sets.items(), self._residuals, strict=True):
                # Without covariates nothing stays behind: the whole RDM moves.
                stays, resting = (scores, left[:, kept]) if removed else (nothing, nothing)
                among = gapped_correlations(
                    left, stays, predictions, moved, resting=resting, method=self.method
                )
                found = partial_correlation(among[..., 0, 1:], among[..., 1:, 1:], self.partial)
                rho[..., models] = found[..., models]
            return rho

        return null

    def _centre(self, null: Null) -> Floats | float:
        """Each cell's mean under the null, which blocks move away from zero.

        Left in, a model that the blocks all but fix would be the table's largest under every
        order, and hide the rest. Orders from another seed keep the test exact.
        """
        if self.blocks is None:
            return 0.0
        pilot = Orders(self._size, 100, seed=self.seed + 1, blocks=self.blocks)
        rows = pilot.slices(1)[not pilot.exhaustive :]
        return np.asarray(np.nan_to_num([null(pilot[row])[0] for row in rows]).mean(axis=0))


def _left(rdms: Floats, covariates: Floats) -> Floats:
    """The residuals of centred `rdms` (rdm, pair) from least squares on centred `covariates`."""
    return np.asarray(rdms - np.linalg.lstsq(covariates.T, rdms.T)[0].T @ covariates)
