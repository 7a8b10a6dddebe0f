"""Haemodynamic responses, convolved with events exactly.

A response is a difference of two gamma densities on 0–32 s, scaled to unit area. Its integral is
a difference of gamma distribution functions, so a boxcar convolves in closed form at any onset,
with no oversampling grid.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Hrf = Literal["spm", "glover"]
LENGTH_SECONDS = 32.0


@dataclass(frozen=True)
class DoubleGamma:
    """h(t) ∝ gamma(t; peak, scale) − ratio · gamma(t; undershoot, scale), with t in seconds."""

    peak: float
    undershoot: float
    scale: float
    ratio: float

    def impulse(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """h(t): the response to an impulse of unit area."""
        x = np.clip(seconds, 0, LENGTH_SECONDS) / self.scale
        peak, undershoot = (
            x ** (shape - 1) / math.gamma(shape) for shape in (self.peak, self.undershoot)
        )
        density = (peak - self.ratio * undershoot) * np.exp(-x) / self.scale
        return np.where(seconds <= LENGTH_SECONDS, density / self._integral(LENGTH_SECONDS), 0.0)

    def step(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """∫₀ᵗ h: the response to a stimulus that comes on and stays on. It ends at 1."""
        response = (seconds >= LENGTH_SECONDS).astype(np.float64)
        rising = (seconds > 0) & (seconds < LENGTH_SECONDS)
        response[rising] = self._integral(seconds[rising]) / self._integral(LENGTH_SECONDS)
        return response

    def event(
        self, seconds: NDArray[np.float64], durations: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The response, `seconds` after its onset, to a boxcar of height 1 or to an impulse."""
        seconds, durations = np.broadcast_arrays(seconds, durations)
        response = self.step(seconds) - self.step(seconds - durations)
        instant = durations == 0
        response[instant] = self.impulse(seconds[instant])
        return response

    def _integral(self, seconds: ArrayLike) -> NDArray[np.float64]:
        from scipy.special import gammainc

        x = np.divide(seconds, self.scale)
        return np.asarray(gammainc(self.peak, x) - self.ratio * gammainc(self.undershoot, x))


#: SPM's canonical response, and Glover's (1999) with the constants that nilearn gives it.
RESPONSES: dict[Hrf, DoubleGamma] = {
    "spm": DoubleGamma(peak=6, undershoot=16, scale=1, ratio=1 / 6),
    "glover": DoubleGamma(peak=6 / 0.9, undershoot=12 / 0.9, scale=0.9, ratio=0.48),
}


def regressors(
    times: ArrayLike,
    onsets: ArrayLike,
    durations: ArrayLike,
    conditions: ArrayLike,
    heights: ArrayLike = 1,
    *,
    count: int,
    hrf: Hrf = "spm",
) -> NDArray[np.float64]:
    """The predicted response to each of `count` conditions, as (time, condition).

    `times`, `onsets` and `durations` are in seconds, and `conditions` holds each event's column.
    A column is the sum of its single events, each times its height. An event of duration 0 is an
    impulse whose area is its height.
    """
    times, onsets, durations = (np.asarray(x, np.float64) for x in (times, onsets, durations))
    conditions = np.asarray(conditions, np.intp)
    # Only the volumes that an event reaches are evaluated, so the cost is linear in the run.
    first = np.searchsorted(times, onsets)
    reach = np.searchsorted(times, onsets + durations + LENGTH_SECONDS, side="right") - first
    event = np.repeat(np.arange(len(onsets)), reach)
    volume = np.arange(len(event)) - np.repeat(np.cumsum(reach) - reach - first, reach)
    response = RESPONSES[hrf].event(times[volume] - onsets[event], durations[event])
    response *= np.broadcast_to(heights, len(onsets))[event]
    summed = np.bincount(volume * count + conditions[event], response, len(times) * count)
    return summed.astype(np.float64).reshape(len(times), count)
