"""The effects that are tested over subjects: each cell of the table, and differences of two."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, suggest
from voxlex_jobs.rsa.similarity import Floats

#: The most differences in one step.
MAX_DIFFERENCES = 5_000


class Effects(NamedTuple):
    """Cells are numbered region by region. Difference k is cell `first[k]` less `second[k]`."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]

    def of(self, rho: Floats) -> Floats:
        """(..., region, model) to (..., effect): all cells, then the differences."""
        cells = rho.reshape(*rho.shape[:-2], -1)
        return np.concatenate([cells, cells[..., self.first] - cells[..., self.second]], axis=-1)


def choose_effects(
    regions: Sequence[str], models: Sequence[str], wanted: Sequence[Sequence[str]] | None
) -> Effects:
    """Two models are compared within each region, and two regions for each model.

    Without `wanted` that is every such difference, or none if they are past the limit.
    """
    cells = np.arange(len(regions) * len(models)).reshape(len(regions), len(models))
    if wanted is None:
        by_model, by_region = [], []
        if cells.size * (sum(cells.shape) - 2) // 2 <= MAX_DIFFERENCES:
            by_model, by_region = (list(combinations(range(n), 2)) for n in cells.shape[::-1])
    else:
        by_model, by_region = _listed(regions, models, wanted)
    found = [(row[a], row[b]) for row in cells for a, b in by_model]
    found += [(column[a], column[b]) for column in cells.T for a, b in by_region]
    if len(found) > MAX_DIFFERENCES:
        raise InputError(
            f"differences asks for {len(found):,} tests, past the limit of {MAX_DIFFERENCES:,}. "
            "List fewer.",
            topic="too large",
        )
    return Effects(*np.array(found, dtype=np.intp).reshape(-1, 2).T)


def _listed(
    regions: Sequence[str], models: Sequence[str], wanted: Sequence[Sequence[str]]
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    by_model, by_region = [], []
    for a, b in dict.fromkeys(map(tuple, wanted)):
        if a != b and a in models and b in models:
            by_model.append((models.index(a), models.index(b)))
        elif a != b and a in regions and b in regions:
            by_region.append((regions.index(a), regions.index(b)))
        else:
            known = [*models, *regions]
            hints = [suggest(name, known) for name in (a, b) if name not in known]
            raise InputError(
                f"differences lists {a!r} and {b!r}, but each entry must be two models or two "
                f"regions. {' '.join(hints[:1])}".strip(),
                topic="unknown model",
            )
    return by_model, by_region
