"""NIfTI images of any result with voxels, each with a JSON sidecar.

Time, stimuli and regions become volumes. Every other dimension and label, such as subject, run,
model or contrast, becomes a part of a file's name, and volumes in the file that was asked for.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError
from voxlex.results import Result, Results
from voxlex_jobs.inputs.grids import Grid, is_template, same_space

#: Variables with BIDS suffixes of their own, then statistics: the one users want most first.
_SUFFIXES = {"bold": "bold", "response": "stat-effect_statmap", "selected": "mask"}
_PREFERRED = [*_SUFFIXES, "rho", "r", "t"]
_INTERNAL = {"voxel", "i", "j", "k", "usable", "member", "run_effect", "run_variance"}
_IN_NAMES = ("run", "model", "contrast")
#: BIDS puts these entities first, in this order.
_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "space")


@dataclass(frozen=True)
class Image:
    """One file to write. `load` gives (voxel,) or (volume, voxel) when its turn comes."""

    variable: str
    labels: Mapping[str, Any]
    load: Callable[[], NDArray[Any]]
    #: The result whose grid, voxels and attrs it has.
    source: Result
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    #: The labels that tell its volumes apart.
    volumes: Sequence[Mapping[str, Any]] = ({},)

    @property
    def grid(self) -> Grid:
        return Grid.from_attrs(self.source.attrs)


def write_nifti(
    parts: Iterable[tuple[ArrayLike, ArrayLike]],
    grid: Grid,
    path: Path,
    *,
    volumes: int = 1,
    mask: bool = False,
    background: float = np.nan,
    seconds: float | None = None,
    t_dof: float | None = None,
) -> None:
    """Write parts with `volumes` in all: (voxel,) or (volume, voxel), and flat indices in `grid`.

    A `mask` is 0 and 1 in bytes, and all else float32 with `background` at other voxels.
    `seconds` is the time between volumes, and `t_dof` marks the values as t statistics.
    """
    import nibabel
    from isal import igzip

    shape = (*grid.shape, volumes) if volumes > 1 or seconds else grid.shape
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_dtype(np.uint8 if mask else np.float32)
    header.set_data_shape(shape)
    header.set_sform(grid.affine, _space_code(grid.space))
    axes = grid.affine[:3, :3] / np.linalg.norm(grid.affine[:3, :3], axis=0)
    # A qform cannot hold shear, and one that disagrees with the sform misleads some viewers.
    upright = np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)
    header.set_qform(grid.affine, _space_code(grid.space) * upright)
    header.set_xyzt_units("mm", "sec" if seconds else None)
    if seconds:
        header.set_zooms((*header.get_zooms()[:3], seconds))
    if t_dof:
        header.set_intent("t test", (t_dof,))

    opener: Any = partial(igzip.IGzipFile, mtime=0) if path.suffix.lower() == ".gz" else open
    with opener(path, "wb") as file:
        header.write_to(file)
        for values, voxels in parts:
            places = np.ravel_multi_index(tuple(grid.indices(voxels).T), grid.shape, order="F")
            volume = np.full(grid.size, 0 if mask else background, header.get_data_dtype())
            for row in np.atleast_2d(values):
                volume[places] = row
                file.write(volume.data)


def export_nifti(results: Results, path: Path) -> None:
    """The exporter of every kind with voxels, for `.nii` and `.nii.gz`."""
    images = [image for result in results for image in stored_images(result)]
    if "run_effect" in results[0]:
        images += contrast_images(results)
    write_images(images, path)


def write_images(images: list[Image], path: Path) -> None:
    """Write the main variable to `path`, and all images beside it under BIDS-derivative names.

    Several images of the main variable become the volumes of `path`, which is left out only if
    their grids differ. Its name is the others' `desc`, so that several steps can share a folder.
    """
    if not images:
        raise InputError("This step has no values at voxels. Export it as a table or as NetCDF.")
    extension = ".nii.gz" if path.name.lower().endswith(".gz") else ".nii"
    variables = {image.variable for image in images}
    variable = next((name for name in _PREFERRED if name in variables), images[0].variable)
    main = [image for image in images if image.variable == variable]
    asked, words, grid = path.name[: -len(extension)], _Words(), main[0].grid
    if all(grid.same_as(image.grid) for image in main):
        _write(main, path, asked)
    for image in images:
        if image.variable != variable or len(main) > 1:
            stem = _bids_stem(image, asked, words)
            _write([image], path.with_name(stem + extension), stem)


def _write(images: Sequence[Image], path: Path, stem: str) -> None:
    """One variable's images on one grid as one file, and a sidecar of what they have in common."""
    first = images[0]
    volumes = [{**image.labels, **volume} for image in images for volume in image.volumes]
    about: dict[str, Any] = {"Variable": first.variable, "Space": first.grid.space}
    about |= _common([{"Labels": image.labels, **image.sidecar} for image in images])
    stored = first.source.manifest["arrays"].get(first.variable)
    write_nifti(
        ((image.load(), image.source.read("voxel")) for image in images),
        first.grid,
        path,
        volumes=len(volumes),
        mask=stored is not None and stored["dtype"] == "bool",
        background=0 if first.variable == "bold" else np.nan,
        seconds=about.get("RepetitionTime"),
        t_dof=about.get("DegreesOfFreedom"),
    )
    if len(images) > 1:
        about["Volumes"] = volumes
    text = json.dumps(about, indent=2, ensure_ascii=False)
    path.with_name(f"{stem}.json").write_text(text + "\n", encoding="utf-8")


def _common(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        name: value
        for name, value in records[0].items()
        if all(record.get(name) == value for record in records)
    }


def stored_images(result: Result) -> Iterator[Image]:
    """The images of each variable that a unit stores along `voxel`."""
    for variable, info in result.manifest["arrays"].items():
        if "voxel" not in info["dims"] or variable in _INTERNAL or info["dtype"] == "object":
            continue
        others = [dim for dim in info["dims"] if dim != "voxel"]
        stacked = [dim for dim in others if dim not in _IN_NAMES][-1:]
        named = {dim: _labels(result, dim) for dim in others if dim not in stacked}
        sidecar: dict[str, Any] = {"Job": result.job, "Key": result.key}
        if stacked == ["time"]:
            sidecar["RepetitionTime"] = result.attrs.get("tr")
        elif stacked:
            sidecar |= {"VolumeDimension": stacked[0], "VolumeLabels": _labels(result, stacked[0])}
        if variable == "t":
            sidecar["DegreesOfFreedom"] = result.attrs.get("dof")
        volumes = [{dim: label} for dim in stacked for label in _labels(result, dim)] or [{}]
        for index in np.ndindex(*map(len, named.values())):
            at = dict(zip(named, index, strict=True))
            labels = {
                **result.labels,
                **result.sweep,
                **{dim: named[dim][n] for dim, n in at.items()},
            }
            load = partial(_read, result, variable, at)
            yield Image(variable, labels, load, result, sidecar, volumes)


def contrast_images(results: Results) -> Iterator[Image]:
    """Each subject's effect and t maps of a `glm` step's contrasts, combined over runs."""
    from voxlex_jobs.glm.contrasts import subject_maps

    combined = lru_cache(maxsize=1)(subject_maps)

    def load(own: Results, variable: str, row: int) -> NDArray[Any]:
        return np.asarray(getattr(combined(own), variable)[row])

    for own in results.by("subject", *results[0].sweep):
        labels = {"subject": own[0].labels["subject"], **own[0].sweep}
        sidecar = {"Job": own[0].job, "Keys": [run.key for run in own]}
        for row, contrast in enumerate(_labels(own[0], "contrast")):
            for variable in ("effect", "t"):
                values = partial(load, own, variable, row)
                yield Image(variable, {**labels, "contrast": contrast}, values, own[0], sidecar)


def _labels(result: Result, dim: str) -> list[Any]:
    return list(result.read(dim).tolist() if dim in result else range(result.sizes[dim]))


def _read(result: Result, variable: str, at: Mapping[str, int]) -> NDArray[Any]:
    array = result.array(variable)
    values = result.read(variable, **{dim: slice(n, n + 1) for dim, n in at.items()})
    values = np.moveaxis(values, array.dims.index("voxel"), -1)
    others = [dim for dim in array.dims if dim != "voxel"]
    values = values[tuple(0 if dim in at else slice(None) for dim in others)]
    if "scale_factor" in array.attrs or "add_offset" in array.attrs:
        scale, offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
        values = values * np.float32(scale) + np.float32(offset)
    return values


def _space_code(space: str) -> int:
    """NIfTI's code: 2 aligned to some anatomy, 3 Talairach, 4 MNI 152, 5 another template."""
    if same_space(space, "MNI"):
        return 4
    return 3 if space.lower() == "talairach" else 5 if is_template(space) else 2


class _Words:
    """Turns labels into letters and digits, which stay distinct on any file system."""

    def __init__(self) -> None:
        self.given: dict[tuple[str, str], str] = {}
        self.taken: set[tuple[str, str]] = set()

    def __call__(self, entity: str, label: Any) -> str:
        text = str(label)
        if (entity, text) not in self.given:
            spoken = text.replace(" - ", " minus ").replace("+", " plus ")
            word = base = _camel(spoken)[:32] or "x"
            copy = 1
            while (entity, word.lower()) in self.taken:
                copy += 1
                word = f"{base}v{copy}"
            self.taken.add((entity, word.lower()))
            self.given[entity, text] = word
        return self.given[entity, text]


def _camel(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<=\d)\.(?=\d)", "p", plain))
    return "".join(words[:1] + [word[0].upper() + word[1:] for word in words[1:]])


def _entities(labels: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for name, label in labels.items():
        # A run's label spells out its session and the like, if it has any: `ses-2_run-1`.
        if name == "run" and re.fullmatch(r"([a-z]+-[^_]+_)*[a-z]+-[^_]+", str(label)):
            parts = [tuple(part.split("-", 1)) for part in label.split("_")]
            if all(key in _ENTITIES[1:-1] for key, _ in parts):
                yield from ((key, value) for key, value in parts)
                continue
        yield "sub" if name == "subject" else _camel(name).lower(), label


def _bids_stem(image: Image, asked: str, words: _Words) -> str:
    entities = dict(_entities(image.labels))
    if (space := image.grid.space) != "unknown":
        entities["space"] = space
    order = [key for key in _ENTITIES if key in entities]
    order += [key for key in entities if key not in _ENTITIES]
    parts = [f"{key}-{words(key, entities[key])}" for key in order]
    suffix = _SUFFIXES.get(image.variable) or f"stat-{words('stat', image.variable)}_statmap"
    return "_".join([*parts, f"desc-{words('desc', asked)}", suffix])
