"""The patterns kind, and the one way that jobs store it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from voxlex.job import Output
from voxlex.kind import Exporter, Kind
from voxlex.problems import note
from voxlex.results import Results
from voxlex.store import Array
from voxlex_jobs.inputs.grids import UNKNOWN, Grid
from voxlex_jobs.patterns.arrays import Mask, mostly_measured, usable
from voxlex_jobs.patterns.join import join_spellings

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class PatternsKind(Kind):
    """`response(subject, run, stimulus, voxel)`, NaN where it is missing.

    `measured(subject, run, stimulus)` says which stimuli a run has, and `usable` which voxels are
    finite and vary over them. Later steps take the voxels that are usable in every run.
    """

    quality = ("usable_voxels", "tsnr", "mean_fd_mm", "censored_volumes")

    def open(self, results: Results) -> "xr.Dataset":
        dataset = join_spellings(results.dataset(), results)
        if results[0].job != "glm":
            return dataset
        from voxlex_jobs.glm.contrasts import with_maps

        return with_maps(dataset, results)

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        sizes = pd.DataFrame([{**result.labels, **result.metrics} for result in results])
        return {"patterns": sizes, **results.tables()}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        if results[0].job == "glm":
            from voxlex_jobs.glm.figures import figures

            yield from figures(results)

    def subject_figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        if results[0].job == "glm":
            from voxlex_jobs.glm.figures import subject_figures

            yield from subject_figures(results)

    def exports(self) -> Mapping[str, Exporter]:
        from voxlex_jobs.maps.nifti import export_nifti

        return dict.fromkeys((".nii", ".nii.gz"), export_nifti)


PATTERNS = PatternsKind()


def pattern_facts(
    *,
    stimuli: Sequence[str],
    runs: Sequence[str] | None = None,
    grid: Grid | None = None,
    voxels: int | None = None,
) -> dict[str, Any]:
    """What `check` returns for a unit of patterns. Give `runs` only if the unit holds several.

    `voxels` is their number, or an upper bound, for forecasts of cost.
    """
    if voxels is None:
        voxels = grid.size if grid else 0
    return {
        "stimuli": list(stimuli),
        "runs": None if runs is None else list(runs),
        "grid": grid.attrs() if grid else None,
        "voxels": voxels,
    }


def voxel_coords(voxels: ArrayLike, grid: Grid | None) -> dict[str, Any]:
    """The coordinates of a voxel axis: flat indices with i, j and k, or a table's column names."""
    if grid is None:
        return {"voxel": voxels}
    along = {name: (("voxel",), index) for name, index in grid.coords(voxels).items()}
    return {"voxel": np.asarray(voxels, dtype=np.int64), **along}


def voxel_attrs(grid: Grid | None) -> dict[str, Any]:
    return grid.attrs() if grid else {"space": UNKNOWN}


def patterns_output(
    response: ArrayLike | Array,
    *,
    stimuli: Sequence[str],
    voxels: ArrayLike,
    grid: Grid | None = None,
    runs: Sequence[str] | None = None,
    checked: tuple[Mask, Mask] | None = None,
    extra: Mapping[str, Any] | None = None,
    coords: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    methods: str = "",
) -> Output:
    """One run's `response` (stimulus, voxel), or with `runs` a subject's (run, stimulus, voxel).

    `voxels` are flat indices into `grid`, or without one the names of a table's columns. `extra`
    holds further arrays. It and the remaining arguments are as for `Output`. A response that was
    streamed into a `Unit.array` comes with `checked`: its `arrays.measured` and `arrays.usable`.
    """
    rows = ("stimulus",) if runs is None else ("run", "stimulus")
    stored: Any = response
    if checked is None:
        with np.errstate(over="ignore"):
            values = np.asarray(response, dtype=np.float32)
        present = mostly_measured(values)
        by_run = values[None] if runs is None else values
        checked = present, usable(by_run, present=np.atleast_2d(present))
        stored = (*rows, "voxel"), values
    present, good = checked
    if not good.all():
        note(
            "unusable voxels",
            f"{np.count_nonzero(~good):,} of {len(good):,} voxels are constant or not finite. "
            "Later steps leave them out.",
        )
    return Output(
        arrays={
            "response": stored,
            "measured": (rows, present),
            "usable": (("voxel",), good),
            **(extra or {}),
        },
        coords={
            **({} if runs is None else {"run": list(runs)}),
            "stimulus": list(stimuli),
            **voxel_coords(voxels, grid),
            **(coords or {}),
        },
        attrs={**voxel_attrs(grid), **(attrs or {})},
        metrics={
            "stimuli": int(np.atleast_2d(present).any(axis=0).sum()),
            "voxels": len(good),
            "usable_voxels": int(good.sum()),
            **(metrics or {}),
        },
        tables=tables or {},
        methods=methods,
    )
