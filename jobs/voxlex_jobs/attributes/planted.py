"""Simulated responses with a known context, and how far a learned context is from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.attributes.evidence import Floats


@dataclass(frozen=True)
class Planted:
    """Draws from the model of Endres et al. (2012), by default at that paper's size."""

    attributes: int
    stimuli: int = 72
    runs: int = 48
    voxels: int = 100
    #: The share of a single run's variance that the attributes explain.
    explainable: float = 0.03
    #: The chance that a stimulus has an attribute.
    density: float = 0.3
    #: Of the Gamma that features are drawn from. The higher it is, the more alike they are.
    shape: float = 1.0
    #: The share of the noise that comes from `factors` positive patterns, like a global signal.
    shared: float = 0.0
    factors: int = 3

    def draw(self, seed: int) -> tuple[NDArray[np.bool_], Floats]:
        """The context (stimuli, attributes) and the responses (runs, stimuli, voxels)."""
        rng = np.random.default_rng(seed)
        context = rng.random((self.stimuli, self.attributes)) < self.density
        signal = context @ rng.gamma(self.shape, size=(self.attributes, self.voxels))
        signal *= np.sqrt(self.explainable / signal.var(axis=0).mean())
        noise = rng.standard_normal((self.runs, *signal.shape)) * np.sqrt(1 - self.shared)
        loadings = rng.exponential(size=(self.factors, self.voxels))
        loadings *= np.sqrt(self.shared / np.sum(loadings**2, axis=0).mean())
        noise += rng.standard_normal((self.runs, self.stimuli, self.factors)) @ loadings
        baseline = rng.standard_normal(self.voxels)
        return context, baseline + signal + noise * np.sqrt(1 - self.explainable)


def wrong_cells(truth: NDArray[np.bool_], found: NDArray[np.bool_]) -> int:
    """The cells in which two contexts differ, under the best pairing of their attributes."""
    from scipy.optimize import linear_sum_assignment

    width = max(truth.shape[1], found.shape[1])
    first, second = (np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in (truth, found))
    differences = np.sum(first[:, :, None] != second[:, None], axis=0)
    return int(differences[linear_sum_assignment(differences)].sum())
