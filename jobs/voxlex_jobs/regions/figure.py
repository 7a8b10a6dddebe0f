"""A picture of an atlas's regions."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from voxlex_jobs.regions.atlas import Atlas


def draw_regions(atlas: Atlas) -> Figure:
    """Six axial slices in world coordinates, left on the left. Labels in no region are grey."""
    few = len(atlas.regions) <= 10
    palette = colormaps["tab10" if few else "tab20"]
    colours = np.array([(1, 1, 1, 1), *[(0.9, 0.9, 0.9, 1)] * len(atlas.names)], dtype=float)
    for n, member in reversed(list(enumerate(atlas.regions.values()))):
        colours[1:][member] = palette(n % palette.N)
    voxels = np.flatnonzero(atlas.volume)
    points = atlas.grid.world(voxels[:: len(voxels) // 50_000 + 1])
    low, high = points.min(axis=0), points.max(axis=0)
    x, y = np.meshgrid(*(np.linspace(low[n] - 4, high[n] + 4, 300) for n in (0, 1)))

    figure = Figure(figsize=(7.5, 2), layout="constrained")
    heights = np.linspace(low[2], high[2], 10)[2:-2]
    for axes, z in zip(figure.subplots(1, len(heights)), heights, strict=True):
        found = atlas.grid.locate(np.column_stack([x.ravel(), y.ravel(), np.full(x.size, z)]))
        labels = np.where(found >= 0, atlas.volume.reshape(-1)[found], 0).reshape(x.shape)
        axes.imshow(colours[labels], origin="lower", extent=(x.min(), x.max(), y.min(), y.max()))
        axes.set_title(f"z = {z:.0f}".replace("-", "−"), fontsize=8, loc="center")
        axes.set_axis_off()
    figure.axes[0].text(0, 0.9, "L", transform=figure.axes[0].transAxes, fontsize=8)
    if few:
        patches = [Patch(color=palette(n)) for n in range(len(atlas.regions))]
        figure.legend(patches, atlas.regions, loc="outside lower center", ncols=5, frameon=False)
    return figure
