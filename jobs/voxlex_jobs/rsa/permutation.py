"""The permutation test of a table of regions × models."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.rsa.similarity import (
    Floats,
    Method,
    by_gaps,
    centred,
    compare,
    count_stimuli,
    covariates_of,
    partial_correlation,
    to_square,
    unit_vectors,
)
from voxlex_jobs.rsa.strips import PermutedProducts
from voxlex_jobs.stats.permutations import Orders, count_reaching

Shuffle = Literal["stimuli", "pairs"]

#: Up to this many orders, which covers the 8! of eight stimuli, all are tried and p is exact.
FEW = 50_000
#: Correlations are summed in float32, so two that are this close count as tied.
_TIED = 1e-6
#: Numbers held at once by the paths that gather pairs one at a time.
_BATCH = 1 << 18


class Tested(NamedTuple):
    """Each is (region, model)."""

    rho: Floats
    p: Floats
    p_fwe: Floats


def permutation_test(
    brain: ArrayLike,
    models: ArrayLike,
    *,
    method: Method = "spearman",
    partial: Sequence[int] = (),
    permutations: int = 10_000,
    blocks: ArrayLike | None = None,
    seed: int = 0,
    threads: int = 1,
) -> Tested:
    """Correlate `brain` (region, pair) with `models` (model, pair), and test by permuting stimuli.

    p is one-sided. `p_fwe` compares each rho with the largest in the table under each order.
    `blocks` gives each stimulus a label, and orders then stay within labels. The result is the
    same for any number of `threads`.
    """
    test = PermutationTest(
        np.atleast_2d(np.asarray(brain, dtype=np.float64)),
        np.atleast_2d(np.asarray(models, dtype=np.float64)),
        method=method,
        partial=partial,
        permutations=permutations,
        blocks=blocks,
        seed=seed,
    )
    with ThreadPoolExecutor(threads) as pool:
        return test.conclude(pool.map(lambda part: test.tally(part, threads), range(threads)))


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
        self.rho = compare(self.brain, self.models, method=self.method, partial=self.partial)
        self._residuals = np.stack([self._residual(removed) for removed in self._sets])
        if not self._gaps:
            self._fixed = unit_vectors(self.models, method=self.method)
            self._among = self._fixed @ self._fixed.T

    def tally(self, part: int, parts: int) -> NDArray[np.int64]:
        """For one of `parts` shares of the orders, how many reach each rho, (2, region, model).

        First by the cell's own correlation, then by the largest in the table.
        """
        null = self.null()
        observed, centre = null(self.orders[:1])[0], self._centre(null)
        counts = np.zeros((2, *observed.shape), np.int64)
        start, stop = (len(self.orders) * k // parts for k in (part, part + 1))
        gathered = self._gaps or self.shuffle == "pairs"
        step = max(1, _BATCH // self._residuals.size) if gathered else 1024
        for at in range(start, stop, step):
            rho = null(self.orders[at : min(at + step, stop)])
            largest = np.fmax.reduce((rho - centre).reshape(len(rho), -1), axis=1)
            counts[0] += count_reaching(rho, observed, tolerance=_TIED)
            counts[1] += count_reaching(largest[:, None, None], observed - centre, tolerance=_TIED)
        return counts

    def conclude(self, tallies: Iterable[NDArray[np.int64]]) -> Tested:
        shares = np.sum(list(tallies), axis=0) / len(self.orders)
        p, p_fwe = np.where(np.isnan(self.rho), np.nan, shares)
        return Tested(self.rho, p, np.maximum(p, p_fwe))

    def null(self) -> Callable[[NDArray[np.uint32]], Floats]:
        """A function from orders (order, stimulus) to correlations (order, region, model)."""
        if self._gaps:
            return self._ranked_again
        moving = self._residuals.reshape(-1, self._residuals.shape[-1])
        if self.shuffle == "pairs":
            return lambda orders: self._finish(moving[:, orders].swapaxes(0, 1) @ self._fixed.T)
        products = PermutedProducts(moving, self._fixed)
        return lambda orders: self._finish(products(orders))

    def _residual(self, removed: tuple[int, ...]) -> Floats:
        """What some models leave of the brain's RDMs: unit vectors, unless there are gaps."""
        if not removed:
            return self.brain if self._gaps else unit_vectors(self.brain, method=self.method)
        covariates, left = self.models[list(removed)], np.full_like(self.brain, np.nan)
        for rows, present in by_gaps(self.brain, covariates):
            x = centred(self.brain[rows][:, present], method=self.method)
            z = centred(covariates[:, present], method=self.method)
            left[np.ix_(np.array(rows), np.flatnonzero(present))] = x - np.linalg.lstsq(z.T, x.T)[0].T @ z
        return left if self._gaps else unit_vectors(left, method="pearson")

    def _finish(self, cross: Floats, among: Floats | None = None) -> Floats:
        """From each residual's plain correlations to each model's partial one."""
        cross = cross.reshape(len(cross), *self._residuals.shape[:2], len(self.models))
        if not self.partial:
            return cross[:, 0]
        among = self._among if among is None else among
        every = partial_correlation(cross, among, self.partial)
        rho = np.empty_like(every[:, 0])
        for number, models in enumerate(self._sets.values()):
            rho[..., models] = every[:, number][..., models]
        return rho

    def _ranked_again(self, orders: NDArray[np.uint32]) -> Floats:
        """The brain's gaps move with it and the models' stay, so each order has its own pairs."""
        kept = np.flatnonzero(~np.isnan(self.models).any(axis=0))
        if self.shuffle == "pairs":
            moved = orders
        else:
            first, second = (stimuli[kept] for stimuli in np.triu_indices(self._size, 1))
            moved = to_square(np.arange(self.brain.shape[1]))[orders[:, first], orders[:, second]]
        rho = np.empty((len(orders), *self.rho.shape))
        for (removed, models), residual in zip(self._sets.items(), self._residuals, strict=True):
            rdms = residual[:, moved].swapaxes(0, 1)
            if removed:
                # Added as a change, so that the observed order keeps its ties exactly.
                rdms = centred(self.brain, method=self.method)[:, kept] + (rdms - residual[:, kept])
            found = compare(rdms, self.models[:, kept], method=self.method, partial=self.partial)
            rho[..., models] = found[..., models]
        return rho

    def _centre(self, null: Callable[[NDArray[np.uint32]], Floats]) -> Floats | float:
        """Each cell's mean under the null, which blocks move away from zero.

        Left in, a model that the blocks all but fix would be the table's largest under every
        order, and hide the rest. Orders from another seed keep the test exact.
        """
        if self.blocks is None:
            return 0.0
        pilot = Orders(self._size, 100, seed=self.seed + 1, blocks=self.blocks)
        rows = pilot.slices(1)[not pilot.exhaustive :]
        return np.asarray(np.nan_to_num([null(pilot[row])[0] for row in rows]).mean(axis=0))
