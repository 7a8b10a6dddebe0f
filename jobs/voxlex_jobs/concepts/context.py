"""Formal contexts with their labels, and how they are read from a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from voxlex.parameters import Takes
from voxlex.problems import InputError, some
from voxlex.results import Result, Results

#: The type of a `context` parameter.
ContextInput = Annotated[Results, Takes("context")]


@dataclass(frozen=True)
class Context:
    objects: Sequence[str]
    attributes: Sequence[str]
    #: (objects, attributes)
    present: NDArray[np.bool_]


def context_facts(
    objects: Sequence[str], attributes: int, regions: Sequence[str], counts: Sequence[int] = ()
) -> dict[str, Any]:
    """What `check` returns for a context. `attributes` may be an upper bound."""
    return {
        # Facts go into every manifest, and no one has rated this many stimuli.
        "stimuli": list(objects) if len(objects) <= 5000 else None,
        "objects": len(objects),
        "attributes": attributes,
        "regions": list(regions),
        "counts": list(counts),
    }


def chosen_counts(result: Result) -> list[int]:
    """The number of attributes in each region."""
    return list(result.read("chosen").tolist())


def fitted_counts(result: Result, region: int) -> list[int]:
    """Every number of attributes for which a region has a context."""
    if "count" not in result:
        return [chosen_counts(result)[region]]
    fitted = result.read("probability", region=slice(region, region + 1), feature=slice(0, 1))
    return list(result.read("count")[~np.isnan(fitted[0]).all(axis=(1, 2))].tolist())


def read_cells(result: Result, region: int, count: int | None = None) -> NDArray[np.bool_]:
    """(objects, attributes) of one region, for the chosen number of attributes or another."""
    chosen, here = chosen_counts(result)[region], slice(region, region + 1)
    if count is None or count == chosen:
        return np.asarray(result.read("present", region=here, attribute=slice(chosen))[0])
    if count not in (fitted := fitted_counts(result, region)):
        raise InputError(
            f"Region {result.read('region')[region]} has too few voxels or patterns for {count} "
            f"attributes. Choose among {some(fitted)}.",
            topic="unknown count",
        )
    at = result.read("count").tolist().index(count)
    probability = result.read(
        "probability", region=here, count=slice(at, at + 1), feature=slice(count)
    )
    return np.asarray(probability[0, 0] > 0.5)


def attribute_names(result: Result, count: int) -> list[str]:
    return list(result.read("feature" if "feature" in result else "attribute")[:count].tolist())


def load_context(result: Result, region: int = 0, count: int | None = None) -> Context:
    """One region's context, by the region's position in `result.read("region")`."""
    cells = read_cells(result, region, count)
    return Context(result.read("object").tolist(), attribute_names(result, cells.shape[1]), cells)
