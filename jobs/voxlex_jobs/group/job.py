"""The `group` job."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import File, Takes
from voxlex.problems import collect_notes, note
from voxlex.results import Results
from voxlex.store import blocks
from voxlex.tasks import Tasks
from voxlex_jobs.group import subjects as inputs
from voxlex_jobs.group.cost import count_parts, permutation_seconds
from voxlex_jobs.group.design import Alternative
from voxlex_jobs.group.participants import Sample, read_sample
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.regions.load import check_regions

MAX_PERMUTATIONS = 1_000_000


class Group(Job):
    """Test subjects' maps at every voxel by permutation, corrected for the number of voxels.

    Each model or contrast gets its own test: of the mean against 0 or, with `participants`, of the
    difference between two `groups` or of a `slope`. Gives the maps `effect`, `t`, `p`, `p_fwe`
    and `p_fdr`, and a table of significant peaks. Voxels that any subject lacks are NaN.
    """

    version = 2
    gives = "maps"
    citations = (
        "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate. Journal of "
        "the Royal Statistical Society B 57, 289–300.",
        "Freedman, D. and Lane, D. (1983). A nonstochastic interpretation of reported "
        "significance levels. Journal of Business & Economic Statistics 1, 292–298.",
        "Nichols, T. E. and Holmes, A. P. (2002). Nonparametric permutation tests for functional "
        "neuroimaging. Human Brain Mapping 15, 1–25.",
        "Smith, S. M. and Nichols, T. E. (2009). Threshold-free cluster enhancement. NeuroImage "
        "44, 83–98.",
    )

    maps: Annotated[Results, Takes("maps", "patterns", "encoding")]
    """A `searchlight` step, a `glm` step with contrasts, or an `encode` step. All subjects must be
    on one grid in a template space."""

    permutations: int = Field(10_000, ge=1, le=MAX_PERMUTATIONS)
    """How many sign flips or orders of subjects to draw. If fewer exist, all are used."""

    correction: Literal["max", "tfce", "fdr"] = "max"
    """What makes a voxel significant: family-wise p by the maximum t, family-wise p by the maximum
    threshold-free cluster enhancement, or the false discovery rate. `p_fwe` comes from the maximum
    t except with `"tfce"`."""

    alpha: float = Field(0.05, gt=0, lt=1)
    """The corrected p at or below which a voxel is in the table of peaks and in the figure."""

    alternative: Alternative | None = None
    """The direction of the test. The default is `"greater"` for the mean of searchlight or
    encoding maps, where only a positive correlation is a finding, and otherwise `"two-sided"`."""

    participants: File | None = None
    """A table with a row for each subject, such as BIDS's `participants.tsv`."""

    groups: str | None = None
    """The column of `participants` that assigns subjects to groups, for a two-sample test."""

    compare: tuple[str, str] | None = None
    """The two groups, as first minus second. The default is the column's two values in
    alphabetical order."""

    slope: str | None = None
    """A numeric column of `participants` whose slope is tested in place of the mean."""

    covariates: list[str] = Field([])
    """Columns of `participants` to control for. Numbers are centred, and text becomes
    indicators."""

    equal_variance: bool = False
    """For `groups` or a `slope`, only reorder subjects, as nilearn and FSL do. That is exact if all
    subjects vary alike, and gives false findings if they do not. The default flips the signs of
    residuals, reorders as well in small or lopsided designs, and refuses unequal groups with fewer
    than five in the smaller."""

    atlas: Annotated[Results, Takes("regions")] | None = None
    """A `read.atlas` step, whose labels name the peaks."""

    seed: int = 0
    """Fixes the random permutations."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.groups or self.slope or self.covariates) and not self.participants:
            raise ValueError('groups, slope and covariates need participants = "participants.tsv"')
        if self.groups and self.slope:
            raise ValueError("a step tests either groups or a slope; put the other in covariates")
        if self.compare and not self.groups:
            raise ValueError("compare needs groups, the column that holds those two values")
        if self.groups and not self.compare and self.alternative in ("greater", "less"):
            raise ValueError('a one-sided test of groups needs compare = ["first", "second"]')
        return self

    def check(self, unit: Unit) -> Facts:
        subjects = inputs.by_subject(self.maps)
        names, sample = inputs.map_names(self.maps), self._sample(list(subjects))
        grid = inputs.shared_grid({name: subjects[name] for name in sample.subjects})
        model = sample.design(equal_variance=self.equal_variance)
        if self.atlas is not None:
            check_regions(self.atlas, grid)
        sides = 2 if self._alternative == "two-sided" else 1
        if model.flips and sides * 0.5 ** len(sample.subjects) > self.alpha:
            note(
                "too few subjects",
                f"With {len(sample.subjects)} subjects p is never below "
                f"{sides / 2 ** len(sample.subjects):.3g}, so no voxel can be significant.",
            )
        return {
            "grid": grid.attrs(),
            "maps": names,
            "subjects": len(sample.subjects),
            "voxels": max(result.facts.get("voxels", grid.size) for result in self.maps),
        }

    def cost(self, unit: Unit) -> Cost:
        maps, subjects, voxels = (
            len(unit.facts["maps"]),
            unit.facts["subjects"],
            unit.facts["voxels"],
        )
        seconds = permutation_seconds(self.permutations, subjects, voxels, tfce=self._tfce)
        return Cost(maps * seconds, 4 * (maps + 4) * subjects * voxels, 24 * maps * voxels, 30)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        from voxlex_jobs.group.analysis import Analysis, finish, tally

        own, grid = inputs.by_subject(self.maps), Grid.from_attrs(unit.facts["grid"])
        with collect_notes():  # `check` has recorded them.
            sample = self._sample(list(own))
        analysis = Analysis(
            sample=sample,
            design=sample.design(equal_variance=self.equal_variance),
            covariates=self.covariates,
            grid=grid,
            dimension=inputs.dimension(self.maps),
            permutations=self.permutations,
            alternative=self._alternative,
            correction=self.correction,
            alpha=self.alpha,
            seed=self.seed,
        )
        read = [
            tasks.add(inputs.read_maps, {name: own[name] for name in sample.subjects[part]}, grid)
            for part in blocks(len(sample.subjects), 25)
        ]
        voxels = tasks.add(inputs.any_voxels, read, grid)
        size = max(result.sizes["voxel"] for result in self.maps)
        parts = count_parts(self.permutations, len(sample.subjects), size, tfce=self._tfce)
        tests = {}
        for name in unit.facts["maps"]:
            test = tasks.add(analysis.prepare, read, name, voxels)
            tallies = [tasks.add(tally, test, n, parts) for n in range(parts)]
            tests[name] = tasks.add(finish, test, tallies)
        atlas = None if self.atlas is None else self.atlas.one()
        return tasks.add(analysis.output, tests, voxels, atlas)

    @property
    def _tfce(self) -> bool:
        return self.correction == "tfce"

    @property
    def _alternative(self) -> Alternative:
        correlations = self.maps.kind != "patterns" and not (self.groups or self.slope)
        return self.alternative or ("greater" if correlations else "two-sided")

    def _sample(self, subjects: Sequence[str]) -> Sample:
        return read_sample(
            subjects,
            self.participants,
            groups=self.groups,
            compare=self.compare,
            slope=self.slope,
            covariates=self.covariates,
        )
