"""Joint non-negative sparse embedding (Fyshe et al. 2014), the comparison in Ruan et al. (2016).

    minimise ‖X − A·Dc‖² + ‖Y − A′·Db‖² + λ‖A‖₁

with A ≥ 0 and dictionary rows of norm at most 1. X is (word, text feature), Y is (measured word,
brain feature), and A′ is the rows of A for the measured words.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.kernel import REORDER, kernel
from voxlex_jobs.patterns.arrays import Floats

Matrix = NDArray[np.float32]

#: Passes over a word's codes between two updates of the dictionaries.
SWEEPS = 3


class Jnnse(NamedTuple):
    codes: Matrix  # A: (word, dimension)
    text_dictionary: Matrix  # Dc
    brain_dictionary: Matrix  # Db
    objective: list[float]  # after each iteration


def jnnse(
    text: Floats,
    brain: Floats,
    measured: NDArray[np.intp],
    *,
    dimensions: int = 200,
    sparsity: float = 0.05,
    iterations: int = 50,
    tolerance: float = 1e-3,
    seed: int = 0,
    progress: Callable[[int], None] | None = None,
) -> Jnnse:
    """Alternate between codes and dictionaries, each by exact coordinate steps.

    Row n of `brain` belongs to row `measured[n]` of `text`, and `sparsity` is λ. The objective
    never rises. It stops when an iteration lowers it by less than the fraction `tolerance`.
    """
    x, y = np.ascontiguousarray(text, np.float32), np.ascontiguousarray(brain, np.float32)
    # Starting from words' own vectors leaves no dimension unused.
    first = np.random.default_rng(seed).choice(len(x), dimensions, replace=dimensions > len(x))
    dc = x[first] / np.maximum(np.linalg.norm(x[first], axis=1, keepdims=True), np.float32(1e-12))
    db = np.zeros((dimensions, y.shape[1]), np.float32)
    codes = np.zeros((len(x), dimensions), np.float32)
    others = np.setdiff1d(np.arange(len(x)), measured)
    energy = sum(float(np.square(data).sum(dtype=np.float64)) for data in (x, y))
    objective: list[float] = []
    for iteration in range(iterations):
        targets, gram = x @ dc.T, dc @ dc.T
        targets[measured] += y @ db.T
        lasso_sweeps(codes, others, targets, gram, sparsity, SWEEPS)
        lasso_sweeps(codes, measured, targets, gram + db @ db.T, sparsity, SWEEPS)
        change = _fit_dictionary(dc, codes, x) + _fit_dictionary(db, codes[measured], y)
        objective.append(energy + change + sparsity * float(codes.sum(dtype=np.float64)))
        if progress is not None:
            progress(iteration + 1)
        if iteration and objective[-2] - objective[-1] < tolerance * objective[-2]:
            break
    return Jnnse(codes, dc, db, objective)


def _fit_dictionary(dictionary: Matrix, codes: Matrix, data: Matrix) -> float:
    """Move each row in turn to its best place in the unit ball (Mairal et al. 2010, algorithm 2).

    Returns ‖data − codes·dictionary‖² − ‖data‖².
    """
    gram, cross = (codes.T @ codes).astype(np.float64), (codes.T @ data).astype(np.float64)
    rows = dictionary.astype(np.float64)
    for k in np.flatnonzero(np.diag(gram) > 0):
        row = rows[k] + (cross[k] - gram[k] @ rows) / gram[k, k]
        rows[k] = row / max(1, float(np.linalg.norm(row)))
    dictionary[:] = rows
    return float(np.sum(rows * (gram @ rows - 2 * cross)))


@kernel(fastmath=REORDER)
def lasso_sweeps(
    codes: Matrix,
    words: NDArray[np.intp],
    targets: Matrix,
    gram: Matrix,
    sparsity: float,
    sweeps: int,
) -> None:
    """Coordinate descent on a·G·aᵀ − 2a·t + λΣa with a ≥ 0, for the rows `words` of `codes`."""
    size = len(gram)
    slack = np.empty(size, np.float32)  # t − λ/2 − a·G, which changes only when a code does
    for word in words:
        a = codes[word]
        for k in range(size):
            slack[k] = targets[word, k] - sparsity / 2
        for sweep in range(-1, sweeps):
            for k in range(size):
                # The pass before the first only accounts for the codes as they stand.
                step = a[k]
                if sweep >= 0:
                    step = max(-a[k], slack[k] / gram[k, k]) if gram[k, k] > 0 else -a[k]
                    a[k] += step
                if step != 0:
                    for other in range(size):
                        slack[other] -= step * gram[k, other]


def similarity_factors(similarity: Floats) -> Floats:
    """Rows Y with Y·Yᵀ = `similarity`, (stimulus, stimulus).

    For subjects' mean correlations this is their centred unit-length patterns side by side, turned
    into as few columns as there are stimuli. Turning Y changes neither the objective nor A.
    """
    values, vectors = np.linalg.eigh(similarity)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
