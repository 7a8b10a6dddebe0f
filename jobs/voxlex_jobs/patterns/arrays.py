"""Plain operations on responses, (..., stimulus, voxel). A missing stimulus is a row of NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Columns = NDArray[np.intp]


def measured(response: Floats) -> Mask:
    """Which rows hold any finite value: (..., stimulus, voxel) → (..., stimulus)."""
    present = np.asarray(np.isfinite(response[..., :1]).any(axis=-1))
    doubtful = ~present
    present[doubtful] = np.isfinite(response[doubtful]).any(axis=-1)
    return present


def mostly_measured(response: Floats) -> Mask:
    """`measured` for data as they arrive: rows with half as many finite values as the fullest.

    A missing response may be NaN in the brain and 0 around it. To count it as measured would cost
    every voxel of the brain.
    """
    counts = np.count_nonzero(np.isfinite(response), axis=-1)
    present: Mask = (counts > 0) & (2 * counts >= counts.max(axis=-1, keepdims=True, initial=0))
    return present


def usable(response: Floats, *, present: Mask | None = None) -> Mask:
    """Which voxels are finite and vary over the measured stimuli, in every run.

    (run, stimulus, voxel) → (voxel,). In a run of one stimulus, a voxel need only not be zero.
    """
    keep = np.ones(response.shape[-1], dtype=bool)
    for run, has in zip(response, measured(response) if present is None else present, strict=True):
        if has.any():
            rows = run if has.all() else run[has]
            low, high = rows.min(axis=0), rows.max(axis=0)
            keep &= np.isfinite(low) & np.isfinite(high)
            keep &= low < high if len(rows) > 1 else high != 0
    return keep


def filled(response: Floats) -> tuple[Floats, Mask]:
    """A float64 copy with zeros in the missing rows, to take sums of, and `measured`."""
    present = measured(response)
    values = response.astype(np.float64)
    values[~present] = 0
    return values, present


def run_mean(response: Floats) -> Floats:
    """Each stimulus's mean over the runs that have it, or NaN if none has.

    (run, stimulus, voxel) → (stimulus, voxel), float64.
    """
    present = measured(response)[..., None]
    total = response.sum(axis=0, dtype=np.float64, where=True if present.all() else present)
    count = present.sum(axis=0)
    mean: Floats = total / np.where(count > 0, count, np.nan)
    return mean


def zscore(response: Floats) -> Floats:
    """Each voxel at mean 0 and standard deviation 1 over the measured stimuli, as float64.

    A voxel that does not vary becomes 0. A lone stimulus cannot be standardised and becomes NaN.
    """
    values, present = filled(response)
    count = present.sum(axis=-1, keepdims=True)
    divisor = np.maximum(count, 1)[..., None]
    mean = values.sum(axis=-2, keepdims=True) / divisor
    values -= mean
    values[~present] = 0
    spread = np.sqrt(np.einsum("...sv,...sv->...v", values, values)[..., None, :] / divisor)
    values *= 1 / np.where(spread <= 1e-12 * np.abs(mean), np.inf, spread)
    values[~present | (count < 2)] = np.nan
    return values
