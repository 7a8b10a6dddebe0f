"""How patterns are compared: the parameters that `rdm` and `searchlight` share."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from voxlex.problems import InputError
from voxlex_jobs.rdm.folds import Runs, Standardize
from voxlex_jobs.rdm.metrics import Metric

Noise = Literal["shrinkage", "diagonal", "none"]


class Method(NamedTuple):
    """The options with every default filled in. `noise` is "none" except for crossnobis."""

    metric: Metric
    runs: Runs
    standardize: Standardize
    noise: Noise

    def describe(self) -> str:
        """A sentence for a methods paragraph."""
        distance = {
            "correlation": "correlation distance (1 − Pearson r)",
            "cosine": "cosine distance",
            "euclidean": "Euclidean distance",
            "crossnobis": "cross-validated Mahalanobis distance (Walther et al., 2016)",
        }[self.metric]
        noise = {
            "shrinkage": ", with a shrinkage estimate of the training runs' noise covariance",
            "diagonal": ", with each voxel's noise variance estimated in the training runs",
            "none": ", without noise normalisation" * (self.metric == "crossnobis"),
        }[self.noise]
        scaled = self.standardize == "voxel"
        if self.runs == "average":
            how = "Runs were averaged" + " and each voxel was z-scored over stimuli" * scaled
        else:
            how = "Each voxel was z-scored within each run. " * scaled + (
                "Each run was compared with the mean of the others, and the results were "
                "symmetrised and averaged"
            )
        return f"Patterns were compared by {distance}{noise}. {how}."


class RdmOptions(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    metric: Metric = "correlation"
    """The distance between two patterns."""

    runs: Runs | None = None
    """`"cross"` compares each run with the mean of the others, so that noise shared within a run
    cannot pass for structure. `"average"` compares the runs' mean patterns, as Ruan et al. do.
    The default is `"cross"` wherever a subject has two runs or more."""

    standardize: Standardize | None = None
    """`"voxel"` z-scores each voxel over stimuli: within each run for `"cross"`, and after
    averaging for `"average"`. It is the default, except for crossnobis, which scales voxels by
    their noise."""

    noise: Noise = "shrinkage"
    """For crossnobis, the noise covariance, estimated in each fold's training runs: shrunk
    towards its diagonal, only the diagonal, or the identity."""

    def settled(self, n_runs: int, *, least_runs: int = 1, whose: str = "The data") -> Method:
        """Fill in the defaults, and refuse what `n_runs` runs cannot give.

        `least_runs` is how many runs the voxel selection needs in a training set.
        """
        crossnobis = self.metric == "crossnobis"
        runs = self.runs or ("cross" if n_runs > 1 or crossnobis else "average")
        if crossnobis and runs == "average":
            raise InputError(
                'Crossnobis compares runs with each other, so it cannot have runs = "average". '
                'Leave out runs, or set metric = "euclidean".',
                topic="crossnobis needs runs",
            )
        if runs == "cross" and n_runs < 2:
            remedy = "choose another metric" if crossnobis else 'set runs = "average"'
            raise InputError(
                f"{whose} has one run, and comparing across runs needs two. "
                f"Give patterns for each run, or {remedy}.",
                topic="too few runs",
            )
        if runs == "cross" and n_runs <= least_runs:
            average = (
                'set runs = "average", which lets noise shared within a run into the distances'
            )
            raise InputError(
                f"{whose} has two runs. Comparing across runs holds one out and selects voxels "
                "again on the rest, and selection by stability, information or t needs two of "
                "its own, so three runs are needed. Use the patterns without a selection, keep "
                'whole regions with voxels = "all", or use select.activity'
                + ("." if crossnobis else f"; or {average}."),
                topic="too few runs",
            )
        standardize = self.standardize or ("none" if crossnobis else "voxel")
        return Method(self.metric, runs, standardize, self.noise if crossnobis else "none")
