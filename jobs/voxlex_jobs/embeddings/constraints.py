"""The `constraints` job."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex.problems import InputError, note
from voxlex.tasks import Tasks
from voxlex_jobs.citations import RUAN
from voxlex_jobs.embeddings import triplets
from voxlex_jobs.embeddings.brain import all_stimuli, is_empty, regions_in, subject_similarity
from voxlex_jobs.embeddings.categories import Categories, read_labelled_categories
from voxlex_jobs.embeddings.inequalities import read_inequalities, refuse_too_many
from voxlex_jobs.embeddings.kinds import constraints_output
from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.rdm.folds import Runs, Standardize
from voxlex_jobs.rdm.options import RdmOptions
from voxlex_jobs.selection.access import PatternsInput, subject_facts
from voxlex_jobs.selection.rule import ALL


class Constraints(Job):
    """Inequalities between word similarities, from brain patterns or from a file, for `swe`.

    Each three words give three triplets, "i is more like j than like k", ordered by the Pearson
    correlation of their patterns, averaged over subjects. There is one unit for each region.
    """

    version = 1
    gives = "constraints"
    citations = (RUAN,)

    patterns: PatternsInput | None = None
    """Patterns or a selection, whose stimuli are words."""
    categories: File | None = None
    """A table with `stimulus`, `category` and `label_word`, which defaults to the category.
    Triplets are then formed within each category, and among the label words, whose patterns are
    their members' mean. Without it, among all the stimuli."""
    min_agreement: float = Field(0, ge=0, le=1)
    """Keep only the triplets that at least this share of subjects order as their mean does."""
    controls: list[Literal["shuffled", "categories"]] = Field(default=[])
    """Further sets of constraints, each listed as a region. `"shuffled"` gives the patterns to the
    wrong words. `"categories"` uses no brain data: as many triplets, in which j shares i's category
    and k does not."""
    runs: Runs | None = None
    """As for `rdm`. Ruan et al. use `"average"`; the default is `"cross"` with two runs or more."""
    standardize: Standardize = "voxel"
    """As for `rdm`."""
    file: File | None = None
    """In place of patterns, a file of lines `A B C D`, for sim(A, B) > sim(C, D)."""
    seed: int = Field(0, ge=0)
    """For the controls."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.patterns is None) == (self.file is None):
            raise ValueError("give either patterns or file")
        if self.file and (self.categories or self.controls):
            raise ValueError("categories and controls need patterns, not a file")
        if "categories" in self.controls and not self.categories:
            raise ValueError('the control "categories" needs a categories table')
        return self

    def plan(self) -> Iterator[Unit]:
        def unit(label: str, region: str | None, control: str | None) -> Unit:
            details = {"region": region, "control": control}
            seed = self.seed if control else 0
            return self.unit({"region": label}, details=details, controls=[], seed=seed)

        for region in regions_in(self.patterns) if self.patterns else [ALL]:
            yield unit(region, region, None)
            if "shuffled" in self.controls:
                yield unit(f"{region}, shuffled", region, "shuffled")
        if "categories" in self.controls:
            yield unit("categories only", None, "categories")

    def check(self, unit: Unit) -> Facts:
        if self.file:
            return {"inequalities": len(read_inequalities(self.file).rows)}
        assert self.patterns is not None
        for own in self.patterns.by("subject") if unit.details["region"] else []:
            facts = subject_facts(own)
            self._options.settled(len(facts.runs), least_runs=facts.least_runs, whose=facts.whose)
        stimuli = all_stimuli(self.patterns)
        categories = self._categories(stimuli)
        count = triplets.count_triplets([len(group) for group in _groups(stimuli, categories)])
        refuse_too_many(count, "The stimuli give", "Give a table of smaller categories.")
        if not count:
            raise InputError(
                "No triplet can be formed. That needs three stimuli, or with a categories table "
                "three in one category or three categories.",
                topic="too few stimuli",
            )
        return {"inequalities": count, "stimuli": stimuli, "categories": categories}

    def cost(self, unit: Unit) -> Cost:
        count, subjects = unit.facts["inequalities"], len(self.patterns or [])
        return Cost(0.05 + subjects * (0.02 + 3e-8 * count), 150 * count, 2e4 + 12 * count)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        if self.patterns is None:
            return tasks.add(self._read)
        stimuli, region = unit.facts["stimuli"], unit.details["region"]
        categories = Categories(*unit.facts["categories"])
        if region is None:
            return tasks.add(self._by_membership, stimuli, categories, unit.facts["inequalities"])
        shuffled = unit.details["control"] == "shuffled"
        # One shuffle serves every subject, so that they agree as much as they really do.
        order = np.random.default_rng(self.seed).permutation(len(stimuli))
        sources = [stimuli[n] for n in order] if shuffled else stimuli
        similarities = [
            tasks.add(subject_similarity, own, region, sources, categories.members, self._options)
            for own in self.patterns.by("subject")
        ]
        return tasks.add(self._by_brain, region, stimuli, categories, similarities, shuffled)

    @property
    def _options(self) -> RdmOptions:
        return RdmOptions(runs=self.runs, standardize=self.standardize)

    def _categories(self, stimuli: Sequence[str]) -> Categories:
        if self.categories is None:
            return Categories([], [])
        return read_labelled_categories(self.categories, stimuli)

    def _read(self) -> Output:
        assert self.file is not None
        found = read_inequalities(self.file)
        return constraints_output(found.words, found.rows, methods="")

    def _by_brain(
        self,
        region: str,
        stimuli: list[str],
        categories: Categories,
        similarities: list[Floats],
        shuffled: bool,
    ) -> Output:
        if is_empty(region, similarities):
            return constraints_output([], np.empty((0, 4), np.int64), methods="")
        unordered = triplets.triplets_within(_groups(stimuli, categories))
        ordered, gap, agreement = triplets.orient(unordered, np.stack(similarities))
        if not len(ordered):
            raise InputError(
                "The patterns order no triplet. Check that the region has two voxels or more.",
                topic="no constraints",
            )
        if lost := len(unordered) - len(ordered):
            note("unordered triplets", f"{lost:,} triplets are tied or unmeasured, and left out.")
        agreed = agreement >= self.min_agreement
        if not agreed.any():
            raise InputError(
                f"At most {agreement.max():.0%} of subjects agree on any triplet. "
                "Lower min_agreement.",
                topic="no constraints",
            )
        ordered, gap, agreement = ordered[agreed], gap[agreed], agreement[agreed]
        kept = f" Those on which {self.min_agreement:.0%} of subjects agreed were kept."
        where = "within categories and among their labels" if self.categories else "of all stimuli"
        return constraints_output(
            [*stimuli, *categories.label_words],
            ordered[:, [0, 1, 0, 2]],
            gap=gap,
            agreement=agreement,
            methods="As a control, patterns were assigned to the words at random."
            if shuffled
            else f"Triplets {where} were ordered by the Pearson correlation of their patterns, "
            "averaged over subjects (Ruan et al., 2016)." + kept * (self.min_agreement > 0),
        )

    def _by_membership(self, stimuli: list[str], categories: Categories, count: int) -> Output:
        found = triplets.membership_triplets(categories.members, count, seed=self.seed)
        if not len(found):
            raise InputError(
                'The control "categories" needs two categories, one with two stimuli or more.',
                topic="no constraints",
            )
        methods = "As a control, triplets were drawn from category membership alone."
        return constraints_output(stimuli, found[:, [0, 1, 0, 2]], methods=methods)


def _groups(stimuli: Sequence[str], categories: Categories) -> list[Sequence[int]]:
    """The sets within which triplets are formed. Label words are numbered after the stimuli."""
    if not categories.members:
        return [range(len(stimuli))]
    return [*categories.members, range(len(stimuli), len(stimuli) + len(categories.members))]
