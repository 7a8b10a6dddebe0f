"""RDMs to and from rsatoolbox's `RDMs` objects. rsatoolbox is installed separately."""

from pathlib import Path
from typing import Any

import numpy as np

from voxlex.problems import InputError, some, suggest
from voxlex.results import Results
from voxlex_jobs.inputs.labels import repeated
from voxlex_jobs.rdm.kind import Rdms, load_rdms
from voxlex_jobs.selection.rule import ALL


def to_rsatoolbox(rdms: Results | Rdms) -> Any:
    """An `RDMs` object from `ws.results(step)`, with one RDM for each subject and region.

    Its RDM descriptors are `subject` and `region`, and its pattern descriptor is `stimulus`.
    """
    try:
        from rsatoolbox.rdm import RDMs
    except ImportError as error:
        raise InputError("This needs rsatoolbox: pip install rsatoolbox") from error

    measure = None if isinstance(rdms, Rdms) else rdms[0].attrs.get("metric")
    loaded = rdms if isinstance(rdms, Rdms) else load_rdms(rdms)
    first, second = np.triu_indices(len(loaded.stimuli), 1)
    pairs = loaded.distance[:, :, first, second]
    subject, region = np.nonzero(~np.isnan(pairs).all(axis=2))
    return RDMs(
        pairs[subject, region],
        dissimilarity_measure=measure,
        rdm_descriptors={
            "subject": [loaded.subjects[n] for n in subject],
            "region": [loaded.regions[n] for n in region],
        },
        pattern_descriptors={"stimulus": list(loaded.stimuli)},
    )


def from_rsatoolbox(
    rdms: Any, *, stimulus: str = "stimulus", subject: str | None = None, region: str | None = None
) -> Rdms:
    """The distances of an `RDMs` object, given which of its descriptors hold the labels.

    Subjects come from a descriptor named `subject`, or are numbered. Regions come from one named
    `region`, or there is the one region `all`.
    """
    stimuli = _labels(rdms.pattern_descriptors, stimulus)
    described = rdms.rdm_descriptors
    owners = _labels(described, subject or ("subject" if "subject" in described else "index"))
    places = [ALL] * len(owners)
    if region or "region" in described:
        places = _labels(described, region or "region")
    cells = [
        f"subject {owner}, region {place}" for owner, place in zip(owners, places, strict=True)
    ]
    if twice := repeated(stimuli) + repeated(cells):
        raise InputError(
            f"The RDMs repeat {some(twice)}. Average the repeats, or name descriptors that differ."
        )
    subjects, regions = list(dict.fromkeys(owners)), list(dict.fromkeys(places))
    distance = np.full((len(subjects), len(regions), len(stimuli), len(stimuli)), np.nan)
    for owner, place, matrix in zip(owners, places, rdms.get_matrices(), strict=True):
        distance[subjects.index(owner), regions.index(place)] = matrix
    return Rdms(subjects, regions, stimuli, distance)


def write_tables(rdms: Rdms, folder: Path | str) -> list[Path]:
    """Write `sub-*_region-*_rdm.tsv` files for `read.rdms`. No file is overwritten.

    Subjects and regions go into file names, so as in BIDS they must be letters and digits.
    """
    import pandas as pd

    if unfit := [n for n in (*rdms.subjects, *rdms.regions) if not (n.isascii() and n.isalnum())]:
        raise InputError(
            f"{some(map(repr, unfit))} cannot be part of a file's name. Rename those subjects or "
            "regions with letters and digits only."
        )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for subject, matrices in zip(rdms.subjects, rdms.distance, strict=True):
        for region, matrix in zip(rdms.regions, matrices, strict=True):
            if not np.isnan(matrix).all():
                paths.append(Path(folder) / f"sub-{subject}_region-{region}_rdm.tsv")
                table = pd.DataFrame(matrix, index=rdms.stimuli, columns=rdms.stimuli)
                table.to_csv(paths[-1], sep="\t", na_rep="n/a", index_label="stimulus", mode="x")
    return paths


def _labels(descriptors: dict[str, Any], name: str) -> list[str]:
    if name not in descriptors:
        raise InputError(f"The RDMs have no descriptor {name!r}. {suggest(name, descriptors)}")
    return [str(label) for label in descriptors[name]]
