"""An atlas: a label image, its names, and regions made of them."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import Faults, InputError, note, some
from voxlex_jobs.inputs.grids import Grid, match_volume, require_same_space
from voxlex_jobs.inputs.labels import repeated
from voxlex_jobs.inputs.nifti import open_image
from voxlex_jobs.inputs.numbers import is_text
from voxlex_jobs.inputs.tables import Table, read_table
from voxlex_jobs.regions.presets import OTHER, Regions, group_labels

MAX_LABELS = 10_000
#: A region with fewer voxels in a subject's data is reported.
FEW_VOXELS = 10

_VALUE_COLUMNS = ("index", "value", "id", "label_id", "roi_id", "number", "no", "code", "label")
_NAME_COLUMNS = ("name", "label_name", "roi_name", "region", "label", "roi", "structure")


@dataclass(frozen=True, eq=False)
class Atlas:
    """`volume` lies on `grid` and holds 0 for no label, or n + 1 for the label `names[n]`.

    `values[n]` is that label's value in the original image, and `regions[name][n]` says whether
    it belongs to a region. Voxels with no label belong to the region `rest`, if there is one.
    """

    grid: Grid
    volume: NDArray[np.uint16]
    names: list[str]
    values: list[int]
    regions: dict[str, NDArray[np.bool_]]
    rest: str | None = None

    def masks(self, grid: Grid, voxels: ArrayLike) -> dict[str, NDArray[np.bool_]]:
        """For each region, which of the `voxels` of a subject's `grid` lie in it.

        Refuses data in another space or in another place, and notes empty and small regions.
        """
        require_same_space(self.grid.space, grid.space, name="The atlas")
        labels = match_volume(self.volume, self.grid, grid, voxels, name="The atlas")
        masks = {
            name: np.append(name == self.rest, member)[labels]
            for name, member in self.regions.items()
        }
        sizes = {name: int(mask.sum()) for name, mask in masks.items()}
        if empty := [name for name, size in sizes.items() if not size]:
            note("empty region", f"No voxel of the data lies in {some(empty, 30)}.")
        if small := [f"{name} ({size})" for name, size in sizes.items() if 0 < size < FEW_VOXELS]:
            note("small region", f"Fewer than {FEW_VOXELS} voxels lie in {some(small, 30)}.")
        return masks

    def names_at(self, points: ArrayLike) -> list[str | None]:
        """The label's name at each of (n, 3) points in mm, or None where there is none."""
        found = self.grid.locate(np.reshape(points, (-1, 3)))
        labels = np.where(found >= 0, self.volume.reshape(-1)[found], 0)
        return [self.names[label - 1] if label else None for label in labels]


def read_atlas(
    image: Path, labels: Path | None = None, *, space: str = "MNI", regions: Regions = None
) -> Atlas:
    """Read a label image and the table that names its values. Unnamed, a label is its value."""
    faults = Faults()
    read = faults.attempt(_read_labelled, image, space)
    named = faults.attempt(read_label_names, labels) if labels else None
    faults.raise_any()
    assert read is not None
    grid, inside, labelled, present = read
    values = [int(value) for value in present]
    if named is None:
        named = {value: str(value) for value in values}
    unnamed = [value for value in values if value not in named]
    counted_from_zero = 0 in named and unnamed == [len(named)] == [max(named) + 1]
    if len(unnamed) > len(values) / 2 or counted_from_zero:
        raise InputError(
            f"{labels} does not name the values {some(unnamed)} of {image}. Its `index` must be "
            "the value in the image, not a row number. Check that the two belong together.",
            topic="atlas",
        )
    if unnamed:
        note("atlas", f"{labels} has no name for {some(unnamed)}. They are named by their value.")
    if lost := [name for value, name in named.items() if value and value not in present]:
        note("empty region", f"{image} has no voxel of {some(lost, 30)}.")

    # Lost labels are kept, so that a region made of them is empty and not a misspelling.
    values = sorted({*values, *(named if regions else ())} - {0})
    names = [named.get(value, str(value)) for value in values]
    positions = np.zeros(grid.shape, dtype=np.uint16)
    positions[inside] = np.searchsorted(values, labelled) + 1
    members = group_labels(names, values, regions)
    rest = OTHER if regions == "lobes" else None
    return Atlas(grid, positions, names, values, members, rest)


def _read_labelled(
    image: Path, space: str
) -> tuple[Grid, NDArray[np.bool_], NDArray[Any], NDArray[Any]]:
    """The image's grid, which voxels have a label, their values, and the distinct values."""
    opened = open_image(image, space=space)
    volume = opened.volume()
    inside = (volume > 0.02) | (volume < -0.02)  # NaN is background too.
    labelled = _whole_numbers(image, volume[inside])
    present = np.unique(labelled)
    if not 0 < len(present) <= MAX_LABELS:
        raise InputError(
            f"{image} has {len(present):,} labels. Give a label image with 1 to {MAX_LABELS:,}.",
            topic="limit" if len(present) else "atlas",
        )
    return opened.grid, inside, labelled, present


def read_label_names(path: Path) -> dict[int, str]:
    """Value → name from a table with `index` and `name`, or from a list like MRIcron's."""
    table = read_table(path, optional_header=True, expect=(*_VALUE_COLUMNS, *_NAME_COLUMNS))
    value, name = _column(table, _VALUE_COLUMNS, True), _column(table, _NAME_COLUMNS, False)
    if table.delimiter != " " and not table.has_header and table.columns.index(value) == 2:
        name = table.columns[1]  # AAL's own list gives a short code, the name and the value.
    numbers = table.numbers(value)
    if len(table) > MAX_LABELS:
        raise InputError(f"{path} has more than {MAX_LABELS:,} labels. Shorten it.", topic="limit")
    for row, number in enumerate(numbers):
        if not (abs(number) < 2**53 and number.is_integer()):
            raise InputError(
                f"{table.place(row, value)}: a label's value must be a whole number. Correct it.",
                topic="atlas",
            )
    if twice := repeated(f"{number:.0f}" for number in numbers):
        raise InputError(
            f"{path} names the values {some(twice)} more than once. Keep one row for each.",
            topic="repeated label",
        )
    names = table.labels(name)
    if table.delimiter == " " and not table.has_header:  # The spaces in a name have split it.
        later = table.columns[table.columns.index(name) + 1 :]
        for row, cells in enumerate(zip(*map(table.cells, later), strict=True)):
            names[row] = " ".join([names[row], *takewhile(is_text, cells)])
    return dict(zip(map(int, numbers), names, strict=True))


def _column(table: Table, usual: tuple[str, ...], numeric: bool) -> str:
    named = [found for name in usual if (found := table.find(name))]
    if table.find(usual[0]):
        return named[0]
    for column in (*named, *table.columns):
        if table.is_numeric(column) == numeric:
            return column
    raise InputError(
        f"{table.path} needs the columns `index` (a label's value in the image) and `name`. "
        f"It has {some(table.columns)}.",
        topic="missing column",
    )


def _whole_numbers(path: Path, values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "f":
        return values
    whole: NDArray[Any] = np.rint(values)
    # An image scaled into 16 bits holds its labels to within a few thousandths.
    if not (np.abs(whole) < 2**53).all() or (np.abs(values - whole) > 0.02).any():
        raise InputError(
            f"{path} holds values that are not whole numbers, so it is not a label image. If it "
            "was resampled, do that again with nearest-neighbour interpolation, or give the "
            "original: any grid will do.",
            topic="atlas",
        )
    return whole
