"""read.betas: response images that SPM, FSL, GLMsingle or another program estimated."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.entities import entities, run_number
from voxlex_jobs.inputs.files import format_of, refuse_pickle, require_gzip_size
from voxlex_jobs.inputs.grids import UNKNOWN, Grid, resample
from voxlex_jobs.inputs.labels import common_spelling, natural_key, natural_sorted
from voxlex_jobs.inputs.nifti import Image, open_image, other_half, read_mask
from voxlex_jobs.inputs.stimuli import require_few_stimuli
from voxlex_jobs.inputs.tables import Table, read_table
from voxlex_jobs.patterns.kind import pattern_facts, patterns_output


class Beta(NamedTuple):
    """One response image. `volume` is 0-based, or None for an image that has just one."""

    stimulus: str
    path: Path
    volume: int | None


class ReadBetas(Job):
    """Response patterns from beta images, such as those of SPM, FSL or GLMsingle.

    Several betas of one stimulus in one run are averaged. An image that is zero or NaN
    everywhere, as these programs write for an absent condition, is a missing response.
    """

    version = 2
    gives = "patterns"

    table: File | None
    """A row per beta: `subject`, `run`, `stimulus`, `path` (relative to the table), and for 4D
    images a 0-based `volume`. An optional column `mask` gives each subject or run its own."""
    mask: File | None = None
    """The voxels to keep, on any grid. By default, all where some beta is neither 0 nor NaN."""
    space: str | None = None
    """The images' space, such as `"MNI"`. By default the `space-` in their names, or unknown."""

    def plan(self) -> Iterator[Unit | InputError]:
        assert self.table is not None, "only a unit, which holds its own rows, has no table"
        for (subject, run), (betas, mask) in read_beta_table(self.table).items():
            labels, mask = {"subject": subject, "run": run}, mask or self.mask
            paths = list(dict.fromkeys(beta.path for beta in betas))
            spaces = {self.space or entities(path).get("space", UNKNOWN) for path in paths}
            if len(spaces) > 1:
                yield InputError(
                    f"{self.table}: run {run} of subject {subject} mixes the spaces "
                    f"{some(sorted(spaces))}. List the images of just one.",
                    topic="space",
                    labels=labels,
                )
                continue
            roles = {path: f"image.{n}" for n, path in enumerate(paths)}
            reads = {role: path for path, role in roles.items()}
            for role, path in [*reads.items(), *([("mask", mask)] if mask else [])]:
                reads |= other_half(path, role=role)
            # The key holds this run's rows and not the table, which grows with each subject.
            rows = [[beta.stimulus, roles[beta.path], beta.volume] for beta in betas]
            narrowed = {"table": None, "mask": mask, "space": spaces.pop()}
            yield self.unit(labels, reads=reads, details={"betas": rows}, **narrowed)

    def check(self, unit: Unit) -> Facts:
        betas = _betas(unit)
        images = list(open_betas(betas, space=self.space).values())
        for image in images:
            values = image.volumes * image.grid.size
            require_gzip_size(image.data_path, image.offset + values * image.dtype.itemsize)
        grid = images[0].grid
        voxels = int(read_mask(self.mask, grid).sum()) if self.mask else None
        stimuli = natural_sorted({beta.stimulus for beta in betas})
        require_few_stimuli(f"The run of {betas[0].path}", len(stimuli))
        return pattern_facts(stimuli=stimuli, grid=grid, voxels=voxels)

    def cost(self, unit: Unit) -> Cost:
        cells = len(unit.details["betas"]) * unit.facts["voxels"]
        return Cost(0.05 + 4e-8 * cells, 12 * cells, 4 * cells, 25)

    def compute(self, unit: Unit) -> Output:
        stimuli, grid, voxels, response = read_betas(_betas(unit), mask=self.mask, space=self.space)
        return patterns_output(response, stimuli=stimuli, voxels=voxels, grid=grid)


def _betas(unit: Unit) -> list[Beta]:
    return [Beta(name, unit.files[role], volume) for name, role, volume in unit.details["betas"]]


def read_beta_table(path: Path) -> dict[tuple[str, str], tuple[list[Beta], Path | None]]:
    """(subject, run) → its betas in an order that the rows' does not affect, and its own mask."""
    table = read_table(path, expect=("subject", "run", "stimulus", "path"))
    listed = table.labels(table.require("subject", "participant_id", "sub"))
    subjects = [name.removeprefix("sub-") for name in listed]
    stimuli = table.labels(table.require("stimulus", "condition", "trial_type"))
    files = table.labels(table.require("path", "file", "filename"))
    runs = list(map(run_number, table.labels("run"))) if table.find("run") else ["1"] * len(table)
    if session := table.find("session", "ses"):
        runs = [f"ses-{s}_run-{run}" for s, run in zip(table.labels(session), runs, strict=True)]
    masks = table.text("mask") if table.find("mask") else [None] * len(table)
    volumes = _volumes(table)
    if not len(table):
        raise InputError(f"{path} lists no images. Add a row for each beta.", topic="no rows")

    located = {name: path.parent / name.replace("\\", "/") for name in {*files, *masks} if name}
    rows: dict[tuple[str, str], list[int]] = {}
    seen: dict[tuple[str, Path, int | None], int] = {}
    for row, key in enumerate(zip(subjects, runs, strict=True)):
        rows.setdefault(key, []).append(row)
        earlier = seen.setdefault((key[0], located[files[row]], volumes[row]), row)
        if earlier != row:
            raise InputError(
                f"{table.place(row)}: this image is already on line {table.line(earlier)}. "
                "Correct the path, or give each row of a 4D image its 0-based `volume`.",
                topic="repeated label",
            )
    spelling = common_spelling([stimuli[row] for row in run] for run in rows.values())
    found = {}
    for key in sorted(rows, key=lambda pair: list(map(natural_key, pair))):
        betas = [
            Beta(spelling.get(stimuli[row], stimuli[row]), located[files[row]], volumes[row])
            for row in rows[key]
        ]
        betas.sort(key=lambda beta: (beta.stimulus, beta.volume or 0, beta.path))
        own = {located[name] for row in rows[key] if (name := masks[row])}
        if len(own) > 1:
            raise InputError(f"{path}: subject {key[0]}, run {key[1]} has several masks. Keep one.")
        found[key] = betas, own.pop() if own else None
    return found


def open_betas(betas: Sequence[Beta], *, space: str | None = None) -> dict[Path, Image]:
    """Check the headers of one run's images: each has its volume, and all cover the same voxels."""
    images: dict[Path, Image] = {}
    for _, path, volume in betas:
        if path not in images:
            images[path] = _open(path, space)
            first = next(iter(images.values()))
            if not first.grid.same_voxels(images[path].grid):
                raise InputError(
                    f"{path} is on another grid than {first.path}, of the same run. "
                    "List betas from one model, or resample them to one grid.",
                    topic="grid",
                )
        count = images[path].volumes
        if count > 1 if volume is None else volume >= count:
            asked = "no `volume`" if volume is None else f"volume {volume}"
            raise InputError(
                f"{path} has {count:,} volumes, and the table gives {asked}. "
                f"Give each row a `volume` from 0 to {count - 1}.",
                topic="image shape",
            )
    return images


def read_betas(
    betas: Sequence[Beta], *, mask: Path | None = None, space: str | None = None
) -> tuple[list[str], Grid, NDArray[np.intp], NDArray[np.float32]]:
    """One run's stimuli, grid, voxels and (stimulus, voxel) responses."""
    images = open_betas(betas, space=space)
    grid = next(iter(images.values())).grid
    allowed = read_mask(mask, grid) if mask else np.ones(grid.size, dtype=bool)
    # The brain's extent is known only at the end, so each volume is kept without its background.
    kept, anywhere, blank = [], np.zeros(grid.size, dtype=bool), []
    for stimulus, values in _volumes_on(grid, betas, images):
        finite = np.isfinite(values)
        filled = finite & (values != 0) & allowed
        if filled.any():
            kept.append((stimulus, np.packbits([finite, filled], axis=1), values[filled]))
            anywhere |= filled
        else:
            blank.append(stimulus)
    if not kept:
        raise InputError(
            f"{betas[0].path} and the other betas of its run are zero or NaN "
            f"{'inside the mask' if mask else 'everywhere'}. Check the paths and the mask.",
            topic="no voxels",
        )
    if blank:
        note("missing stimuli", f"Betas that are empty count as missing: {some(sorted(blank))}.")

    voxels = np.flatnonzero(allowed if mask else anywhere)
    stimuli = natural_sorted({beta.stimulus for beta in betas})
    position, repeats = {s: n for n, s in enumerate(stimuli)}, Counter(item[0] for item in kept)
    response = np.zeros((len(stimuli), len(voxels)), dtype=np.float32)
    response[[stimulus not in repeats for stimulus in stimuli]] = np.nan
    for stimulus, bits, values in kept:
        finite, filled = np.unpackbits(bits, axis=1).view(bool).take(voxels, axis=1)
        own = np.where(finite, np.float32(0), np.float32("nan"))
        own[filled] = values
        response[position[stimulus]] += own / np.float32(repeats[stimulus])
    if max(repeats.values()) > 1:
        note("repeated stimuli", "Betas of one stimulus in one run were averaged.")
    return stimuli, grid, voxels, response


def _volumes_on(
    grid: Grid, betas: Sequence[Beta], images: dict[Path, Image]
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Each beta as a flat array over `grid`, in one pass through each file."""
    wanted: dict[Path, list[tuple[int, str]]] = {}
    for beta in sorted(betas, key=lambda beta: beta.volume or 0):
        wanted.setdefault(beta.path, []).append((beta.volume or 0, beta.stimulus))
    for path, image in images.items():
        volumes, stimuli = zip(*wanted[path], strict=True)
        for stimulus, volume in zip(stimuli, image.read(volumes), strict=True):
            with np.errstate(over="ignore"):
                values = volume.astype(np.float32, order="C")
            yield stimulus, resample(values, image.grid, grid)


def _open(path: Path, space: str | None) -> Image:
    refuse_pickle(path)
    if format_of(path) in (".npy", ".npz", ".mat", ".hdf5", ".h5"):
        raise InputError(
            f"{path} is not an image: it gives no voxel positions, and GLMsingle's .npy files are "
            "pickles, which run code when loaded. Save `betasmd` as a 4D NIfTI image with the "
            "affine of the BOLD data, and list its volumes.",
            topic="file format",
        )
    return open_image(path, space=space)


def _volumes(table: Table) -> list[int | None]:
    if not table.find("volume"):
        return [None] * len(table)
    numbers = table.numbers("volume")
    for row, number in enumerate(numbers):
        if not (np.isnan(number) or (number >= 0 and number.is_integer())):
            raise InputError(
                f"{table.place(row, 'volume')}: {number:g} is not a volume. Count them from 0.",
                topic="not a number",
            )
    return [None if np.isnan(number) else int(number) for number in numbers]
