"""Labels taken from file names in the BIDS manner: `sub-01_run-2_region-IT_rdm.tsv.gz`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from voxlex.problems import InputError, some
from voxlex_jobs.inputs.labels import common_spelling, natural_key

#: Beside the run's number, these tell one run of a subject from another. Echoes do not.
RUN_ENTITIES = ("ses", "acq", "ce", "rec", "dir")

_EXTENSION = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)?(\.(gz|xz|bz2))?$", re.IGNORECASE)


def stem(path: PurePath | str) -> str:
    """A file's name without its extension, be that `.tsv` or `.nii.gz`."""
    return _EXTENSION.sub("", PurePath(path).name, count=1)


def entities(path: PurePath | str) -> dict[str, str]:
    """The `key-value` parts of a file's name. `run-01` gives run `1`; the rest stay as typed.

    Atlases put underscores in their names, so a region runs on to the next entity or the suffix:
    `region-Frontal_Sup_L_rdm.tsv` gives `Frontal_Sup_L`.
    """
    found: dict[str, str] = {}
    parts = stem(path).split("_")
    last = ""
    for index, part in enumerate(parts):
        key, _, value = part.partition("-")
        if key and value:
            last = key.lower()
            found[last] = run_number(value) if last == "run" else value
        elif last == "region" and index < len(parts) - 1:
            found[last] += f"_{part}"
    return found


def entities_with_folders(path: PurePath) -> dict[str, str]:
    """`entities`, with a subject or session that the name lacks taken from a folder just above."""
    found = entities(path)
    for folder in reversed(path.parts[-4:-1]):
        key, _, value = folder.partition("-")
        if key in ("sub", "ses") and value:
            found.setdefault(key, value)
    return found


def run_number(label: str) -> str:
    """A run's number without leading zeros, since `01` and `1` are one run."""
    return (label.lstrip("0") or "0") if label.isascii() and label.isdigit() else label


def run_label(found: Mapping[str, str]) -> str:
    """A run's identity within its subject: `2`, or `ses-a_dir-AP_run-2`. With no number it is 1."""
    number = found.get("run", "1")
    parts = [f"{key}-{found[key]}" for key in RUN_ENTITIES if key in found]
    return "_".join([*parts, f"run-{number}"]) if parts else number


def labelled_files(
    paths: Sequence[Path], within: str
) -> Iterator[tuple[dict[str, str], Path] | InputError]:
    """Each file with its `subject` and its "run" or "region" (`within`), in natural order.

    Where no name has such an entity, there is subject `1`, run `1` or region `all`.
    """
    named = [(entities_with_folders(path), path) for path in paths]
    subjects = common_spelling([found["sub"]] for found, _ in named if "sub" in found)
    regions = common_spelling([found["region"]] for found, _ in named if "region" in found)
    any_subject = any("sub" in found for found, _ in named)
    groups: dict[tuple[str, str], list[Path]] = {}
    for found, path in named:
        if any_subject and "sub" not in found:
            yield InputError(
                f"{path} has no sub- in its name, unlike the other files. "
                "Rename it, or narrow `files` to leave it out.",
                topic="file name",
            )
            continue
        subject, region = found.get("sub", "1"), found.get("region", "all")
        part = run_label(found) if within == "run" else regions.get(region, region)
        groups.setdefault((subjects.get(subject, subject), part), []).append(path)
    for subject, part in sorted(groups, key=lambda pair: list(map(natural_key, pair))):
        labels, files = {"subject": subject, within: part}, groups[subject, part]
        if len(files) == 1:
            yield labels, files[0]
        else:
            yield InputError(
                f"{some(files)} would all be subject {subject}, {within} {part}. Tell them apart "
                f"by sub- and {within}- in their names, or narrow `files` to one of them.",
                topic="file name",
                labels=labels,
            )
