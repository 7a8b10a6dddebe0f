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

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.blas import one_blas_thread
from voxlex.scratch import scratch
from voxlex.store import blocks
from voxlex_jobs.glm.autocorrelation import GRID, neighbour_sum, pooled_ar1
from voxlex_jobs.glm.design import Design
from voxlex_jobs.glm.kernels import TILE, Floats, interpolate, project_tiles, solve_tiles
from voxlex_jobs.kernels.threads import threaded

Noise = Literal["ar1", "ols"]
Scaling = Literal["auto", "percent", "none"]

#: The voxels that a thread takes at a time.
BLOCK = 12 * TILE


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

    #: (tile, row, voxel). Rows: Qᵀy, the mean of y, and for AR(1) QᵀSe and the two ends of e.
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
        if noise == "ar1":
            eigenvalues, rotation = np.linalg.eigh(basis.T @ neighbour_sum(basis))
            basis, readout = basis @ rotation, readout @ rotation
            residual_ends = -basis[[0, -1]] @ basis.T
            residual_ends[[0, 1], [0, -1]] += 1
            rows = [basis.T, mean, (neighbour_sum(basis) - basis * eigenvalues).T, residual_ends]
        else:
            eigenvalues, rows = np.zeros(basis.shape[1]), [basis.T, mean]
        errors = _unit_errors(readout, eigenvalues, basis[[0, -1]])
        self.basis = basis
        self._projector, self._readout, self._errors, self._eigenvalues, self._ends = (
            np.ascontiguousarray(values, np.float32)
            for values in (np.vstack(rows), readout, errors.T, eigenvalues, basis[[0, -1]].T)
        )

    @contextmanager
    def room(self, spans: Sequence[slice]) -> Iterator[list[Floats]]:
        """Space for the moments of blocks, which lasts while they are projected and solved."""
        ends = np.cumsum([-(-(span.stop - span.start) // TILE) for span in spans])
        with scratch((int(ends[-1]), len(self._projector), TILE), np.float32) as tiles:
            yield np.split(tiles, ends[:-1])

    @np.errstate(all="ignore")
    def project(
        self, series: NDArray[Any], span: slice, *, out: Floats, slope: float = 1, offset: float = 0
    ) -> Projection:
        """Reduce a span of (time, voxel) `series`, whose true values are `slope`·series + `offset`.

        `out` is for the moments, and comes from `room`.
        """
        # Taking off one volume keeps single precision accurate, and makes a constant voxel 0.
        origin = series[self.kept.argmax(), span].astype(
            "f4" if np.can_cast(series.dtype, "f4") else "f8"
        )
        start = span.start
        # Only the usual types are compiled for.
        if not (series.flags.c_contiguous and series.dtype in (np.int16, np.float32, np.float64)):
            series, start = np.ascontiguousarray(series[:, span], origin.dtype), 0
        sums = np.empty((4, len(origin)), np.float32)
        project_tiles(
            series, start, origin, self.kept, self._projector, self._eigenvalues, out, sums
        )
        total, explained, mean, lagged = sums
        total[(total == 0) | (total == np.inf)] = np.nan
        # Rounding must not make a perfect fit's sum of squares zero or negative.
        squares = np.maximum(total - explained, 1e-7 * total)
        lag1 = np.clip(lagged / squares, -1, 1) if self.noise == "ar1" else 0 * total
        lag1[squares < 1e-5 * total] = 0  # Such residuals are mostly rounding.
        sd = np.sqrt(np.maximum(total / np.float32(self.kept.sum()) - mean**2, 0)) * abs(slope)
        level = ((origin + mean) * slope + offset + 0 * sd).astype(np.float32)
        return Projection(out, squares, Survey(level, sd.astype(np.float32), lag1))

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
    def solve(
        self, block: Projection, ar1: Floats, factor: Floats, *, out: Floats, start: int = 0
    ) -> None:
        """Write a block's estimates and errors into `out` (2, row, voxel), from `start` on."""
        rho = np.nan_to_num(ar1)
        gain = np.zeros((len(block.moments), TILE), np.float32)
        terms = self._eigenvalues, self._ends, self._readout
        solve_tiles(block.moments, rho, factor, *terms, start, out[0], gain)
        squares = block.squares * (1 + rho**2 - 2 * rho * block.survey.lag1)
        squares -= rho**2 * gain.ravel()[: len(rho)]
        sigma = np.sqrt(np.maximum(squares, 1e-3 * block.squares) / self.dof) * abs(factor)
        # Errors are smooth in ρ, so they are read off a table.
        place = ((rho - GRID[0]) / (GRID[1] - GRID[0])).astype(np.float32)
        interpolate(self._errors, place, sigma, start, out[1])


def _unit_errors(
    readout: NDArray[np.float64], eigenvalues: NDArray[np.float64], ends: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(row, ρ): √(r·M(ρ)⁻¹·rᵀ) for each row r of `readout` and each ρ of `GRID`. `ends` is Uᵀ."""
    diagonal = 1 / (1 + GRID**2 - np.outer(eigenvalues, GRID))
    inner = np.moveaxis((ends[:, None] * ends) @ diagonal * GRID**2, 2, 0)
    corner = np.linalg.inv(np.eye(2) - inner)
    at_ends = (ends[:, None] * readout) @ diagonal * GRID
    variance = readout**2 @ diagonal + np.einsum("arv,vab,brv->rv", at_ends, corner, at_ends)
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
    if bold.ndim != 2 or len(bold) != len(design.kept):
        raise ValueError(f"bold must be ({len(design.kept)} volumes, voxels), not {bold.shape}.")
    spans = blocks(bold.shape[1], BLOCK)
    out = np.empty((2, design.conditions if weights is None else len(weights), bold.shape[1]), "f4")

    def project(block: int) -> Projection:
        return model.project(bold, spans[block], out=room[block])

    def solve(block: int) -> None:
        span = spans[block]
        model.solve(projections[block], ar1[span], factor[span], out=out, start=span.start)

    with one_blas_thread():
        model = Model(design, noise=noise, weights=weights)
        with model.room(spans) as room:
            projections = list(threaded(project, range(len(spans)), threads=threads))
            survey = Survey.join([projection.survey for projection in projections])
            ar1, factor, *_ = model.pool(survey, scaling=scaling, positions=positions)
            list(threaded(solve, range(len(spans)), threads=threads))
    return Fit(out[0], out[1], ar1)
