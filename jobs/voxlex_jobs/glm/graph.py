"""Fitting one stored run chunk by chunk, as one task or as several.

The AR(1) coefficient and the unit of the betas depend on the whole run, so every voxel is seen
twice. A run that is one block keeps its projections in between. A larger one reads each block
again, so that no task's memory grows with the run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlex.job import Output, Unit
from voxlex.problems import InputError, collect_notes, note, some
from voxlex.results import Result, describe
from voxlex.store import Array, blocks
from voxlex.tasks import Tasks
from voxlex_jobs.glm.fit import Model, Pooled, Projection, Survey
from voxlex_jobs.glm.kernels import Floats
from voxlex_jobs.glm.specification import SCRUB_MM, Specification, specify
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.kind import patterns_output

if TYPE_CHECKING:
    from voxlex_jobs.glm.job import Glm

#: The values, volumes × voxels, that one task fits: about a fifth of a second's work.
TASK_VALUES = 1 << 24


def add_fit(job: "Glm", unit: Unit, tasks: Tasks) -> Output:
    """The tasks of one run."""
    bold = job.bold.one().array("bold")
    (volumes, voxels), width = bold.shape, bold.chunks[1]
    chunks = blocks(voxels, width)
    shares = [chunks[s] for s in blocks(len(chunks), max(1, TASK_VALUES // (volumes * width)))]
    if len(shares) == 1:
        return tasks.add(_fit_whole, job, unit, chunks)
    run = tasks.add(_Run.prepare, job, unit)
    pooled = tasks.add(_Run.pool, run, [tasks.add(_Run.survey, run, share) for share in shares])
    written = [tasks.add(_Run.fit, run, share, pooled) for share in shares]
    return tasks.add(_Run.output, run, pooled, written)


def _fit_whole(job: "Glm", unit: Unit, chunks: Sequence[slice]) -> Output:
    run = _Run.prepare(job, unit)
    with run.model.room(chunks) as room:
        projections = list(map(run.project, chunks, room))
        pooled = run.pool([projection.survey for projection in projections])
        for span, projection in zip(chunks, projections, strict=True):
            run.write(span, projection, pooled)
    return run.output(pooled)


@dataclass(frozen=True)
class _Run:
    job: "Glm"
    source: Result
    bold: Array
    specification: Specification
    model: Model
    arrays: dict[str, Array]

    @classmethod
    def prepare(cls, job: "Glm", unit: Unit) -> "_Run":
        with collect_notes():  # `check` has made them.
            specification = specify(job, unit)
        model = Model(specification.design, noise=job.noise, weights=specification.weights)
        source = job.bold.one()
        bold = source.array("bold")
        layout = dict.fromkeys(("response", "error"), ("stimulus", len(specification.stimuli)))
        if job.contrasts:
            layout |= dict.fromkeys(
                ("run_effect", "run_variance"), ("contrast", len(job.contrasts))
            )
        arrays = {
            name: unit.array(
                name,
                (dim, "voxel"),
                (rows, bold.shape[1]),
                "f4",
                chunks=(rows, bold.chunks[1]),
                # Betas would shrink by a tenth, and every later step would pay to expand them.
                compress=name != "response",
            )
            for name, (dim, rows) in layout.items()
        }
        return cls(job, source, bold, specification, model, arrays)

    @property
    def slope(self) -> float:
        return float(self.bold.attrs.get("scale_factor", 1))

    def project(self, span: slice, out: Floats) -> Projection:
        series, offset = self.bold[:, span], self.bold.attrs.get("add_offset", 0)
        whole = slice(0, series.shape[1])
        return self.model.project(series, whole, out=out, slope=self.slope, offset=offset)

    def projections(self, chunks: Sequence[slice]) -> Iterator[Projection]:
        """Each one's moments last until the next is taken."""
        for span in chunks:
            with self.model.room([span]) as (room,):
                yield self.project(span, room)

    def survey(self, chunks: Sequence[slice]) -> Survey:
        return Survey.join([projection.survey for projection in self.projections(chunks)])

    def pool(self, surveys: Sequence[Survey]) -> Pooled:
        grid = Grid.from_attrs(self.source.attrs)
        positions = np.array(np.unravel_index(self.source.read("voxel"), grid.shape))
        pooled = self.model.pool(
            Survey.join(surveys), scaling=self.job.scaling, slope=self.slope, positions=positions
        )
        if np.isnan(pooled.factor).all():
            raise InputError(
                f"{self.source.files['bold']}: no voxel in the mask is finite and varies over "
                "time, with a positive mean. Check the image and its mask.",
                topic="unusable voxels",
            )
        if self.job.scaling == "auto" and not pooled.percent:
            note(
                "already centred",
                f"The data of {describe(self.source.labels)} are already centred, so the betas "
                "are in the images' own units and not in percent.",
            )
        return pooled

    def fit(self, chunks: Sequence[slice], pooled: Pooled) -> None:
        for span, projection in zip(chunks, self.projections(chunks), strict=True):
            self.write(span, projection, pooled)

    def write(self, span: slice, projection: Projection, pooled: Pooled) -> None:
        count, rows = len(self.specification.stimuli), len(self.specification.weights)
        estimate, error = out = np.empty((2, rows, span.stop - span.start), np.float32)
        self.model.solve(projection, pooled.ar1[span], pooled.factor[span], out=out)
        values = (estimate[:count], error[:count], estimate[count:], error[count:] ** 2)
        for array, block in zip(self.arrays.values(), values, strict=False):
            array[:, span] = block

    def output(self, pooled: Pooled, after: object = None) -> Output:
        """The unit's result. `after` holds the tasks that must have written their chunks."""
        design, moved = self.specification.design, self.specification.displacement
        present = self.specification.estimable[: len(self.specification.stimuli)]
        arrays: dict[str, Any] = {
            **self.arrays,
            "ar1": (("voxel",), pooled.ar1),
            "design": (("time", "regressor"), design.matrix.astype(np.float32)),
            "censored": (("time",), ~design.kept),
        }
        coords = {"time": np.arange(len(design.kept)), "regressor": list(design.names)}
        units = "percent signal change" if pooled.percent else "image units"
        metrics = {
            "volumes": len(design.kept),
            "censored_volumes": int(np.count_nonzero(~design.kept)),
            "dof": design.dof,
            "tsnr": pooled.tsnr,
            "mean_ar1": float(np.nanmean(pooled.ar1, dtype=np.float64)),
        }
        if moved is not None and np.isfinite(moved).any():
            arrays["displacement"] = (("time",), moved.astype(np.float32))
            finite = moved[np.isfinite(moved)]
            metrics |= {"mean_fd_mm": float(finite.mean()), "max_fd_mm": float(finite.max())}
        output = patterns_output(
            arrays.pop("response"),
            checked=(present, np.isfinite(pooled.factor)),
            stimuli=self.specification.stimuli,
            voxels=self.source.read("voxel"),
            grid=Grid.from_attrs(self.source.attrs),
            extra=arrays,
            coords=coords | ({"contrast": list(self.job.contrasts)} if self.job.contrasts else {}),
            attrs={"units": units},
            metrics=metrics,
            methods=_methods(self.job, units, modulated=self.specification.modulated),
        )
        return replace(output, spent=[self.bold, self.arrays["error"]])


def _methods(job: "Glm", units: str, *, modulated: bool) -> str:
    response = {"spm": "SPM's canonical", "glover": "Glover's"}[job.hrf]
    text = [
        "Each run was fitted with a general linear model (Friston et al., 1994) that had one "
        f"regressor for each condition, convolved with {response} haemodynamic response."
    ]
    if modulated:
        text.append("Each event was scaled by its modulation, which was not centred.")
    nuisance = [
        f"cosine drifts with periods above {job.high_pass_seconds:g} s"
        * bool(job.high_pass_seconds),
        f"the confounds {some(job.confounds, 30)}" * bool(job.confounds),
        f"the conditions {some(job.nuisance_conditions, 30)}" * bool(job.nuisance_conditions),
    ]
    if any(nuisance):
        text.append(f"Nuisance regressors were {'; '.join(filter(None, nuisance))}.")
    if job.scrub_mm or "scrub" in job.confounds:
        mm = job.scrub_mm or SCRUB_MM
        text.append(f"Volumes with a framewise displacement above {mm:g} mm were censored.")
    if job.scrub_dvars:
        text.append(f"Volumes with a standardised DVARS above {job.scrub_dvars:g} were censored.")
    text.append(
        "Noise was modelled as AR(1), with a coefficient that was pooled over neighbouring voxels "
        "and corrected for the design's bias (after Worsley et al., 2002)."
        if job.noise == "ar1"
        else "The fit was by ordinary least squares."
    )
    text.append(f"Estimates are in {units}.")
    if job.contrasts:
        listed = some(job.contrasts.values(), 10)
        text.append(f"The contrasts {listed} were combined over runs as fixed effects.")
    return " ".join(text)
