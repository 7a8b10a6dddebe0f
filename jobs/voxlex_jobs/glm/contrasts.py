"""Contrasts combined over a subject's runs, as effect and t maps."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex.results import Results
from voxlex_jobs.inputs.grids import Grid

if TYPE_CHECKING:
    import xarray as xr


class Combined(NamedTuple):
    """`effect`, `t` and its degrees of freedom, each shaped like one run's effect."""

    effect: NDArray[np.float32]
    t: NDArray[np.float32]
    dof: NDArray[np.float32]


class SubjectMaps(NamedTuple):
    """One subject's maps. `effect`, `t` and `dof` are (contrast, voxel)."""

    contrasts: list[str]
    effect: NDArray[np.float32]
    t: NDArray[np.float32]
    dof: NDArray[np.float32]
    voxel: NDArray[np.int64]


def fixed_effects(runs: Iterable[tuple[NDArray[Any], NDArray[Any], int]]) -> Combined:
    """Combine each run's (effect, variance, degrees of freedom) with equal weights.

    Over the n runs that estimate a value, effect = Σe / n and t = Σe / √Σv, and degrees of freedom
    add. This is what nilearn's `compute_contrast` and SPM do. With no such run all are NaN.
    """
    sums: Any = 0.0
    for effect, variance, dof in runs:
        known = np.isfinite(effect) & np.isfinite(variance)
        sums = sums + np.where(known, [effect, variance, known, dof * known], 0.0)
    effects, variances, count, dofs = np.where(sums[2] > 0, sums, np.nan)
    return Combined(*np.array([effects / count, effects / np.sqrt(variances), dofs], np.float32))


def subject_maps(results: Results) -> SubjectMaps:
    """The contrasts of one subject's `glm` results, over all its runs."""
    first = results[0]
    if "run_effect" not in first:
        raise InputError(
            f"Step {results.step!r} has no contrasts. Name some in a glm step, as in "
            '`contrasts = { faces = "face - house" }`.',
            topic="contrast",
        )
    voxel, grid = first.read("voxel"), Grid.from_attrs(first.attrs)
    for other in results:
        if not (grid.same_as(Grid.from_attrs(other.attrs)) and other.sizes["voxel"] == len(voxel)):
            raise InputError(
                f"Runs {first.labels['run']} and {other.labels['run']} of subject "
                f"{first.labels['subject']} lie on different grids, so their contrasts cannot be "
                "combined. Read images that share a space, such as T1w or MNI.",
                topic="different grids",
            )
    combined = fixed_effects(
        (run.read("run_effect"), run.read("run_variance"), run.metrics["dof"]) for run in results
    )
    return SubjectMaps(first.read("contrast").tolist(), *combined, voxel)


def with_maps(dataset: "xr.Dataset", results: Results) -> "xr.Dataset":
    """Add lazy `effect` and `t` (subject, contrast, voxel) to an opened `glm` step."""
    import dask.array as da
    import pandas as pd
    from dask.delayed import delayed

    if "run_effect" not in dataset:
        return dataset
    contrasts, voxels = dataset.indexes["contrast"], dataset.indexes["voxel"]

    def spread(own: Results) -> NDArray[np.float32]:
        maps = subject_maps(own)
        full = np.full((2, len(contrasts), len(voxels)), np.nan, np.float32)
        rows = contrasts.get_indexer(pd.Index(maps.contrasts))
        full[:, rows[:, None], voxels.get_indexer(pd.Index(maps.voxel))] = maps.effect, maps.t
        return full

    subjects = {own.labels["subject"]: own for own in results.by("subject")}
    shape = (2, len(contrasts), len(voxels))
    lazy = [
        da.from_delayed(delayed(spread)(subjects[name]), shape, np.float32)
        for name in dataset.indexes["subject"]
    ]
    effect, t = da.stack(lazy, axis=1)
    dims = ("subject", "contrast", "voxel")
    return dataset.assign(effect=(dims, effect), t=(dims, t))
