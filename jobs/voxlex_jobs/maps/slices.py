"""Values and selected voxels on slices through the mask.

Slices are axial, with the front at the top and the left on the left, however the image was
stored. Voxels are never resampled, so an oblique image is cut along its nearest planes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from nibabel.orientations import io_orientation
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.inputs.grids import Grid

_WIDTH, _MOST_SLICES = 7.2, 7
_MASK = ListedColormap(["0.87"])
#: For values painted over the grey mask: neither half passes through grey or white.
_WARM = colormaps["YlOrRd"](np.linspace(0.25, 1, 128))
_COOL = colormaps["GnBu"](np.linspace(1, 0.4, 128))


def value_slices(
    values: ArrayLike | Mapping[str, ArrayLike],
    voxels: ArrayLike,
    grid: Grid,
    *,
    label: str = "",
    shown: ArrayLike | Mapping[str, ArrayLike] | None = None,
    title: str = "",
) -> Figure:
    """A row of slices for each map, on one colour scale named `label`.

    `values` is (voxel,), or several of those by name, at the flat indices `voxels` of `grid`.
    `shown`, in the same form, marks the voxels to paint. The others, and NaN, are grey.
    """
    names, maps = _rows(values)
    maps = np.where(np.isfinite(maps), maps, np.nan)
    if shown is not None:
        maps = np.where(_rows(shown)[1], maps, np.nan)
    scale = _scale(maps[~np.isnan(maps)], thresholded=shown is not None)
    slicer = _Slicer(voxels, grid)
    figure, panels = slicer.draw(names, np.nan_to_num(np.abs(maps)), title)
    for axes, row, cut in panels:
        slicer.paint(axes, maps[row], cut, cmap=scale.cmap, norm=scale.norm)
    if not np.isnan(maps).all():
        low, high = scale.get_clim()
        above, below = (maps > high).any(), (maps < low).any()
        bar = figure.colorbar(
            scale,
            ax=figure.axes,
            extend=("neither", "max", "min", "both")[int(above) + 2 * int(below)],
            shrink=min(0.85, 1.5 / figure.get_figheight()),
            aspect=14,
            pad=0.015,
        )
        bar.set_label(label, fontsize=9, parse_math=False)
        bar.ax.tick_params(labelsize=8)
    return figure


def selection_slices(selected: Mapping[str, ArrayLike], voxels: ArrayLike, grid: Grid) -> Figure:
    """One row of slices with a colour for each named set of voxels, (voxel,) of bool.

    Where sets overlap, the first is drawn.
    """
    names, sets = _rows(selected)
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    owner = np.where(sets.any(axis=0), sets.argmax(axis=0) % palette.N, np.nan)
    slicer = _Slicer(voxels, grid)
    figure, panels = slicer.draw([""], np.asarray(sets.any(axis=0), float)[None], "")
    for axes, _, cut in panels:
        slicer.paint(axes, owner, cut, cmap=palette, norm=Normalize(-0.5, palette.N - 0.5))
    if len(names) <= palette.N:
        legend = figure.legend(
            [Patch(color=palette(n)) for n in range(len(names))],
            [f"{name} ({int(count):,})" for name, count in zip(names, sets.sum(1), strict=True)],
            loc="outside lower center",
            ncols=min(len(names), 5),
            frameon=False,
            fontsize=8,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.18 * -(-len(names) // 5))
    return figure


def _rows(maps: ArrayLike | Mapping[str, ArrayLike]) -> tuple[list[str], NDArray[np.float64]]:
    named = maps if isinstance(maps, Mapping) else {"": maps}
    return list(named), np.array([np.asarray(row, np.float64) for row in named.values()])


def _scale(painted: NDArray[np.float64], *, thresholded: bool) -> ScalarMappable:
    """A scale that is symmetric about 0 if both signs occur, and that outliers do not flatten."""
    if not painted.size:
        return ScalarMappable(Normalize(0, 1))
    low, high = np.quantile(painted, (0, 1) if thresholded else (0.0005, 0.9995))
    if low < 0 < high:
        colours = ListedColormap(np.vstack([_COOL, _WARM])) if thresholded else colormaps["RdBu_r"]
        return ScalarMappable(Normalize(-max(-low, high), max(-low, high)), colours)
    if low == high:
        low, high = (min(low, 0), max(high, 0)) if high else (0, 1)
    one_sign = ListedColormap(_WARM if high > 0 else _COOL)
    return ScalarMappable(Normalize(low, high), one_sign if thresholded else colormaps["viridis"])


class _Slicer:
    """The box around a mask, with its axes running to the right, the front and the top."""

    def __init__(self, voxels: ArrayLike, grid: Grid) -> None:
        affine = grid.affine
        ijk = grid.indices(voxels)
        world_axis, direction = io_orientation(affine).astype(int).T
        stored = np.argsort(world_axis)
        places = (ijk * direction)[:, stored]
        places -= places.min(axis=0)
        shape, millimetres = places.max(axis=0) + 1, np.linalg.norm(affine[:3, stored], axis=0)
        # A slab of coronal or sagittal slices would show as stripes if it were cut axially.
        extent = shape * millimetres
        self.normal = int(extent.argmin()) if extent.min() < extent[2] / 3 else 2
        across, up = (axis for axis in range(3) if axis != self.normal)
        self.cut, self.x, self.y = places[:, self.normal], places[:, across], places[:, up]
        self.shape, self.extent = (shape[up], shape[across]), (extent[across], extent[up])
        self.position = ijk @ affine[self.normal, :3] + affine[self.normal, 3]

    def choose(self, interest: NDArray[np.float64]) -> list[int]:
        """From each of a few bands, the slice where `interest` (voxel,) peaks, or the middle."""
        area = np.bincount(self.cut)
        score = np.bincount(self.cut, (interest / (interest.max() or 1)) ** 4)
        worth = np.flatnonzero((area >= area.max() / 5) | (score > score.max() / 2))
        # A slice on the flank of another band's peak would show that peak a second time.
        score[(score < np.append(score[1:], 0)) | (score < np.append(0, score[:-1]))] = 0
        bands = np.array_split(worth, min(_MOST_SLICES, len(worth)))
        return [b[score[b].argmax() if score[b].any() else len(b) // 2] for b in bands]

    def draw(
        self, names: list[str], interest: NDArray[np.float64], title: str
    ) -> tuple[Figure, Iterator[tuple[Axes, int, int]]]:
        """A figure of grey slices, and each panel with its map's number and its slice."""
        cuts = self.choose(interest.max(axis=0))
        # Maps of a single slice stand side by side.
        columns = len(cuts) if len(cuts) > 1 else min(len(names), 4)
        rows = -(-len(names) * len(cuts) // columns)
        ratio = self.extent[1] / self.extent[0]
        width = min((_WIDTH - 0.8) / columns, 2.6, 2.6 / ratio)
        height = rows * (width * ratio + 0.22 * any(names)) + 0.3 + 0.3 * bool(title)
        figure = Figure((max(width * columns + 0.8, 3.4), max(height, 1.4)), layout="constrained")
        if title:
            figure.suptitle(title, fontsize=10, parse_math=False)
        panels = []
        for number in range(len(names) * len(cuts)):
            row, column = divmod(number, len(cuts))
            axes = figure.add_subplot(rows, columns, number + 1, frame_on=False)
            axes.set(xticks=[], yticks=[])
            self.paint(axes, np.zeros(len(self.cut)), cuts[column], cmap=_MASK)
            if column == 0 and names[row]:
                axes.set_title(names[row], loc="left", fontsize=9, parse_math=False, pad=3)
            if number == 0:
                for x, side in enumerate("PA" if self.normal == 0 else "LR"):
                    place: dict[str, Any] = {
                        "transform": axes.transAxes,
                        "ha": ("left", "right")[x],
                        "va": "top",
                    }
                    axes.text(x, 1, side, fontsize=7, color="0.3", **place)
            if number >= len(names) * len(cuts) - columns:
                at = round(self.position[self.cut == cuts[column]].mean())
                axes.set_xlabel(f"{'xyz'[self.normal]} = {at}".replace("-", "−"), fontsize=8)
            panels.append((axes, row, cuts[column]))
        return figure, iter(panels)

    def paint(self, axes: Axes, values: NDArray[np.float64], cut: int, **colours: Any) -> None:
        inside, plane = self.cut == cut, np.full(self.shape, np.nan)
        plane[self.y[inside], self.x[inside]] = values[inside]
        extent = (0, self.extent[0], 0, self.extent[1])
        axes.imshow(plane, origin="lower", extent=extent, interpolation="none", **colours)
