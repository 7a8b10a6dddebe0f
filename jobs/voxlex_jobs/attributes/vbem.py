"""Binary attributes by variational Bayesian EM (Endres et al. 2012, section 5).

The response to stimulus s is a baseline, plus Σ_k I[k, s]·f_k, plus Gaussian noise. Entries of I
are Bernoulli(½), noise precisions are Gamma(0.001, 0.001), and features f_k ≥ 0 share a Gamma prior
whose shape and rate are learned. The posterior is approximated by independent Bernoulli and Gamma
factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, entr, gammaln

from voxlex_jobs.attributes.evidence import Evidence, Floats, Noise
from voxlex_jobs.attributes.search import anneal
from voxlex_jobs.attributes.search import search as find_start
from voxlex_jobs.attributes.updates import Problem, update_features, update_probabilities

Search = Literal["moves", "annealing"]

VAGUE = 0.001
#: The shapes that the prior on features may take.
SHAPES = 2.0 ** np.linspace(-3, 4, 57)
MOST_STEPS = 100
#: VBEM stops when a step adds less than this to the bound, in nats.
TOLERANCE = 0.01


@dataclass(frozen=True)
class Posterior:
    """Attributes in order of the variance that they explain. Features are in `Evidence` units."""

    #: P(I = 1): (attributes, stimuli).
    probability: Floats
    #: The mean and Gamma shape of each feature: (attributes, voxels).
    features: Floats
    shapes: Floats
    #: With no shared factors, `noise.precision` is the mean of a Gamma of this shape.
    noise: Noise
    noise_shape: float
    #: Of the Gamma prior on features.
    prior_shape: float
    rate: float
    #: Equation 7 after each step.
    bounds: tuple[float, ...] = ()

    @property
    def context(self) -> NDArray[np.bool_]:
        """(stimuli, attributes). A stimulus that no run has gets no attributes."""
        return self.probability.T > 0.5

    def expected_log_likelihood(self, evidence: Evidence) -> float:
        """E_q[log p(responses)], in nats."""
        gram, noise = self._gram(evidence), self.noise
        error = noise.precision @ evidence.squares - evidence.shared_squares
        error -= 2 * np.vdot(self.probability @ evidence.sums, noise.weigh(self.features))
        error += np.vdot(gram, self._overlap())
        voxels, log_determinant = len(noise.precision), noise.log_determinant()
        if not noise.factors:
            log_determinant += voxels * (digamma(self.noise_shape) - np.log(self.noise_shape))
        return float(evidence.freedom * (log_determinant - voxels * np.log(2 * np.pi)) - error) / 2

    def divergence(self) -> float:
        """KL(q ‖ prior), in nats."""
        total = np.sum(np.log(2) - entr(self.probability) - entr(1 - self.probability))
        total += _gamma_divergence(self.features, self.shapes, self.prior_shape, self.rate)
        if not self.noise.factors:
            total += _gamma_divergence(self.noise.precision, self.noise_shape, VAGUE, VAGUE)
        return float(total)

    def _gram(self, evidence: Evidence) -> Floats:
        """E[I·M·Iᵀ]"""
        mean, design = self.probability, evidence.design
        return np.asarray(mean @ design @ mean.T + np.diag(mean * (1 - mean) @ design.diagonal()))

    def _overlap(self) -> Floats:
        """E[F·Λ·Fᵀ]"""
        variances = self.features**2 / self.shapes @ _diagonal(self.noise)
        return np.asarray(self.noise.weigh(self.features) @ self.features.T + np.diag(variances))


def fit_attributes(
    evidence: Evidence, count: int, *, search: Search = "moves", seed: int | Sequence[int] = 0
) -> Posterior:
    """Learn `count` attributes from `Evidence.of(responses)`.

    `search="annealing"` is the paper's start: 10 temperatures of 1,000 samples. The default takes
    far fewer samples, and then tries changes to whole attributes.
    """
    stimuli, voxels = evidence.sums.shape
    noise_shape = VAGUE + evidence.freedom / 2
    context, features = np.empty((0, stimuli)), np.empty((0, voxels))
    if count:
        find = anneal if search == "annealing" else find_start
        problem, rng = (
            _problem(evidence, evidence.noise, 1.0, evidence.rate),
            np.random.default_rng(seed),
        )
        context, _, features = find(problem, count, rng)
    shapes = 1 + features**2 * np.sum(context @ evidence.design * context, axis=1)[:, None]
    posterior = Posterior(
        context, features, shapes, evidence.noise, noise_shape, 1.0, evidence.rate
    )

    bounds: list[float] = []
    while len(bounds) < 2 or (len(bounds) < MOST_STEPS and bounds[-1] - bounds[-2] > TOLERANCE):
        posterior = _step(posterior, evidence)
        bounds.append(posterior.expected_log_likelihood(evidence) - posterior.divergence())

    certain = np.sum(context @ evidence.design * context, axis=1)
    order = np.argsort(-certain * np.sum(features**2, axis=1), kind="stable")
    ordered = {"probability": context[order], "features": features[order], "shapes": shapes[order]}
    return replace(posterior, **ordered, bounds=tuple(bounds))


def _step(posterior: Posterior, evidence: Evidence) -> Posterior:
    """Update features, precisions, prior and context. The posterior's arrays change in place."""
    context, features, shapes = posterior.probability, posterior.features, posterior.shapes
    gram, problem = (
        posterior._gram(evidence),
        _problem(evidence, posterior.noise, posterior.prior_shape, posterior.rate),
    )
    update_features(problem, gram, context @ problem.weighted, features, shapes)
    if not posterior.noise.factors:
        errors = evidence.squares + gram.diagonal() @ (features**2 / shapes)
        errors += np.sum(features * (gram @ features - 2 * context @ evidence.sums), axis=0)
        precision = posterior.noise_shape / (VAGUE + np.maximum(errors, 0) / 2)
        posterior = replace(posterior, noise=replace(posterior.noise, precision=precision))
    if len(features):
        # A prior that could shrink to zero would make attributes of pure noise cost nothing.
        shape, rate = _best_prior(features, shapes, 0.25 / evidence.rate)
        posterior = replace(posterior, prior_shape=shape, rate=rate)
    pulls = posterior.noise.weigh(features) @ evidence.sums.T
    spread = context @ evidence.design
    update_probabilities(evidence.design, pulls, posterior._overlap(), context, spread)
    return posterior


def _best_prior(features: Floats, shapes: Floats, least_mean: float) -> tuple[float, float]:
    """The shape and rate under which the posterior's features are the most probable."""
    mean = max(features.mean(), least_mean)
    gap = np.mean(features / mean - np.log(features / shapes / mean) - digamma(shapes))
    shape = SHAPES[np.argmax(SHAPES * (np.log(SHAPES) - gap) - gammaln(SHAPES))]
    return float(shape), float(shape / mean)


def _diagonal(noise: Noise) -> Floats:
    return np.asarray(noise.precision - np.sum(noise.shared**2, axis=1))


def _problem(evidence: Evidence, noise: Noise, shape: float, rate: float) -> Problem:
    weighted = noise.weigh(evidence.sums)
    return Problem(
        evidence.design, weighted, noise.precision, noise.shared, _diagonal(noise), shape, rate
    )


def _gamma_divergence(
    mean: Floats, shape: Floats | float, prior_shape: float, rate: float
) -> float:
    """KL from Gamma(prior_shape, rate) to Gammas of the given means and shapes, summed."""
    terms = (shape - prior_shape) * digamma(shape) - gammaln(shape) + gammaln(prior_shape) - shape
    return float(np.sum(terms + prior_shape * np.log(shape / (mean * rate)) + rate * mean))
