"""The `wordsim` job."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from voxlex.job import Cost, Facts, Job, Output, Unit
from voxlex.parameters import Takes
from voxlex.problems import InputError, note, some
from voxlex.results import Result, Results
from voxlex.tasks import Tasks
from voxlex_jobs.features.load import find_words, look_up
from voxlex_jobs.patterns.arrays import Floats
from voxlex_jobs.selection.rule import ALL


class _Ratings(NamedTuple):
    words: list[str]
    pairs: NDArray[np.intp]
    similarity: Floats


class _Seen(NamedTuple):
    """One model's view of one set of ratings."""

    cosines: Floats  # (pair,)
    known: NDArray[np.bool_]  # (word,)
    constrained: NDArray[np.bool_]  # (word,)


class Wordsim(Job):
    """Spearman's rho between the cosines of word vectors and human ratings of word pairs.

    The table `wordsim` has a row for each region, β and set of ratings, averaged over seeds. The
    table `headline` scores each region with a β that was chosen on other words.
    """

    version = 1
    gives = "wordsim"
    citations = (
        "Aronow, P. M., Samii, C. and Assenova, V. A. (2015). Cluster-robust variance estimation "
        "for dyadic data. Political Analysis 23.",
    )

    vectors: Annotated[Results, Takes("vectors", "features")]
    """The models. All are scored on the pairs that they all cover."""
    ratings: dict[str, Annotated[Results, Takes("ratings")]] = Field(min_length=1)
    """Ratings of pairs, by name. Every row counts, repeated or not."""
    splits: int = Field(200, ge=1, le=100_000)
    """How many times the words are halved, for one half to choose β and the other to score it."""
    seed: int = Field(0, ge=0)
    """For those halves."""

    def check(self, unit: Unit) -> Facts:
        for name, ratings in self.ratings.items():
            if not ratings.one().facts["paired"]:
                raise InputError(
                    f"The ratings {name!r} are of single words, and wordsim needs pairs. Give a "
                    "table with two columns of words.",
                    topic="ratings of single stimuli",
                )
        return {}

    def cost(self, unit: Unit) -> Cost:
        return Cost(len(self.vectors) * len(self.ratings) * (0.15 + 1e-4 * self.splits))

    def graph(self, unit: Unit, tasks: Tasks) -> Output:
        ratings = [tasks.add(_read_ratings, own.one()) for own in self.ratings.values()]
        seen = [tasks.add(_see, model, ratings) for model in self._models()]
        return tasks.add(self._score, ratings, seen)

    def _models(self) -> list[Result]:
        """All but those of empty regions, which have no words."""
        if models := [model for model in self.vectors if model.sizes.get("word") != 0]:
            return models
        raise InputError(
            f"Every region of step {self.vectors.step!r} is empty, so there is no model to score. "
            "Select voxels in regions that the data cover.",
            topic="empty region",
        )

    def _score(self, ratings: list[_Ratings], seen: list[list[_Seen]]) -> Output:
        from voxlex_jobs.wordsim.tables import Rated, region_rows

        if empty := set(self.vectors.values("region")) - {*self._curves(), ALL}:
            note("empty region", f"Left out for lack of a model: {some(sorted(map(str, empty)))}.")
        curves, headlines = [], []
        for name, rated, views in zip(self.ratings, ratings, zip(*seen, strict=True), strict=True):
            covered = _covered(name, rated, views)
            pairs = rated.pairs[covered]
            free = ~np.any([view.constrained for view in views], axis=0)[pairs].any(axis=1)
            kept = Rated(name, pairs, rated.similarity[covered], free, len(covered))
            cosines = np.stack([view.cosines[covered] for view in views])
            for region, models in self._curves().items():
                curve = {beta: cosines[own] for beta, own in models.items()}
                rows, best = region_rows(region, curve, kept, splits=self.splits, seed=self.seed)
                curves += rows
                headlines.append(best)
        chosen = (
            f" β was chosen on a random half of the words and scored on the other, {self.splits} "
            "times in each direction."
        )
        return Output(
            tables={"wordsim": _columns(curves), "headline": _columns(headlines)},
            metrics={"models": len(seen), "ratings": len(self.ratings)},
            methods="Cosines of word vectors were Spearman-correlated with ratings. Intervals "
            "allow for pairs that share a word (Aronow et al., 2015)."
            + chosen
            * (len(curves) > len(headlines)),
        )

    def _curves(self) -> dict[str, dict[float, list[int]]]:
        """The models' positions by region and rising β. Every region's curve starts from β = 0."""
        plain: list[int] = []
        regions: dict[str, dict[float, list[int]]] = {}
        for position, model in enumerate(self._models()):
            beta = float(model.labels.get("beta", np.nan))
            if beta == 0:
                plain.append(position)
            else:
                # One NaN object, so that models with no β share a key.
                key = beta if beta > 0 else np.nan
                region = regions.setdefault(str(model.labels.get("region", ALL)), {})
                region.setdefault(key, []).append(position)
        start = {0.0: plain} if plain else {}
        return {r: start | dict(sorted(own.items())) for r, own in (regions or {ALL: {}}).items()}


def _read_ratings(result: Result) -> _Ratings:
    rating = result.read("rating").astype(np.float64)
    rated = ~np.isnan(rating)
    sides = np.stack([result.read("first"), result.read("second")], axis=1)[rated]
    words, pairs = np.unique(sides, return_inverse=True)
    sign = 1 if result.attrs["scale"] == "similarity" else -1
    return _Ratings(words.tolist(), pairs.reshape(-1, 2), sign * rating[rated])


def _see(model: Result, ratings: list[_Ratings]) -> list[_Seen]:
    marked = model.read("word")[model.read("constrained")] if "constrained" in model else []
    views = []
    for rated in ratings:
        vectors = look_up(model, rated.words)
        lengths = np.linalg.norm(vectors, axis=1)
        vectors /= np.where(lengths > 0, lengths, np.nan)[:, None]
        # Rounded, so that words paired with themselves tie.
        cosines = np.round([vectors[a] @ vectors[b] for a, b in rated.pairs], 12)
        views.append(_Seen(cosines, lengths > 0, find_words(rated.words, list(marked)) >= 0))
    return views


def _covered(name: str, rated: _Ratings, views: Sequence[_Seen]) -> NDArray[np.bool_]:
    known = np.all([view.known for view in views], axis=0)
    covered: NDArray[np.bool_] = known[rated.pairs].all(axis=1)
    if not covered.all():
        absent = (word for word, has in zip(rated.words, known, strict=True) if not has)
        note(
            "word not in vocabulary",
            f"{np.count_nonzero(~covered):,} of {len(covered):,} pairs of {name!r} are left out, "
            f"as there is no vector for {some(absent, 60)}.",
        )
    return covered


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in rows[0]}
