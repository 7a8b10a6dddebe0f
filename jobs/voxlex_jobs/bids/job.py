"""The `read.bids` job."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Files, Folder
from voxlex.problems import Faults, InputError, collect_notes, note, some
from voxlex.store import VOXEL_CHUNK
from voxlex_jobs.bids.events import read_events
from voxlex_jobs.bids.layout import Run, choose_runs, find_runs, lost_subjects, unused_events
from voxlex_jobs.bids.timing import TR_RANGE, header_tr, read_timing
from voxlex_jobs.bids.voxels import common_voxels, distinct_masks, masked_slabs, slab_volumes
from voxlex_jobs.inputs.entities import entities, entities_with_folders, run_label
from voxlex_jobs.inputs.files import require_gzip_size
from voxlex_jobs.inputs.nifti import Image, image_files, open_image
from voxlex_jobs.patterns.kind import voxel_coords

#: The roles of the files that are left for `glm` to model.
TABLE_ROLES = ("events", "confounds", "confounds_sidecar")


def _listed(value: Any) -> Any:
    """One label stands for a list of one, and a whole number for its digits."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(label) if type(label) is int else label for label in values]


Labels = Annotated[
    list[str], BeforeValidator(_listed, json_schema_input_type=str | int | list[str | int])
]
SomeLabels = Annotated[Labels, Field(min_length=1)]
#: A mask, and the subject in its name.
Owned = tuple[Path, str | None]


class ReadBids(Job):
    """Read the BOLD runs of a BIDS dataset, raw or as fMRIPrep leaves them.

    Each run is masked and stored in its own data type. Its sidecars, events, confounds and mask
    are found by their entities, with BIDS inheritance.
    """

    version = 1
    gives = "bold"
    citations = (
        "Gorgolewski et al. (2016). The brain imaging data structure. Scientific Data 3:160044.",
    )

    root: Folder
    """The BIDS dataset, which holds the events."""
    derivatives: Folder | None = None
    """The folder of preprocessed images, such as fMRIPrep's. Without it, those of `root`."""
    task: str | None = None
    """Which task to read, where there are several."""
    space: str | None = None
    """Which space to read, where there are several. For images with no space in their names, it
    declares the one that they are in, such as "MNI"."""
    subjects: SomeLabels | None = None
    """The subjects' labels, as text: ["01", "02"]. By default, all."""
    entities: dict[str, SomeLabels] = Field(default_factory=dict)
    """Other parts that the images' names must have: { res = "2", ses = ["a", "b"] }."""
    skip_runs: Labels = Field(default_factory=list)
    """Runs to leave out, each by some of its entities: ["sub-03_run-2", "sub-07_ses-b"]."""
    mask: Files | None = None
    """A mask on any grid, or a glob of masks with sub- in their names. By default, the
    intersection of the brain masks of a subject's runs."""
    condition_column: str = "trial_type"
    """The events' column that names the stimulus."""
    tr: float | None = Field(None, ge=TR_RANGE[0], le=TR_RANGE[1])
    """Seconds between volumes, in place of the sidecars' RepetitionTime."""
    start_time: float | None = Field(None, ge=-1000, le=1000)
    """The first volume's time in seconds, on the events' clock. By default the sidecar's
    StartTime; failing that, the middle of the acquisition if slice timing was corrected, or 0."""

    def plan(self) -> Iterator[Unit | InputError]:
        found = find_runs(self.root, self.derivatives, subjects=self.subjects)
        runs, space = choose_runs(found, task=self.task, space=self.space, filters=self.entities)
        if not self.entities and (unused := unused_events(runs)):
            note("runs left out", f"These events belong to no image that was read: {some(unused)}.")
        yield from self._lost(runs)
        given = [(path, entities_with_folders(path).get("sub")) for path in self.mask or ()]
        for subject, group in groupby(self._unskipped(runs), lambda run: run.subject):
            faults = Faults()
            yield from faults.attempt(self._units, list(group), space, given) or ()
            for problem in faults.found:
                problem.labels = {"subject": subject}
                yield problem

    def _lost(self, runs: list[Run]) -> Iterator[InputError]:
        """Leaving such subjects out would quietly make every group step's sample smaller."""
        asked = {"sub": [s.removeprefix("sub-") for s in self.subjects]} if self.subjects else {}
        lost = lost_subjects(runs, self.root, self.derivatives, self.entities | asked)
        for subject, path in lost.items():
            yield InputError(
                f"Subject {subject} has {path.name}, but no image like {runs[0].image.name} in "
                f"{self.derivatives or self.root}. Add its images, or leave it out with "
                f'exclude = {{ "{subject}" = "the reason" }} or with `subjects`.',
                topic="subject without images",
                labels={"subject": subject},
            )

    def _unskipped(self, runs: list[Run]) -> list[Run]:
        kept = runs
        for text in self.skip_runs:
            wanted = entities(text).items()
            skipped = {id(run) for run in runs if wanted <= run.entities.items()}
            if not wanted or not (skipped or self.subjects):
                raise InputError(
                    f"`skip_runs` has {text!r}, which names no run. Give entities as they stand in "
                    f"a name such as {runs[0].image.name}.",
                    topic="BIDS names",
                )
            kept = [run for run in kept if id(run) not in skipped]
        if not kept:
            raise InputError("`skip_runs` leaves no runs. Shorten it.", topic="BIDS names")
        return kept

    def _units(self, runs: list[Run], space: str, given: Sequence[Owned]) -> list[Unit]:
        """One subject's units. A fault in its names leaves none, lest later steps miss a run."""
        faults, scans = Faults(), dict[str, Run]()
        for run in runs:
            faults.attempt(_require_own_scan, run, scans)
        chosen = faults.attempt(_masks_of, runs[0].subject, given)
        own_masks = [chosen[0] if chosen else faults.attempt(run.mask) for run in runs]
        tables = [faults.attempt(_table_roles, run) or {} for run in runs]
        faults.raise_any()

        names = distinct_masks(dict.fromkeys(chosen or filter(None, own_masks)))
        masks = {name: path for path, name in reversed(names.items())}
        units = []
        for run, own, beside in zip(runs, own_masks, tables, strict=True):
            others = [masks[name] for name in sorted(masks) if not own or name != names[own]]
            reads = {
                **_image_roles("bold", [run.image.path]),
                **_image_roles("mask", [own, *others] if own else others),
                **{f"sidecar.{n}": path for n, path in enumerate(run.sidecars())},
                **beside,
            }
            # Whatever only chose the files is left out of the key.
            unit = self.unit(
                {"subject": run.subject, "run": run.label},
                reads=reads,
                space=space,
                derivatives=None,
                task=run.entities.get("task"),
                subjects=None,
                entities={},
                skip_runs=[],
                mask=None,
            )
            units.append(unit)
        return units

    def check(self, unit: Unit) -> Facts:
        faults, masks = Faults(), _numbered(unit.files, "mask")
        if image := faults.attempt(open_run, unit.files["bold"], space=self.space):
            size = image.offset + image.volumes * image.grid.size * image.dtype.itemsize
            faults.attempt(require_gzip_size, image.data_path, size)
            voxels = faults.attempt(common_voxels, image, masks)
        elif masks:
            faults.attempt(open_image, masks[0])
        in_header = header_tr(image) if image else None
        timing = faults.attempt(
            read_timing,
            unit.files["bold"],
            _numbered(unit.files, "sidecar."),
            in_header=in_header,
            tr=self.tr,
            start_time=self.start_time,
        )
        events = None
        if path := unit.files.get("events"):
            # Beside a bad sidecar, a likely TR in the header serves to tell seconds from ms.
            likely = in_header if in_header and TR_RANGE[0] < in_header < TR_RANGE[1] else None
            events = faults.attempt(
                read_events,
                path,
                volumes=image.volumes if image else None,
                tr=timing.tr if timing else likely,
                condition_column=self.condition_column,
            )
        faults.raise_any()
        assert image and timing and voxels is not None
        return {
            **timing._asdict(),
            "volumes": image.volumes,
            "voxels": len(voxels),
            "itemsize": image.dtype.itemsize,
            "grid": image.grid.attrs(),
            "conditions": events.conditions if events else None,
        }

    def cost(self, unit: Unit) -> Cost:
        facts = unit.facts
        per_voxel = facts["volumes"] * facts["itemsize"]
        inflated, stored = np.prod(facts["grid"]["shape"]) * per_voxel, facts["voxels"] * per_voxel
        files = 14 + facts["voxels"] // VOXEL_CHUNK
        return Cost(0.01 + float(inflated) / 3e8, min(stored, 6e7), 0.8 * stored, files)

    def compute(self, unit: Unit) -> Output:
        image = open_run(unit.files["bold"], space=self.space)
        with collect_notes():  # `check` has made them.
            voxels = common_voxels(image, _numbered(unit.files, "mask"))
        volumes = slab_volumes(image, len(voxels))
        scaling = {"scale_factor": image.slope, "add_offset": image.intercept}
        bold = unit.array(
            "bold",
            ("time", "voxel"),
            (image.volumes, len(voxels)),
            image.dtype,
            # The GLM reads a chunk's voxels at all times, so those of a long run are narrower.
            chunks=(volumes, VOXEL_CHUNK if image.volumes <= 2048 else VOXEL_CHUNK // 4),
            attrs=scaling if (image.slope, image.intercept) != (1, 0) else {},
        )
        for span, slab in masked_slabs(image, voxels, volumes=volumes):
            bold[span] = slab
        timing: dict[str, Any] = {k: unit.facts[k] for k in ("tr", "start_time", "start_from")}
        masked = "within a mask" if "mask" in unit.files else "without a mask"
        return Output(
            arrays={"bold": bold},
            coords={"time": np.arange(image.volumes), **voxel_coords(voxels, image.grid)},
            attrs={**image.grid.attrs(), **timing},
            metrics={"volumes": image.volumes, "voxels": len(voxels), **timing},
            methods=f"BOLD runs (TR {timing['tr']:g} s, space {self.space}) were read {masked} "
            "from a BIDS dataset (Gorgolewski et al., 2016).",
        )


def open_run(path: Path, *, space: str | None = None) -> Image:
    """A run's image, of which only the header is read."""
    image = open_image(path, space=space)
    if image.volumes < 2:
        raise InputError(
            f"{image.path} is a single volume. Give the run as one 4D image.", topic="image shape"
        )
    return image


def _require_own_scan(run: Run, scans: dict[str, Run]) -> None:
    """Refuse a run that is misplaced or is among `scans` already, and otherwise add it."""
    run.require_own_name()
    # Two reconstructions of one scan share their noise, so they are not two runs.
    scan = run_label({key: value for key, value in run.entities.items() if key != "rec"})
    if (first := scans.setdefault(scan, run)) is not run:
        raise InputError(
            f"{first.image.path} and {run.image.name} are the same run. Remove one, or choose "
            "between them with `entities`.",
            topic="two files for one run",
        )


def _table_roles(run: Run) -> dict[str, Path]:
    found = zip(TABLE_ROLES, (run.events(), *run.confounds()), strict=True)
    return {role: path for role, path in found if path}


def _masks_of(subject: str, given: Sequence[Owned]) -> list[Path]:
    """The user's masks that name this subject or nobody. A single mask serves everyone."""
    masks = [path for path, owner in given if owner in (subject, None) or len(given) == 1]
    if given and not masks:
        raise InputError(
            f"`mask` matches no file with sub-{subject} in its name. Add that subject's mask.",
            topic="missing mask",
        )
    # A glob may have matched both halves of a pair.
    return list(dict.fromkeys(image_files(path)[0] for path in masks))


def _image_roles(role: str, images: Sequence[Path]) -> dict[str, Path]:
    """`mask`, `mask.1`, ..., and `data of mask` for the second half of an .img/.hdr pair."""
    roles: dict[str, Path] = {}
    for index, image in enumerate(images):
        name = f"{role}.{index}" if index else role
        roles.update(zip((name, f"data of {name}"), image_files(image), strict=False))
    return roles


def _numbered(files: Mapping[str, Path], prefix: str) -> list[Path]:
    roles = [role for role in files if role.startswith(prefix)]
    return [files[role] for role in sorted(roles, key=lambda role: (len(role), role))]
