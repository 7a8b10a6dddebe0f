"""Kernels for the coordinate updates that the search and VBEM share.

With context I (attributes, stimuli), features F (attributes, voxels), inverse noise covariance Λ,
centred design M and summed patterns Z, the log-likelihood is, up to a constant,

    tr(I·ZΛ·Fᵀ) − ½ tr(C·H),    C = I·M·Iᵀ,    H = F·Λ·Fᵀ.
"""

import math
from typing import NamedTuple

import numpy as np

from voxlex_jobs.attributes.evidence import Floats
from voxlex_jobs.kernel import REORDER, kernel


class Problem(NamedTuple):
    #: M and ZΛ.
    design: Floats
    weighted: Floats
    #: Λ = diag(precision) − shared·sharedᵀ, and its diagonal.
    precision: Floats
    shared: Floats
    diagonal: Floats
    #: Of the Gamma prior on features. The most probable values take it to be exponential.
    shape: float
    rate: float
    #: The least value of a feature.
    floor: float = 0.0


@kernel(fastmath=REORDER)
def dots(left: Floats, right: Floats) -> Floats:
    """left·rightᵀ"""
    out = np.empty((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            total = 0.0
            for d in range(left.shape[1]):
                total += left[i, d] * right[j, d]
            out[i, j] = total
    return out


@kernel(fastmath=REORDER)
def product(left: Floats, right: Floats) -> Floats:
    """left·right, where much of `left` is zero."""
    out = np.zeros((len(left), right.shape[1]))
    for i in range(len(left)):
        for j in range(len(right)):
            if left[i, j]:
                weight = left[i, j]
                for d in range(right.shape[1]):
                    out[i, d] += weight * right[j, d]
    return out


@kernel(fastmath=REORDER)
def overlaps(problem: Problem, features: Floats) -> Floats:
    """H"""
    along = product(features, problem.shared)
    out = dots(along, along)
    for i in range(len(features)):
        for j in range(i + 1):
            total = -out[i, j]
            for d in range(features.shape[1]):
                total += features[i, d] * problem.precision[d] * features[j, d]
            out[i, j] = out[j, i] = total
    return out


@kernel(inline="always")
def _shape_gain(shape: float) -> float:
    """2a²(ψ′(a) − 1/a), which falls from 2 to 1."""
    x, trigamma = shape, 0.0
    while x < 12:
        trigamma += 1 / (x * x)
        x += 1
    y = 1 / (x * x)
    tail = y * (0.5 + (1 / 6 - y * (1 / 30 - y * (1 / 42 - y / 30))) / x)
    return 2 * shape * shape * (trigamma + (1 / x - 1 / shape) + tail)


@kernel(fastmath=REORDER)
def update_features(
    problem: Problem, gram: Floats, drive: Floats, means: Floats, shapes: Floats
) -> None:
    """Move each feature to its best value given the rest, with `gram` = E[C], `drive` = E[I]·ZΛ.

    With no rows in `shapes` that is the most probable value. Otherwise it is the mean m and shape a
    of a Gamma posterior, which maximise B·m − ½A·m²(1 + 1/a) + a₀·log m and a term in a alone.
    """
    precision, shared = problem.precision, problem.shared
    count, voxels = means.shape
    along, pulls = product(means, shared), np.empty(voxels)
    common = np.empty(shared.shape[1])
    for k in range(count):
        pulls[:], common[:] = 0.0, 0.0
        for other in range(count):
            weight = gram[k, other]
            for d in range(voxels):
                pulls[d] += weight * means[other, d]
            for f in range(len(common)):
                common[f] += weight * along[other, f]
        own = max(gram[k, k], 1e-12)
        for d in range(voxels):
            a = own * problem.diagonal[d]
            b = drive[k, d] - problem.rate - precision[d] * pulls[d] + a * means[k, d]
            for f in range(len(common)):
                b += shared[d, f] * common[f]
            if len(shapes):
                wide = a * (1 + 1 / shapes[k, d])
                root = math.sqrt(b * b + 4 * wide * problem.shape)
                mean = (b + root) / (2 * wide) if b > 0 else 2 * problem.shape / (root - b)
                shapes[k, d] = problem.shape + a * mean * mean / _shape_gain(shapes[k, d])
            else:
                mean = max(b / a, problem.floor)
            change, means[k, d] = mean - means[k, d], mean
            for f in range(len(common)):
                common[f] += own * change * shared[d, f]
                along[k, f] += change * shared[d, f]


@kernel(fastmath=REORDER, inline="always")
def assign(design: Floats, context: Floats, spread: Floats, k: int, s: int, value: float) -> None:
    """Set one entry of I, and keep `spread` equal to I·M."""
    change, context[k, s] = value - context[k, s], value
    if change:
        for other in range(len(design)):
            spread[k, other] += change * design[s, other]


@kernel(fastmath=REORDER)
def update_probabilities(
    design: Floats, pulls: Floats, overlap: Floats, context: Floats, spread: Floats
) -> None:
    """Update each Bernoulli posterior in turn, with `pulls` = E[F]·ΛZᵀ and `overlap` = E[H]."""
    for s in range(len(design)):
        for k in range(len(context)):
            logit = pulls[k, s] + design[s, s] * overlap[k, k] * (context[k, s] - 0.5)
            for other in range(len(context)):
                logit -= overlap[k, other] * spread[other, s]
            assign(design, context, spread, k, s, 0.5 + 0.5 * math.tanh(logit / 2))
