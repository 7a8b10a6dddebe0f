"""Similarities between stimuli, from a step's stored patterns or selection."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from voxlex.problems import BlockedError, note
from voxlex.results import Results
from voxlex_jobs.embeddings.triplets import brain_similarity
from voxlex_jobs.inputs.labels import match_labels
from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.patterns.join import join_labels
from voxlex_jobs.patterns.load import whose
from voxlex_jobs.rdm.options import RdmOptions
from voxlex_jobs.selection.access import open_subject, subject_facts
from voxlex_jobs.selection.rule import ALL, union


def regions_in(patterns: Results) -> list[str]:
    """Any subject's regions, for `plan`. A broken subject is reported by its own step."""
    regions: dict[str, int] = {}
    for selection in patterns if patterns.kind == "selection" else []:
        with suppress(BlockedError):
            regions |= selection.facts["regions"]
    return list(regions) or [ALL]


def all_stimuli(patterns: Results) -> list[str]:
    """Any subject's stimuli, for `check`."""
    return join_labels([subject_facts(own).stimuli for own in patterns.by("subject")])[0]


def is_empty(region: str, similarities: Sequence[Floats]) -> bool:
    """Whether no subject has this region of an atlas. The step's other regions still count."""
    if empty := region != ALL and all(np.isnan(own).all() for own in similarities):
        note("empty region", f"No subject has two voxels in {region}, so its result is empty.")
    return empty


def subject_similarity(
    patterns: Results,
    region: str,
    stimuli: Sequence[str],
    groups: Sequence[Sequence[int]],
    options: RdmOptions,
) -> Floats:
    """`brain_similarity` in one subject's region, in the order of `stimuli`."""
    subject = open_subject(patterns)
    n_runs = len(subject.patterns.runs)
    method = options.settled(n_runs, least_runs=subject.rule.least_runs, whose=whose(patterns))
    if method.runs == "cross":
        columns = subject.reselect(np.arange(n_runs)).get(region, [])
    else:
        columns = [own for name, own in subject.selected().items() if name == region]
    if min(map(len, columns), default=0) < 2:
        note("empty region", f"{whose(patterns)} is left out of {region}: under two voxels.")
        return np.full([len(stimuli) + len(groups)] * 2, np.nan)
    needed = union(*columns)
    rows = match_labels(stimuli, subject.patterns.stimuli)
    response = subject.patterns.read(needed)[:, rows]
    response[:, rows < 0] = np.nan
    return brain_similarity(
        response,
        groups,
        runs=method.runs,
        standardize=method.standardize,
        columns=[np.searchsorted(needed, own) for own in columns],
    )
