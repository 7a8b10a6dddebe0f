"""The linear model of a group test, and its t statistic."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.problems import InputError

Floats = NDArray[np.float64]
Alternative = Literal["two-sided", "greater", "less"]

#: Unequal groups need this many in the smaller, or its variance is too uncertain to allow for.
LEAST_GROUP = 5
#: Sign flips alone are trusted up to this Σw³ of the unit-length tested column, beyond which
#: skewed errors make them liberal (6 against 10 has 0.13, 5 against 10 has 0.18), and from this
#: many subjects.
_MOST_SKEW, _LEAST_SUBJECTS = 0.15, 10


@dataclass(frozen=True)
class Design:
    """y = x·β + Z·γ + noise over subjects, where β is tested. Make one with `design`."""

    #: (subject, column), orthonormal: x with Z removed, then the span of Z.
    basis: Floats
    #: The length of x once Z is removed.
    length: float
    #: Whether the null comes from flipping signs, or else from reordering subjects. No order moves
    #: the constant in Z, so for reordering it is left out of `basis`.
    flips: bool
    #: The same model with reordering, where a voxel must pass that test as well.
    guard: "Design | None" = None
    #: (subject,): splits the subjects into two sets whose variances may differ.
    upper: NDArray[np.bool_] | None = None

    @property
    def dof(self) -> int:
        """Residual degrees of freedom."""
        subjects, columns = self.basis.shape
        return int(subjects - columns - (not self.flips))

    def adjusted(self, maps: Floats) -> Floats:
        """`maps` (subject, voxel) less what Z explains."""
        covariates = self.basis[:, 1:]
        if not self.flips:
            maps = maps - maps.mean(axis=0)
        return maps - covariates @ (covariates.T @ maps) if covariates.size else maps

    def resampled(self, maps: Floats) -> Floats:
        """What is flipped or reordered: `maps` (subject, voxel) less an estimate of Z·γ.

        The estimate's error stays in every subject's value. By ordinary least squares a noisy set
        would pass its noise on to the quiet one, and flips would then understate the null. So each
        voxel's γ is weighted by the inverse of each set's variance: first that about the whole
        model, and then, since β = 0 is supposed, that plus its mean squared distance from Z·γ.
        """
        rest = self.adjusted(maps)
        if self.upper is None:
            return rest
        x, z, sets = self.basis[:, 0], self.basis[:, 1:], np.array([self.upper, ~self.upper], float)
        dof = sets @ (1 - np.sum(self.basis**2, axis=1))
        if dof.min() < 0.5:
            return rest
        # In the eigenvectors of the upper set's Z'Z, every voxel's normal equations are diagonal.
        share, turn = np.linalg.eigh(z[self.upper].T @ z[self.upper])
        z = z @ turn
        along = (z.T * sets[0]) @ rest

        def weighted(variances: Floats) -> Floats:
            above, below = variances + 1e-6 * variances.sum(axis=0)
            extra = below / above - 1  # Weights are 1 below, and 1 + extra above.
            return np.asarray(rest - z @ (extra * along / (1 + extra * share[:, None])))

        residual = rest - np.outer(x, x @ rest)
        variances = sets @ residual**2 / dof[:, None]
        distance = sets @ (weighted(variances) - residual) ** 2 / sets.sum(axis=1, keepdims=True)
        return weighted(variances + distance)

    def fit(self, maps: ArrayLike) -> tuple[Floats, Floats]:
        """β and t = β / se(β) for `maps` (subject, voxel), by ordinary least squares.

        Both are NaN where a subject's value is not finite, or where the model leaves no residual.
        """
        values = np.asarray(maps, dtype=np.float64)
        values = np.where(np.isfinite(values).all(axis=0), values, 0)
        adjusted = self.adjusted(values)
        along = self.basis[:, 0] @ adjusted
        residual = adjusted - np.outer(self.basis[:, 0], along)
        squares = np.einsum("sv,sv->v", residual, residual)
        along[squares <= 1e-20 * np.einsum("sv,sv->v", values, values)] = np.nan
        return along / self.length, along / np.sqrt(squares / self.dof)


def design(
    subjects: int,
    *,
    tested: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    equal_variance: bool = False,
) -> Design:
    """The model for a number of subjects.

    With no `tested`, β is the mean at the covariates' means. With `tested` (subject,), β is its
    slope beside a constant: the difference between two groups if it holds 1 and 0. `covariates`
    is (subject,) or (subject, covariate); constant and redundant ones cost no degree of freedom.

    Flipping the signs of residuals leaves each subject's variance where it is, and assumes that
    errors are independent and symmetric (Winkler et al. 2014). Reordering subjects is exact if they
    are exchangeable, and far too liberal if a smaller group varies more. So a `tested` is flipped,
    and if it is lopsided or subjects are few, it is reordered too and the greater p counts. The
    subjects above and below its mean, which are the two groups, may have different variances.
    `equal_variance` only reorders.
    """
    nuisance = np.zeros((subjects, 0)) if covariates is None else np.array(covariates, np.float64)
    x = np.ones(subjects) if tested is None else np.array(tested, np.float64)
    if x.shape != (subjects,) or len(nuisance) != subjects:
        raise ValueError(f"tested and covariates need one row for each of the {subjects} subjects")
    if not (np.isfinite(x).all() and np.isfinite(nuisance).all()):
        raise ValueError("tested and covariates must be finite")
    nuisance = nuisance[:, None] if nuisance.ndim == 1 else nuisance
    nuisance = nuisance[:, np.ptp(nuisance, axis=0) > 0]
    nuisance -= nuisance.mean(axis=0)
    vectors, strengths, _ = np.linalg.svd(nuisance / np.linalg.norm(nuisance, axis=0), False)
    span = vectors[:, strengths > 1e-8]

    needed = span.shape[1] + 2 + (tested is not None)
    if subjects < needed:
        raise InputError(
            f"This test needs at least {needed} subjects and has {subjects}. "
            f"Add subjects{', or drop covariates' if span.size else ''}.",
            topic="too few subjects",
        )
    if tested is not None:
        x -= x.mean()
    own = x - span @ (span.T @ x)
    length = float(np.linalg.norm(own))
    if length <= 1e-8 * np.linalg.norm(x):
        raise InputError(
            "What is tested does not vary between subjects once the covariates are removed. "
            "Drop the covariate that repeats it, or test something that varies.",
            topic="group design",
        )
    own /= length
    plain = Design(np.column_stack([own, span]), length, flips=tested is None)
    if tested is None or equal_variance:
        return plain
    _require_group_sizes(x)
    guarded = abs(np.sum(own**3)) > _MOST_SKEW or subjects < _LEAST_SUBJECTS
    basis = np.column_stack([own, np.full(subjects, subjects**-0.5), span])
    return Design(basis, length, flips=True, guard=plain if guarded else None, upper=x > 0)


def _require_group_sizes(tested: Floats) -> None:
    sizes = np.sort(np.unique(tested, return_counts=True)[1])
    if len(sizes) == 2 and sizes[0] < min(sizes[1], LEAST_GROUP):
        raise InputError(
            f"The groups have {sizes[0]} and {sizes[1]} subjects. With fewer than {LEAST_GROUP} in "
            "the smaller, a difference in spread would pass for a difference in the mean. Add "
            "subjects, or set equal_variance = true if you know that both groups vary alike.",
            topic="too few subjects",
        )
