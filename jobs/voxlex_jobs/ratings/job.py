"""read.ratings"""

import re
from typing import Any, Literal

import numpy as np
from pydantic import Field

from voxlex.job import Facts, Job, Output, Unit
from voxlex.parameters import File
from voxlex.problems import Faults, InputError, note, some
from voxlex_jobs.inputs.labels import natural_sorted
from voxlex_jobs.ratings.raters import agreement, agreement_with_rest, trimmed_mean
from voxlex_jobs.ratings.read import Ratings, read_ratings, shared_items

_UNLIKE = re.compile("distance|dissim|differen", re.IGNORECASE)


class ReadRatings(Job):
    """Human ratings of pairs of stimuli or of single ones, per rater or already averaged.

    Raters may have a column each, or be named in a column `rater`. They are combined by a trimmed
    mean, and their agreement is recorded. Columns are found by name, or else by what they hold.
    """

    version = 2
    gives = "ratings"

    file: File
    """A table, with or without a header, such as `word1`, `word2`, `rating`."""
    scale: Literal["similarity", "distance"] = "similarity"
    """Whether a high rating means that a pair is alike or unlike."""
    trim: int = Field(1, ge=0, le=5000)
    """How many of an item's highest ratings, and as many of its lowest, are dropped."""
    anchors: File | None = None
    """Published similarities, such as WordSim-353, to correlate with on the pairs both have."""
    stimulus_columns: list[str] | None = Field(None, min_length=1, max_length=2)
    """The column of stimuli, or the two of a pair, where the table leaves that unclear."""
    rating_columns: list[str] | None = Field(None, min_length=1)
    """The column of ratings, or one for each rater."""
    rater_column: str | None = None
    """The column that names the rater."""

    def check(self, unit: Unit) -> Facts:
        faults = Faults()
        ratings = faults.attempt(self._read)
        anchors = faults.attempt(read_ratings, self.anchors) if self.anchors else None
        if ratings:
            faults.attempt(self._require_scale, ratings.columns[0])
        if ratings and anchors:
            faults.attempt(self._anchored, ratings, anchors)
        faults.raise_any()
        assert ratings
        stimuli = natural_sorted({label for item in ratings.items for label in item})
        return {
            "stimuli": stimuli,
            "paired": ratings.paired,
            "scale": self.scale,
            "rows": len(ratings.items),
            "raters": ratings.raters if len(ratings.raters) > 1 else [],
        }

    def compute(self, unit: Unit) -> Output:
        ratings = self._read()
        arrays: dict[str, Any] = {
            "rating": (("row",), trimmed_mean(ratings.values, trim=self.trim))
        }
        coords: dict[str, Any] = {
            name: (("row",), labels) for name, labels in _label_columns(ratings.items).items()
        }
        metrics: dict[str, Any] = {"rows": len(ratings.items), "raters": len(ratings.raters)}
        tables: dict[str, Any] = {}
        methods = []
        if len(ratings.raters) > 1:
            arrays["by_rater"], coords["rater"] = (("row", "rater"), ratings.values), ratings.raters
            metrics["agreement"] = agreement(ratings.values)
            tables["raters"] = self._raters(ratings)
            dropped = f", without each item's {self.trim} highest and lowest" if self.trim else ""
            methods.append(
                f"The ratings of {len(ratings.raters)} raters were averaged{dropped}. "
                f"Their mean pairwise Spearman correlation was {metrics['agreement']:.2f}."
            )
        if self.anchors:
            from voxlex_jobs.stats.ranks import spearman

            tables["anchors"] = both = self._anchored(ratings, read_ratings(self.anchors))
            sign = 1 if self.scale == "similarity" else -1
            metrics["anchor_pairs"] = len(both["anchor"])
            metrics["anchor_rho"] = sign * spearman(both["rating"], both["anchor"])
            methods.append(
                f"On {metrics['anchor_pairs']} anchor pairs, the Spearman correlation with "
                f"published ratings was {metrics['anchor_rho']:.2f}."
            )
        return Output(
            arrays=arrays,
            coords=coords,
            attrs={"scale": self.scale},
            metrics=metrics,
            tables=tables,
            methods=" ".join(methods),
        )

    def _read(self) -> Ratings:
        return read_ratings(
            self.file,
            stimulus_columns=self.stimulus_columns,
            rating_columns=self.rating_columns,
            rater_column=self.rater_column,
        )

    def _raters(self, ratings: Ratings) -> dict[str, Any]:
        rho = agreement_with_rest(ratings.values)
        if odd := [rater for rater, r in zip(ratings.raters, rho, strict=True) if r < 0]:
            note("raters", f"{self.file}: these raters disagree with the rest: {some(odd)}.")
        counts = np.count_nonzero(~np.isnan(ratings.values), axis=0)
        return {"rater": ratings.raters, "n_rated": counts, "rho_others": rho}

    def _require_scale(self, column: str) -> None:
        if _UNLIKE.search(column) and "scale" not in self.model_fields_set:
            raise InputError(
                f"{self.file} has the column {column!r}, but ratings are similarities by default, "
                'which would reverse every result. Say which they are: `scale = "distance"`.',
                topic="scale",
            )

    def _anchored(self, ratings: Ratings, anchors: Ratings) -> dict[str, Any]:
        items, ours, theirs = shared_items(ratings, anchors, trim=self.trim)
        if len(items) < 3:
            raise InputError(
                f"{self.anchors} shares {len(items)} items with {self.file}, and a correlation "
                "needs at least 3. Give a set that has your anchor pairs, or remove `anchors`.",
                topic="no shared stimuli",
            )
        return {**_label_columns(items), "rating": ours, "anchor": theirs}


def _label_columns(items: list[tuple[str, ...]]) -> dict[str, list[str]]:
    return dict(zip(("first", "second"), map(list, zip(*items, strict=True)), strict=False))
