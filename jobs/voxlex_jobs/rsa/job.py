"""The `rsa` job. Its tasks are in `graph.py`."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from voxlex.job import Cost, Job, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note
from voxlex.results import Results
from voxlex.tasks import Tasks
from voxlex_jobs.patterns.join import join_labels
from voxlex_jobs.rdm.kind import regions_of
from voxlex_jobs.rsa.blocks import check_blocks
from voxlex_jobs.rsa.brain import refuse_sparse_subjects
from voxlex_jobs.rsa.effects import MAX_DIFFERENCES, choose_effects
from voxlex_jobs.rsa.models import Model, check_models, find_models, model_names
from voxlex_jobs.rsa.similarity import Method

MAX_STIMULI = 10_000
#: The most pairs over all of a step's regions and models. A task holds about 60 bytes for each.
MAX_PAIRS = 200_000_000
MAX_PERMUTATIONS = 10_000_000
MAX_BOOTSTRAPS = 10_000


class Rsa(Job):
    """Correlate the brain's RDMs with models, and test the correlations.

    `rho` is that of the subjects' mean RDM. Its `p` comes from permuting stimuli, and `p_fwe`
    is corrected over the table. Both allow for noise that a blocked design lines up with a
    model, and a warning says where. `rho_subjects` is the mean of the subjects' own correlations,
    with its sign-flip test and noise ceilings. Further tables give its intervals, and
    differences between models and between regions.
    """

    version = 1
    gives = "rsa"
    citations = (
        "Kriegeskorte, N., Mur, M., & Bandettini, P. (2008). Representational similarity "
        "analysis. Frontiers in Systems Neuroscience, 2, 4.",
        "Nili, H., et al. (2014). A toolbox for representational similarity analysis. PLoS "
        "Computational Biology, 10, e1003553.",
    )

    brain: Annotated[Results, Takes("rdms")]
    """The subjects' RDMs, for one region or several."""

    models: Annotated[dict[str, Model], Field(min_length=1)]
    """Models by name. Features and vectors give cosine distances, similarities are reversed,
    and subjects or raters are averaged. All are compared on the stimuli that they all cover."""

    permutations: Annotated[int, Field(ge=1, le=MAX_PERMUTATIONS)] = 10_000
    """Random orders of the stimuli, and random signs of the subjects. Where there are at most
    this many possibilities, or 50,000, all are used."""

    method: Method = "spearman"
    """The correlation. `rho-a` is Spearman's with no advantage for a model that predicts ties."""

    partial: list[str] = Field(default_factory=list)
    """Models to remove from the brain and from each of the other models, by partial correlation."""

    blocks: Annotated[Results, Takes("features")] | None = None
    """Permute only among stimuli that have the same features here, such as one category. `p`
    then asks whether a model explains more than the blocks do."""

    shuffle: Literal["stimuli", "pairs"] = "stimuli"
    """`pairs` is the test of Ruan et al. (2016). It gives too many false positives, and is here
    only to reproduce their tables."""

    missing: Literal["shared", "pairwise"] = "shared"
    """A pair that one subject lacks is left out for all (`shared`), or only for that subject."""

    bootstraps: Annotated[int, Field(ge=0, le=MAX_BOOTSTRAPS)] = 0
    """Draws of the stimuli, such as 1,000. With them, intervals and differences hold for new
    stimuli as well as for new subjects."""

    differences: list[tuple[str, str]] | None = None
    """Pairs of models, or of regions, to test against each other. By default, all of them."""

    seed: int = 0
    """For the permutations and the bootstrap."""

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.partial and self.method == "rho-a":
            raise ValueError('rho-a has no partial form; with partial, use method = "spearman"')
        if self.blocks is not None and self.shuffle == "pairs":
            raise ValueError('blocks are groups of stimuli, so they need shuffle = "stimuli"')
        if 0 < self.bootstraps < 100:
            raise ValueError("bootstraps must be 0, or at least 100 to estimate a variance")
        return self

    def check(self, unit: Unit) -> dict[str, Any]:
        shown, rows = join_labels([result.facts["stimuli"] for result in self.brain])
        regions = list(dict.fromkeys(name for own in self.brain for name in regions_of(own)))
        stimuli, names = check_models(self.models, shown), model_names(self.models)
        pairs = len(stimuli) * (len(stimuli) - 1) // 2 * (len(regions) + len(names))
        if len(stimuli) > MAX_STIMULI or pairs > MAX_PAIRS:
            raise InputError(
                f"{len(stimuli):,} stimuli, {len(regions):,} regions and {len(names):,} models are "
                f"past the limit of {MAX_STIMULI:,} stimuli, or of {MAX_PAIRS:,} pairs over all "
                "regions and models. Use fewer in each step.",
                topic="too large",
            )
        find_models(self.partial, names, "partial")
        effects = choose_effects(regions, names, self.differences)
        if self.differences is None and not len(effects.first) and len(regions) * len(names) > 1:
            note(
                "differences not tested",
                f"{len(regions):,} regions and {len(names):,} models make over "
                f"{MAX_DIFFERENCES:,} differences. List those to test in `differences`.",
            )
        if self.blocks is not None:
            check_blocks(self.blocks, stimuli)
        # A vocabulary that is not yet known may drop the very stimuli that a subject lacks.
        known = all(r.facts.get("stimuli") for model in self.models.values() for r in model)
        if self.missing == "shared" and known:
            used = np.isin(shown, stimuli)
            counts = np.array([[used[own].sum()] for own in rows])
            owners = [str(result.labels.get("subject", "")) for result in self.brain]
            # Which pairs are missing is not known, so they count only if no stimulus is dropped.
            gaps = np.array([[result.facts.get("gaps", 0) * used.all()] for result in self.brain])
            refuse_sparse_subjects(owners, counts * (counts - 1) // 2 - gaps)
        if self.shuffle == "pairs":
            note(
                "pair shuffle",
                "p and p_fwe come from shuffling pairs, which gives too many false positives. "
                'Report those of shuffle = "stimuli".',
            )
        subjects = [str(own.labels.get("subject", "")) for own in self.brain.by("subject")]
        noise = any(result.facts.get("noise") for result in self.brain)
        named = {"stimuli": stimuli, "regions": regions, "models": names, "subjects": subjects}
        return {**named, "noise": noise}

    def cost(self, unit: Unit) -> Cost:
        stimuli, regions, models, subjects = (
            len(unit.facts[name]) for name in ("stimuli", "regions", "models", "subjects")
        )
        pairs = stimuli * (stimuli - 1) // 2
        permuting = self.permutations * pairs * regions * (2 + models) * 7e-11
        resampling = self.bootstraps * subjects * pairs * regions * (4 + models) * 3e-10
        reading = subjects * (2e-3 + regions * pairs * 1e-7)
        return Cost(0.05 + permuting + resampling + reading, 60 * pairs * (regions + models))

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        from voxlex_jobs.rsa.graph import add_tasks

        return add_tasks(self, unit.facts, tasks)
