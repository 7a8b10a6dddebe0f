"""Ratings from a table, long or wide, per rater or averaged, with or without a header."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.labels import common_spelling, fold, natural_sorted, repeated
from voxlex_jobs.inputs.stimuli import require_finite
from voxlex_jobs.inputs.tables import Coded, encode, read_table
from voxlex_jobs.ratings.layout import HEADINGS, find_layout
from voxlex_jobs.ratings.raters import trimmed_mean

MAX_RATERS = 5_000
MAX_RATING_CELLS = 100_000_000

Item = tuple[str, ...]
#: The one or two columns of stimuli.
Sides = list[list[str]]


@dataclass(frozen=True)
class Ratings:
    """`values` is (items, raters), with NaN for no rating. An item is one stimulus or two.

    Ratings that came averaged have one column, and `raters` then holds that column's name.
    """

    items: list[Item]
    raters: list[str]
    values: NDArray[np.float64]
    #: The table's own names for its columns of ratings.
    columns: list[str]

    @property
    def paired(self) -> bool:
        return len(self.items[0]) == 2


def read_ratings(
    path: Path,
    *,
    stimulus_columns: Sequence[str] | None = None,
    rating_columns: Sequence[str] | None = None,
    rater_column: str | None = None,
) -> Ratings:
    """Read a table with a row per item, or with a row per item and rater.

    In the first kind every row stays, repeated or not, as word-similarity scores expect. In the
    second, a pair is one item in either order, and a rater's repeats of it are averaged.
    """
    given = [*(stimulus_columns or ()), *(rating_columns or ())]
    table = read_table(path, optional_header=True, expect=(*HEADINGS, *given))
    layout = find_layout(
        table,
        stimulus_columns=stimulus_columns,
        rating_columns=rating_columns,
        rater_column=rater_column,
    )
    sides = list(map(table.labels, layout.stimuli))
    _require_size(path, len(table), len(layout.ratings))
    raters = natural_sorted(layout.ratings)
    values = table.matrix(raters)
    require_finite(table, raters, values)
    if layout.rater:
        who = _one_rater(sides, table.labels(layout.rater))
        sides, raters, values = _by_rater(path, _one_spelling(path, sides, who), who, values[:, 0])
    else:
        sides = _one_spelling(path, sides, [""] * len(table))

    items = list(zip(*sides, strict=True))
    rated = ~np.isnan(values).all(axis=1)
    if not rated.any():
        raise InputError(f"{path} holds no ratings. Check the file.", topic="no rows")
    if not rated.all():
        unrated = ("–".join(items[row]) for row in np.flatnonzero(~rated))
        note("missing ratings", f"{path}: left out, since they have no rating: {some(unrated)}.")
        items = [items[row] for row in np.flatnonzero(rated)]
    return Ratings(items, raters, values[rated], layout.ratings)


def shared_items(
    ours: Ratings, anchors: Ratings, *, trim: int = 1
) -> tuple[list[Item], NDArray[np.float64], NDArray[np.float64]]:
    """The items that two sets share, in either order and any case, and each set's scores."""
    scores: list[dict[Item, list[float]]] = [{}, {}]
    for found, ratings in zip(scores, (ours, anchors), strict=True):
        means = trimmed_mean(ratings.values, trim=trim)
        for item, mean in zip(ratings.items, means, strict=True):
            found.setdefault(tuple(sorted(map(fold, item))), []).append(mean)
    items = sorted(scores[0].keys() & scores[1].keys())
    first, second = (np.array([np.mean(found[item]) for item in items]) for found in scores)
    return items, first, second


def _one_rater(sides: Sides, raters: list[str]) -> list[str]:
    """`R1` and `r1` are one rater, unless both judged some item."""
    if not repeated(map(fold, set(raters))):
        return raters
    judges: dict[Item, list[str]] = defaultdict(list)
    for rater, *item in zip(raters, *sides, strict=True):
        judges[tuple(item)].append(rater)
    spelling = common_spelling(judges.values())
    return [spelling.get(rater, rater) for rater in raters]


def _one_spelling(path: Path, sides: Sides, raters: list[str]) -> Sides:
    """`Ant` and `ant` are one stimulus, unless raters judged both in the same place."""
    if not repeated(map(fold, set().union(*sides))):
        return sides
    labels = list(chain(*sides))
    seen: dict[tuple[str, Item], Item] = {}
    told_apart: dict[str, set[str]] = defaultdict(set)
    for rater, *typed in zip(raters, *sides, strict=True):
        item = tuple(normalize("NFC", label) for label in typed)
        other = seen.setdefault((rater, tuple(map(fold, item))), item)
        for one, another in (*zip(item, other, strict=True), (item[0], item[-1])):
            if one != another and fold(one) == fold(another):
                told_apart[fold(one)].add(rater)
    for label, few in told_apart.items():
        if 2 * len(few) <= len(set(raters)):
            spellings = natural_sorted({own for own in labels if fold(own) == label})
            raise InputError(
                f"{path}: {some(map(repr, spellings))} could be one stimulus or several, since "
                f"only rater {some(natural_sorted(few))} tells them apart. Spell them alike, or "
                "give them names that differ in more than case.",
                topic="ambiguous label",
            )
    spelling = common_spelling([label] for label in labels if fold(label) not in told_apart)
    if spelling:
        changes = some(f"{old!r} as {new!r}" for old, new in sorted(spelling.items()))
        note("spelling", f"{path}: read {changes}.")
    return [[spelling.get(label, label) for label in side] for side in sides]


def _by_rater(
    path: Path, sides: Sides, raters: list[str], values: NDArray[np.float64]
) -> tuple[Sides, list[str], NDArray[np.float64]]:
    """From a row for each rating to a row for each item, and a column for each rater."""
    labels, codes = _ranked(list(chain(*sides)))
    shape, either_way = [len(labels)] * len(sides), np.sort(codes.reshape(len(sides), -1), axis=0)
    distinct, rows = np.unique(np.ravel_multi_index(tuple(either_way), shape), return_inverse=True)
    names, columns = _ranked(raters)
    _require_size(path, len(distinct), len(names))
    cells = rows * len(names) + columns
    given, size = ~np.isnan(values), len(distinct) * len(names)
    total = np.bincount(cells[given], values[given], minlength=size)
    count = np.bincount(cells[given], minlength=size)
    if count.max() > 1:
        note("repeated ratings", f"{path}: a rater's repeated ratings of one item were averaged.")
    with np.errstate(invalid="ignore"):
        means = (total / count).reshape(len(distinct), -1)
    sides = [[labels[n] for n in side.tolist()] for side in np.unravel_index(distinct, shape)]
    return sides, names, means


def _ranked(cells: list[str]) -> Coded:
    """`encode`, with the labels in natural order."""
    distinct, codes = encode(cells)
    labels = natural_sorted(distinct)
    rank = {label: n for n, label in enumerate(labels)}
    return labels, np.array([rank[label] for label in distinct])[codes]


def _require_size(path: Path, items: int, raters: int) -> None:
    if not items:
        raise InputError(f"{path} has no rows. Check that it is the right file.", topic="no rows")
    if raters > MAX_RATERS or items * raters > MAX_RATING_CELLS:
        raise InputError(
            f"{path} has {items:,} items and {raters:,} raters. The limits are {MAX_RATERS:,} "
            f"raters and {MAX_RATING_CELLS:,} items × raters. Average the raters first.",
            topic="limit",
        )
