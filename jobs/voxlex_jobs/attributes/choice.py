"""Choosing the number of attributes by cross-validation, and how well they repeat.

A *split* trains on some runs: all of them, all but one fold's, or one half. Every split and count
is fitted on its own, so `learn_attributes` loops over what the job hands to a cluster.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.attributes.baselines import Decomposition, baseline_attributes
from voxlex_jobs.attributes.evidence import Baseline, Centred, Evidence, Floats

#: A likelihood ratio of 1,000, squared because each two runs meet in two folds.
DECISIVE = 2 * np.log(1000)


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
    #: On held-out runs, in nats: what counts are compared by, and the log-likelihood that the
    #: predicted patterns gain over the baseline.
    score: float = np.nan
    gain: float = np.nan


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

        train, test = split.train, split.test
        posterior = fit_attributes(train, count, search=self.search, seed=[self.seed, count])
        fit = Fit(posterior.probability.T, posterior.features * train.scale)
        if test is None:
            return fit
        share = test.freedom / max(train.freedom, 1) if self.score == "predictive" else 1
        score = posterior.expected_log_likelihood(test) - share * posterior.divergence()
        return replace(fit, score=score, gain=test.gain(fit.probability @ posterior.features))


def _fit_baseline(split: Split, count: int, method: Decomposition) -> Fit:
    """The score is the gain of a regression on the attributes."""
    train, test = split.train, split.test
    context, features = np.zeros((len(train.design), count)), np.zeros((count, len(train.scale)))
    if count and split.presentations:
        found, maps = baseline_attributes(split.presentations, count, method=method)
        context[:, : len(maps)], features[: len(maps)] = found, maps
    if test is None:
        return Fit(context, features)
    weights = np.linalg.lstsq(context.T @ train.design @ context, context.T @ train.sums)[0]
    gain = test.gain(context @ weights)
    return Fit(context, features, gain, gain)


@dataclass(frozen=True)
class Attributes:
    """The fit on all runs for each count, and the choice among them."""

    fits: dict[int, Fit]
    #: For each count, each fold's score less that of no attributes, and its gain.
    scores: dict[int, Floats]
    gains: dict[int, Floats]
    #: For each count, how each attribute correlates between halves of the runs, or NaN.
    stability: dict[int, Floats]

    @classmethod
    def of(cls, fits: Sequence[dict[int, Fit]], splits: Splits) -> Self:
        """From each split's fits by count. Those of folds include count 0."""
        whole, folds, halves = fits[0], fits[1 : splits.folds + 1], fits[splits.folds + 1 :]
        scores = {k: np.array([fold[k].score - fold[0].score for fold in folds]) for k in whole}
        gains = {k: np.array([fold[k].gain for fold in folds]) for k in whole}
        stability = {
            k: repeatability(fit.probability, *(half[k].probability for half in halves))
            if halves
            else np.full(k, np.nan)
            for k, fit in whole.items()
        }
        return cls(whole, scores, gains, stability)

    @property
    def best(self) -> int:
        return max(self.scores, key=lambda count: self.scores[count].sum())

    @property
    def found(self) -> bool:
        """Whether the best count predicts held-out runs better than the baseline alone.

        The score's charge for complexity can outweigh a weak but real signal. So it also counts
        if the gain is decisive, and stands three standard errors above zero.
        """
        score, gain = self.scores[self.best], self.gains[self.best]
        if not len(score) or score.sum() > 0:
            return True
        return bool(gain.sum() > max(DECISIVE, 3 * gain.std(ddof=1) * len(gain) ** 0.5))

    @property
    def chosen(self) -> int:
        """The only count asked for. Among several, the best, or 0 if nothing was found."""
        return self.best if self.found or len(self.fits) == 1 else 0

    @property
    def context(self) -> NDArray[np.bool_]:
        """(stimuli, attributes) for the chosen count."""
        return self.fits[self.best].probability[:, : self.chosen] > 0.5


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
