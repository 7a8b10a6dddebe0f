"""Regions as patterns of label names, and the presets for AAL."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some, suggest
from voxlex_jobs.inputs.labels import fold

#: Ruan et al. (2016) give no table of lobes, and published ones differ. `OFC*` is how AAL2 and
#: AAL3 name the orbital parts of `Frontal_*`. All other voxels make up the region `other`.
LOBES = {
    "frontal": (
        *("Frontal_*", "Precentral", "Rolandic_Oper", "Supp_Motor_Area"),
        *("Olfactory", "Rectus", "OFC*"),
    ),
    "parietal": (
        *("Postcentral", "Paracentral_Lobule", "Parietal_*"),
        *("SupraMarginal", "Angular", "Precuneus"),
    ),
    "temporal": ("Heschl", "Temporal_*"),
    "occipital": ("Calcarine", "Cuneus", "Lingual", "Occipital_*", "Fusiform"),
}
#: Endres et al. (2012).
ENDRES = {"IT": ("Temporal_Inf", "Fusiform", "ParaHippocampal"), "V1": ("Calcarine",)}
PRESETS = {"lobes": LOBES, "endres": ENDRES}
#: With the four lobes it covers every voxel, even unlabelled ones: Ruan's Table 2 sums to 100%.
OTHER = "other"

Regions = str | Mapping[str, Sequence[str | int] | str | int] | None


def group_labels(
    names: Sequence[str], values: Sequence[int], regions: Regions
) -> dict[str, NDArray[np.bool_]]:
    """For each region, which of an atlas's labels belong to it. Regions may overlap.

    `regions` is a preset's name, or maps names to patterns, or is None for a region per name.
    """
    if regions is None:
        every = np.array(names, dtype=object)
        return {name: every == name for name in dict.fromkeys(names)}
    if isinstance(regions, str):
        return _preset(names, regions)
    members = {}
    for region, given in regions.items():
        members[region] = np.zeros(len(names), dtype=bool)
        for pattern in [given] if isinstance(given, str | int) else given:
            found = np.equal(values, pattern) if isinstance(pattern, int) else match(names, pattern)
            if not found.any():
                raise InputError(
                    f"In region {region!r}, {pattern!r} matches no label of the atlas. "
                    + suggest(str(pattern), names),
                    topic="regions",
                )
            members[region] |= found
    return members


def match(names: Sequence[str], pattern: str) -> NDArray[np.bool_]:
    """The names that a glob matches, in any case. Without `_L` or `_R` it matches both sides."""
    glob = fold(pattern)
    folded = map(fold, names)
    return np.array(
        [n == glob or fnmatchcase(n, glob) or fnmatchcase(n, f"{glob}_[lr]") for n in folded],
        dtype=bool,
    )


def _preset(names: Sequence[str], preset: str) -> dict[str, NDArray[np.bool_]]:
    members = {
        region: np.logical_or.reduce([match(names, pattern) for pattern in patterns])
        for region, patterns in PRESETS[preset].items()
    }
    anywhere = np.logical_or.reduce(list(members.values()))
    if not anywhere.any():
        raise InputError(
            f"The regions {preset!r} are made of AAL's names, such as Calcarine_L, and this atlas "
            f"has {some(names, 4)}. Give AAL's `labels`, or map your own regions to patterns: "
            'regions = { visual = ["V1*", "V2*"] }.',
            topic="regions",
        )
    if empty := [region for region, member in members.items() if not member.any()]:
        note("empty region", f"No label of the atlas belongs to {some(empty)}.")
    return {**members, OTHER: ~anywhere} if preset == "lobes" else members
