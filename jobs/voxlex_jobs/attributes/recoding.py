"""Other attributes that tell the same stimuli apart.

Where attributes exclude each other, as categories do, many contexts span the same patterns: three
categories can be coded as A, B and C, or as A ∪ B, A ∪ C and B ∪ C. No change to one attribute
leads from the second to the first without a worse fit on the way.
"""

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.attributes.evidence import Floats

#: Past this many independent attributes, their combinations are too many to try.
MOST_RANK = 13
#: The share of stimuli, misplaced by noise, at which a combination need not be 0 or 1.
STRAY = 0.05
#: Combinations are judged on this many of the commonest rows.
MOST_ROWS = 256


def sparsest_codings(context: Floats) -> list[NDArray[np.bool_]]:
    """Contexts (attributes, stimuli) of the rarest attributes that combine linearly into these.

    One group of stimuli can go without an attribute and be the baseline, so there is a context for
    each choice of it. Independent attributes that combine into no others have none.
    """
    count, stimuli = context.shape
    rows = np.vstack([np.ones(stimuli), context]).T
    distinct, sizes = np.unique(rows, axis=0, return_counts=True)
    common = np.argsort(-sizes, kind="stable")[:MOST_ROWS]
    distinct, sizes = distinct[common], sizes[common]
    pivots = distinct[_independent(distinct)]
    if len(pivots) > MOST_RANK:
        return []
    # A combination is fixed by its values at the pivots, which must be 0 or 1 too.
    bits = np.arange(1, 2 ** len(pivots))[:, None] >> np.arange(len(pivots)) & 1
    weights = bits @ np.linalg.pinv(pivots).T
    values = weights @ distinct.T
    binary = (abs(abs(values - 0.5) - 0.5) > 0.01) @ sizes <= STRAY * sizes.sum()
    found = weights[binary] @ rows.T > 0.51
    rarest = np.argsort(found.sum(axis=1), kind="stable")
    basis = found[rarest][_independent(bits[binary][rarest] * 1.0)]
    differences = np.count_nonzero(basis[:, None] != context, axis=2)
    if len(basis) > count and (differences % stimuli == 0).any(axis=1).all():
        return []
    padded = np.pad(basis, ((0, count + 1 - len(basis)), (0, 0)))
    return [np.delete(padded, n, axis=0) for n in range(min(len(basis), count) + 1)]


def _independent(vectors: Floats) -> list[int]:
    """The rows that are no combination of those before them."""
    rest, kept = vectors.copy(), []
    while len(left := np.flatnonzero(abs(rest).max(axis=1) > 1e-6)):
        kept.append(int(left[0]))
        first = rest[left[0]] / np.linalg.norm(rest[left[0]])
        rest -= np.outer(rest @ first, first)
    return kept
