"""The tasks of the `group` job on either side of the permutations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Output
from voxlex.problems import InputError, note, some
from voxlex.results import Result
from voxlex_jobs.group.design import Alternative, Design, Floats
from voxlex_jobs.group.participants import Sample
from voxlex_jobs.group.peaks import find_peaks
from voxlex_jobs.group.permutation import GroupMaps, PermutationTest, Tally
from voxlex_jobs.group.subjects import SubjectMaps, stack_maps
from voxlex_jobs.inputs.grids import Grid
from voxlex_jobs.patterns.kind import voxel_coords
from voxlex_jobs.regions.load import names_at

MAX_CLUSTERS = 200


def tally(test: PermutationTest | None, part: int, parts: int) -> Tally | None:
    return None if test is None else test.tally(part, parts)


def finish(test: PermutationTest | None, tallies: Sequence[Tally | None]) -> GroupMaps | None:
    return None if test is None else test.finish([own for own in tallies if own is not None])


def _tested(asked: Mapping[str, GroupMaps | None]) -> dict[str, GroupMaps]:
    tests = {name: test for name, test in asked.items() if test is not None}
    if empty := [repr(name) for name in asked if name not in tests]:
        said = (
            f"The map of {some(empty)} is empty in every subject, and cannot be tested. The "
            "warnings of the step that made it say why."
        )
        if not tests:
            raise InputError(f"{said} Correct that step.", topic="missing map")
        note("empty map", said)
    return tests


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """A `group` step's settings, without its inputs, so that it is small to send to a task."""

    sample: Sample
    design: Design
    covariates: Sequence[str]
    grid: Grid
    #: `model` or `contrast`.
    dimension: str
    permutations: int
    alternative: Alternative
    correction: str
    alpha: float
    seed: int

    def prepare(
        self, batches: Sequence[Sequence[SubjectMaps]], name: str, voxels: NDArray[np.intp]
    ) -> PermutationTest | None:
        """None for a map that is empty in every subject, so that the others are still tested."""
        if (maps := stack_maps(list(chain(*batches)), name, voxels)) is None:
            return None
        return PermutationTest(
            maps,
            self.design,
            permutations=self.permutations,
            alternative=self.alternative,
            seed=self.seed,
            tfce_ijk=self.grid.indices(voxels) if self.correction == "tfce" else None,
        )

    def output(
        self, asked: Mapping[str, GroupMaps | None], voxels: NDArray[np.intp], atlas: Result | None
    ) -> Output:
        tests = _tested(asked)
        results = list(tests.values())
        names = ["t", "effect", "p", "p_fwe", "p_fdr", *["tfce"] * (self.correction == "tfce")]
        # p stays in double precision, so that 500/10,000 is not above 0.05.
        arrays = {
            name: ((self.dimension, "voxel"), np.array([getattr(test, name) for test in results]))
            for name in names
        }
        maxima = np.array([test.maxima for test in results], np.float32)
        rows = [self._summary(name, test) for name, test in tests.items()]
        summary = {column: [row[column] for row in rows] for column in rows[0]}
        return Output(
            arrays={**arrays, "maximum": ((self.dimension, "permutation"), maxima)},
            coords={self.dimension: list(tests), **voxel_coords(voxels, self.grid)},
            attrs={
                **self.grid.attrs(),
                "effect": self.sample.effect,
                "subjects": self.sample.subjects,
                "alternative": self.alternative,
                "correction": self.correction,
                "alpha": self.alpha,
                "dof": results[0].dof,
                "both_nulls": self.design.guard is not None,
            },
            metrics={
                "subjects": len(self.sample.subjects),
                "significant_voxels": sum(summary["n_significant"]),
                "least_p": min(summary["least_p"]),
            },
            tables={"peaks": self._peaks(tests, voxels, atlas), "group_tests": summary},
            methods=self._methods(results[0]),
        )

    def _corrected(self, test: GroupMaps) -> Floats:
        return test.p_fdr if self.correction == "fdr" else test.p_fwe

    def _summary(self, name: str, test: GroupMaps) -> dict[str, Any]:
        return {
            "map": name,
            "tested": self.sample.effect,
            "n_subjects": len(self.sample.subjects),
            "dof": test.dof,
            "n_voxels": int(np.count_nonzero(~np.isnan(test.t))),
            "permutations": len(test.maxima) - (not test.exhaustive),
            "correction": self.correction,
            "least_p": float(np.nanmin(self._corrected(test))),
            "n_significant": int(np.count_nonzero(self._corrected(test) <= self.alpha)),
        }

    def _peaks(
        self, tests: Mapping[str, GroupMaps], voxels: NDArray[np.intp], atlas: Result | None
    ) -> dict[str, Any]:
        found = []
        for name, test in tests.items():
            peaks = find_peaks(test.t, self._corrected(test) <= self.alpha, voxels, self.grid)
            if peaks and peaks[-1].cluster > MAX_CLUSTERS:
                note(
                    "many clusters",
                    f"{name!r} has {peaks[-1].cluster:,} clusters. The table lists the "
                    f"{MAX_CLUSTERS} with the highest peaks.",
                )
            found += [(name, peak) for peak in peaks if peak.cluster <= MAX_CLUSTERS]
        points = self.grid.world(voxels[[peak.column for _, peak in found]])
        regions: Sequence[str | None] = [None] * len(found)
        if atlas is not None and found:
            regions = names_at(atlas, points)
        return {
            "map": np.array([name for name, _ in found], object),
            "cluster": np.array([peak.cluster for _, peak in found], int),
            "n_voxels": np.array([peak.size for _, peak in found], int),
            "region": np.array(regions, object),
            **dict(zip("xyz", points.T.round(2), strict=True)),
            **{
                variable: np.array([getattr(tests[n], variable)[peak.column] for n, peak in found])
                for variable in ("effect", "t", "p", "p_fwe", "p_fdr")
            },
        }

    def _methods(self, test: GroupMaps) -> str:
        what = "mean" if self.sample.tested is None else f"effect “{self.sample.effect}”"
        sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
        draws = "sign flips" if self.design.flips else "permutations of subjects"
        count = f"all {len(test.maxima):,}" if test.exhaustive else f"{self.permutations:,} random"
        controlled = f", controlling for {', '.join(self.covariates)} (Freedman and Lane, 1983)"
        weighted = "Residuals were from a null model weighted for unequal variances. " * (
            self.design.upper is not None
        )
        guarded = "Subjects were also permuted, and the greater p was kept. " * bool(
            self.design.guard
        )
        correction = {
            "max": "Family-wise error was controlled at {} for each map by the maximum t "
            "(Nichols and Holmes, 2002).",
            "tfce": "Family-wise error was controlled at {} for each map by the maximum of the "
            "threshold-free cluster enhancement (E = 0.5, H = 2, 6 neighbours; Smith and Nichols, "
            "2009).",
            "fdr": "The false discovery rate was controlled at {} for each map (Benjamini and "
            "Hochberg, 1995).",
        }[self.correction].format(self.alpha)
        return (
            f"At each voxel the {what} over {len(self.sample.subjects)} subjects was tested by a "
            f"{sides} t test with {count} {draws}{controlled * bool(self.covariates)}. "
            f"{weighted}{guarded}{correction}"
        )
