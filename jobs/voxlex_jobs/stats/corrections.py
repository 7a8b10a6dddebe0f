"""Corrections for many tests. NaN marks a test that was not made, and does not count."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex_jobs.stats.permutations import lowest_tie


def fdr(p: ArrayLike) -> NDArray[np.float64]:
    """p adjusted for the false discovery rate over the whole array (Benjamini and Hochberg 1995).

    The k-th smallest of m becomes the least of p₍ⱼ₎·m/j over j ≥ k.
    """
    values, order, ascending = _ascending(p)
    scaled = ascending * len(order) / np.arange(1, len(order) + 1)
    values.flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return values


def holm(p: ArrayLike) -> NDArray[np.float64]:
    """p adjusted for family-wise error over the whole array, under any dependence (Holm 1979).

    The k-th smallest of m becomes the greatest of p₍ⱼ₎·(m − j + 1) over j ≤ k, or 1.
    """
    values, order, ascending = _ascending(p)
    scaled = ascending * np.arange(len(order), 0, -1)
    values.flat[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return values


def max_statistic(
    observed: ArrayLike, maxima: ArrayLike, *, tolerance: float = 1e-10
) -> NDArray[np.float64]:
    """Family-wise p: the share of `maxima` that reach each `observed` (Nichols and Holmes 2002).

    `maxima` holds the greatest statistic of the family for every row of a resampling scheme,
    row 0 included. `tolerance` is that of `permutations.count_reaching`.
    """
    ordered = np.sort(np.asarray(maxima, dtype=np.float64))
    threshold = lowest_tie(observed, tolerance=tolerance)
    reached = len(ordered) - np.searchsorted(ordered, threshold)
    return np.where(np.isnan(threshold), np.nan, reached / len(ordered))


def _ascending(p: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.float64]]:
    """A copy of `p`, the flat places of its numbers from the smallest up, and those numbers."""
    values = np.array(p, dtype=np.float64)
    order = np.argsort(values, axis=None)[: np.count_nonzero(~np.isnan(values))]
    return values, order, values.ravel()[order]
