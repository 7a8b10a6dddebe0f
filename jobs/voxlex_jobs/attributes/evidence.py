"""What the attribute model needs from the responses, in a size that does not grow with runs.

Each run and voxel has a signed baseline with a flat prior. Integrating it out is the same as
centring every run on its mean, so baselines appear nowhere else.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Baseline = Literal["run", "voxel"]

MOST_FACTORS = 30
#: The least share of a voxel's noise that counts as its own.
LEAST_UNIQUE = 0.05


@dataclass(frozen=True)
class Centred:
    """Responses less their baselines, with zero where a run lacks a stimulus."""

    #: (runs, stimuli, voxels) and (runs, stimuli)
    values: Floats
    present: Floats
    baseline: Baseline

    @classmethod
    def of(cls, responses: NDArray[np.floating], baseline: Baseline) -> Self:
        """From (runs, stimuli, voxels). A pattern with any NaN counts as missing."""
        present = np.isfinite(responses).all(axis=2)
        values = responses.astype(np.float64)
        values[~present] = 0
        axes = (1,) if baseline == "run" else (0, 1)
        counts = np.maximum(present[..., None].sum(axes, keepdims=True), 1)
        values -= values.sum(axes, keepdims=True) / counts
        values[~present] = 0
        return cls(values, present.astype(np.float64), baseline)

    @property
    def groups(self) -> Floats:
        """How often each stimulus occurs under each baseline: (baselines, stimuli)."""
        groups = self.present if self.baseline == "run" else self.present.sum(0, keepdims=True)
        return np.asarray(groups[groups.any(axis=1)])

    @property
    def design(self) -> Floats:
        """XᵀX for the centred indicators X of the stimuli: (stimuli, stimuli)."""
        groups = self.groups
        return np.asarray(np.diag(groups.sum(0)) - groups.T @ (groups / groups.sum(1)[:, None]))

    @property
    def freedom(self) -> int:
        return int(self.present.sum()) - len(self.groups)

    @property
    def squares(self) -> Floats:
        return np.asarray(np.einsum("rsd,rsd->d", self.values, self.values))


@dataclass(frozen=True)
class Noise:
    """A noise covariance whose inverse is diag(precision) − shared·sharedᵀ."""

    #: (voxels,) and (voxels, factors)
    precision: Floats
    shared: Floats

    @property
    def factors(self) -> int:
        return int(self.shared.shape[1])

    def weigh(self, patterns: Floats) -> Floats:
        """(patterns, voxels) times the inverse covariance."""
        return patterns * self.precision - (patterns @ self.shared) @ self.shared.T

    def log_determinant(self) -> float:
        """Of the inverse covariance."""
        inner = np.eye(self.factors) - self.shared.T @ (self.shared / self.precision[:, None])
        return float(np.log(self.precision).sum() + np.linalg.slogdet(inner)[1])


@dataclass(frozen=True)
class Evidence:
    """Sufficient statistics of some runs, in units of `scale`."""

    #: (stimuli, stimuli), (stimuli, voxels) and (voxels,)
    design: Floats
    sums: Floats
    squares: Floats
    #: The sum of squares along `noise.shared`.
    shared_squares: float
    #: Patterns less baselines.
    freedom: int
    scale: Floats
    #: With no factors this is only where the fit starts, and the fit learns each precision.
    noise: Noise
    baseline: Baseline

    @classmethod
    def of(
        cls, responses: NDArray[np.floating], *, baseline: Baseline = "run", shared: bool = True
    ) -> Self:
        """From (runs, stimuli, voxels), with factors of noise that voxels share if `shared`."""
        centred = Centred.of(responses, baseline)
        variance = centred.squares / max(centred.freedom, 1)
        scale = np.sqrt(np.where(variance > 0, variance, 1))
        np.divide(centred.values, scale, out=centred.values)
        independent = Noise(np.ones(len(scale)), np.empty((len(scale), 0)))
        return cls._from(centred, scale, (shared and shared_noise(centred)) or independent)

    def alike(self, responses: NDArray[np.floating]) -> Self:
        """Evidence from other runs of the same voxels, under this scale and noise."""
        return self._from(Centred.of(responses / self.scale, self.baseline), self.scale, self.noise)

    @classmethod
    def _from(cls, centred: Centred, scale: Floats, noise: Noise) -> Self:
        along = centred.values.reshape(-1, len(scale)) @ noise.shared
        moments = (centred.design, centred.values.sum(0), centred.squares, float(np.sum(along**2)))
        return cls(*moments, centred.freedom, scale, noise, centred.baseline)

    def gain(self, patterns: Floats) -> float:
        """The log-likelihood that (stimuli, voxels) predictions add to the baseline's."""
        return float(np.vdot(self.noise.weigh(patterns), self.sums - self.design @ patterns / 2))

    @property
    def rate(self) -> float:
        """Where the prior on features starts: the inverse of the spread of the stimulus means."""
        seen = self.design.diagonal() > 0
        means = self.sums[seen] / self.design.diagonal()[seen, None]
        return float(1 / max(np.sqrt(np.sum(means**2) / max(means.size, 1)), 1e-6))


def shared_noise(centred: Centred) -> Noise | None:
    """Factor analysis of what differs between repeats of a stimulus, or None if it finds no factor.

    Those differences hold no signal, whatever the attributes. A factor is kept when its eigenvalue
    passes the Marchenko–Pastur edge, which bounds those of independent noise.
    """
    voxels = centred.values.shape[2]
    weights, axes = np.linalg.eigh(centred.design)
    estimable = weights > 1e-9 * max(weights[-1], 1)
    freedom = centred.freedom - int(estimable.sum())
    most = min(MOST_FACTORS, voxels // 3, freedom // 4)
    if most < 1:
        return None
    axes = axes[:, estimable]
    means = axes @ (axes.T @ centred.values.sum(0) / weights[estimable, None])
    residuals = centred.values - means
    runs = centred.present if centred.baseline == "run" else centred.present.sum(0, keepdims=True)
    residuals += (runs @ means / np.maximum(runs.sum(1), 1)[:, None])[:, None]
    residuals[centred.present == 0] = 0
    residuals = residuals.reshape(-1, voxels)

    variance = np.maximum(np.einsum("nd,nd->d", residuals, residuals) / freedom, 1e-6)
    residuals /= np.sqrt(variance * freedom)
    root = leading(residuals, 4 * MOST_FACTORS)
    # The last term is about three standard deviations of the largest eigenvalue (Johnstone 2001).
    reach = 1 + np.sqrt(voxels / freedom)
    edge = reach**2 + 4 * reach ** (4 / 3) / (voxels ** (1 / 6) * np.sqrt(freedom))
    unique = np.ones(voxels)
    for _ in range(5):
        directions = leading(root / np.sqrt(unique), most)
        eigenvalues = np.sum(directions**2, axis=1)
        directions, eigenvalues = directions[eigenvalues > edge], eigenvalues[eigenvalues > edge]
        if not len(eigenvalues):
            return None
        loadings = directions.T * np.sqrt(1 - 1 / eigenvalues) * np.sqrt(unique)[:, None]
        unique = np.maximum(1 - np.sum(loadings**2, axis=1), LEAST_UNIQUE)

    # Woodbury's identity turns the covariance diag(unique) + loadings·loadingsᵀ into its inverse.
    precision, loadings = 1 / (unique * variance), loadings * np.sqrt(variance)[:, None]
    weighted = loadings * precision[:, None]
    inner = np.linalg.cholesky(np.eye(len(eigenvalues)) + loadings.T @ weighted)
    return Noise(precision, np.ascontiguousarray(np.linalg.solve(inner, weighted.T).T))


def leading(matrix: Floats, most: int) -> Floats:
    """The leading right singular vectors as rows, each times its singular value."""
    if len(matrix) < matrix.shape[1]:
        return np.asarray(np.linalg.eigh(matrix @ matrix.T)[1][:, ::-1][:, :most].T @ matrix)
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :most].T)
