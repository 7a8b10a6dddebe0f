"""The search for a good binary context, from which VBEM starts.

Updating one entry at a time stalls where an attribute is a blend of two true ones. So whole
attributes are also combined, complemented or drawn again, and such a *move* is kept if the fit is
better once the rest has settled around it.
"""

import math
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from voxlex_jobs.attributes.evidence import Floats, leading
from voxlex_jobs.attributes.recoding import sparsest_codings
from voxlex_jobs.attributes.updates import (
    Problem,
    assign,
    dots,
    overlaps,
    product,
    update_features,
)
from voxlex_jobs.kernel import REORDER, kernel

TEMPERATURES = 10
GUESSES = 4
#: In nats, what another coding must add to replace the context.
LEAST_GAIN = 0.5
#: How many of a stimulus's least certain attributes are tried in every combination.
QUICK_ROW, FULL_ROW = 3, 10
AND, OR, XOR, AND_NOT, COMPLEMENT, RESEED = range(6)


class State(NamedTuple):
    #: I, I·M and F.
    context: Floats
    spread: Floats
    features: Floats


def anneal(problem: Problem, count: int, rng: Generator, *, samples: int = 1000) -> State:
    """The paper's start: Gibbs sampling of I, `samples` sweeps at each of ten temperatures."""
    state = _start(problem, rng.random((count, len(problem.design))) < 0.5)
    # At the first temperature no entry's probability is further than about 0.1 from ½.
    energy = problem.design.diagonal().max() * overlaps(problem, state.features).max() / 2
    for temperature in np.geomspace(max(energy / math.log(0.6 / 0.4), 1), 1, TEMPERATURES):
        _anneal(problem, state, temperature, samples, rng)
    return state


def search(problem: Problem, count: int, rng: Generator) -> State:
    """The best of a short annealing and some searches of the whitened problem, improved further.

    Sparser and nested codings of the result are tried last.
    """
    whitened = _whiten(problem, count)
    guesses = [
        _start(whitened, random < 0.5)
        for random in rng.random((GUESSES, count, len(problem.design)))
    ]
    scores = [_improve(whitened, guess, 8 * count, rng) for guess in guesses]
    starts = [
        _start(problem, _orient(problem, guesses[i].context)) for i in np.argsort(scores)[-2:]
    ]
    starts.append(anneal(problem, count, rng, samples=10))
    state = starts[np.argmax([_improve(problem, start, 2 * count, rng) for start in starts])]
    _improve(problem, state, 10 * count, rng)
    score = _nest(problem, state)
    while starts := [_start(problem, coding) for coding in sparsest_codings(state.context)]:
        other = starts[np.argmax([_nest(problem, start) for start in starts])]
        _improve(problem, other, 10 * count, rng)
        if (gain := _nest(problem, other) - score) < LEAST_GAIN:
            break
        state, score = other, score + gain
    _settle(problem, state, FULL_ROW)
    return state


def _start(problem: Problem, context: NDArray[np.bool_]) -> State:
    entries = context.astype(np.float64)
    features = np.zeros((len(context), len(problem.diagonal)))
    state = State(entries, product(entries, problem.design), features)
    _refit(problem, state, 10)
    return state


def _nest(problem: Problem, state: State) -> float:
    """Extend attributes over others that they exclude, while that helps. Returns the score.

    A subcategory then holds only what its pattern adds to its category's.
    """
    best, before = _settle(problem, state, QUICK_ROW), -math.inf
    while best > before:
        before = best
        for k, j in permutations(range(len(state.context)), 2):
            wide, narrow = state.context[k], state.context[j]
            if wide @ narrow < narrow.sum() / 4:
                trial = State(*map(np.copy, state))
                trial.context[k] = np.maximum(wide, narrow)
                trial.spread[k] = trial.context[k] @ problem.design
                trial.features[j] = np.maximum(trial.features[j] - trial.features[k], 0)
                if (score := _refit(problem, trial, 5)[0]) > best + LEAST_GAIN:
                    best = score
                    _copy(trial, state)
    return float(best)


def _whiten(problem: Problem, count: int) -> Problem:
    """The leading `count` components of the stimulus means, at equal strength and of any sign.

    Positive features resemble each other, so one direction, a stimulus's number of attributes,
    would otherwise swamp those that tell attributes apart.
    """
    weights = np.sqrt(np.maximum(problem.design.diagonal(), 1e-12))[:, None]
    means = problem.weighted / np.sqrt(problem.diagonal) / weights
    components = leading(means.T, count)
    components /= np.maximum(np.linalg.norm(components, axis=1, keepdims=True), 1e-12)
    # Ten noise deviations, at which `_refit`'s slack has little say.
    ones, weighted = np.ones(len(components)), np.ascontiguousarray(components.T * weights) * 10
    return Problem(problem.design, weighted, ones, np.empty((len(ones), 0)), ones, 1.0, 0.0, -1e300)


def _orient(problem: Problem, context: Floats) -> NDArray[np.bool_]:
    """Complement each attribute whose least-squares feature is mostly negative."""
    drive = context @ problem.weighted / np.sqrt(problem.diagonal)
    features = np.linalg.lstsq(context @ problem.design @ context.T, drive)[0]
    return np.asarray((context > 0.5) ^ (np.sum(features * abs(features), axis=1) < 0)[:, None])


@kernel(fastmath=REORDER)
def _refit(problem: Problem, state: State, sweeps: int) -> tuple[float, Floats, Floats]:
    """Update the features. Returns the log posterior up to a constant, H, and the slack.

    Features fit some of each stimulus's noise, which holds that stimulus to its row. Attribute k's
    slack is how much of H[k, k] is owed to this: about the number of voxels in use over C[k, k].
    """
    context, spread, features = state
    gram, drive = dots(context, spread), product(context, problem.weighted)
    for _ in range(sweeps):
        update_features(problem, gram, drive, features, features[:0])
    overlap, score, slack = overlaps(problem, features), 0.0, np.zeros(len(context))
    for k in range(len(context)):
        for d in range(features.shape[1]):
            score += (drive[k, d] - problem.rate) * features[k, d]
            slack[k] += features[k, d] != 0
        for other in range(len(context)):
            score -= gram[k, other] * overlap[k, other] / 2
        slack[k] = min(slack[k] / max(gram[k, k], 1e-12), overlap[k, k] / 2)
    return score, overlap, slack


@kernel(fastmath=REORDER, inline="always")
def _flip_gain(
    design: Floats, pulls: Floats, overlap: Floats, state: State, k: int, s: int
) -> float:
    slope = pulls[k, s]
    for other in range(len(overlap)):
        slope -= overlap[k, other] * state.spread[other, s]
    return float((1 - 2 * state.context[k, s]) * slope - design[s, s] * overlap[k, k] / 2)


@kernel(fastmath=REORDER)
def _anneal(
    problem: Problem, state: State, temperature: float, samples: int, rng: Generator
) -> None:
    design, context = problem.design, state.context
    for _ in range(samples):
        overlap = _refit(problem, state, 1)[1]
        pulls = dots(state.features, problem.weighted)
        for s in range(len(design)):
            for k in range(len(context)):
                gain = _flip_gain(design, pulls, overlap, state, k, s)
                if rng.random() * (1 + math.exp(min(-gain / temperature, 50.0))) < 1:
                    assign(design, context, state.spread, k, s, 1 - context[k, s])


@kernel(fastmath=REORDER)
def _best_rows(problem: Problem, state: State, overlap: Floats, slack: Floats, width: int) -> bool:
    """Give each stimulus the best of 2^width rows, in Gray-code order. True if any moved."""
    design, context = problem.design, state.context
    pulls, count = dots(state.features, problem.weighted), len(context)
    width, moved = min(width, count), False
    gains, signs, ranked = np.empty(count), np.empty(count), np.empty(count, np.int64)
    for s in range(len(design)):
        for k in range(count):
            gain = _flip_gain(design, pulls, overlap, state, k, s) + design[s, s] * slack[k] / 2
            at = k
            while at and gains[at - 1] < gain:
                gains[at], ranked[at] = gains[at - 1], ranked[at - 1]
                at -= 1
            gains[at], ranked[at] = gain, k
        for bit in range(width):
            signs[bit] = 1 - 2 * context[ranked[bit], s]
        total, best, flips = 0.0, 1e-7, 0
        for step in range(1, 1 << width):
            bit = 0
            while not step >> bit & 1:
                bit += 1
            gain, sign = gains[bit], signs[bit]
            for other in range(width):
                coupling = design[s, s] * overlap[ranked[bit], ranked[other]]
                gains[other] -= sign * signs[other] * coupling
            gains[bit], signs[bit] = -gain, -sign
            total += gain
            if total > best:
                best, flips = total, step ^ step >> 1
        for bit in range(width):
            if flips >> bit & 1:
                assign(design, context, state.spread, ranked[bit], s, 1 - context[ranked[bit], s])
                moved = True
    return moved


@kernel()
def _settle(problem: Problem, state: State, width: int) -> float:
    """Alternate features and rows until no row changes, and return the score."""
    before, hopeful = -1e300, True
    for _ in range(20):
        score, overlap, slack = _refit(problem, state, 2)
        # Slack is only an estimate, and could make rows swing to and fro.
        hopeful, before = hopeful and score > before, score
        if not hopeful:
            slack[:] = 0.0
        if not _best_rows(problem, state, overlap, slack, width):
            break
    return score


@kernel()
def _copy(source: State, target: State) -> None:
    for part in range(3):
        given, taken = source[part].ravel(), target[part].ravel()
        for at in range(len(given)):
            taken[at] = given[at]


@kernel(fastmath=REORDER)
def _propose(problem: Problem, state: State, move: int, k: int, i: int, j: int, seed: int) -> None:
    """Replace attribute k by a combination of i and j, or from stimulus `seed`'s residual."""
    context, spread, features = state
    design, column = problem.design, np.empty(len(problem.design))
    if move == RESEED:
        residual = np.empty((1, features.shape[1]))
        for d in range(features.shape[1]):
            residual[0, d] = problem.weighted[seed, d] / problem.diagonal[d]
            for other in range(len(context)):
                residual[0, d] -= spread[other, seed] * features[other, d]
            features[k, d] = max(residual[0, d], problem.floor)
        pulls, overlap = dots(features[k : k + 1], problem.weighted), overlaps(problem, features)
        for s in range(len(design)):
            slope = pulls[0, s]
            for other in range(len(context)):
                slope -= overlap[k, other] * spread[other, s] * (other != k)
            column[s] = slope > 0
    else:
        for s in range(len(design)):
            a, b = context[i, s], context[j, s]
            column[s] = (a * b, max(a, b), abs(a - b), a * (1 - b), 1 - a)[move]
    features[k] = 0.0
    for s in range(len(design)):
        assign(design, context, spread, k, s, column[s])


@kernel()
def _improve(problem: Problem, state: State, moves: int, rng: Generator) -> float:
    """Try random moves, keep those that help, and return the score."""
    count, stimuli = state.context.shape
    trial = State(state.context.copy(), state.spread.copy(), state.features.copy())
    best = _settle(problem, state, QUICK_ROW)
    for _ in range(moves):
        _copy(state, trial)
        move = min(int(rng.random() * 8), RESEED)  # Three in eight draw an attribute again.
        k, i, j = int(rng.random() * count), int(rng.random() * count), int(rng.random() * count)
        if move == COMPLEMENT or rng.random() < 0.5:
            i = k
        _propose(problem, trial, move, k, i, j, int(rng.random() * stimuli))
        score = _settle(problem, trial, QUICK_ROW)
        if score > best:
            best = score
            _copy(trial, state)
    return best
