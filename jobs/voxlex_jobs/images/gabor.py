"""The Gabor wavelet model of Ruan et al. (2016): 5 scales × 8 orientations on 64 × 64 pixels.

    g(x, y) = f²/(2π) · exp(−f²(x′² + y′²)/2) · exp(2πi·f·x′),   x′ = x·cos θ + y·sin θ

on 39 × 39 pixels, with f = 0.25/√2^u and θ = vπ/8. The envelope is round, so g is a function of x
times a function of y, and filtering an image is exactly two small matrix products. The
orientations θ and π − θ differ only in a sign, and share those products.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

SIDE, SCALES, ORIENTATIONS, RADIUS = 64, 5, 8, 19

# This many images' products stay in the processor's cache.
_BATCH = 8

Floats = NDArray[np.float32]


def gabor_features(images: NDArray[np.number]) -> Floats:
    """(n, 64, 64) grey images → (n, 163,840): by scale, orientation, row and column.

    Each filter's magnitudes, with zeros beyond the image's edge, are z-scored over the image.
    """
    features = np.empty((len(images), SCALES, ORIENTATIONS, SIDE * SIDE), dtype=np.float32)
    for start in range(0, len(images), _BATCH):
        batch = images[start : start + _BATCH].astype(np.float32)
        for scale in range(SCALES):
            _respond(batch, scale, features[start : start + _BATCH, scale])
    return features.reshape(len(images), -1)


def gabor_gram(
    images: NDArray[np.number], counts: Sequence[int], *, scale: int
) -> NDArray[np.float64]:
    """One scale's share of the dot products between stimuli's features, (stimulus, stimulus).

    Stimulus s has the next `counts[s]` images, and its features are their mean.
    """
    features = np.zeros((len(counts), ORIENTATIONS, SIDE * SIDE), dtype=np.float32)
    owners = np.repeat(np.arange(len(counts)), counts)
    responses = np.empty((_BATCH, *features.shape[1:]), dtype=np.float32)
    for start in range(0, len(images), _BATCH):
        batch = images[start : start + _BATCH].astype(np.float32)
        _respond(batch, scale, responses[: len(batch)])
        for owner, response in zip(owners[start : start + _BATCH], responses, strict=False):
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


def _respond(images: Floats, scale: int, out: Floats) -> None:
    """Fill `out`, (n, orientation, pixel), with one scale's z-scored magnitudes."""
    for orientation, real, imaginary in _filtered(images, scale):
        real *= real
        imaginary *= imaginary
        real += imaginary
        np.sqrt(real.reshape(len(images), -1), out=out[:, orientation])
    out -= (out @ np.full(SIDE * SIDE, 1 / SIDE**2, dtype=np.float32))[..., None]
    spread = np.sqrt(np.vecdot(out, out) / SIDE**2)
    out *= (1 / np.where(spread > 0, spread, np.inf))[..., None]


def _filtered(images: Floats, scale: int) -> Iterator[tuple[int, Floats, Floats]]:
    """Each orientation with the real and imaginary parts of the filtered images."""
    for orientation in range(ORIENTATIONS // 2 + 1):
        (cos_x, sin_x), (cos_y, sin_y) = _factors(scale, orientation)
        even = images @ cos_x
        if orientation == ORIENTATIONS // 2:  # No wave along x.
            yield orientation, cos_y @ even, sin_y @ even
        elif orientation == 0:  # No wave along y.
            yield orientation, cos_y @ even, cos_y @ (images @ sin_x)
        else:
            odd = images @ sin_x
            cc, cs, sc, ss = cos_y @ even, cos_y @ odd, sin_y @ even, sin_y @ odd
            yield orientation, cc - ss, sc + cs
            yield ORIENTATIONS - orientation, np.add(cc, ss, out=cc), np.subtract(sc, cs, out=sc)


@cache
def _factors(scale: int, orientation: int) -> tuple[Floats, Floats]:
    """The cosine and sine parts of convolution along x (applied on the right) and along y."""
    frequency, angle = 0.25 / np.sqrt(2) ** scale, orientation * np.pi / ORIENTATIONS
    lag = np.subtract.outer(np.arange(SIDE), np.arange(SIDE))
    envelope = np.exp(-((frequency * lag) ** 2) / 2) * (np.abs(lag) <= RADIUS)
    phases = (
        2 * np.pi * frequency * along for along in (lag.T * np.cos(angle), lag * np.sin(angle))
    )
    # Rounding turns sin(π) into a true zero: its products would be slow subnormal numbers.
    x, y = (np.round(envelope * [np.cos(p), np.sin(p)], 12).astype(np.float32) for p in phases)
    return x, y
