"""Searchlight RSA (Kriegeskorte, Goebel and Bandettini 2006) on arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.blas import one_blas_thread
from voxlex_jobs.kernels.threads import threaded
from voxlex_jobs.maps.geometry import Neighbourhood, sphere_steps
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask, measured, usable
from voxlex_jobs.rdm.folds import Runs, Standardize
from voxlex_jobs.rdm.metrics import Metric
from voxlex_jobs.rdm.options import Method, Noise, RdmOptions
from voxlex_jobs.rsa import similarity
from voxlex_jobs.searchlight.blocks import Block, batches, split
from voxlex_jobs.searchlight.kernels import project
from voxlex_jobs.searchlight.spheres import measure
from voxlex_jobs.stats.ranks import rank_scratch


@dataclass(frozen=True)
class Search:
    """All that a subject's blocks have in common."""

    distance: Method
    #: (step, 3): from a centre to the voxels of its sphere.
    steps: NDArray[np.intp]
    min_voxels: int
    #: (run, stimulus): whether the run has the stimulus.
    present: Mask
    #: The stimuli that the models cover, and the models' distances between them (model, pair).
    rows: Columns
    models: NDArray[np.float64]
    method: similarity.Method
    partial: Sequence[int]

    def rho(
        self, response: Floats, ijk: NDArray[np.intp], centres: Columns, kept: Mask | None = None
    ) -> NDArray[np.float32]:
        """(model, centre), from `response` (run, stimulus, column) at `ijk` (column, 3).

        `kept` (fold, column) are the voxels that a selection leaves to each fold.
        """
        runs, stimuli = self.present.shape
        if kept is None:
            kept = np.ones((runs if self.distance.runs == "cross" else 1, len(ijk)), bool)
        pairs, models = self._comparable()
        rho = np.full((len(centres), len(models)), np.nan)
        if (size := pairs.shape[1]) < 3:
            return rho.T.astype(np.float32)
        near = Neighbourhood(ijk, self.steps)
        distances = measure(
            response, self.distance, rows=self.rows, pairs=pairs, kept=kept, least=self.min_voxels
        )
        units = similarity.unit_vectors(models, method=self.method)
        products = np.full((len(rho), len(models) + 1), np.nan)
        wanted = np.flatnonzero(kept[:, centres].any(axis=0))
        for batch in batches(wanted, ijk[centres], self.distance, stimuli, len(self.steps)):
            rdms = distances(near.table(centres[batch]))
            out = np.empty((len(batch), len(models) + 1))
            scratch = np.empty(size), *rank_scratch(size, rdms.dtype.type)
            project(rdms, self.method != "pearson", units, *scratch, out)
            products[batch] = out
            # A pattern that is flat in one sphere leaves gaps, and the models are ranked anew.
            if (gaps := np.isnan(out[:, -1])).any():
                rho[batch[gaps]] = similarity.compare(
                    rdms[gaps], models, method=self.method, partial=self.partial
                )
        whole = products[:, -1] > 0
        plain = products[whole, :-1] / similarity.norms(
            products[whole, -1:], size, method=self.method
        )
        rho[whole] = similarity.partial_correlation(plain, units @ units.T, self.partial)
        return np.asarray(np.clip(rho.T, -1, 1), np.float32)

    def _comparable(self) -> tuple[Columns, NDArray[np.float64]]:
        """The pairs (2, pair) that all the models have and the runs allow, and the models there."""
        first, second = np.triu_indices(len(self.rows), 1)
        has = self.present[:, self.rows]
        if self.distance.runs == "cross":
            others = has.sum(axis=0) - has > 0
        else:
            has = others = has.sum(axis=0, keepdims=True) > 0
        if self.distance.metric == "crossnobis":
            has = others = has & others
        possible = others.T @ has
        known = (possible | possible.T)[first, second] & ~np.isnan(self.models).any(axis=0)
        return np.array([first[known], second[known]]), self.models.compress(known, axis=1)


def searchlight(
    response: ArrayLike,
    ijk: ArrayLike,
    affine: ArrayLike,
    models: ArrayLike,
    *,
    radius_mm: float = 8,
    metric: Metric = "correlation",
    runs: Runs | None = None,
    standardize: Standardize | None = None,
    noise: Noise = "shrinkage",
    method: similarity.Method = "spearman",
    partial: Sequence[int] = (),
    min_voxels: int = 10,
    threads: int | None = None,
) -> NDArray[np.float32]:
    """The correlation of each sphere's RDM with each model: (model, voxel).

    `response` is (run, stimulus, voxel), with a row of NaN where a run lacks a stimulus. `ijk`
    (voxel, 3) holds grid indices, which `affine` takes to mm. `models` is (model, pair), in
    SciPy's condensed order. A sphere holds the voxels within `radius_mm` of its centre, and gives
    what `similarity.compare(to_pairs(rdm(those voxels)), models)` would with the same options.
    It is NaN with fewer than `min_voxels`. Constant and non-finite voxels are in no sphere.
    `threads` defaults to all cores, and does not change the result.
    """
    values, predictions = np.asarray(response), np.array(models, dtype=np.float64, ndmin=2)
    if values.ndim != 3 or np.shape(ijk) != (values.shape[2], 3):
        raise ValueError("response must be (run, stimulus, voxel), and ijk (voxel, 3)")
    if similarity.count_stimuli(predictions.shape[1]) != values.shape[1]:
        raise ValueError(f"models must hold the pairs of {values.shape[1]} stimuli")
    options = RdmOptions(metric=metric, runs=runs, standardize=standardize, noise=noise)
    rho = np.full((len(predictions), values.shape[2]), np.nan, np.float32)
    if not (good := np.flatnonzero(usable(values))).size:
        return rho
    places = np.asarray(ijk, dtype=np.intp)[good]
    search = Search(
        distance=options.settled(len(values)),
        steps=sphere_steps(affine, radius_mm, places),
        min_voxels=min_voxels,
        present=measured(values),
        rows=np.arange(values.shape[1]),
        models=predictions,
        method=method,
        partial=partial,
    )

    def fill(block: Block) -> None:
        columns = good[block.columns]
        rho[:, columns[block.centres]] = search.rho(
            values.take(columns, axis=2), places[block.columns], block.centres
        )

    with one_blas_thread():
        blocks = split(places, search.steps, search.distance, *search.present.shape)
        list(threaded(fill, blocks, threads=threads))
    return rho
