"""The rdms kind: how jobs store it, and how they load it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from voxlex.job import Output
from voxlex.kind import Kind, first_rows
from voxlex.results import Result, Results
from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.patterns.join import join_labels, join_spellings
from voxlex_jobs.selection.rule import ALL

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

MOST_PANELS = 6


@dataclass(frozen=True)
class Rdms:
    """Several subjects' distances, joined by label."""

    subjects: list[str]
    regions: list[str]
    stimuli: list[str]
    distance: Floats
    """(subject, region, stimulus, other): float64, symmetric, and NaN where missing."""


class RdmsKind(Kind):
    """`distance(subject, region, stimulus, other)`: symmetric, and NaN where it is missing.

    RDMs that compare runs have `noise` too: how much more than average two stimuli's noise
    correlates within a run.
    """

    quality = ("discriminability",)

    def open(self, results: Results) -> "xr.Dataset":
        return join_spellings(results.dataset(), results)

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

    def preview(self, results: Results, rows: int) -> dict[str, "pd.DataFrame"]:
        return first_rows(self.tables, results, rows)

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.rdm.figures import heat_maps, stimulus_maps

        stimuli, means = mean_rdms(results)
        drawn = [name for name, mean in means.items() if np.triu(np.isfinite(mean), 1).any()]
        means = {name: means[name] for name in drawn[:MOST_PANELS]}
        if not means:
            return
        categories = {k: v for r in results for k, v in r.attrs.get("categories", {}).items()}
        metric, count = results[0].attrs.get("metric", ""), len(results.by("subject"))
        scope = f", averaged over {count:,} subjects" * (count > 1)
        scope += f", in the first {MOST_PANELS} regions" * (len(drawn) > MOST_PANELS)
        order = "category" if categories else "clustering the first panel"
        yield (
            f"Distances between stimuli{scope}. Stimuli are ordered by {order}.",
            heat_maps(means, stimuli, categories=categories, label=f"{metric} distance".strip()),
        )
        if len(stimuli) > 2:
            # The other metrics are already squared Euclidean distances, of scaled patterns.
            squared = {k: mean**2 if metric == "euclidean" else mean for k, mean in means.items()}
            yield (
                f"Classical multidimensional scaling of the distances{scope}.",
                stimulus_maps(squared, stimuli, categories=categories),
            )


RDMS = RdmsKind()


def rdm_facts(*, stimuli: Sequence[str], regions: Sequence[str], gaps: int = 0) -> dict[str, Any]:
    """What `check` returns for a unit of rdms. `gaps` counts the pairs known to be missing."""
    return {"stimuli": list(stimuli), "regions": list(regions), "gaps": gaps}


def regions_of(result: Result) -> list[str]:
    """A unit's regions, known before it is computed."""
    return list(result.facts.get("regions") or [str(result.labels.get("region", ALL))])


def rdms_output(
    distance: ArrayLike,
    *,
    stimuli: Sequence[str],
    regions: Sequence[str] | None = None,
    noise: Floats | None = None,
    categories: Mapping[str, str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
    methods: str = "",
) -> Output:
    """Symmetric `distance` (region, stimulus, other), or without `regions` (stimulus, other).

    `noise` has the same shape. `categories`, by stimulus, order and colour the figures.
    """
    values = np.asarray(distance, dtype=np.float64)
    leading = {} if regions is None else {"region": list(regions)}
    missing = np.count_nonzero(np.triu(np.isnan(values), 1))
    arrays = {"distance": values} | ({} if noise is None else {"noise": noise.astype(np.float32)})
    return Output(
        arrays={name: ((*leading, "stimulus", "other"), array) for name, array in arrays.items()},
        coords={**leading, "stimulus": list(stimuli), "other": list(stimuli)},
        attrs={**(attrs or {}), **({"categories": dict(categories)} if categories else {})},
        metrics={"stimuli": len(stimuli), "missing_pairs": int(missing), **(metrics or {})},
        methods=methods,
    )


def load_rdms(results: Results, *, variable: str = "distance") -> Rdms:
    """Join units by subject, region and stimulus. Regions keep the order in which they appear.

    With `variable="noise"` the result holds that instead, and NaN for units that have none.
    """
    stimuli, rows = join_labels([result.read("stimulus").tolist() for result in results])
    subjects = {name: n for n, name in enumerate(dict.fromkeys(map(_owner, results)))}
    named = dict.fromkeys(name for result in results for name in regions_of(result))
    regions = {name: n for n, name in enumerate(named)}
    distance = np.full((len(subjects), len(regions), len(stimuli), len(stimuli)), np.nan)
    for result, own in zip(results, rows, strict=True):
        for name, matrix in _matrices(result, variable) if variable in result else ():
            distance[subjects[_owner(result)], regions[name]][np.ix_(own, own)] = matrix
    return Rdms(list(subjects), list(regions), stimuli, distance)


def mean_rdms(results: Results) -> tuple[list[str], dict[str, Floats]]:
    """The stimuli, and each region's mean over the subjects that have each pair.

    This holds one subject in memory at a time.
    """
    stimuli, rows = join_labels([result.read("stimulus").tolist() for result in results])
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros((2, len(stimuli), len(stimuli))))
    for result, own in zip(results, rows, strict=True):
        for name, matrix in _matrices(result, "distance"):
            sums[name][:, own[:, None], own] += [np.nan_to_num(matrix), ~np.isnan(matrix)]
    return stimuli, {k: total / np.where(n > 0, n, np.nan) for k, (total, n) in sums.items()}


def _owner(result: Result) -> str:
    return str(result.labels.get("subject", ""))


def _matrices(result: Result, variable: str) -> Iterator[tuple[str, Floats]]:
    values = result.read(variable)
    return zip(regions_of(result), values.reshape(-1, *values.shape[-2:]), strict=True)
