"""Least squares with white or AR(1) noise, for many voxels at once.

Up to its innovation variance, AR(1) noise has the precision (1 + ρ²)·I − ρ·S − ρ²·E, where S sums
a volume's two neighbours and E picks the first and last volume. Rotate the design's basis Q so
that QᵀSQ = Λ is diagonal. The normal equations for any ρ are then

    M(ρ) = diag(1 + ρ² − ρλ) − ρ²·UUᵀ,    U = the first and last row of Q,

which Woodbury's identity solves in O(rank). So one matrix product over the data gives every
voxel its exact generalised least-squares fit at its own ρ, with no whitening and no binning.

A run is fitted in three stages: `Model.project` on each block of voxels, `Model.pool` on the
whole run, and `Model.solve` on each block. `fit_glm` does all three in memory.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.store import blocks
from voxlex.tasks import one_blas_thread
from voxlex_jobs.glm.autocorrelation import GRID, neighbour_sum, pooled_ar1
from voxlex_jobs.glm.design import Design
from voxlex_jobs.kernels.threads import threaded

Noise = Literal["ar1", "ols"]
Scaling = Literal["auto", "percent", "none"]
Floats = NDArray[np.float32]

#: Voxels in a block. Its temporary arrays stay in cache, and NumPy's overhead is small beside it.
BLOCK = 2048


class Survey(NamedTuple):
    """Each voxel's mean, SD and residual lag-one correlation. Constant or non-finite is NaN."""

    mean: Floats
    sd: Floats
    lag1: Floats

    @classmethod
    def join(cls, blocks: Sequence["Survey"]) -> "Survey":
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class Projection(NamedTuple):
    """All that a fit needs of a block's series y, whose ordinary residuals are e."""

    #: Rows: Qᵀy, the mean of y, and for AR(1) also QᵀSe and the first and last of e.
    moments: Floats
    #: eᵀe
    squares: Floats
    survey: Survey


class Pooled(NamedTuple):
    """What depends on the whole run: each voxel's ρ, and the factor that gives its betas' unit."""

    ar1: Floats
    factor: Floats
    percent: bool
    #: The median over voxels of mean / SD; None for centred data.
    tsnr: float | None


class Fit(NamedTuple):
    """Estimates and standard errors as (row, voxel), and ρ as (voxel,). Missing is NaN."""

    estimate: Floats
    error: Floats
    ar1: Floats


class Model:
    """A design, prepared for fitting.

    `weights` (row, condition) says which combinations of betas to estimate; by default, each beta.
    """

    def __init__(
        self, design: Design, *, noise: Noise = "ar1", weights: NDArray[np.float64] | None = None
    ) -> None:
        if design.dof < 1:
            raise ValueError("The design leaves no degrees of freedom.")
        self.noise, self.kept, self.dof = noise, design.kept, design.dof
        readout = design.readout(np.eye(design.conditions) if weights is None else weights)
        basis, mean = design.basis, self.kept / self.kept.sum()
        self.rank = basis.shape[1]
        if noise == "ols":
            rows, errors = [basis.T, mean], np.linalg.norm(readout, axis=1, keepdims=True)
        else:
            eigenvalues, rotation = np.linalg.eigh(basis.T @ neighbour_sum(basis))
            basis, readout = basis @ rotation, readout @ rotation
            self._terms = np.column_stack([np.ones(self.rank), -eigenvalues]).astype(np.float32)
            self._ends = basis[[0, -1]].T.astype(np.float32)
            self._end_pairs = (self._ends.T[:, None] * self._ends.T).reshape(4, -1)
            residual_ends = -basis[[0, -1]] @ basis.T
            residual_ends[[0, 1], [0, -1]] += 1
            rows = [basis.T, mean, (neighbour_sum(basis) - basis * eigenvalues).T, residual_ends]
            errors = self._unit_errors(readout)
        self.basis = basis
        self._projector = np.vstack(rows).astype(np.float32)
        self._readout, self._errors = readout.astype(np.float32), errors.astype(np.float32)

    def room(self, spans: Sequence[slice]) -> list[Floats]:
        """Space for the moments of blocks that are all kept until they are solved.

        One large allocation gets huge pages. Faulting in small ones took as long as the product.
        """
        rows, first = len(self._projector), spans[0].start
        flat = np.empty(rows * (spans[-1].stop - first), np.float32)
        parts = np.split(flat, [rows * (span.start - first) for span in spans[1:]])
        return [part.reshape(rows, -1) for part in parts]

    @np.errstate(all="ignore")
    def project(
        self,
        series: NDArray[Any],
        *,
        slope: float = 1,
        offset: float = 0,
        out: Floats | None = None,
    ) -> Projection:
        """Reduce a (time, voxel) block, whose true values are `slope`·series + `offset`.

        `out` is for the moments, and comes from `room`.
        """
        # Taking off one volume keeps single precision accurate, and makes a constant voxel 0.
        origin = series[self.kept.argmax()].astype(np.result_type(series.dtype, np.float32))
        y = np.subtract(series, origin, out=np.empty(series.shape, np.float32))
        y[~self.kept] = 0
        moments = np.matmul(self._projector, y, out=out)
        fitted, mean = moments[: self.rank], moments[self.rank]
        total = _dot(y, y)
        total[(total == 0) | (total == np.inf)] = np.nan
        if self.noise == "ols":
            explained, lagged = _dot(fitted, fitted), 0 * total
        else:
            explained, lagged = self._terms.T @ np.square(fitted)
            lagged = lagged / 2 + _dot(y[1:], y[:-1]) - _dot(fitted, moments[self.rank + 1 : -2])
        # Rounding must not make a perfect fit's sum of squares zero or negative.
        squares = np.maximum(total - explained, 1e-7 * total)
        lag1 = np.clip(lagged / squares, -1, 1)
        lag1[squares < 1e-5 * total] = 0  # Such residuals are mostly rounding.
        sd = np.sqrt(np.maximum(total / np.float32(self.kept.sum()) - mean**2, 0)) * abs(slope)
        level = ((origin + mean) * slope + offset + 0 * sd).astype(np.float32)
        return Projection(moments, squares, Survey(level, sd, lag1))

    @np.errstate(all="ignore")
    def pool(
        self,
        survey: Survey,
        *,
        scaling: Scaling = "auto",
        slope: float = 1,
        positions: NDArray[np.intp] | None = None,
    ) -> Pooled:
        """Settle each voxel's ρ and unit from the whole run's `survey`.

        Betas are in percent of the voxel's mean, which must be positive. "auto" leaves a run in
        its own units if it is already centred: if its means are no larger than its fluctuations.
        """
        mean, sd = survey.mean.astype(np.float64), survey.sd.astype(np.float64)
        centred = np.nansum(mean**2) < 4 * np.nansum(sd**2)
        percent = scaling == "percent" or (scaling == "auto" and not centred)
        factor = slope * (np.where(mean > 0, 100 / mean, np.nan) if percent else 1 + 0 * mean)
        ar1 = np.where(np.isnan(factor), np.nan, survey.lag1)
        if self.noise == "ar1":
            ar1 = pooled_ar1(ar1, self.basis, positions=positions)
        ratios = (mean / sd)[np.isfinite(factor)]
        tsnr = float(np.median(ratios)) if len(ratios) and not centred else None
        return Pooled(ar1, factor.astype(np.float32), bool(percent), tsnr)

    @np.errstate(all="ignore")
    def solve(self, block: Projection, ar1: Floats, factor: Floats, *, out: Floats) -> None:
        """Write a block's estimates and their errors into `out`, which is (2, row, voxel)."""
        fitted = block.moments[: self.rank]
        if self.noise == "ols":
            np.matmul(self._readout, fitted * factor, out=out[0])
            np.multiply(self._errors, np.sqrt(block.squares / self.dof) * abs(factor), out=out[1])
            return
        rho = np.nan_to_num(ar1)
        # The fit moves by −ρ·M⁻¹g, with g = QᵀSe + ρ·U·(the ends of e).
        gradient, ends = block.moments[self.rank + 1 : -2], block.moments[-2:]
        diagonal, inner, corner = self._inverse(rho)
        step = gradient * diagonal
        # All that involves U is worked out in its two dimensions, which saves passes over memory.
        pushed, reached = rho * ends, self._ends.T @ step
        both = reached + _apply(inner, pushed)
        extra = pushed + _apply(corner, both)
        explained = _dot(gradient, step) + _dot(pushed, reached) + _dot(extra, both)
        squares = block.squares * (1 + rho**2 - 2 * rho * block.survey.lag1)
        squares -= rho**2 * (_dot(ends, ends) + explained)
        np.matmul(self._ends, extra, out=step)
        step += gradient
        step *= diagonal
        step *= -rho
        step += fitted
        step *= factor
        np.matmul(self._readout, step, out=out[0])

        # Errors are smooth in ρ, so they are interpolated, as a product with each voxel's weights.
        sigma = np.sqrt(np.maximum(squares, 1e-3 * block.squares) / self.dof) * abs(factor)
        place = (rho - GRID[0]) / (GRID[1] - GRID[0])
        below = np.clip(place.astype(np.intp), 0, len(GRID) - 2)
        first, last, voxels = below.min(), below.max() + 2, np.arange(len(rho))
        weights = np.zeros((last - first, len(rho)), np.float32)
        weights[below - first, voxels] = sigma * (below + 1 - place)
        weights[below - first + 1, voxels] = sigma * (place - below)
        np.matmul(self._errors[:, first:last], weights, out=out[1])

    def _inverse(self, rho: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """M(ρ)⁻¹ = G + GU·C·UᵀG. Gives G's diagonal (rank, ρ), and UᵀGU and C (2, 2, ρ)."""
        diagonal = self._terms @ np.array([1 + rho**2, rho])
        np.divide(1, diagonal, out=diagonal)
        inner = (self._end_pairs @ diagonal).reshape(2, 2, -1)
        (a, b), (_, c) = rho**2 * inner
        corner = np.array([[1 - c, b], [b, 1 - a]]) * (rho**2 / ((1 - a) * (1 - c) - b * b))
        return diagonal, inner, corner

    def _unit_errors(self, readout: NDArray[np.float64]) -> NDArray[np.float64]:
        """(row, ρ): √(r·M(ρ)⁻¹·rᵀ) for each row r of `readout` and each ρ of `GRID`."""
        diagonal, _, corner = self._inverse(GRID)
        at_ends = (self._ends.T[:, None] * readout) @ diagonal
        variance = readout**2 @ diagonal + np.einsum("arv,abv,brv->rv", at_ends, corner, at_ends)
        return np.asarray(np.sqrt(variance))


def fit_glm(
    bold: NDArray[Any],
    design: Design,
    *,
    noise: Noise = "ar1",
    scaling: Scaling = "auto",
    weights: NDArray[np.float64] | None = None,
    positions: NDArray[np.intp] | None = None,
    threads: int | None = None,
) -> Fit:
    """Fit a (time, voxel) run: y = Xβ + ε, with ε white or AR(1).

    The rows of the result are the design's conditions, or those of `weights` (row, condition).
    `positions` (3, voxel) are grid indices, with which ρ is pooled locally. `threads`, by default
    one for each core, share the blocks of voxels and do not change the result.
    """
    spans = blocks(bold.shape[1], BLOCK)
    out = np.empty((2, design.conditions if weights is None else len(weights), bold.shape[1]), "f4")

    def project(block: int) -> Projection:
        return model.project(bold[:, spans[block]], out=room[block])

    def solve(block: int) -> None:
        span = spans[block]
        model.solve(projections[block], ar1[span], factor[span], out=out[:, :, span])

    with one_blas_thread():
        model = Model(design, noise=noise, weights=weights)
        room = model.room(spans)
        projections = list(threaded(project, range(len(spans)), threads=threads))
        survey = Survey.join([projection.survey for projection in projections])
        ar1, factor, *_ = model.pool(survey, scaling=scaling, positions=positions)
        list(threaded(solve, range(len(spans)), threads=threads))
    return Fit(out[0], out[1], ar1)


def _dot(left: Floats, right: Floats) -> Floats:
    """The dot product of each column with its partner."""
    return np.einsum("tv,tv->v", left, right)  # type: ignore[no-any-return]


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    """Each voxel's (2, 2) matrix times its (2,) vector."""
    return np.asarray(matrices[:, 0] * vectors[0] + matrices[:, 1] * vectors[1])
