"""What later steps ask of a regions result."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError
from voxlex.results import Result, Results
from voxlex_jobs.inputs.grids import Grid, require_same_space
from voxlex_jobs.regions.atlas import Atlas


def check_regions(regions: Results, grid: Grid | None) -> list[str]:
    """For a later step's `check`: the regions' names, once the atlas is known to fit the data."""
    result, grid = regions.one(), grid or Grid.from_attrs({})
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
    grid, rest = Grid.from_attrs(result.attrs), result.attrs.get("rest")
    return Atlas(grid, result.read("atlas"), names, values, regions, rest)


def region_masks(
    regions: Results, grid: Grid | None, voxels: ArrayLike
) -> dict[str, NDArray[np.bool_]]:
    """For each region, which of a subject's `voxels` lie in it. See `Atlas.masks`."""
    return load_atlas(regions.one()).masks(grid or Grid.from_attrs({}), voxels)


def names_at(result: Result, points: ArrayLike) -> list[str | None]:
    """The atlas's own label, such as Fusiform_R, at each of (n, 3) points in mm."""
    return load_atlas(result).names_at(points)
