"""The hinge penalty of semantic word embedding (Ruan et al. 2016, equation 5).

An inequality (a, b, c, d) asks that cos(a, b) > cos(c, d), and costs
max(0, margin + cos(c, d) − cos(a, b)). A triplet (i, j, k) is (i, j, i, k).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import REORDER, kernel

Matrix = NDArray[np.float32]


class Penalty(NamedTuple):
    """Inequalities, indexed by word. Many share a pair, whose cosine is then found only once."""

    pairs: NDArray[np.int64]  # (pair, 2): words
    sides: NDArray[np.int64]  # (inequality, 2): the pair that should be closer, and the other
    starts: NDArray[np.int64]  # word w is in inequalities `members[starts[w]:starts[w + 1]]`
    members: NDArray[np.int64]
    margin: float


def index_penalty(inequalities: NDArray[np.int64], n_words: int, *, margin: float = 0.0) -> Penalty:
    """Index (inequality, 4) word numbers for `descend`."""
    n = len(inequalities)
    both = np.sort(inequalities.reshape(-1, 2), axis=1)
    codes, sides = np.unique(both[:, 0] * n_words + both[:, 1], return_inverse=True)
    words, members = np.divmod(np.unique(inequalities * n + np.arange(n)[:, None]), max(n, 1))
    return Penalty(
        np.stack(np.divmod(codes, n_words), axis=1),
        sides.reshape(-1, 2),
        np.searchsorted(words, np.arange(n_words + 1)),
        members,
        float(margin),
    )


def satisfied(vectors: Matrix, penalty: Penalty) -> float:
    """The share of inequalities that hold; NaN if there are none."""
    if not len(penalty.sides):
        return float("nan")
    cosines = np.empty(len(penalty.pairs))
    _all_cosines(vectors, penalty.pairs, cosines)
    return float(np.mean(cosines[penalty.sides[:, 0]] > cosines[penalty.sides[:, 1]]))


def scratch(penalty: Penalty, width: int) -> tuple[NDArray[np.float64], Matrix]:
    """Working space for one thread's calls of `descend`."""
    return np.full((len(penalty.pairs), 2), np.nan), np.empty(width, np.float32)


@kernel(fastmath=REORDER, _nrt=False)
def _cosine(vectors: Matrix, a: int, b: int) -> tuple[float, float, float]:
    """cos(x, y), ‖x‖² and ‖y‖², for rows a and b."""
    x, y = vectors[a], vectors[b]
    xy = xx = yy = np.float32(0)
    for d in range(len(x)):
        xy += x[d] * y[d]
        xx += x[d] * x[d]
        yy += y[d] * y[d]
    return np.float64(xy) / np.sqrt(np.float64(xx) * yy), np.float64(xx), np.float64(yy)


@kernel(_nrt=False)
def _all_cosines(vectors: Matrix, pairs: NDArray[np.int64], out: NDArray[np.float64]) -> None:
    for pair in range(len(pairs)):
        out[pair] = _cosine(vectors, pairs[pair, 0], pairs[pair, 1])[0]


@kernel(fastmath=REORDER, _nrt=False)
def descend(
    vectors: Matrix,
    word: int,
    rate: float,
    penalty: Penalty,
    known: NDArray[np.float64],
    gradient: Matrix,
) -> None:
    """Move one word's row by −rate times the gradient of the inequalities that contain it.

    ∂cos(x, y)/∂x = y/(‖x‖‖y‖) − cos(x, y)·x/‖x‖². `known` and `gradient` come from `scratch`:
    for each pair, its cosine and the penalty's derivative by it, or NaN until they are needed.
    """
    pairs, sides = penalty.pairs, penalty.sides
    mine = penalty.members[penalty.starts[word] : penalty.starts[word + 1]]
    for inequality in mine:
        closer, farther = sides[inequality, 0], sides[inequality, 1]
        for pair in (closer, farther):
            if np.isnan(known[pair, 1]):
                known[pair, 0] = _cosine(vectors, pairs[pair, 0], pairs[pair, 1])[0]
                known[pair, 1] = 0
        if penalty.margin + known[farther, 0] - known[closer, 0] > 0:
            known[farther, 1] += 1
            known[closer, 1] -= 1

    x = vectors[word]
    for d in range(len(x)):
        gradient[d] = 0
    for inequality in mine:
        for pair in (sides[inequality, 0], sides[inequality, 1]):
            slope, known[pair, 1] = known[pair, 1], np.nan
            a, b = pairs[pair, 0], pairs[pair, 1]
            if abs(slope) > 0 and (a == word) != (b == word):
                other = a + b - word
                cosine, xx, yy = _cosine(vectors, word, other)
                towards, back = (
                    np.float32(slope / np.sqrt(xx * yy)),
                    np.float32(slope * cosine / xx),
                )
                y = vectors[other]
                for d in range(len(x)):
                    gradient[d] += towards * y[d] - back * x[d]
    for d in range(len(x)):
        x[d] -= np.float32(rate) * gradient[d]


@kernel(_nrt=False)
def sweep(
    vectors: Matrix, rate: float, penalty: Penalty, known: NDArray[np.float64], gradient: Matrix
) -> None:
    """Move every constrained word in turn, down the *mean* of its inequalities' gradients."""
    for word in range(len(vectors)):
        count = penalty.starts[word + 1] - penalty.starts[word]
        if count:
            descend(vectors, word, rate / count, penalty, known, gradient)
