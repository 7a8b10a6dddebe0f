"""Triplets of words ordered by brain activity (Ruan et al. 2016, sections 3.3 and 5.2).

A triplet (i, j, k) says that word i is more like j than like k. Each three words give three.
"""

from collections.abc import Sequence
from math import comb

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.patterns.arrays import Columns, Floats, run_mean
from voxlex_jobs.rdm.folds import Runs, Standardize, combine, fold_patterns
from voxlex_jobs.rdm.metrics import distances, products

Triplets = NDArray[np.int64]


def brain_similarity(
    response: Floats,
    groups: Sequence[Sequence[int]] = (),
    *,
    runs: Runs = "average",
    standardize: Standardize = "voxel",
    columns: Sequence[Columns] | None = None,
) -> Floats:
    """Pearson's r between one subject's patterns, followed by the mean patterns of `groups`.

    (run, stimulus, voxel) → (stimulus + group, stimulus + group), NaN for a missing stimulus.
    `runs` and `standardize` are those of `rdm`, and fold f uses the voxels `columns[f]`.
    """

    def with_means(patterns: Floats) -> Floats:
        means = [run_mean(patterns[list(members), None]) for members in groups]
        return np.concatenate([patterns, *means])

    folds = []
    train, test = fold_patterns(response, runs=runs, standardize=standardize)
    for fold, sides in enumerate(zip(train, test, strict=True)):
        left, right = (with_means(s if columns is None else s[:, columns[fold]]) for s in sides)
        folds.append(distances(products(left, right), metric="correlation"))
    return 1 - combine(np.stack(folds))


def count_triplets(sizes: Sequence[int]) -> int:
    return sum(3 * comb(size, 3) for size in sizes)


def triplets_within(groups: Sequence[Sequence[int]]) -> Triplets:
    """For each group, every member with every pair of the others: (triplet, 3), not yet ordered."""
    found = [np.empty((0, 3), np.int64)]
    for group in groups:
        members = np.asarray(group, np.int64)
        j, k = np.triu_indices(len(members), 1)
        for i, anchor in enumerate(members):
            others = (j != i) & (k != i)
            pairs = members[j[others]], members[k[others]]
            found.append(np.stack([np.full(others.sum(), anchor), *pairs], axis=1))
    return np.concatenate(found)


def orient(triplets: Triplets, similarity: Floats) -> tuple[Triplets, Floats, Floats]:
    """Order each triplet so that s_ij > s_ik in the mean of (subject, word, word) similarities.

    Ties, and triplets that no subject has, are dropped. Returns the triplets, each one's gap
    s_ij − s_ik, and the share of the subjects that have it in whom the gap is positive.
    """
    i, j, k = triplets.T
    total, having, above, below = np.zeros((4, len(triplets)))
    for own in similarity:
        gap = own[i, j] - own[i, k]
        total += np.nan_to_num(gap)
        having += ~np.isnan(gap)
        above += gap > 0
        below += gap < 0
    ordered = np.where((total < 0)[:, None], triplets[:, [0, 2, 1]], triplets)
    kept = np.abs(total) > 1e-12
    agreeing = np.where(total < 0, below, above)
    return ordered[kept], np.abs(total[kept]) / having[kept], agreeing[kept] / having[kept]


def membership_triplets(groups: Sequence[Sequence[int]], count: int, *, seed: int = 0) -> Triplets:
    """Up to `count` random triplets in which j is in i's group and k is in another."""
    everyone = np.concatenate(groups)
    sizes = np.array([len(g) * (len(g) - 1) * (len(everyone) - len(g)) for g in groups])
    drawn = np.sort(np.random.default_rng(seed).choice(sizes.sum(), min(count, sizes.sum()), False))
    found = []
    for group, start, size in zip(groups, np.cumsum(sizes) - sizes, sizes, strict=True):
        if size:
            members, others = np.asarray(group), np.setdiff1d(everyone, group)
            own = drawn[(drawn >= start) & (drawn < start + size)] - start
            i, j, k = np.unravel_index(own, (len(members), len(members) - 1, len(others)))
            found.append(np.stack([members[i], members[j + (j >= i)], others[k]], axis=1))
    return np.concatenate([np.empty((0, 3), np.int64), *found])
