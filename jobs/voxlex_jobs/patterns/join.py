"""Lining up several units' labels and voxels on shared axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex.results import Results
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.inputs.labels import common_spelling, fold, natural_sorted
from voxlex_jobs.patterns.arrays import Columns

if TYPE_CHECKING:
    import xarray as xr


def join_labels(lists: Sequence[Sequence[str]]) -> tuple[list[str], list[Columns]]:
    """Every label of any list, in natural order, and where each list's labels lie among them."""
    own = [tuple(labels) for labels in lists]
    distinct = dict.fromkeys(own)
    respelt = common_spelling(own) if len(distinct) > 1 else {}
    joined = natural_sorted({respelt.get(label, label) for some in distinct for label in some})
    position = {label: index for index, label in enumerate(joined)}
    places = {
        some: np.array([position[respelt.get(label, label)] for label in some], dtype=np.intp)
        for some in distinct
    }
    return joined, [places[labels] for labels in own]


def join_spellings(dataset: "xr.Dataset", results: Results) -> "xr.Dataset":
    """Merge the labels of stacked `results` that differ between units only in case or form."""
    for dim in ("stimulus", "other", "voxel"):
        if dim not in dataset.coords or dataset[dim].dtype.kind in "iu":
            continue
        labels = dataset[dim].values.tolist()
        if len(set(map(fold, labels))) == len(labels):
            continue
        changes = common_spelling(result.read(dim) for result in results)
        while changes:  # A round merges one other spelling of every label.
            olds = {new: old for old, new in changes.items()}
            changes = {old: new for old, new in changes.items() if olds[new] != old}
            whole, dataset = dataset, dataset.drop_sel({dim: list(olds.values())})
            kept = dataset[dim].values
            lost = whole.sel({dim: [olds.get(label, label) for label in kept]})
            lost = lost.assign_coords({dim: kept})
            for name, values in dataset.data_vars.items():
                if dim in values.dims:
                    known = values if values.dtype == bool else values.notnull()
                    dataset[name] = values.where(known, lost[name])
    return dataset


def common_grid(grids: Sequence[Grid | None], *, whose: str) -> Grid | None:
    """The first run's grid. The others may store its voxels flipped, transposed or cropped."""
    first = grids[0]
    for grid in grids[1:]:
        if not (grid is first if first is None or grid is None else first.same_lattice(grid)):
            raise InputError(
                f"{whose} has runs on different voxel grids or in different spaces, so their "
                "voxels cannot be compared. Resample the runs to one grid.",
                topic="runs on different grids",
            )
    return first


def join_voxels(
    voxels: Sequence[NDArray[Any]], grids: Sequence[Grid | None]
) -> tuple[NDArray[Any], list[Columns]]:
    """Every unit's voxels on one axis, and each unit's places on it: −1 outside the first grid."""
    target = grids[0]
    if target is None:
        names, places = join_labels([names.tolist() for names in voxels])
        return np.array(names, dtype=object), places
    flat = [
        own if grid is None or grid.same_as(target) else target.locate(grid.world(own))
        for own, grid in zip(voxels, grids, strict=True)
    ]
    inside = np.zeros(target.size + 1, dtype=bool)
    for own in flat:
        inside[own] = True
    # The spare last entry takes the voxels at −1, and keeps them there.
    place = np.append(np.cumsum(inside[:-1]) - 1, -1)
    return np.flatnonzero(inside[:-1]), [place[own] for own in flat]
