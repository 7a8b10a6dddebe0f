"""The regions kind: how it is stored and shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlex.job import Output
from voxlex.kind import Kind
from voxlex.results import Results
from voxlex_jobs.regions.atlas import Atlas
from voxlex_jobs.regions.load import load_atlas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RegionsKind(Kind):
    """`atlas(x, y, z)` on its own grid: 0, or a position along `label` counted from 1.

    `member(region, label)` says which labels make up a region. The attribute `rest`, if there is
    one, names the region that also takes the voxels with no label.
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
        attrs=atlas.grid.attrs() | ({"rest": atlas.rest} if atlas.rest else {}),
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
