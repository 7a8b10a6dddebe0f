"""The rdms kind: how jobs store it, and how they load it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from voxlex.job import Output
from voxlex.kind import Kind
from voxlex.results import Result, Results
from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.patterns.join import join_labels
from voxlex_jobs.selection.rule import ALL

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Rdms:
    """Several subjects' distances, joined by label."""

    subjects: list[str]
    regions: list[str]
    stimuli: list[str]
    distance: Floats
    """(subject, region, stimulus, other): float64, symmetric, and NaN where missing."""

    def mean(self) -> Floats:
        """The mean over the subjects that have each pair: (region, stimulus, other)."""
        known = ~np.isnan(self.distance)
        count = known.sum(axis=0)
        mean: Floats = self.distance.sum(axis=0, where=known) / np.where(count > 0, count, np.nan)
        return mean


class RdmsKind(Kind):
    """`distance(subject, region, stimulus, other)`: symmetric, and NaN where it is missing."""

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """One row for each subject, region and pair of stimuli."""
        import pandas as pd

        rdms = load_rdms(results)
        first, second = np.triu_indices(len(rdms.stimuli), 1)
        values = rdms.distance[:, :, first, second]
        subject, region, pair = np.nonzero(~np.isnan(values))
        columns = {
            "subject": (subject, rdms.subjects),
            "region": (region, rdms.regions),
            "stimulus": (first[pair], rdms.stimuli),
            "other": (second[pair], rdms.stimuli),
        }
        table = {k: np.array(names, dtype=object)[codes] for k, (codes, names) in columns.items()}
        return {"distances": pd.DataFrame({**table, "distance": values[subject, region, pair]})}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        return iter(())


RDMS = RdmsKind()


def rdm_facts(*, stimuli: Sequence[str], regions: Sequence[str] | None = None) -> dict[str, Any]:
    """What `check` returns for a unit of rdms. A unit labelled by its region needs no `regions`."""
    return {"stimuli": list(stimuli), "regions": None if regions is None else list(regions)}


def regions_of(result: Result) -> list[str]:
    """A unit's regions, known before it is computed."""
    return list(result.facts.get("regions") or [str(result.labels.get("region", ALL))])


def rdms_output(
    distance: ArrayLike,
    *,
    stimuli: Sequence[str],
    regions: Sequence[str] | None = None,
    categories: Mapping[str, str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
    methods: str = "",
) -> Output:
    """Symmetric `distance` (region, stimulus, other), or without `regions` (stimulus, other).

    `categories`, by stimulus, order and colour the figures.
    """
    values = np.asarray(distance, dtype=np.float64)
    leading = {} if regions is None else {"region": list(regions)}
    missing = np.count_nonzero(np.triu(np.isnan(values), 1))
    return Output(
        arrays={"distance": ((*leading, "stimulus", "other"), values)},
        coords={**leading, "stimulus": list(stimuli), "other": list(stimuli)},
        attrs={**(attrs or {}), **({"categories": dict(categories)} if categories else {})},
        metrics={"stimuli": len(stimuli), "missing_pairs": int(missing), **(metrics or {})},
        methods=methods,
    )


def load_rdms(results: Results) -> Rdms:
    """Join units by subject, region and stimulus. Regions keep the order in which they appear."""
    stimuli, rows = join_labels([result.read("stimulus").tolist() for result in results])
    owners = [str(result.labels.get("subject", "")) for result in results]
    named = [
        result.read("region").tolist() if "region" in result else regions_of(result)
        for result in results
    ]
    subjects = {name: n for n, name in enumerate(dict.fromkeys(owners))}
    regions = {name: n for n, name in enumerate(dict.fromkeys(r for some in named for r in some))}
    distance = np.full((len(subjects), len(regions), len(stimuli), len(stimuli)), np.nan)
    for result, owner, names, own in zip(results, owners, named, rows, strict=True):
        matrices = result.read("distance").reshape(len(names), len(own), len(own))
        for name, matrix in zip(names, matrices, strict=True):
            distance[subjects[owner], regions[name]][np.ix_(own, own)] = matrix
    return Rdms(list(subjects), list(regions), stimuli, distance)
