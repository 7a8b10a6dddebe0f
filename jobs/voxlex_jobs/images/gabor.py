"""The Gabor wavelet model of Ruan et al. (2016): 5 scales × 8 orientations on 64 × 64 pixels.

    g(x, y) = f²/(2π) · exp(−f²(x′² + y′²)/2) · exp(2πi·f·x′),   x′ = x·cos θ + y·sin θ

on 39 × 39 pixels, with f = 0.25/√2^u and θ = vπ/8. The envelope is round, so g is a function of x
times a function of y, and filtering an image is exactly two passes of 39 taps. The
orientations θ and π − θ differ only in a sign, and share those passes.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE, SCALES, ORIENTATIONS = 64, 5, 8

# This many images' responses stay in the processor's cache.
_BATCH = 8

Floats = NDArray[np.float32]


def gabor_features(images: NDArray[np.number]) -> Floats:
    """(n, 64, 64) grey images → (n, 163,840): by scale, orientation, row and column.

    Each filter's magnitudes, with zeros beyond the image's edge, are z-scored over the image.
    """
    return _respond(images, slice(None)).reshape(len(images), -1)


def gabor_gram(
    images: NDArray[np.number], counts: Sequence[int], *, scale: int
) -> NDArray[np.float64]:
    """One scale's share of the dot products between stimuli's features, (stimulus, stimulus).

    Stimulus s has the next `counts[s]` images, and its features are their mean.
    """
    features = np.zeros((len(counts), 1, ORIENTATIONS, SIDE * SIDE), dtype=np.float32)
    owners = np.repeat(np.arange(len(counts)), counts)
    for start in range(0, len(images), _BATCH):
        batch = slice(start, start + _BATCH)
        responses = _respond(images[batch], slice(scale, scale + 1))
        for owner, response in zip(owners[batch], responses, strict=True):
            features[owner] += response
    flat = features.reshape(len(counts), -1)
    return np.asarray((flat @ flat.T) / np.outer(counts, counts), dtype=np.float64)


def principal_scores(gram: NDArray[np.float64]) -> NDArray[np.float64]:
    """U·S of the uncentred SVD of the features whose dot products are `gram`, (n, n).

    It keeps every distance and angle between stimuli; U alone would make them all orthogonal.
    Each component's largest score is positive.
    """
    variances, vectors = np.linalg.eigh(gram)
    scores = (vectors * np.sqrt(variances.clip(0)))[:, ::-1]
    largest = scores[np.abs(scores).argmax(axis=0), np.arange(len(scores))]
    return np.asarray(np.where(largest < 0, -scores, scores))


def _respond(images: NDArray[np.number], scales: slice) -> Floats:
    """(image, scale, orientation, pixel): z-scored magnitudes."""
    from voxlex_jobs.images.kernels import PADDED, standard_magnitudes
    from voxlex_jobs.kernels.tiles import aligned_zeros

    if images.shape[1:] != (SIDE, SIDE):
        raise ValueError(f"images must be (n, {SIDE}, {SIDE}), not {images.shape}")
    taps, work = _taps()[scales], aligned_zeros((8, PADDED * SIDE), np.float32)
    out = np.empty((len(images), len(taps), ORIENTATIONS, SIDE * SIDE), dtype=np.float32)
    standard_magnitudes(np.array(images, np.float32, order="C"), taps, work, out)
    return out


@cache
def _taps() -> Floats:
    """(scale, wave, 2 · lags) for the kernel. The factor f²/(2π) would cancel in the z-score."""
    from voxlex_jobs.images.kernels import RADIUS

    frequency = 0.25 / np.sqrt(2) ** np.arange(SCALES)
    angle = np.arange(ORIENTATIONS // 2 + 1) * np.pi / ORIENTATIONS
    cycles = frequency[:, None, None] * np.arange(RADIUS + 1)
    along = np.column_stack([np.cos(angle), np.sin(angle)]).reshape(-1, 1)
    waves = np.exp(-(cycles**2) / 2 + 2j * np.pi * cycles * along)
    # Rounding turns sin(π) into a true zero: its products would be slow subnormal numbers.
    return np.asarray(np.round(waves, 12), dtype=np.complex64).view(np.float32)
