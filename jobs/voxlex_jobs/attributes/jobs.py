"""`attributes.vbem`, `attributes.threshold`, `attributes.pca` and `attributes.nmf`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PlainValidator, WithJsonSchema

from voxlex.job import Cost, Facts, Output, Unit
from voxlex.problems import InputError, note, some
from voxlex.tasks import Tasks
from voxlex_jobs.attributes.baselines import Decomposition
from voxlex_jobs.attributes.choice import Attributes, Fit, Learner, Split, Splits
from voxlex_jobs.attributes.output import context_output
from voxlex_jobs.citations import ENDRES
from voxlex_jobs.concepts.context import context_facts
from voxlex_jobs.patterns.arrays import Columns, Floats
from voxlex_jobs.patterns.load import Patterns
from voxlex_jobs.selection.access import PatternsInput, SubjectJob, open_subject, subject_facts
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import Chosen

MAX_ATTRIBUTES = 64
MAX_THRESHOLDS = 5000
MAX_STIMULI = 10_000
#: Runs × stimuli × voxels of one region.
MAX_VALUES = 500_000_000


def _counts(most: int) -> Any:
    def validate(value: Any) -> list[int]:
        counts = list(value) if isinstance(value, list | tuple | range) else [value]
        # Every choice among counts includes 0, so it may be listed.
        if len(others := [n for n in counts if n != 0]) > 1:
            counts = others
        if not 0 < len(counts) <= 100 or not all(type(n) is int and 0 < n <= most for n in counts):
            raise ValueError(f"must be a whole number from 1 to {most:,}, or a list of them")
        return sorted(set(counts))

    return PlainValidator(validate)


_SCHEMA = WithJsonSchema({"type": ["integer", "array"], "items": {"type": "integer"}, "minimum": 1})
Counts = Annotated[list[int], _counts(MAX_ATTRIBUTES), _SCHEMA]


class Learn(SubjectJob):
    """What the ways of learning attributes share."""

    gives = "context"
    citations = (ENDRES,)
    #: How attributes were found, as it follows "Binary attributes were".
    described: ClassVar[str]
    method: ClassVar[Literal["vbem"] | Decomposition]

    patterns: PatternsInput
    """The responses. A selection is made again without the runs that each fold holds out."""
    attributes: Counts = Field(list(range(2, 11)))
    """How many attributes to learn, or several counts to choose from by cross-validation. If the
    best of several predicts held-out runs no better than the baseline alone, the context has no
    attributes. The fit for every count is kept."""
    folds: int = Field(12, ge=2, le=1000)
    """Runs are dealt into this many folds, or into one each if they are fewer."""
    baseline: Literal["run", "voxel"] = "run"
    """Whether each voxel has a baseline in each run, or one for all runs. With `"voxel"`, runs
    that show different stimuli are taken to be comparable."""

    @property
    def learner(self) -> Learner:
        return Learner(self.method, self.baseline)

    def counts(self, voxels: int, patterns: int) -> list[int]:
        """The counts to fit in a region. There are no more components than voxels or patterns."""
        return sorted({min(count, voxels, patterns) for count in self.attributes})

    def check(self, unit: Unit) -> Facts:
        facts = subject_facts(self.patterns)
        runs, stimuli = len(facts.runs), len(facts.stimuli)
        if not 2 <= stimuli <= MAX_STIMULI:
            raise InputError(
                f"{facts.whose} has {stimuli:,} stimuli, and attributes are learned for 2 to "
                f"{MAX_STIMULI:,}. Check the column that names them.",
                topic="limit",
            )
        if (
            len(self.attributes) > 1
            and not Splits.of(runs, self.folds, least_runs=facts.least_runs).folds
        ):
            raise InputError(
                f"{facts.whose} has {runs} run{'s' * (runs > 1)}. To choose among counts, each "
                f"fold must hold a run out and keep {facts.least_runs}. Give one count, such as "
                "attributes = 4, or more runs or folds.",
                topic="too few runs",
            )
        return context_facts(
            facts.stimuli, self.attributes[-1], list(facts.regions), self.attributes
        )

    def cost(self, unit: Unit) -> Cost:
        facts = subject_facts(self.patterns)
        splits = min(self.folds, len(facts.runs)) + 3
        size = len(facts.stimuli) * sum(facts.regions.values())
        seconds = splits * size * (2e-8 * len(facts.runs) + 1e-6 * min(sum(self.attributes), 200))
        return Cost(0.2 + seconds, 40 * size * len(facts.runs), 1e5, 40)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        subject, learner = open_subject(self.patterns), self.learner
        patterns, whole = subject.patterns, subject.selected()
        if empty := [region for region, columns in whole.items() if not len(columns)]:
            note("empty region", f"Left out {some(empty)}, where no voxel was selected.")
        whole = {region: columns for region, columns in whole.items() if len(columns)}
        self._require_size(patterns, whole)

        splits = Splits.of(len(patterns.runs), self.folds, least_runs=subject.rule.least_runs)
        chosen: Chosen = {region: [] for region in whole}
        if len(held := splits.held[1:]):
            chosen = subject.add_choose(tasks, Holdout(held, np.empty((len(held), 0), np.intp)))
        fits: dict[str, list[dict[int, Fit]]] = {}
        for region, columns in whole.items():
            loaded = tasks.add(_load, patterns, columns, chosen, region)
            counts = self.counts(len(columns), int(patterns.present.sum()))
            for index in range(len(splits.held)):
                split = tasks.add(_prepare, learner, loaded, splits, index)
                wanted = [0] * splits.is_fold(index) + counts
                fits.setdefault(region, []).append(
                    {k: tasks.add(learner.fit, split, k) for k in wanted}
                )
        return tasks.add(self._finish, patterns, whole, splits, fits)

    def _require_size(self, patterns: Patterns, whole: Mapping[str, Columns]) -> None:
        voxels = max(map(len, whole.values()), default=0)
        if not 0 < patterns.present.size * voxels <= MAX_VALUES:
            raise InputError(
                f"{patterns.whose} has {patterns.present.size:,} patterns of {voxels:,} voxels, "
                f"and attributes are learned from 1 to {MAX_VALUES:,} values. Select a few hundred "
                "voxels first, with select.activity or select.stability.",
                topic="limit",
            )

    def _finish(
        self,
        patterns: Patterns,
        whole: Mapping[str, Columns],
        splits: Splits,
        fits: Mapping[str, Sequence[dict[int, Fit]]],
    ) -> Output:
        learned = {region: Attributes.of(own, splits) for region, own in fits.items()}
        patterns.note_losses()
        for region, own in learned.items():
            if not own.found:
                result = "its attributes may be noise" if own.chosen else "it has no attributes"
                note(
                    "nothing found",
                    f"Nothing was found in region {region}: no attributes predict held-out runs "
                    f"better than the baseline alone, so {result}.",
                )
            elif len(own.fits) > 1 and own.chosen == max(own.fits):
                note(
                    "largest count",
                    f"Region {region} took the largest count, {own.chosen}. Try more.",
                )
        methods = f"Binary attributes were {self.described} (Endres et al., 2012)."
        if len(self.attributes) > 1:
            methods += (
                f" Their number was chosen among {some(self.attributes, 100)} and none by "
                f"{splits.folds}-fold cross-validation over whole runs, with any selection of "
                "voxels repeated in each fold."
            )
        output = context_output(patterns, whole, learned)
        return replace(output, methods=methods)


def _load(
    patterns: Patterns, whole: Columns, chosen: Chosen, region: str
) -> tuple[Floats, list[Columns]]:
    """The responses at every voxel that a split uses, and each split's columns among those."""
    own = [whole, *chosen[region]]
    columns = np.unique(np.concatenate(own))
    responses = patterns.read(columns)[:, patterns.present.any(axis=0)]
    return responses, [np.searchsorted(columns, kept) for kept in own]


def _prepare(
    learner: Learner, loaded: tuple[Floats, list[Columns]], splits: Splits, index: int
) -> Split:
    responses, columns = loaded
    return learner.prepare(responses.take(columns[index], axis=2), splits, index)


class Vbem(Learn):
    """Binary attributes by the hierarchical Bayesian model of Endres et al. (2012).

    Each attribute that a stimulus has adds a non-negative pattern to its response. The result
    holds the context with its posterior probabilities, those patterns, the cross-validated score
    of each count, and how well each attribute repeats between halves of the runs.
    """

    version = 2
    described = "learned by variational Bayesian EM"
    method = "vbem"

    noise: Literal["shared", "independent"] = "shared"
    """`"shared"` allows for noise that voxels have in common, which it estimates from repeats of
    the same stimulus. The paper has `"independent"`."""
    search: Literal["moves", "annealing"] = "moves"
    """How VBEM's starting point is found. The paper has `"annealing"`, which is slower and more
    often ends in a local maximum."""
    score: Literal["predictive", "bound"] = "predictive"
    """`"predictive"` charges a held-out fold its share of the model's complexity. The paper's
    `"bound"` charges it the whole, and so chooses too few attributes."""
    seed: int = Field(0, ge=0)
    """For the search."""

    @property
    def learner(self) -> Learner:
        return Learner(self.method, self.baseline, self.noise, self.search, self.score, self.seed)

    def counts(self, voxels: int, patterns: int) -> list[int]:
        return self.attributes


class Threshold(Learn):
    """An attribute for each voxel: whether the mean response passes its most informative threshold.

    Many noisy voxels give a very large lattice, which is why Endres et al. (2012) gave this up.
    """

    version = 1
    described = "made by maximally informative thresholds on single voxels"
    method = "threshold"

    attributes: Annotated[list[int], _counts(MAX_THRESHOLDS), _SCHEMA] = Field([MAX_THRESHOLDS])
    """How many voxels become attributes, the most informative first, or counts to choose from. A
    region with fewer voxels uses them all."""

    def counts(self, voxels: int, patterns: int) -> list[int]:
        return sorted({min(count, voxels) for count in self.attributes})


class Pca(Learn):
    """Attributes by maximally informative thresholds on principal components of the patterns."""

    version = 1
    described = "made by maximally informative thresholds on principal components"
    method = "pca"


class Nmf(Learn):
    """Attributes by maximally informative thresholds on non-negative factors of the patterns."""

    version = 1
    described = "made by maximally informative thresholds on non-negative matrix factors"
    method = "nmf"
