"""Patterns and selections, treated alike: what every job with a `patterns` parameter opens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from voxlex.job import Job, Unit
from voxlex.parameters import Takes
from voxlex.results import Result, Results
from voxlex.store import VOXEL_CHUNK
from voxlex.tasks import Tasks
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.arrays import Columns, Floats
from voxlex_jobs.patterns.join import common_grid, join_labels
from voxlex_jobs.patterns.load import BLOCK_BYTES, Patterns, grid_of, open_patterns, run_name, whose
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import ALL, CRITERIA, Chosen, Rule, Stage, everything

#: The type of a `patterns` parameter.
PatternsInput = Annotated[Results, Takes("patterns", "selection")]


class SubjectJob(Job):
    """A job with one unit for each subject of its `patterns`."""

    patterns: PatternsInput
    """The responses, or a selection of their voxels."""

    def plan(self) -> Iterator[Unit]:
        for own in self.patterns.by("subject"):
            yield self.unit({"subject": own.labels["subject"]}, patterns=own)


class SubjectFacts(NamedTuple):
    """What is known of a subject's patterns or selection before anything is computed."""

    whose: str
    runs: list[str]
    stimuli: list[str]
    grid: Grid | None
    voxels: int
    """At most this many voxels are read."""
    regions: dict[str, int]
    """At most this many voxels are kept in each region."""
    least_runs: int
    """How many runs the selection needs in a training set."""


def subject_facts(results: Results) -> SubjectFacts:
    """For `check`, from one subject's patterns or selection."""
    if results.kind == "selection":
        selection = results.one()
        before = subject_facts(selection.input("patterns"))
        least_runs = max(before.least_runs, selection.facts["least_runs"])
        return before._replace(regions=dict(selection.facts["regions"]), least_runs=least_runs)
    name = whose(results)
    voxels = max(result.facts["voxels"] for result in results)
    return SubjectFacts(
        name,
        [run for result in results for run in result.facts["runs"] or [run_name(result)]],
        join_labels([result.facts["stimuli"] for result in results])[0],
        common_grid([grid_of(result.facts["grid"]) for result in results], whose=name),
        voxels,
        {ALL: voxels},
        1,
    )


@dataclass(frozen=True)
class Subject:
    """A subject's patterns, and the rule that selects among their voxels."""

    patterns: Patterns
    rule: Rule
    selection: Result | None
    """Where the rule's choice on all of the data is stored."""

    @property
    def regions(self) -> tuple[str, ...]:
        return self.rule.regions

    def selected(self) -> dict[str, Columns]:
        """Each region's columns, chosen on all of the data. Never cross-validate on these."""
        if self.selection is None:
            return {ALL: np.arange(self.patterns.n_voxels)}
        masks = self.selection.read("selected")[:, self.patterns.usable]
        return dict(zip(self.regions, map(np.flatnonzero, masks), strict=True))

    def reselect(self, folds: ArrayLike) -> Chosen:
        """Each region's columns in each fold, where fold `folds[r]` holds run r out."""
        return self.choose(Holdout.of_runs(folds))

    def choose(self, holdout: Holdout, first: Sequence[Floats] = ()) -> Chosen:
        """Apply the whole rule to what each fold keeps, reading one block of voxels at a time.

        `first` are the blocks of scores for the first stage that has any, if they are known.
        """
        known = [first] if first else []

        def score(criterion: str, columns: Columns) -> Floats:
            blocks = (
                known.pop()
                if known
                else [
                    score_block(self.patterns.take(block), criterion, holdout)
                    for block in self.patterns.blocks(columns, rows=len(holdout))
                ]
            )
            return np.concatenate(blocks, axis=1)

        return self.rule.choose(score, everything(self.patterns.n_voxels, len(holdout)))

    def add_choose(self, tasks: Tasks, holdout: Holdout) -> Chosen:
        """`choose` in a graph. The first stage, which reads the most, is split over blocks."""
        pools = everything(self.patterns.n_voxels, 1)
        for stage in self.rule.stages:
            pools = stage.candidates(pools)
            if len(columns := stage.contested(pools)):
                first = add_scores(tasks, self.patterns, stage.criterion, columns, holdout)
                return tasks.add(self.choose, holdout, first)
        return {region: pool * len(holdout) for region, pool in pools.items()}


def open_subject(results: Results) -> Subject:
    """One subject's patterns or selection. This reads labels and masks, but no responses."""
    if results.kind != "selection":
        return Subject(open_patterns(results), Rule(), None)
    selection = results.one()
    before = open_subject(selection.input("patterns"))
    regions = selection.read("region").tolist()
    members = selection.read("member")[:, before.patterns.usable]
    rule: dict[str, Any] = selection.attrs["rule"]
    stage = Stage(
        rule["criterion"],
        {region: rule["voxels"][region] for region in regions},
        {region: mask for region, mask in zip(regions, members, strict=True) if not mask.all()},
    )
    return Subject(before.patterns, Rule((*before.rule.stages, stage)), selection)


def add_scores(
    tasks: Tasks, patterns: Patterns, criterion: str, columns: Columns, holdout: Holdout
) -> list[Floats]:
    """One task for each block of `columns`, which gives its scores (fold, column)."""
    return [
        tasks.add(score_block, patterns.take(block), criterion, holdout)
        for block in patterns.blocks(columns, rows=len(holdout))
    ]


def score_block(patterns: Patterns, criterion: str, holdout: Holdout) -> Floats:
    """Scores (fold, column), reading a stored chunk at a time so that it stays in the cache."""
    chunks = patterns.blocks(rows=BLOCK_BYTES // (4 * VOXEL_CHUNK))
    return np.hstack([CRITERIA[criterion].score(patterns.read(own), holdout) for own in chunks])
