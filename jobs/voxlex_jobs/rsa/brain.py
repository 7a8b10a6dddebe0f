"""Subjects' RDMs, read a few at a time, and the pairs on which they meet the models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex.results import Results
from voxlex_jobs.inputs.labels import match_labels
from voxlex_jobs.rdm.kind import load_rdms
from voxlex_jobs.rsa.models import LEAST_STIMULI, Models
from voxlex_jobs.rsa.similarity import Floats, paired_stimuli, pairs_among, to_pairs

#: Some subjects' RDMs, each (region, pair): a `Stored`, or what reading one gave.
Group = Iterable[Floats]

_PAIRWISE = 'set missing = "pairwise" to use each subject\'s own pairs'


@dataclass(frozen=True)
class Stored:
    """Some subjects' results. Iterating reads one subject at a time, as (region, pair)."""

    subjects: Sequence[Results]
    regions: Sequence[str]
    stimuli: Sequence[str]
    variable: str = "distance"

    def __iter__(self) -> Iterator[Floats]:
        size = len(self.stimuli)
        for own in self.subjects:
            rdms = load_rdms(own, variable=self.variable)
            squares = rdms.distance[0]
            if rdms.stimuli != self.stimuli:
                rows = match_labels(self.stimuli, rdms.stimuli)
                squares = squares[:, rows[:, None], rows]
                squares[:, rows < 0] = squares[:, :, rows < 0] = np.nan
            pairs = np.full((len(self.regions), size * (size - 1) // 2), np.nan)
            pairs[[self.regions.index(name) for name in rdms.regions]] = to_pairs(squares)
            # An RDM that does not vary is as good as absent.
            pairs[~(np.fmax.reduce(pairs, axis=1) > np.fmin.reduce(pairs, axis=1))] = np.nan
            yield pairs


class Survey(NamedTuple):
    """Sums over some subjects."""

    #: (region, pair), over the subjects that have the pair.
    total: Floats
    counts: NDArray[np.int64]
    #: (subject, ...): something about each subject.
    each: NDArray[Any]

    @classmethod
    def of(cls, rdms: Floats, each: NDArray[Any]) -> "Survey":
        """From (subject, region, pair)."""
        return cls(np.nansum(rdms, axis=0), (~np.isnan(rdms)).sum(axis=0), each)

    @classmethod
    def join(cls, parts: Iterable["Survey"]) -> "Survey":
        def add(a: Survey, b: Survey) -> Survey:
            return cls(a.total + b.total, a.counts + b.counts, np.concatenate([a.each, b.each]))

        return reduce(add, parts)


def survey(group: Group) -> Survey:
    """`each` is the number of pairs in each region."""
    return Survey.join(Survey.of(own[None], (~np.isnan(own)).sum(axis=1)[None]) for own in group)


@dataclass(frozen=True)
class Design:
    """What a step compares, once stimuli and pairs that cannot be used are gone."""

    stimuli: list[str]
    names: list[str]
    #: (model, pair)
    models: Floats
    #: (region, pair): the mean over subjects.
    mean: Floats
    #: (region): how many subjects have it.
    subjects: NDArray[np.int64]
    #: Where these pairs lie among those of a `Group`.
    pairs: NDArray[np.intp]
    #: (region, pair): the mean correlation of the noise, for RDMs that compare runs.
    noise: Floats | None

    def narrow(self, group: Group) -> Iterator[Floats]:
        """Each subject's RDMs on the step's pairs, with the step's gaps."""
        gaps = np.isnan(self.mean) | np.isnan(self.models).any(axis=0)
        for rdms in group:
            own = rdms.take(self.pairs, axis=1)
            own[gaps] = np.nan
            yield own


def settle(
    models: Models,
    surveys: Sequence[Survey],
    noise: Sequence[Survey],
    *,
    subjects: Sequence[str],
    regions: Sequence[str],
    stimuli: Sequence[str],
    shared: bool,
) -> Design:
    """Average the subjects. With `shared`, a pair that one of them lacks is dropped for all."""
    pairs = pairs_among(models.positions, len(stimuli))
    total, count, own = Survey.join(surveys)
    total, count = total[:, pairs], count[:, pairs]
    having = (own > 0).sum(axis=0)
    for region, column in zip(regions, own.T, strict=True):
        if absent := [subjects[n] for n in np.flatnonzero(column == 0).tolist()]:
            note("missing RDM", f"Region {region!r} has no usable RDM for subject {some(absent)}.")

    modelled = ~np.isnan(models.distances).any(axis=0)
    anywhere = (count > 0).any(axis=0)
    usable = (count == having[:, None]).all(axis=0) & anywhere if shared else anywhere
    if lost := int((anywhere & ~usable & modelled).sum()):
        gaps = np.where(own > 0, own.max() - own, 0).max(axis=1)
        worst = [subjects[n] for n in np.argsort(-gaps, kind="stable") if gaps[n]] or subjects
        left = int((usable & modelled).sum())
        cause = (
            f"{lost:,} pairs are missing for some subjects (most for subject {some(worst)}), "
            f"which leaves {left:,} that all share"
        )
        if lost > left:
            refuse_sparse_subjects(subjects, own)
        if lost > 9 * left:
            raise InputError(
                f"{cause}, under a tenth. Exclude subjects, or {_PAIRWISE}.",
                topic="no shared pairs",
            )
        note("missing pairs", f"{cause}. Only these are used; to keep the rest, {_PAIRWISE}.")

    covered = paired_stimuli(np.where(usable & modelled, 0, np.nan))
    if covered.sum() < LEAST_STIMULI:
        raise InputError(
            f"The brain's RDMs and the models share pairs of only {covered.sum()} stimuli, and a "
            f"comparison needs {LEAST_STIMULI}. Check the RDMs for missing or constant distances.",
            topic="no shared pairs",
        )
    names = np.array(models.stimuli, dtype=object)
    if not covered.all():
        note("dropped stimuli", f"No usable pair holds {some(names[~covered], 200)}.")
    kept = pairs_among(np.flatnonzero(covered), len(covered))
    mean = total / np.where(usable & (count > 0), count, np.nan)
    shared_noise = None
    if noise:
        total, count, _ = Survey.join(noise)
        shared_noise = (total / np.maximum(count, 1))[:, pairs[kept]]
    return Design(
        names[covered].tolist(),
        models.names,
        models.distances.take(kept, axis=1),
        mean.take(kept, axis=1),
        having,
        pairs[kept],
        shared_noise,
    )


def refuse_sparse_subjects(subjects: Sequence[str], pairs: NDArray[np.int64]) -> None:
    """No one subject may halve the study. `pairs` (subject, region) counts each RDM's pairs."""
    sparse = ((pairs > 0) & (2 * pairs < pairs.max())).any(axis=1)
    if names := list(dict.fromkeys(subjects[n] for n in np.flatnonzero(sparse).tolist())):
        raise InputError(
            f"An RDM of subject {some(names)} lacks over half of the {pairs.max():,} pairs of "
            f"stimuli, and all subjects would lose those. Exclude that subject, or {_PAIRWISE}.",
            topic="no shared pairs",
        )
