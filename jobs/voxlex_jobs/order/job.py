"""order_test"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note, some
from voxlex.results import Results
from voxlex.store import blocks
from voxlex.tasks import Tasks
from voxlex_jobs.citations import ENDRES
from voxlex_jobs.concepts.context import ContextInput, chosen_counts, fitted_counts, read_cells
from voxlex_jobs.inputs.labels import match_labels, natural_sorted
from voxlex_jobs.rsa.models import (
    LEAST_STIMULI,
    Model,
    check_models,
    load_models,
    mean_ratings,
    model_names,
)
from voxlex_jobs.rsa.similarity import to_square

if TYPE_CHECKING:
    from voxlex_jobs.order.conditionals import Conditional

#: Some objects of the context, by position, and their ratings: (stimuli,) or (stimuli, stimuli).
Rated = tuple[NDArray[np.intp], NDArray[np.float64]]

MAX_STIMULI = 5000
#: About how many items a task goes through, over all of its shuffles.
TASK_ITEMS = 20_000_000


class OrderTest(Job):
    """Whether ratings follow the order of the stimuli's attribute sets (Endres et al. 2012).

    A stimulus with fewer attributes should be the more familiar (equation 8), and a pair that is
    more alike by Tversky's contrast model should be rated so (equations 9 and 10). There is a row,
    as in the paper's Table 1, for each region, test and number of attributes that was fitted.
    """

    version = 1
    gives = "order"
    citations = (ENDRES,)

    context: ContextInput
    """From `read.context`, or from one of the `attributes` jobs."""
    familiarity: Annotated[Results, Takes("ratings")] | None = None
    """Ratings of single stimuli, high for familiar ones."""
    similarity: Model | None = None
    """Ratings of pairs. RDMs, features or vectors can stand in for them."""
    permutations: int = Field(1000, ge=2, le=1_000_000)
    """How often stimuli are shuffled against their attribute sets."""
    include_self: bool = False
    """Compare each pair with itself too, as the paper seems to. That raises `mu` and `mu0`."""
    seed: int = 0
    """For the shuffles."""

    def plan(self) -> Iterator[Unit]:
        if self.familiarity is None and self.similarity is None:
            raise InputError("There is nothing to test. Give familiarity, similarity or both.")
        for own in self.context.each():
            yield self.unit(own.labels, context=own)

    def check(self, unit: Unit) -> Facts:
        facts = self.context.one().facts
        if facts["objects"] > MAX_STIMULI:
            raise InputError(
                f"The context has {facts['objects']:,} objects, and the order tests take at most "
                f"{MAX_STIMULI:,}. Keep only those that were rated.",
                topic="limit",
            )
        for test, results in self._tests().items():
            if results.kind == "ratings" and results.one().facts["paired"] != (
                test == "similarity"
            ):
                given = "single stimuli" if test == "similarity" else "pairs"
                raise InputError(
                    f"{test} names step {results.step!r}, which rates {given}. Familiarity takes "
                    "ratings of single stimuli, and similarity takes ratings of pairs.",
                    topic="wrong ratings",
                )
            if len(names := model_names({test: results})) > 1:
                raise InputError(
                    f"{test} names step {results.step!r}, which holds several: {some(names)}. "
                    "Name a step with one.",
                    topic="wrong ratings",
                )
            check_models({test: results}, facts["stimuli"])
        return {}

    def cost(self, unit: Unit) -> Cost:
        facts = self.context.one().facts
        tests = len(facts["regions"]) * max(len(facts["counts"]), 1)
        return Cost(0.05 + tests * self.permutations * facts["objects"] ** 2 * 6e-9)

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        context = self.context.one()
        rated = {test: tasks.add(self._ratings, test) for test in self._tests()}
        chosen, rows, counts = chosen_counts(context), [], []
        for region, name in enumerate(context.read("region")):
            for test in rated:
                items = context.sizes["object"] ** (2 if test == "similarity" else 1)
                spans = blocks(self.permutations + 1, max(TASK_ITEMS // items, 128))
                for count in fitted_counts(context, region):
                    row = {"region": name, "test": test, "k": count}
                    rows.append(row | {"chosen": count == chosen[region]})
                    # With nothing found there is no order, though the fits to noise are kept.
                    used = count if chosen[region] else 0
                    conditional = tasks.add(self._conditional, region, used, rated[test])
                    counts.append([tasks.add(self._count, conditional, span) for span in spans])
        return tasks.add(self._finish, rows, rated, counts)

    def _tests(self) -> dict[str, Results]:
        given = {"familiarity": self.familiarity, "similarity": self.similarity}
        return {test: results for test, results in given.items() if results is not None}

    def _ratings(self, test: str) -> Rated:
        """Stimuli are taken in natural order, so that no file's order changes the shuffles."""
        objects, results = self.context.one().read("object").tolist(), self._tests()[test]
        stimuli = natural_sorted(objects)
        places = match_labels(stimuli, objects)
        if test == "similarity":
            models = load_models({test: results}, stimuli)
            return places[models.positions], to_square(-models.distances[0])

        ratings = mean_ratings(results.one(), stimuli)
        if (rated := ~np.isnan(ratings)).sum() < LEAST_STIMULI:
            raise InputError(
                f"Fewer than {LEAST_STIMULI} of the context's objects have a familiarity rating. "
                "Check that both files name them alike.",
                topic="no shared stimuli",
            )
        if lacking := [stimuli[place] for place in np.flatnonzero(~rated)]:
            note("dropped stimuli", f"These have no familiarity rating: {some(lacking)}.")
        return places[rated], ratings[rated]

    def _conditional(self, region: int, count: int, rated: Rated) -> "Conditional | None":
        from voxlex_jobs.order.conditionals import Conditional

        if not count:
            return None
        cells, ratings = read_cells(self.context.one(), region, count)[rated[0]], rated[1]
        if ratings.ndim == 1:
            return Conditional.familiarity(cells, ratings)
        return Conditional.similarity(cells, ratings, itself=self.include_self)

    def _count(self, conditional: "Conditional | None", span: slice) -> NDArray[np.int64]:
        from voxlex_jobs.stats.permutations import Orders

        if conditional is None:
            return np.zeros((1, 2), np.int64)
        return conditional.count(
            Orders(len(conditional.groups), self.permutations, seed=self.seed)[span]
        )

    def _finish(
        self,
        rows: Sequence[dict[str, Any]],
        rated: dict[str, Rated],
        counts: Sequence[Sequence[NDArray[np.int64]]],
    ) -> Output:
        from voxlex_jobs.order.conditionals import OrderResult

        rows = [
            row
            | {"n_stimuli": len(rated[row["test"]][0])}
            | asdict(OrderResult.of(np.concatenate(own)))
            for row, own in zip(rows, counts, strict=True)
        ]
        said = {"familiarity": "familiarity (equation 8)", "similarity": "similarity (equation 10)"}
        return Output(
            tables={"order_tests": {title: [row[title] for row in rows] for title in rows[0]}},
            metrics={"tests": len(rows)},
            methods=f"The order of attribute sets was compared with "
            f"{' and '.join(said[test] for test in rated)} as in Endres et al. (2012), against "
            f"{self.permutations:,} shuffles of the stimuli.",
        )
