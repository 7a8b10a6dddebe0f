"""The `searchlight` job."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from voxlex.job import Cost, Facts, Output, Unit
from voxlex.problems import InputError, note
from voxlex.tasks import Tasks
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.maps.geometry import sphere_steps
from voxlex_jobs.patterns.arrays import Columns, Mask
from voxlex_jobs.patterns.load import Patterns
from voxlex_jobs.rdm.distances import holdout
from voxlex_jobs.rdm.options import Method, RdmOptions
from voxlex_jobs.rsa import similarity
from voxlex_jobs.rsa.models import Model, check_models, find_models, load_models, model_names
from voxlex_jobs.searchlight.blocks import Block, sphere_seconds, split
from voxlex_jobs.selection.access import (
    PatternsInput,
    SubjectFacts,
    SubjectJob,
    open_subject,
    subject_facts,
)
from voxlex_jobs.selection.rule import Chosen

if TYPE_CHECKING:
    from voxlex_jobs.searchlight.search import Search

MAX_SPHERE_VOXELS = 50_000
MAX_STIMULI = 5_000


class Searchlight(RdmOptions, SubjectJob):
    """Correlate the RDM of a sphere around every voxel with each model.

    Gives `rho(subject, model, voxel)`. Each sphere's value is what `rdm` and `rsa` would give for
    its voxels. Test the maps over subjects with `group`.
    """

    version = 1
    gives = "maps"
    citations = (
        "Kriegeskorte, N., Goebel, R. and Bandettini, P. (2006). Information-based functional "
        "brain mapping. PNAS 103, 3863–3868.",
    )

    patterns: PatternsInput
    """Patterns with voxel positions. With a selection, spheres hold only the selected voxels,
    which are chosen again in each fold when comparing across runs."""

    models: dict[str, Model] = Field(min_length=1)
    """Features, vectors, RDMs or ratings by name, compared on the stimuli that they all cover."""

    radius_mm: float = Field(8, gt=0, le=1000)
    """A sphere holds the mask's voxels whose centres are at most this far from its own."""

    min_voxels: int = Field(10, ge=1, le=MAX_SPHERE_VOXELS)
    """A sphere with fewer voxels than this is NaN."""

    method: similarity.Method = "spearman"
    """The correlation between RDMs, as in `rsa`."""

    partial: list[str] = Field([])
    """Models to remove from the brain's RDM and from each of the other models, which gives partial
    correlations. List them all to get what is unique to each."""

    def check(self, unit: Unit) -> Facts:
        facts = subject_facts(self.patterns)
        grid = facts.grid or Grid.from_attrs({})
        self._distance(facts)
        names = model_names(self.models)
        find_models(self.partial, names, "partial")
        stimuli = len(check_models(self.models, facts.stimuli))
        if stimuli > MAX_STIMULI:
            raise InputError(
                f"{facts.whose} has {stimuli:,} stimuli, and a searchlight takes at most "
                f"{MAX_STIMULI:,}. Give models that cover fewer.",
                topic="too many stimuli",
            )
        if (size := self._sphere_size(grid)) > MAX_SPHERE_VOXELS:
            raise InputError(
                f"A sphere of radius_mm = {self.radius_mm:g} holds about {size:,.0f} voxels, and "
                f"the limit is {MAX_SPHERE_VOXELS:,}. Use a smaller radius, or rdm for regions.",
                topic="sphere too large",
            )
        most = len(sphere_steps(grid.affine, self.radius_mm, grid.indices([0, grid.size - 1])))
        if most < self.min_voxels:
            note(
                "small spheres",
                f"A sphere of radius_mm = {self.radius_mm:g} holds at most {most} voxels, fewer "
                f"than min_voxels = {self.min_voxels}, so the maps are NaN. Use a larger radius; "
                "it is in mm, not in voxels.",
            )
        return {"grid": grid.attrs(), "models": names, "voxels": facts.voxels}

    def cost(self, unit: Unit) -> Cost:
        facts = subject_facts(self.patterns)
        runs, stimuli = len(facts.runs), len(facts.stimuli)
        size = self._sphere_size(Grid.from_attrs(unit.facts["grid"]))
        seconds = sphere_seconds(self._distance(facts), runs=runs, stimuli=stimuli, voxels=size)
        memory = max(1e8, 64 * runs * stimuli * size) + 100 * stimuli**2
        return Cost(facts.voxels * seconds, memory, 4 * facts.voxels * (len(self.models) + 1), 15)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        subject, grid = open_subject(self.patterns), Grid.from_attrs(unit.facts["grid"])
        patterns, distance = subject.patterns, self._distance(subject_facts(self.patterns))
        ijk = grid.indices(patterns.voxels)
        steps = sphere_steps(grid.affine, self.radius_mm, ijk)
        search = tasks.add(self._prepare, patterns, distance, steps)
        kept = None
        if subject.selection is not None:
            chosen = subject.add_choose(tasks, holdout(distance, len(patterns.runs)))
            kept = tasks.add(_kept, chosen, patterns.n_voxels)
        blocks = split(ijk, steps, distance, *patterns.present.shape)
        parts = [tasks.add(_search, search, patterns.take(b.columns), b, kept) for b in blocks]
        return tasks.add(self._output, patterns, search, unit.facts["models"], parts)

    def _distance(self, facts: SubjectFacts) -> Method:
        return self.settled(len(facts.runs), least_runs=facts.least_runs, whose=facts.whose)

    def _sphere_size(self, grid: Grid) -> float:
        return min(4 / 3 * math.pi * self.radius_mm**3 / grid.voxel_volume, grid.size)

    def _prepare(self, patterns: Patterns, distance: Method, steps: NDArray[np.intp]) -> "Search":
        from voxlex_jobs.searchlight.search import Search

        patterns.note_losses()
        rows = np.flatnonzero(patterns.present.any(axis=0))
        models = load_models(self.models, [patterns.stimuli[row] for row in rows])
        return Search(
            distance=distance,
            steps=steps,
            min_voxels=self.min_voxels,
            present=patterns.present,
            rows=rows[models.positions],
            models=models.distances,
            method=self.method,
            partial=find_models(self.partial, models.names, "partial"),
        )

    def _output(
        self,
        patterns: Patterns,
        search: "Search",
        names: list[str],
        parts: Sequence[tuple[Columns, NDArray[np.float32]]],
    ) -> Output:
        assert patterns.grid is not None
        rho = np.empty((len(names), patterns.n_voxels), np.float32)
        for columns, values in parts:
            rho[:, columns] = values
        known = ~np.isnan(rho)
        counts = known.sum(axis=1)
        if not counts.any():
            note("empty maps", "No sphere has enough voxels and pairs of stimuli. All are NaN.")
        peaks = np.where(known, rho, -2).argmax(axis=1)
        points = np.where(counts[:, None], patterns.grid.world(patterns.voxels[peaks]), np.nan)
        table: dict[str, Any] = {
            "model": names,
            "n_stimuli": [len(search.rows)] * len(names),
            "n_spheres": counts,
            "mean_rho": np.nansum(rho, axis=1, dtype=float) / np.where(counts, counts, np.nan),
            "peak_rho": rho[np.arange(len(names)), peaks].astype(float),
            **dict(zip("xyz", points.T.round(2), strict=True)),
        }
        removed = f", removing {', '.join(self.partial)} from the others" * bool(self.partial)
        return Output(
            arrays={"rho": (("model", "voxel"), patterns.spread(rho))},
            coords={"model": names, **patterns.coords()},
            attrs=patterns.attrs(),
            metrics={"spheres": int(counts.max()), "sphere_voxels": len(search.steps)},
            tables={"searchlight": table},
            methods=(
                f"An RDM was computed in a sphere of radius {self.radius_mm:g} mm around each "
                f"voxel, clipped to the mask and with at least {self.min_voxels} voxels "
                f"(Kriegeskorte et al., 2006). {search.distance.describe()} Each RDM was "
                f"correlated with each model by {similarity.NAMES[self.method]}{removed}."
            ),
        )


def _kept(chosen: Chosen, voxels: int) -> Mask:
    """(fold, column): the voxels that any region keeps."""
    kept = np.zeros((len(next(iter(chosen.values()))), voxels), bool)
    for folds in chosen.values():
        for row, columns in zip(kept, folds, strict=True):
            row[columns] = True
    return kept


def _search(
    search: "Search", patterns: Patterns, block: Block, kept: Mask | None
) -> tuple[Columns, NDArray[np.float32]]:
    assert patterns.grid is not None
    own = None if kept is None else kept.take(block.columns, axis=1)
    rho = search.rho(patterns.read(), patterns.grid.indices(patterns.voxels), block.centres, own)
    return block.columns[block.centres], rho
