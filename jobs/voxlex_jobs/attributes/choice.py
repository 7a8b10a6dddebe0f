"""Choosing the number of attributes by cross-validation, and how well they repeat.

A *split* trains on some runs: all of them, all but one fold's, or one half. Every split and count
is fitted on its own, so `learn_attributes` loops over what the job hands to a cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.attributes.baselines import Decomposition, baseline_attributes
from voxlex_jobs.attributes.evidence import Baseline, Centred, Evidence, Floats


@dataclass(frozen=True)
class Splits:
    """Which runs each split holds out. Split 0 holds out none; then come folds, then halves."""

    #: (splits, runs)
    held: NDArray[np.bool_]
    folds: int

    @classmethod
    def of(cls, runs: int, folds: int, *, least_runs: int = 1) -> Self:
        """Folds and halves that would train on fewer than `least_runs` are left out."""

        def deal(hands: int) -> NDArray[np.bool_]:
            held = np.arange(runs) % hands == np.arange(hands)[:, None]
            return np.asarray(held if (~held).sum(axis=1).min() >= least_runs else held[:0])

        crossed = deal(min(folds, runs))
        return cls(np.vstack([np.zeros((1, runs), np.bool_), crossed, deal(2)]), len(crossed))

    def is_fold(self, split: int) -> bool:
        return 1 <= split <= self.folds


@dataclass(frozen=True)
class Split:
    train: Evidence
    test: Evidence | None
    #: Only the baselines need single presentations.
    presentations: Centred | None


@dataclass(frozen=True)
class Fit:
    #: (stimuli, attributes) and (attributes, voxels)
    probability: Floats
    features: Floats
    #: On the split's held-out runs, in nats. NaN if it has none.
    score: float


@dataclass(frozen=True)
class Learner:
    """A way of learning attributes. `attributes.vbem` documents the options."""

    method: Literal["vbem"] | Decomposition = "vbem"
    baseline: Baseline = "run"
    noise: Literal["shared", "independent"] = "shared"
    search: Literal["moves", "annealing"] = "moves"
    score: Literal["predictive", "bound"] = "predictive"
    seed: int = 0

    def prepare(self, responses: NDArray[np.floating], splits: Splits, split: int) -> Split:
        held = splits.held[split]
        runs = responses[~held]
        train = Evidence.of(runs, baseline=self.baseline, shared=self.noise == "shared")
        test = train.alike(responses[held]) if splits.is_fold(split) else None
        return Split(
            train, test, None if self.method == "vbem" else Centred.of(runs, self.baseline)
        )

    def fit(self, split: Split, count: int) -> Fit:
        if self.method != "vbem":
            return _fit_baseline(split, count, self.method)
        from voxlex_jobs.attributes.vbem import fit_attributes

        train, test, score = split.train, split.test, np.nan
        posterior = fit_attributes(train, count, search=self.search, seed=[self.seed, count])
        if test is not None:
            share = test.freedom / max(train.freedom, 1) if self.score == "predictive" else 1
            score = posterior.expected_log_likelihood(test) - share * posterior.divergence()
        return Fit(posterior.probability.T, posterior.features * train.scale, score)


def _fit_baseline(split: Split, count: int, method: Decomposition) -> Fit:
    """The score is the held-out log-likelihood that a regression on the attributes gains."""
    train, test = split.train, split.test
    context, features = np.zeros((len(train.design), count)), np.zeros((count, len(train.scale)))
    if count and split.presentations:
        found, maps = baseline_attributes(split.presentations, count, method=method)
        context[:, : len(maps)], features[: len(maps)] = found, maps
    if test is None:
        return Fit(context, features, np.nan)
    weights = np.linalg.lstsq(context.T @ train.design @ context, context.T @ train.sums)[0]
    predicted = context @ weights
    score = np.vdot(train.noise.weigh(predicted), test.sums - test.design @ predicted / 2)
    return Fit(context, features, float(score))


@dataclass(frozen=True)
class Attributes:
    """The fit on all runs for each count, and the choice among them."""

    fits: dict[int, Fit]
    #: For each count, each fold's score less that of no attributes. Empty without folds.
    gains: dict[int, Floats]
    #: For each count, how each attribute correlates between halves of the runs, or NaN.
    stability: dict[int, Floats]

    @classmethod
    def of(cls, fits: Sequence[dict[int, Fit]], splits: Splits) -> Self:
        """From each split's fits by count. Those of folds include count 0."""
        whole, folds, halves = fits[0], fits[1 : splits.folds + 1], fits[splits.folds + 1 :]
        gains = {k: np.array([fold[k].score - fold[0].score for fold in folds]) for k in whole}
        stability = {
            k: repeatability(fit.probability, *(half[k].probability for half in halves))
            if halves
            else np.full(k, np.nan)
            for k, fit in whole.items()
        }
        return cls(whole, gains, stability)

    @property
    def found(self) -> bool:
        """False if no count predicts held-out runs better than the baseline alone."""
        return any(gain.sum() > 0 or not len(gain) for gain in self.gains.values())

    @property
    def chosen(self) -> int:
        """The only count asked for. Among several, the best, or 0 if nothing was found."""
        best = max(self.gains, key=lambda count: self.gains[count].sum())
        return best if self.found or len(self.fits) == 1 else 0

    @property
    def context(self) -> NDArray[np.bool_]:
        """(stimuli, attributes) for the chosen count."""
        fit = self.fits.get(self.chosen, next(iter(self.fits.values())))
        return fit.probability[:, : self.chosen] > 0.5


def learn_attributes(
    responses: NDArray[np.floating],
    counts: Sequence[int],
    *,
    folds: int = 12,
    learner: Learner = Learner(),
) -> Attributes:
    """Fit each count of attributes to (runs, stimuli, voxels), with NaN for missing patterns.

    Voxels that were chosen on these runs bias the scores. The job chooses them again in each fold.
    """
    splits = Splits.of(len(responses), folds)
    if len(counts) > 1 and not splits.folds:
        raise ValueError("To choose among counts takes two runs or more, and two folds or more.")
    fits = []
    for index in range(len(splits.held)):
        split = learner.prepare(responses, splits, index)
        fits.append(
            {k: learner.fit(split, k) for k in [0] * splits.is_fold(index) + sorted(counts)}
        )
    return Attributes.of(fits, splits)


def repeatability(whole: Floats, first: Floats, second: Floats) -> Floats:
    """For each attribute of `whole`, the correlation of its counterparts in two halves.

    All are (stimuli, attributes). The halves are paired with each other before `whole` is looked
    at, since it shares noise with both. The pairing still lifts chance a little above zero.
    """
    from scipy.optimize import linear_sum_assignment

    def unit(probability: Floats) -> Floats:
        centred = (probability > 0.5) - np.mean(probability > 0.5, axis=0)
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12))

    whole, first, second = unit(whole), unit(first), unit(second)
    second = second[:, linear_sum_assignment(first.T @ second, maximize=True)[1]]
    pairs = linear_sum_assignment(whole.T @ (first + second), maximize=True)[1]
    return np.asarray(np.sum(first * second, axis=0)[pairs])
