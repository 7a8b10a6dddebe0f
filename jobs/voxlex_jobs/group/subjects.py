"""Subjects' maps, whichever job made them, on one grid."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex.results import Results
from voxlex_jobs.inputs.grids import Grid, require_template
from voxlex_jobs.inputs.labels import natural_sorted


class SubjectMaps(NamedTuple):
    """One subject's maps, each (voxel,), at flat indices into the group's grid."""

    subject: str
    voxels: NDArray[np.intp]
    maps: dict[str, NDArray[np.float32]]


def by_subject(results: Results) -> dict[str, Results]:
    """Each subject's units, in an order that does not depend on how they were listed."""
    if any("subject" not in result.labels for result in results):
        raise InputError(
            f"Step {results.step!r} has no map for each subject. Give a searchlight, glm or "
            "encode step as maps.",
            topic="no maps",
        )
    own = {str(part.labels["subject"]): part for part in results.by("subject")}
    return {subject: own[subject] for subject in natural_sorted(own)}


def dimension(results: Results) -> str:
    """What tells one subject's maps apart."""
    return "contrast" if results.kind == "patterns" else "model"


def map_names(results: Results) -> list[str]:
    key = f"{dimension(results)}s"
    names = list(dict.fromkeys(name for result in results for name in result.facts.get(key, [])))
    if not names:
        raise InputError(
            f"Step {results.step!r} has responses to stimuli, but no maps to test. Give a glm "
            'step contrasts, as in contrasts = { faces = "face - house" }, or add a searchlight '
            "step.",
            topic="no maps",
        )
    return names


def shared_grid(subjects: Mapping[str, Results]) -> Grid:
    """The first subject's grid. The others must be that grid, with its axes stored in any way."""
    grids = {name: Grid.from_attrs(own[0].facts["grid"] or {}) for name, own in subjects.items()}
    for grid in grids.values():
        require_template(grid.space, purpose="A group map")
    kinds: list[tuple[Grid, list[str]]] = []
    for name, grid in grids.items():
        members = next((members for known, members in kinds if known.same_voxels(grid)), None)
        if members is None:
            kinds.append((grid, members := []))
        members.append(name)
    if len(kinds) > 1:
        listed = [f"subject {some(members, 4)}: {_describe(grid)}" for grid, members in kinds[:4]]
        raise InputError(
            f"Subjects are on {len(kinds)} different grids ({'; '.join(listed)}). Resample "
            "their images to one grid of one template, as fMRIPrep does with --output-spaces "
            "MNI152NLin2009cAsym:res-2, or exclude the subjects that differ.",
            topic="different grids",
        )
    return kinds[0][0]


def _describe(grid: Grid) -> str:
    size = " × ".join(f"{mm:.3g}" for mm in np.linalg.norm(grid.affine[:3, :3], axis=0))
    corner = ", ".join(f"{mm:.4g}" for mm in grid.affine[:3, 3])
    return f"{' × '.join(map(str, grid.shape))} voxels of {size} mm from ({corner}), {grid.space}"


def read_maps(subjects: Mapping[str, Results], grid: Grid) -> list[SubjectMaps]:
    """Contrasts' effects, searchlights' rho or encoding models' held-out r."""
    read = []
    for subject, own in subjects.items():
        if own.kind == "patterns":
            from voxlex_jobs.glm.contrasts import subject_maps

            combined = subject_maps(own)
            names, values, voxels = combined.contrasts, combined.effect, combined.voxel
        else:
            result = own.one()
            names, voxels = result.read("model").tolist(), result.read("voxel")
            values = result.read("rho" if own.kind == "maps" else "r")
        if not (stored := Grid.from_attrs(own[0].attrs)).same_as(grid):
            voxels = grid.locate(stored.world(voxels))
        maps = dict(zip(names, values.astype(np.float32), strict=True))
        read.append(SubjectMaps(subject, voxels, maps))
    return read


def any_voxels(batches: Sequence[Sequence[SubjectMaps]], grid: Grid) -> NDArray[np.intp]:
    """The voxels that any subject has."""
    seen = np.zeros(grid.size, bool)
    for subject in chain(*batches):
        seen[subject.voxels] = True
    return np.flatnonzero(seen)


def stack_maps(
    subjects: Sequence[SubjectMaps], name: str, voxels: NDArray[np.intp]
) -> NDArray[np.float32] | None:
    """The map `name` of each subject, (subject, voxel), with NaN for gaps. None if none has it."""
    labels = [own.subject for own in subjects]
    values = np.full((len(subjects), len(voxels)), np.nan, np.float32)
    for row, own in zip(values, subjects, strict=True):
        row[np.searchsorted(voxels, own.voxels)] = own.maps.get(name, np.nan)
    known = np.isfinite(values)
    if not known.any():
        return None
    if lacking := [labels[row] for row in np.flatnonzero(~known.any(axis=1))]:
        raise InputError(
            f"The map of {name!r} is empty for subject {some(lacking)}. The warnings of the step "
            f'that made it say why. To go on, put exclude = {{ "{lacking[0]}" = "no map" }} in the '
            "group step.",
            topic="missing map",
        )
    counts = known.sum(axis=0)
    if lost := np.count_nonzero((counts > 0) & (counts < len(labels))):
        alone = np.count_nonzero(~known[:, counts == len(labels) - 1], axis=1)
        worst = f" Subject {labels[alone.argmax()]} alone lacks {alone.max():,}." * bool(
            alone.any()
        )
        note(
            "incomplete voxels",
            f"{name!r} was not tested at {lost:,} of {np.count_nonzero(counts):,} voxels, "
            f"which some subjects lack.{worst}",
        )
    return values
