"""The `encode` job: its parameters, its checks and its graph."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from voxlex.job import Cost, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError
from voxlex.results import Results
from voxlex.store import blocks as slices
from voxlex.tasks import Tasks
from voxlex_jobs.citations import MITCHELL
from voxlex_jobs.encoding import tasks as work
from voxlex_jobs.encoding.pairs import BATCH_BYTES
from voxlex_jobs.encoding.ridge import PENALTIES
from voxlex_jobs.features.load import model_name, settings_of
from voxlex_jobs.patterns.load import BLOCK_BYTES
from voxlex_jobs.rdm.folds import Standardize
from voxlex_jobs.rsa.blocks import check_blocks
from voxlex_jobs.selection.access import PatternsInput, SubjectJob, open_subject, subject_facts

#: How many held-out pairs one task selects voxels for.
PAIRS_PER_TASK = 256

Features = Annotated[Results, Takes("features", "vectors")]


class Encode(SubjectJob):
    """Predict each voxel's responses from the stimuli's features, by ridge regression.

    Gives Mitchell's leave-two-out accuracy for each region, with a permutation p, and a map of each
    voxel's held-out correlation. Runs are whitened over stimuli and averaged. The penalty, and the
    voxels of a selection, are chosen without the held-out stimuli.
    """

    version = 2
    gives = "encoding"
    citations = (
        MITCHELL,
        "Golub, G. H., Heath, M., & Wahba, G. (1979). Generalized cross-validation as a method "
        "for choosing a good ridge parameter. Technometrics, 21, 215–223.",
    )

    patterns: PatternsInput
    """The responses, or a selection of their voxels. The map covers every voxel either way."""

    features: Features | Annotated[dict[str, Features], Field(min_length=1)]
    """Features or word vectors; or several by name, which are compared on the stimuli that all of
    them cover. An `swe` step gives a model for each region, β and seed."""

    permutations: int = Field(1000, ge=0, le=1_000_000)
    """How often the features are shuffled among the stimuli for p. With 0 there is no p."""

    blocks: Annotated[Results, Takes("features")] | None = None
    """Shuffle only among stimuli that have the same features here. Given the categories, `p`
    asks whether a model predicts more than they do."""

    penalties: list[Annotated[float, Field(ge=1e-4, le=1e4)]] = Field(
        list(PENALTIES), min_length=1, max_length=50
    )
    """The ridge penalties to choose from, in units of the features' total variance."""

    standardize: Standardize = "none"
    """`"voxel"` z-scores each voxel over all stimuli, so that voxels count equally in the
    accuracy. Do not set it for principal components, whose variances carry the signal."""

    standardize_features: bool = False
    """Give every feature the same variance. Set it where features are in different units; leave
    it for embeddings and principal components, whose variances carry meaning."""

    whiten: bool | None = None
    """Undo the correlation of noise between stimuli, as measured between repeats, so that it is
    not predicted. `false` is Mitchell's plain procedure. The default is to whiten wherever stimuli
    repeat."""

    pairs: int = Field(5000, ge=1, le=100_000)
    """The most pairs to hold out. If there are more, as past 100 stimuli, they are sampled."""

    folds: int = Field(5, ge=2, le=100)
    """The folds of stimuli for the map, or fewer if a fold would have under three stimuli."""

    repeats: int = Field(4, ge=1, le=100)
    """How often the stimuli are dealt into folds. The map is the mean over these."""

    seed: int = Field(0, ge=0)
    """Fixes the permutations, the folds and the sample of pairs."""

    @property
    def models(self) -> Mapping[str, Results]:
        given = self.features if isinstance(self.features, dict) else {"features": self.features}
        return {
            model_name(name, setting): model
            for name in sorted(given)
            for setting, model in settings_of(given[name])
        }

    def check(self, unit: Unit) -> dict[str, Any]:
        facts = subject_facts(self.patterns)
        stimuli = work.covered(facts.stimuli, self.models, whose=facts.whose)
        if self.whiten and len(facts.runs) < 2:
            raise InputError(
                f"{facts.whose} has one run, and whiten measures noise between repeats. "
                "Give patterns for each run, or leave out whiten.",
                topic="too few runs",
            )
        if self.blocks is not None:
            check_blocks(self.blocks, stimuli)
        grid = facts.grid.attrs() if facts.grid else None
        return {"stimuli": stimuli, "models": list(self.models), "grid": grid}

    def cost(self, unit: Unit) -> Cost:
        facts, n = subject_facts(self.patterns), len(unit.facts["stimuli"])
        runs, selected = len(facts.runs), self.patterns.kind == "selection"
        size = 4 * runs * len(facts.stimuli) * facts.voxels
        orders = len(self.models) * len(facts.regions) * (self.permutations + 1)
        seconds = size / 5e8 + orders * self._seconds_per_order(n, selected=selected)
        seconds += selected * self._n_pairs(n) * facts.voxels * runs**2 * 1e-9
        memory = 6 * min(size, BLOCK_BYTES) + 48 * len(self.penalties) * n**2
        return Cost(0.1 + seconds, memory, 8 * orders + 16 * len(self.models) * facts.voxels, 25)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        subject = open_subject(self.patterns)
        patterns, n = subject.patterns, len(unit.facts["stimuli"])
        penalties = tuple(sorted(set(self.penalties)))
        settings = work.Settings(
            penalties,
            self.standardize,
            self.standardize_features,
            self.whiten is not False,
            self.pairs,
            self.folds,
            self.repeats,
            self.permutations,
            self.seed,
        )
        models = work.trained(self.models)
        design = tasks.add(work.prepare, patterns, models, self.blocks, settings)
        fixed = {} if subject.rule.selects else subject.selected()
        maps = [
            tasks.add(work.map_block, patterns.take(block), design, work.shares(fixed, block))
            for block in patterns.blocks()
        ]
        if fixed:
            voxels: dict[str, work.Voxels] = {r: tasks.add(work.add_grams, maps, r) for r in fixed}
            step = max(1, int(0.25 / self._seconds_per_order(n, selected=False)))
        else:
            chunks = slices(self._n_pairs(n), PAIRS_PER_TASK)
            chosen = [tasks.add(work.select, subject, design, chunk) for chunk in chunks]
            voxels = {
                region: tasks.add(work.gather, patterns, design, chosen, region)
                for region in subject.regions
            }
            step = max(1, min(100, BATCH_BYTES // (8 * len(penalties) * n**2)))
        tested = {
            (region, model): [
                tasks.add(work.accuracies, design, model, voxels[region], orders)
                for orders in slices(self.permutations + 1, step)
            ]
            for region in subject.regions
            for model in models
        }
        return tasks.add(work.output, subject, design, maps, tested)

    def _n_pairs(self, n: int) -> int:
        return min(self.pairs, n * (n - 1) // 2)

    def _seconds_per_order(self, n: int, *, selected: bool) -> float:
        pairs, facts = self._n_pairs(n), [model.one().facts for model in self.models.values()]
        rank = min(n, max(own.get("features") or own.get("dimensions") or n for own in facts))
        flops = 6 * n**2 * pairs if selected else rank * (n**2 + 2 * n * rank + 50 * pairs)
        return len(self.penalties) * (flops / 4e10 + 5e-8 * pairs + 1e-5)
