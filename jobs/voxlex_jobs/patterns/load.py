"""One subject's stored runs as a single (run, stimulus, voxel) array, read by blocks of voxels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex.results import Result, Results
from voxlex.store import VOXEL_CHUNK, Array
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask
from voxlex_jobs.patterns.join import common_grid, join_labels, join_voxels
from voxlex_jobs.patterns.kind import voxel_attrs, voxel_coords

#: The size of a block's float32 responses. Work on one takes up to ten times as much.
BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Part:
    """One stored unit, and where its values belong."""

    array: Array
    runs: slice
    rows: Columns
    """For each stored stimulus, its place among the subject's."""
    columns: Columns
    """For each of the subject's usable voxels, its place in the stored array."""

    def copy(self, columns: Columns, out: Floats) -> None:
        """Fill this unit's runs of `out`, decoding each chunk that holds one of `columns` once."""
        stored, width = self.columns[columns], self.array.chunks[-1]
        rows = _as_slice(self.rows)
        chunks = stored // width
        order = np.argsort(chunks, kind="stable")
        for wanted in filter(len, np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)):
            chunk = chunks[wanted[0]]
            span = slice(chunk * width, (chunk + 1) * width)
            values = self.array[(*[slice(None)] * (len(self.array.dims) - 1), span)]
            values = values[..., _as_slice(stored[wanted] - span.start)]
            place = _as_slice(wanted)
            both = not isinstance(rows, slice) and not isinstance(place, slice)
            out[self.runs, self.rows[:, None] if both else rows, place] = values


@dataclass(frozen=True)
class Patterns:
    """A subject's runs, joined by label. Columns count the voxels that are usable in every run."""

    whose: str
    runs: tuple[str, ...]
    stimuli: tuple[str, ...]
    present: Mask
    """(run, stimulus): whether the run has the stimulus."""
    axis: NDArray[Any]
    """Every voxel of any run: flat indices into `grid`, or without one a table's column names."""
    usable: Mask
    """Which voxels of `axis` the columns are."""
    grid: Grid | None
    parts: tuple[Part, ...]
    categories: Mapping[str, str]
    """By stimulus, where the files that were read name them."""

    @property
    def voxels(self) -> NDArray[Any]:
        """The label of each column."""
        return self.axis[self.usable]

    @property
    def n_voxels(self) -> int:
        return len(self.parts[0].columns)

    def read(self, columns: Columns | None = None) -> Floats:
        """float32 (run, stimulus, column), with a row of NaN where a run lacks a stimulus."""
        columns = np.arange(self.n_voxels) if columns is None else columns
        out = np.empty((*self.present.shape, len(columns)), dtype=np.float32)
        for part in self.parts:
            part.copy(columns, out)
        out[~self.present] = np.nan
        return out

    def blocks(self, columns: Columns | None = None, *, rows: int = 0) -> list[Columns]:
        """Split rising `columns` into blocks that fit in memory, between stored chunks if possible.

        `rows` is how many values the caller makes of each voxel, if more than it reads.
        """
        columns = np.arange(self.n_voxels) if columns is None else columns
        most = max(BLOCK_BYTES // (4 * max(self.present.size, rows)), 16)
        chunks = self.parts[0].columns[columns] // VOXEL_CHUNK
        breaks = np.append(np.flatnonzero(np.diff(chunks)) + 1, len(columns))
        blocks, start = [], 0
        while start < len(columns):
            within = breaks[(breaks > start) & (breaks <= start + most)]
            stop = int(within[-1]) if len(within) else start + most
            blocks.append(columns[start:stop])
            start = stop
        return blocks

    def take(self, columns: Columns) -> "Patterns":
        """Only these columns: a small thing to send to a task."""
        parts = tuple(replace(part, columns=part.columns[columns]) for part in self.parts)
        usable = np.ones(len(columns), dtype=bool)
        return replace(self, axis=self.voxels[columns], usable=usable, parts=parts)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """(..., column) → (..., voxel of `axis`), with NaN or False at the voxels left out."""
        fill = False if values.dtype == bool else np.nan
        out = np.full((*values.shape[:-1], len(self.axis)), fill, dtype=values.dtype)
        out[..., self.usable] = values
        return out

    def coords(self) -> dict[str, Any]:
        """The coordinates of what `spread` gives, for an `Output`."""
        return voxel_coords(self.axis, self.grid)

    def attrs(self) -> dict[str, Any]:
        return voxel_attrs(self.grid)

    def note_losses(self) -> None:
        """Record in the running unit's manifest what joining the runs left out."""
        if lost := len(self.axis) - self.n_voxels:
            note(
                "unusable voxels",
                f"Left out {lost:,} of {len(self.axis):,} voxels, which are constant, not finite "
                "or outside the mask in at least one run.",
            )
        if gaps := [
            s for s, runs in zip(self.stimuli, self.present.T, strict=True) if not runs.all()
        ]:
            note(
                "missing stimuli",
                f"Some runs lack {some(gaps)}. Each stimulus was taken from the runs that have it.",
            )


def open_patterns(results: Results) -> Patterns:
    """Join one subject's units. This reads labels and masks, but no responses."""
    name = whose(results)
    grids = [grid_of(result.attrs) for result in results]
    grid = common_grid(grids, whose=name)
    stimuli, rows = join_labels([result.read("stimulus").tolist() for result in results])
    axis, places = join_voxels([result.read("voxel") for result in results], grids)

    votes = np.zeros(len(axis) + 1, dtype=np.intp)
    kept = []
    for result, own_rows, place in zip(results, rows, places, strict=True):
        has = np.atleast_2d(result.read("measured"))
        present = np.zeros((len(has), len(stimuli)), dtype=bool)
        present[:, own_rows] = has
        votes[place] += result.read("usable")
        kept.append(present)
    usable = votes[:-1] == len(results)
    if not usable.any():
        raise InputError(
            f"{name} has no voxel that is finite and varies over stimuli in every run. "
            "Check that the runs share their voxels (or column names), and that none is empty.",
            topic="no usable voxels",
        )

    parts: list[Part] = []
    runs: list[str] = []
    for result, own_rows, place, present in zip(results, rows, places, kept, strict=True):
        stored = np.zeros(len(axis) + 1, dtype=np.intp)
        stored[place] = np.arange(len(place))
        columns = stored[:-1][usable]
        if parts and np.array_equal(columns, parts[-1].columns):
            columns = parts[-1].columns  # One object pickles once.
        span = slice(len(runs), len(runs) + len(present))
        parts.append(Part(result.array("response"), span, own_rows, columns))
        runs += result.read("run").tolist() if "run" in result.sizes else [run_name(result)]
    return Patterns(
        name,
        tuple(runs),
        tuple(stimuli),
        np.concatenate(kept),
        axis,
        usable,
        grid,
        tuple(parts),
        _categories(results[0]),
    )


def whose(results: Results) -> str:
    """The start of a message about one subject."""
    subject = results.labels.get("subject")
    return "The data" if subject is None else f"Subject {subject}"


def run_name(result: Result) -> str:
    return str(result.labels.get("run", "1"))


def grid_of(attrs: Mapping[str, Any] | None) -> Grid | None:
    return Grid.from_attrs(attrs) if attrs and "affine" in attrs else None


def _categories(result: Result) -> dict[str, str]:
    if table := result.manifest["tables"].get("categories"):
        return dict(zip(table["stimulus"]["values"], table["category"]["values"], strict=True))
    return {}


def _as_slice(index: Columns) -> Columns | slice:
    """A slice where the index is a range, since slices copy several times faster."""
    consecutive = len(index) and index[-1] - index[0] == len(index) - 1
    consecutive = consecutive and (index[1:] > index[:-1]).all()
    return slice(index[0], index[-1] + 1) if consecutive else index
