"""`select.stability`, `select.activity` and `select.information`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from voxlex.job import Cost, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note, suggest
from voxlex.results import Results
from voxlex.tasks import Tasks
from voxlex_jobs.citations import ENDRES, MITCHELL
from voxlex_jobs.patterns.arrays import Columns, Floats, Mask
from voxlex_jobs.regions.load import check_regions, region_masks
from voxlex_jobs.selection.access import (
    PatternsInput,
    Subject,
    SubjectJob,
    add_scores,
    open_subject,
    subject_facts,
)
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.kind import selection_output
from voxlex_jobs.selection.rule import ALL, Stage, union

Count = int | Literal["all"]


def _counts(value: Any) -> Any:
    counts = list(value.values()) if isinstance(value, dict) else [value]
    if not counts or not all(n == "all" or (type(n) is int and n > 0) for n in counts):
        raise ValueError(
            'must be a whole number above 0, "all", or a table of those by region, '
            "such as { all = 500, frontal = 100 }"
        )
    return value


_COUNT = {"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all", "type": "string"}]}
Counts = Annotated[
    Count | dict[str, Count],
    PlainValidator(_counts),
    WithJsonSchema(
        {"anyOf": [*_COUNT["anyOf"], {"type": "object", "additionalProperties": _COUNT}]}
    ),
]


class Select(SubjectJob):
    """What the three criteria share."""

    gives = "selection"
    #: A name in `rule.CRITERIA`.
    scored_by: ClassVar[str]
    #: The criterion, as it follows "the voxels with".
    described: ClassVar[str]
    #: The paper's counts, in the whole brain and in a region.
    defaults: ClassVar[tuple[int, int]]

    patterns: PatternsInput
    """The responses. After another selection, this one chooses among the voxels that it kept."""

    regions: Annotated[Results, Takes("regions")] | None = None
    """Select within each of these regions. Without them, the regions are those of an earlier
    selection, or else the whole brain, which is named `all`."""

    voxels: Counts | None = None
    """How many voxels each region keeps, or `"all"`. A table names the regions to select in, and
    may include the whole brain: `{ all = 500, frontal = 100 }`. The default is the paper's."""

    @property
    def criterion(self) -> str:
        return self.scored_by

    def check(self, unit: Unit) -> dict[str, Any]:
        facts = subject_facts(self.patterns)
        names = list(facts.regions)
        if self.regions is not None:
            names = check_regions(self.regions, facts.grid)
        stage = Stage(self.criterion, self._counts(names))
        if len(facts.runs) < stage.least_runs:
            raise InputError(
                f"{facts.whose} has one run, and choosing the voxels with {self.described} needs "
                "repeats in two or more. Give patterns for each run, or use the patterns without "
                'a selection; voxels = "all" keeps whole regions.',
                topic="too few runs",
            )
        if self.criterion == "stability" and stage.least_runs > 1 and len(facts.stimuli) < 3:
            raise InputError(
                f"{facts.whose} has fewer than three stimuli, so any two runs correlate at ±1. "
                "Use select.information or select.activity.",
                topic="too few stimuli",
            )
        most = sum(facts.regions.values())
        return {
            "regions": {name: count or most for name, count in stage.voxels.items()},
            "least_runs": stage.least_runs,
        }

    def cost(self, unit: Unit) -> Cost:
        facts = subject_facts(self.patterns)
        size = 4 * len(facts.runs) * len(facts.stimuli) * facts.voxels
        return Cost(0.05 + size / 1e9, min(size, 2**26) * 6, 16 * facts.voxels, 20)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        subject = open_subject(self.patterns)
        pool = union(*subject.selected().values())
        runs = len(subject.patterns.runs)
        scores = []
        if runs >= Stage(self.criterion, {ALL: 1}).least_runs:
            scores = add_scores(
                tasks, subject.patterns, self.criterion, pool, Holdout.nothing(runs)
            )
        return tasks.add(self._select, subject, pool, scores)

    def _select(self, subject: Subject, pool: Columns, blocks: Sequence[Floats]) -> Output:
        patterns = subject.patterns
        score = np.full(patterns.n_voxels, np.nan, dtype=np.float32)
        if blocks:
            score[pool] = np.concatenate(blocks, axis=1)[0]
        atlas: Mapping[str, Mask] = {}
        if self.regions is not None:
            atlas = region_masks(self.regions, patterns.grid, patterns.voxels)
        counts = self._counts(list(atlas or subject.regions))
        stage = Stage(self.criterion, counts, {k: v for k, v in atlas.items() if k in counts})
        pools = stage.candidates({k: [kept] for k, kept in subject.selected().items()})
        chosen = stage.keep(pools, np.arange(len(score)), score[None])
        kept = {region: columns for region, (columns,) in chosen.items()}

        if not any(map(len, kept.values())):
            raise InputError(
                f"{patterns.whose} has no voxel to select: either the regions hold none of its "
                "voxels, or its runs do not repeat enough of each other's stimuli to give a score. "
                "Check the regions' space, and that stimuli are spelled alike in every run.",
                topic="nothing to select",
            )
        if subject.selection is None:
            patterns.note_losses()
        for region, count in counts.items():
            if len(kept[region]) < (count or 1):
                found = f"only {len(kept[region]):,}" if len(kept[region]) else "none"
                note(
                    "small region",
                    f"Region {region!r} keeps {count or 'its'} voxels but has {found}.",
                )
        return selection_output(
            patterns, stage, score, kept, atlas=atlas, methods=self._methods(counts, subject)
        )

    def _counts(self, names: Sequence[str]) -> dict[str, int | None]:
        """How many voxels to keep in each region."""
        if not isinstance(self.voxels, dict):
            count = self.voxels or self.defaults[list(names) != [ALL]]
            return dict.fromkeys(names, None if count == "all" else count)
        for name in self.voxels:
            if name not in (ALL, *names):
                raise InputError(
                    f"voxels names the region {name!r}, which is not among the step's regions. "
                    + suggest(name, {ALL, *names}),
                    topic="unknown region",
                )
        # In the atlas's order, since the order of a table's entries is in no key.
        asked = {name: self.voxels[name] for name in (ALL, *names) if name in self.voxels}
        return {name: None if count == "all" else count for name, count in asked.items()}

    def _methods(self, counts: Mapping[str, int | None], subject: Subject) -> str:
        by_count: dict[int | None, list[str]] = {}
        for region, count in counts.items():
            by_count.setdefault(count, []).append("the whole mask" if region == ALL else region)
        clauses = [
            ("every voxel" if count is None else f"the {count:,} voxels with {self.described}")
            + (" in each of " if len(names) > 1 else " in ")
            + (f"{len(names)} regions" if len(names) > 8 else ", ".join(names))
            for count, names in by_count.items()
        ]
        start = "We kept " if subject.selection is None else "Of these, we kept "
        return start + ", and ".join(clauses) + "."


class SelectStability(Select):
    """Keep the voxels whose responses to the stimuli repeat best from run to run.

    A voxel's stability is the mean Pearson correlation of its responses over all pairs of runs.
    By default this keeps 500 voxels in the whole brain, or 100 in each region. Steps that
    cross-validate select again inside each training fold.
    """

    version = 1
    citations = (MITCHELL,)
    described = "the highest mean correlation between runs (Mitchell et al., 2008)"
    defaults = (500, 100)
    scored_by = "stability"


class SelectActivity(Select):
    """Keep the voxels that respond most to all stimuli against the baseline, in either direction.

    A run's effect is its mean response over stimuli, and the second level combines runs. By
    default this keeps 300 voxels in each region. Steps that cross-validate select again inside
    each training fold.
    """

    version = 1
    citations = (ENDRES,)
    described = "the largest absolute response to all stimuli (Endres et al., 2012)"
    defaults = (300, 300)

    statistic: Literal["effect", "t"] = "effect"
    """Rank voxels by the mean of the runs' effects, or by that mean over its standard error."""

    @property
    def criterion(self) -> str:
        return "activity_t" if self.statistic == "t" else "activity"


class SelectInformation(Select):
    """Keep the voxels with the most mutual information about the stimulus.

    Responses are taken to be Gaussian, so a voxel's information is ½ log₂ of its total variance
    over its variance between repeats. By default this keeps 100 voxels in each region. Steps that
    cross-validate select again inside each training fold.
    """

    version = 1
    citations = (ENDRES,)
    described = "the most mutual information about the stimulus (Endres et al., 2012)"
    defaults = (100, 100)
    scored_by = "information"
