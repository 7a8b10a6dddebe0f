"""Separable complex filtering of 64 × 64 images with 39 taps."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from voxlex_jobs.kernel import REORDER, kernel
from voxlex_jobs.kernels.registers import Vectors

SIDE, RADIUS = 64, 19
PIXELS, PADDED = SIDE * SIDE, SIDE + 2 * RADIUS

Floats = NDArray[np.float32]


@intrinsic
def convolve_row(_, source, centre, stride, taps, wave, even, odd, start):  # type: ignore[no-untyped-def]
    """Convolve `SIDE` neighbouring values with a wave's cosine part and with its sine part.

        even[start + x] = Σ_k cos_k · source[centre + x − k·stride],   −RADIUS ≤ k ≤ RADIUS

    and `odd` likewise. `taps[wave]` holds cos_0, sin_0, cos_1, sin_1... One part is symmetric and
    the other antisymmetric, so k and −k share a multiplication. Only kernels can call this.
    """

    def generate(*call: Any) -> None:
        v = Vectors(*call)
        source, centre, stride, taps, wave, even, odd, start = v.arguments
        middle, weights, b = v.at(source.data, centre), v.row(taps, wave), v.builder
        # Eight running sums hide the latency of a multiply-add, and fit any CPU's registers.
        for block in range(0, SIDE, 4 * v.lanes):
            columns = range(block, block + 4 * v.lanes, v.lanes)
            evens = [b.fmul(v.repeat(b.load(weights)), v.load(middle, x)) for x in columns]
            odds = [v.constant(0)] * len(columns)
            before = after = middle
            for lag in range(1, RADIUS + 1):
                before, after = v.at(before, b.neg(stride)), v.at(after, stride)
                cos, sin = (v.repeat(b.load(v.at(weights, 2 * lag + n))) for n in (0, 1))
                for n, x in enumerate(columns):
                    pair = v.load(before, x), v.load(after, x)
                    evens[n] = v.fma(cos, b.fadd(*pair), evens[n])
                    odds[n] = v.fma(sin, b.fsub(*pair), odds[n])
            for n, x in enumerate(columns):
                v.store(evens[n], v.at(even.data, start), x)
                v.store(odds[n], v.at(odd.data, start), x)

    return types.void(source, centre, stride, taps, wave, even, odd, start), generate


@kernel(fastmath=REORDER)
def standard_magnitudes(images: Floats, taps: Floats, work: Floats, out: Floats) -> None:
    """Fill `out` (image, scale, orientation, pixel) with each filter's z-scored magnitudes.

    `taps[scale]` has the waves along x and along y of each orientation from 0 to π/2, in turn.
    `work` is (8, PADDED · SIDE), and its zeros pad the image.
    """
    wide, even, odd, cc, sc = work[0], work[1], work[2], work[3], work[4]
    cs, ss, spare = work[5], work[6], work[7]
    count = out.shape[2]
    for n in range(len(images)):
        for y in range(SIDE):
            row = wide[y * PADDED + RADIUS :]
            for x in range(SIDE):
                row[x] = images[n, y, x]
        for scale in range(len(taps)):
            for turn in range(count // 2 + 1):
                waves, top = taps[scale], RADIUS * SIDE
                for y in range(SIDE):
                    centre = y * PADDED + RADIUS
                    convolve_row(wide, centre, 1, waves, 2 * turn, even, odd, top + y * SIDE)
                for source, cosine, sine in ((even, cc, sc), (odd, cs, ss)):
                    for p in range(0, PIXELS, SIDE):
                        convolve_row(source, top + p, SIDE, waves, 2 * turn + 1, cosine, sine, p)
                # At π − θ only the sine along x changes its sign.
                mirrored = 0 < turn < count - turn
                first = out[n, scale, turn]
                second = out[n, scale, count - turn] if mirrored else spare
                for p in range(PIXELS):
                    first[p] = np.sqrt((cc[p] - ss[p]) ** 2 + (sc[p] + cs[p]) ** 2)
                    second[p] = np.sqrt((cc[p] + ss[p]) ** 2 + (sc[p] - cs[p]) ** 2)
                _standardise(first)
                if mirrored:
                    _standardise(second)


@kernel(fastmath=REORDER)
def _standardise(values: Floats) -> None:
    total = squares = np.float32(0)
    for pixel in range(PIXELS):
        total += values[pixel]
    mean = total / np.float32(PIXELS)
    for pixel in range(PIXELS):
        squares += (values[pixel] - mean) ** 2
    scale = np.sqrt(np.float32(PIXELS) / squares) if squares > 0 else np.float32(0)
    for pixel in range(PIXELS):
        values[pixel] = (values[pixel] - mean) * scale
