"""The `glm` job."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note, some, suggest
from voxlex.results import Results, describe
from voxlex.store import VOXEL_CHUNK
from voxlex.tasks import Tasks
from voxlex_jobs.bids.job import TABLE_ROLES, Labels
from voxlex_jobs.glm.expressions import contrast_weights
from voxlex_jobs.glm.specification import matching, specify
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.inputs.labels import fold, natural_sorted
from voxlex_jobs.patterns.kind import pattern_facts

Expression = Annotated[str, Field(min_length=1, max_length=20_000)]


def _named(value: Any) -> Any:
    """A contrast that is given no name goes by its expression."""
    texts = [value] if isinstance(value, str) else value
    bare = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
    return {text: text for text in texts} if bare else value


Contrasts = Annotated[
    dict[str, Expression],
    Field(max_length=1000),
    BeforeValidator(_named, json_schema_input_type=dict[str, str] | list[str] | str),
]


class Glm(Job):
    """Estimate each stimulus's response in each run, in percent signal change.

    Events are scaled by their `modulation` column if they have one, convolved exactly with the
    haemodynamic response, and fitted beside confounds and cosine drifts. Volumes that fMRIPrep
    flags as not steady are censored. A stimulus that a run cannot estimate is NaN there.
    """

    version = 2
    gives = "patterns"
    citations = (
        "Friston et al. (1994). Statistical parametric maps in functional imaging: a general "
        "linear approach. Human Brain Mapping 2:189–210.",
        "Worsley et al. (2002). A general statistical analysis for fMRI data. NeuroImage 15:1–15.",
    )

    bold: Annotated[Results, Takes("bold")]
    """The runs."""
    hrf: Literal["spm", "glover"] = "spm"
    """The haemodynamic response."""
    high_pass_seconds: float = Field(128, ge=0)
    """Drifts with a longer period are removed. 0 removes none."""
    confounds: Labels = Field(default_factory=list)
    """Columns of the confounds table: names, globs ("trans_*"), or the strategies "motion",
    "motion24", "wm_csf", "compcor", "compcor_separate", "compcor_temporal" and "scrub"."""
    noise: Literal["ar1", "ols"] = "ar1"
    """AR(1), with a bias-corrected coefficient for each voxel, or white noise."""
    nuisance_conditions: Labels = Field(default_factory=list)
    """Conditions that are modelled but are not stimuli, such as targets. Globs are allowed."""
    ignore_conditions: Labels = Field(default_factory=list)
    """Conditions that are not modelled at all, such as rest. Globs are allowed."""
    contrasts: Contrasts = Field(default_factory=dict)
    """Names for sums of conditions: { faces = "face - house", living = "(face + cat)/2 - shoe" }.
    Each gives a subject `effect` and `t` maps over all runs, which `group` takes. An expression
    alone, or a list of them, serves as its own name."""
    scaling: Literal["auto", "percent", "none"] = "auto"
    """Percent of each voxel's mean, or the images' own units. "auto" is percent unless a run is
    already centred."""
    compcor_components: int = Field(5, ge=1, le=1000)
    """How many components a CompCor strategy takes from each mask."""
    scrub_mm: float | None = Field(None, gt=0)
    """Censor volumes with more framewise displacement. The "scrub" strategy makes it 0.5."""
    scrub_dvars: float | None = Field(None, gt=0)
    """Censor volumes whose standardised DVARS is higher."""
    scrub_segment: int = Field(5, ge=0)
    """Also censor stretches of fewer volumes than this that scrubbing leaves."""

    @field_validator("high_pass_seconds")
    @classmethod
    def _is_a_period(cls, seconds: float) -> float:
        if 0 < seconds < 4:
            raise ValueError(
                f"is a period in seconds, not hertz: for {seconds:g} Hz, {1 / seconds:g}"
            )
        return seconds

    def plan(self) -> Iterator[Unit]:
        for run in self.bold.each():
            files = run[0].files
            reads = {role: files[role] for role in TABLE_ROLES if role in files}
            yield self.unit(run[0].labels, reads=reads, bold=run)

    def check(self, unit: Unit) -> Facts:
        run, facts = specify(self, unit), self.bold.one().facts
        stimuli = [name for name, has in zip(run.stimuli, run.estimable, strict=False) if has]
        grid = Grid.from_attrs(facts["grid"])
        return {
            **pattern_facts(stimuli=stimuli, grid=grid, voxels=facts["voxels"]),
            "contrasts": list(self.contrasts),
            "estimated": [
                name
                for name, has in zip(self.contrasts, run.estimable[len(run.stimuli) :], strict=True)
                if has
            ],
            "other_conditions": natural_sorted(set(facts["conditions"]) - set(stimuli)),
            "volumes": facts["volumes"],
            "labels": unit.labels,
        }

    def check_together(self, facts: Iterable[Facts]) -> None:
        runs = list(facts)
        _note_absent_stimuli(runs)
        found = {name for run in runs for name in (*run["stimuli"], *run["other_conditions"])}
        problems = [
            f"`{parameter}` has {name!r}, which no run's events have. {suggest(name, found)}"
            for parameter in ("nuisance_conditions", "ignore_conditions")
            for name in getattr(self, parameter)
            if not any(matching([name], [condition]) for condition in found)
        ]
        for name in self.contrasts:
            if any(name in run["estimated"] for run in runs):
                continue
            weights = contrast_weights(self.contrasts[name], sorted(found))
            unknown = [label for label in weights if fold(label) not in map(fold, found)]
            problems.append(
                f"The contrast {name!r} names {some(map(repr, unknown))}, which no run's events "
                f"have. {suggest(unknown[0], found)}"
                if unknown
                else f"No run can estimate the contrast {name!r}. One run must model all of "
                f"{some(weights)}, and be able to tell them apart."
            )
        if problems:
            raise ExceptionGroup("", [InputError(text, topic="conditions") for text in problems])

    def cost(self, unit: Unit) -> Cost:
        voxels, rows = unit.facts["voxels"], len(unit.facts["stimuli"]) + len(self.contrasts)
        values = voxels * unit.facts["volumes"]
        files = 30 + 2 * (voxels // VOXEL_CHUNK)
        return Cost(0.015 + values / 7e7, min(4 * values, 1e8), 7.5 * rows * voxels + 2e4, files)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        from voxlex_jobs.glm.graph import add_fit

        return add_fit(self, unit, tasks)


def _note_absent_stimuli(runs: Sequence[Facts]) -> None:
    shown: dict[str, dict[str, str]] = {}
    for run in runs:
        shown.setdefault(run["labels"]["subject"], {}).update((fold(s), s) for s in run["stimuli"])
    for run in runs:
        own = set(map(fold, (*run["stimuli"], *run["other_conditions"])))
        if absent := [
            name for key, name in shown[run["labels"]["subject"]].items() if key not in own
        ]:
            note(
                "stimuli absent",
                f"The events of {describe(run['labels'])} lack these stimuli of the subject's "
                f"other runs, which are NaN there: {some(absent)}.",
            )
