"""The regions kind: how it is stored, and what later steps ask of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.job import Output
from voxlex.kind import Kind
from voxlex.problems import InputError
from voxlex.results import Result, Results
from voxlex_jobs.inputs.grids import Grid, require_same_space
from voxlex_jobs.regions.atlas import Atlas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RegionsKind(Kind):
    """`atlas(x, y, z)` on its own grid: 0, or a position along `label` counted from 1.

    `member(region, label)` says which labels make up a region.
    """

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.regions.figure import draw_regions

        yield "The regions on axial slices of the atlas.", draw_regions(load_atlas(results[0]))


REGIONS = RegionsKind()


def regions_output(atlas: Atlas, *, methods: str = "") -> Output:
    member = np.array(list(atlas.regions.values()))
    counts = np.bincount(atlas.volume.reshape(-1), minlength=len(atlas.names) + 1)[1:]
    names = np.array(atlas.names, dtype=object)
    return Output(
        arrays={"atlas": (("x", "y", "z"), atlas.volume), "member": (("region", "label"), member)},
        coords={
            "region": list(atlas.regions),
            "label": np.array(atlas.values),
            "name": (("label",), atlas.names),
        },
        attrs=atlas.grid.attrs(),
        metrics={"regions": len(member), "labels": len(names)},
        tables={
            "regions": {
                "region": list(atlas.regions),
                "n_labels": member.sum(axis=1),
                "volume_ml": member @ counts * atlas.grid.voxel_volume / 1000,
                "labels": [", ".join(names[row]) for row in member],
            }
        },
        methods=methods,
    )


def region_facts(atlas: Atlas) -> dict[str, Any]:
    """What `check` returns: the regions' names, the space, and the labels' bounds in mm."""
    voxels = np.flatnonzero(atlas.volume)
    points = atlas.grid.world(voxels[:: len(voxels) // 50_000 + 1])
    bounds = [points.min(axis=0).tolist(), points.max(axis=0).tolist()]
    return {"regions": list(atlas.regions), "space": atlas.grid.space, "bounds": bounds}


def check_regions(result: Result, grid: Grid | None) -> list[str]:
    """For a later step's `check`: the regions' names, once the atlas is known to fit the data."""
    grid = grid or Grid.from_attrs({})
    require_same_space(result.facts["space"], grid.space, name="The atlas")
    edges = np.array(list(np.ndindex(2, 2, 2))) * grid.shape - 0.5
    corners = edges @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    low, high = result.facts["bounds"]
    if (corners.max(axis=0) < low).any() or (corners.min(axis=0) > high).any():
        raise InputError(
            "The atlas does not overlap the data. Check that both are in the same space, and that "
            "their headers give the right position.",
            topic="no overlap",
        )
    return list(result.facts["regions"])


def load_atlas(result: Result) -> Atlas:
    regions = dict(zip(result.read("region"), result.read("member"), strict=True))
    names, values = list(result.read("name")), result.read("label").tolist()
    return Atlas(Grid.from_attrs(result.attrs), result.read("atlas"), names, values, regions)


def region_masks(
    result: Result, grid: Grid | None, voxels: ArrayLike
) -> dict[str, NDArray[np.bool_]]:
    """For each region, which of a subject's `voxels` lie in it. See `Atlas.masks`."""
    return load_atlas(result).masks(grid or Grid.from_attrs({}), voxels)
