"""The tasks of an `rsa` step: over groups of subjects, and over shares of the permutations.

Subjects are visited three times: for the mean RDM and the usable pairs, for their own
correlations and pooled ranks, and for the noise ceilings. Groups follow from the sizes alone.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from voxlex.job import Facts, Output
from voxlex.tasks import Tasks
from voxlex_jobs.rsa.blocks import load_blocks
from voxlex_jobs.rsa.bootstrap import bootstrap
from voxlex_jobs.rsa.brain import Design, Group, Stored, Survey, settle, survey
from voxlex_jobs.rsa.ceilings import own_ceilings, pooling_scores
from voxlex_jobs.rsa.effects import Effects, choose_effects
from voxlex_jobs.rsa.models import find_models, load_models
from voxlex_jobs.rsa.output import rsa_output
from voxlex_jobs.rsa.permutation import PermutationTest
from voxlex_jobs.rsa.similarity import Floats, Method, compare
from voxlex_jobs.rsa.subjects import Resampled

if TYPE_CHECKING:
    from voxlex_jobs.rsa.job import Rsa

#: The most tasks in one pass over the subjects, and over the permutations.
_GROUPS, _SHARES = 32, 256
#: Up to this many distances in all, subjects are read once and kept. Beyond it, each pass reads.
_KEPT = 16_000_000
#: The distances in a group, unless that makes too many groups, and those worked on at once.
_GROUP, _BATCH = 2_000_000, 500_000


def add_tasks(job: "Rsa", facts: Facts, tasks: Tasks) -> Output:
    stimuli, regions, names = facts["stimuli"], facts["regions"], facts["models"]
    subjects, partial = job.brain.by("subject"), find_models(job.partial, names, "partial")
    pairs = len(stimuli) * (len(stimuli) - 1) // 2
    each = pairs * len(regions)
    effort = each * (1 + job.bootstraps // 20)
    size = max(-(-len(subjects) // _GROUPS), min(64, _GROUP // effort))
    parts = [subjects[at : at + size] for at in range(0, len(subjects), size)]
    groups: list[Group] = [Stored(part, regions, stimuli) for part in parts]
    noise = [Stored(part, regions, stimuli, "noise") for part in parts if facts["noise"]]
    if each * len(subjects) <= _KEPT:
        groups = [tasks.add(list, group) for group in groups]
    # Tasks get the parameters without a thousand subjects' results.
    job = job.model_copy(update={"brain": None})

    design = tasks.add(
        settle,
        tasks.add(load_models, job.models, stimuli),
        [tasks.add(survey, group) for group in groups],
        [tasks.add(survey, group) for group in noise],
        subjects=facts["subjects"],
        regions=regions,
        stimuli=stimuli,
        shared=job.missing == "shared",
    )
    test = tasks.add(_test, job, design, partial)
    work = job.permutations * each * (2 + len(names))
    shares = min(_SHARES, job.permutations, 2 + work // 4_000_000_000)
    tallies = [tasks.add(PermutationTest.tally, test, n, shares) for n in range(shares)]

    own = tasks.add(Survey.join, [tasks.add(_own, g, design, job.method, partial) for g in groups])
    ceilings = []
    if len(subjects) > 1:
        ceilings = [tasks.add(_ceilings, group, design, own, job.method) for group in groups]
    effects = choose_effects(regions, names, job.differences)
    draws = []
    if job.bootstraps:
        draws = [tasks.add(_resample, job, group, design, partial, effects) for group in groups]
    tested = tasks.add(PermutationTest.conclude, test, tallies)
    return tasks.add(rsa_output, job, facts, design, test, tested, own, ceilings, effects, draws)


def _batches(group: Group, design: Design, each: int) -> Iterator[Floats]:
    """A group's RDMs as (subject, region, pair), with about `_BATCH` / `each` subjects in each."""
    subjects = design.narrow(group)
    while batch := list(islice(subjects, max(1, _BATCH // each))):
        yield np.stack(batch)


def _test(job: "Rsa", design: Design, partial: Sequence[int]) -> PermutationTest:
    blocks = None if job.blocks is None else load_blocks(job.blocks, design.stimuli)
    return PermutationTest(
        design.mean,
        design.models,
        method=job.method,
        partial=partial,
        permutations=job.permutations,
        blocks=blocks,
        noise=design.noise,
        seed=job.seed,
        shuffle=job.shuffle,
    )


def _own(group: Group, design: Design, method: Method, partial: Sequence[int]) -> Survey:
    """A group's part of the pooled RDM, and its correlations (subject, region, model)."""
    return Survey.join(
        Survey.of(
            pooling_scores(batch, method=method),
            compare(batch, design.models, method=method, partial=partial),
        )
        for batch in _batches(group, design, design.mean.size)
    )


def _ceilings(group: Group, design: Design, pooled: Survey, method: Method) -> Floats:
    """(subject, bound, region)"""
    terms = [
        own_ceilings(
            pooling_scores(batch, method=method), pooled.total, pooled.counts, method=method
        )
        for batch in _batches(group, design, 4 * design.mean.size)
    ]
    return np.concatenate(terms, axis=1).swapaxes(0, 1)


def _resample(
    job: "Rsa", group: Group, design: Design, partial: Sequence[int], effects: Effects
) -> Resampled:
    held = job.bootstraps * (len(design.mean) * len(design.names) + len(effects.first))

    def draw(batch: Floats) -> Resampled:
        rho = bootstrap(
            batch,
            design.models,
            method=job.method,
            partial=partial,
            draws=job.bootstraps,
            seed=job.seed,
        )
        return Resampled.of(effects.of(rho[1:]))

    return Resampled.total(map(draw, _batches(group, design, max(design.mean.size, held))))
