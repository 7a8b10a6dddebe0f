"""From a run's events and confounds, and a step's parameters, to the model that is fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Unit
from voxlex.problems import Faults, InputError, note, some
from voxlex.results import describe
from voxlex_jobs.bids.events import Events, read_events
from voxlex_jobs.bids.job import open_run
from voxlex_jobs.glm.confounds import SCRUB, Column, Confounds, is_cosine, scrub
from voxlex_jobs.glm.design import Design, cosine_count, design_matrix
from voxlex_jobs.glm.expressions import contrast_weights
from voxlex_jobs.inputs.labels import fold, match_labels, natural_sorted

if TYPE_CHECKING:
    from voxlex_jobs.glm.job import Glm

MAX_VOLUMES = 20_000
#: Conditions, confounds, cosines and censored volumes together.
MAX_REGRESSORS = 3_000
SCRUB_MM = 0.5


@dataclass(frozen=True)
class Specification:
    """One run's model."""

    design: Design
    stimuli: list[str]
    #: (stimulus + contrast, condition). A contrast that names an absent condition is NaN.
    weights: NDArray[np.float64]
    #: (time,): framewise displacement in mm, if the confounds give it.
    displacement: Column | None
    #: Whether any event has a height other than 1.
    modulated: bool

    @cached_property
    def estimable(self) -> NDArray[np.bool_]:
        """For each row of `weights`."""
        return np.asarray(np.isfinite(self.design.readout(self.weights)).all(axis=1))


def matching(patterns: Sequence[str], conditions: Sequence[str]) -> set[str]:
    """The conditions that labels or globs name."""
    named = set()
    for pattern, position in zip(patterns, match_labels(patterns, conditions), strict=True):
        if position >= 0:
            named.add(conditions[position])
        elif set(pattern) & set("*?["):
            named |= {name for name in conditions if fnmatchcase(fold(name), fold(pattern))}
    return named


def specify(job: "Glm", unit: Unit) -> Specification:
    """Read a unit's tables, refuse what cannot be fitted, and note what cannot be estimated."""
    # Tables have faults of their own, which are found even if `read.bids` refuses the run.
    faults, bold = Faults(), job.bold.one()
    facts = faults.attempt(lambda: bold.facts)
    image = None if facts else faults.attempt(open_run, bold.files["bold"])
    rows = facts["volumes"] if facts else image.volumes if image else None
    modelled = faults.attempt(_modelled, job, unit)
    nuisance = faults.attempt(_nuisance, job, unit, rows)
    faults.raise_any()
    assert facts and modelled and nuisance
    (events, stimuli, weights), (confounds, censored, displacement) = modelled, nuisance
    path, who = unit.files["events"], describe(unit.labels)
    volumes, tr = facts["volumes"], facts["tr"]

    drifts = cosine_count(volumes, tr, high_pass_seconds=job.high_pass_seconds)
    theirs = [name for name in confounds if is_cosine(name)]
    if 0 < len(theirs) <= drifts:
        # They are not quite ours where fMRIPrep skipped the first volumes, so rank would keep them.
        confounds = {name: values for name, values in confounds.items() if name not in theirs}
        note(
            "confounds dropped",
            f"{unit.files['confounds']}: its cosines were left out, since ours cover them.",
        )
    counts = (len(set(events.conditions)), len(confounds), drifts, int(censored.sum()))
    summary = "{:,} conditions, {:,} confounds, {:,} cosines and {:,} censored volumes".format(
        *counts
    )
    if volumes > MAX_VOLUMES or sum(counts) > MAX_REGRESSORS:
        raise InputError(
            f"{path}: {who} has {volumes:,} volumes, {summary}. The limits are {MAX_VOLUMES:,} "
            f"volumes and {MAX_REGRESSORS:,} of the rest. Split the run, or model less.",
            topic="limit",
        )
    design = design_matrix(
        *events,
        volumes=volumes,
        tr=tr,
        start_time=facts["start_time"],
        hrf=job.hrf,
        high_pass_seconds=job.high_pass_seconds,
        confounds=confounds,
        censored=censored,
    )
    if censored.all() or design.dof < 1:
        raise InputError(
            f"{path}: {who} has {volumes:,} volumes, which leave no degrees of freedom beside its "
            f"{summary}. Model or scrub less, or list the run in `skip_runs`.",
            topic="degrees of freedom",
        )

    conditions = design.names[: design.conditions]
    modulated = bool((events.heights != 1).any())
    run = Specification(design, stimuli, _weights(weights, conditions), displacement, modulated)
    seen = dict(zip(conditions, design.seen, strict=True))
    lost = [name for name, has in zip(stimuli, run.estimable, strict=False) if not has]
    shown = set(compress(events.conditions, events.heights))
    for names, cause in (
        ([n for n in lost if n not in shown], "have a modulation of 0"),
        (
            [n for n in lost if n in shown and not seen[n]],
            "lie outside the run or in censored volumes",
        ),
        ([n for n in lost if seen[n]], "are aliased with other regressors"),
    ):
        if names:
            note("stimuli not estimable", f"{path}: these {cause}, and are NaN: {some(names)}.")
    estimable = run.estimable[len(stimuli) :]
    if names := [name for name, has in zip(job.contrasts, estimable, strict=True) if not has]:
        note("contrasts not estimable", f"{path}: this run has no part in {some(names)}.")
    return run


def _modelled(job: "Glm", unit: Unit) -> tuple[Events, list[str], list[dict[str, float]]]:
    """The events, which of their conditions are stimuli, and the weights of those and contrasts."""
    bold = job.bold.one()
    if not (path := unit.files.get("events")):
        raise InputError(
            f"{bold.files['bold']} has no events. Put an _events.tsv with the same entities in "
            "the dataset that `root` names, or list the run in `skip_runs`.",
            topic="no events",
        )
    table = read_events(path, condition_column=bold.parameters["condition_column"])
    events = table.modelled(ignore=matching(job.ignore_conditions, table.conditions))
    conditions = natural_sorted(set(events.conditions))
    nuisance = matching(job.nuisance_conditions, conditions)
    stimuli = [name for name in conditions if name not in nuisance]
    if not stimuli:
        raise InputError(
            f"{path} has no events of any stimulus. Check `condition_column` and the conditions "
            "that are set aside, or list the run in `skip_runs`.",
            topic="no stimuli",
        )
    faults = Faults()
    rows = [{name: 1.0} for name in stimuli]
    rows += [
        faults.attempt(contrast_weights, text, conditions) or {} for text in job.contrasts.values()
    ]
    faults.raise_any()
    return events, stimuli, rows


def _nuisance(
    job: "Glm", unit: Unit, volumes: int | None
) -> tuple[dict[str, Column], NDArray[np.bool_], Column | None]:
    """The confounds, the censored volumes and the framewise displacement."""
    mm = job.scrub_mm or (SCRUB_MM if SCRUB in job.confounds else None)
    if "confounds" not in unit.files:
        if job.confounds or mm or job.scrub_dvars:
            raise InputError(
                f"{job.bold.one().files['bold']} has no _desc-confounds_timeseries.tsv beside it. "
                "Add the table, or ask for no confounds and no scrubbing.",
                topic="no confounds table",
            )
        return {}, np.zeros(volumes or 0, bool), None

    path = unit.files["confounds"]
    table = Confounds(path, volumes=volumes, sidecar=unit.files.get("confounds_sidecar"))
    columns = table.select(job.confounds, components=job.compcor_components)
    censored = table.non_steady()
    if censored.any():
        note(
            "volumes censored", f"{path}: {censored.sum()} non-steady-state volumes were censored."
        )
    if mm or job.scrub_dvars:
        outliers = table.outliers(mm=mm or math.inf, std_dvars=job.scrub_dvars)
        if (scrubbed := scrub(outliers, segment=job.scrub_segment)).any():
            note(
                "volumes scrubbed",
                f"{path}: {scrubbed.sum()} of {len(scrubbed)} volumes were scrubbed.",
            )
        censored = censored | scrubbed
    return columns, censored, table.displacement()


def _weights(rows: Sequence[dict[str, float]], conditions: Sequence[str]) -> NDArray[np.float64]:
    column = {name: index for index, name in enumerate(conditions)}
    weights = np.zeros((len(rows), len(conditions)))
    for values, row in zip(weights, rows, strict=True):
        if row.keys() <= column.keys():
            values[[column[name] for name in row]] = list(row.values())
        else:
            values[:] = np.nan
    return weights
