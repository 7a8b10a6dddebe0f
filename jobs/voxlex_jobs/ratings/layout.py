"""Which columns of a ratings table name the stimuli and the rater, and which hold ratings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.headers import name_key
from voxlex_jobs.inputs.labels import STIMULUS_COLUMNS
from voxlex_jobs.inputs.stimuli import COUNTERS, row_counters
from voxlex_jobs.inputs.tables import MISSING, Table

_STEMS = (*STIMULUS_COLUMNS, "w", "term", "img", "")
PAIR_COLUMNS = (
    *((f"{stem}1", f"{stem}2") for stem in _STEMS if stem),
    *((f"{stem}a", f"{stem}b") for stem in _STEMS),
    *(("first", "second"), ("stimulus", "other"), ("left", "right"), ("cue", "target")),
)
_PEOPLE = ("rater", "subject", "participant", "worker", "annotator", "judge", "observer", "sub")
RATER_COLUMNS = (*_PEOPLE, *(f"{person}_id" for person in _PEOPLE))
RATING_COLUMNS = (
    *("rating", "similarity", "score", "sim", "relatedness", "familiarity", "distance"),
    *("dissimilarity", "mean", "Human (mean)", "SimLex999", "average", "response", "value"),
)
#: Words that mark a row as the header.
HEADINGS = ("word1", "word2", "stimulus", "stimulus1", "stimulus2", "rater", "rating", "similarity")

_STATISTIC = re.compile(r"(^|[^a-z])(sd|std|se|sem|var|n|count|rt|time|freq)([^a-z]|$)")


@dataclass(frozen=True)
class Layout:
    """One or two columns of `stimuli`; one of `ratings`, or one per rater; perhaps a `rater`."""

    stimuli: list[str]
    ratings: list[str]
    rater: str | None


def find_layout(
    table: Table,
    *,
    stimulus_columns: Sequence[str] | None = None,
    rating_columns: Sequence[str] | None = None,
    rater_column: str | None = None,
) -> Layout:
    """Columns that are not given are known by their names, or else by what they hold."""
    stimuli = [table.require(name) for name in stimulus_columns or ()]
    ratings = [table.require(name) for name in rating_columns or ()]
    rater = table.require(rater_column) if rater_column else table.find(*RATER_COLUMNS)
    # Row numbers name the stimuli only if nothing else does, except that an `id` may well.
    counters = [column for column in row_counters(table) if column != table.find("id")]
    free = [c for c in table.columns if c not in (*stimuli, *ratings, rater, *counters)]
    words = list(filter(table.is_words, free))
    if rater and not (stimuli or words or table.find(*STIMULUS_COLUMNS)):
        _require_long(table, rater)
    stimuli = stimuli or _stimulus_columns(table, free, words) or counters[:1]
    other = (*stimuli, *words, *map(table.find, COUNTERS[3:]))
    numbers = [c for c in free if c not in other and set(table.coded(c)[0]).difference(MISSING)]
    codes = [] if table.has_header or not stimuli else _codes(table, stimuli, numbers)
    if rater is None:
        others = (column for column in (*words, *codes) if column not in stimuli)
        rater = next((column for column in others if _is_rater(table, stimuli, column)), None)
    numbers = [column for column in numbers if column not in codes]
    ratings = ratings or _rating_columns(table, stimuli, numbers, long=rater is not None)
    if not stimuli or not ratings:
        raise InputError(
            f"{table.path} needs one or two columns of stimuli and a column of numbers, and has "
            f"{some(map(repr, table.columns))}. Name them with `stimulus_columns` and "
            "`rating_columns`.",
            topic="missing column",
        )
    if rater and len(ratings) > 1:
        raise _unclear(table, ratings)
    return Layout(stimuli, ratings, rater)


def _require_long(table: Table, rater: str) -> None:
    if len(set(table.cells(rater))) == len(table) > 0:
        raise InputError(
            f"{table.path} has one row for each {rater!r}, as a survey's export does. Transpose "
            "it: a row for each stimulus or pair, and a column for each rater.",
            topic="table layout",
        )


def _stimulus_columns(table: Table, free: list[str], words: list[str]) -> list[str]:
    for names in PAIR_COLUMNS:
        pair = [found for name in names if (found := table.find(name)) in free and found]
        # Raters can be called A and B too.
        if len(pair) == 2 and (not words or set(pair) & set(words) or len(names[0]) > 2):
            return pair
        if len(pair) == 1 and pair == words and names[0].endswith("1"):
            table.require(names[table.find(names[0]) is not None])  # Half a pair is refused.
    named = [found for name in STIMULUS_COLUMNS if (found := table.find(name)) in free and found]
    rated = table.find(*RATING_COLUMNS)
    # Stimuli may be numbered. Then they come before the ratings, or are all that is left.
    labels = words or ([c for c in free if c != rated] if rated else free[:-1])[:2]
    sets = {column: set(table.coded(column)[0]) for column in labels[:10]}
    pairs = sorted(combinations(sets, 2), key=lambda p: -len(sets[p[0]] & sets[p[1]]))
    overlap = bool(pairs) and bool(sets[pairs[0][0]] & sets[pairs[0][1]])
    if named and not (words and overlap):
        return [next((column for column in named if column in words), named[0])]
    if pairs and (words or len(free) == 3 or rated):
        return list(pairs[0])
    if pairs and overlap and len(sets[labels[0]]) < len(table):
        return list(pairs[0])
    return labels[:1]


def _codes(table: Table, stimuli: list[str], numbers: list[str]) -> list[str]:
    """In a table with no header, a first column of numbers that counts rows or names raters."""
    if len(numbers) < 2 or not all(map(str.isdigit, table.cells(numbers[0]))):
        return []
    place = table.columns.index
    leads = place(numbers[0]) < min(map(place, stimuli)) < place(numbers[1])
    return numbers[:1] if leads or _is_rater(table, stimuli, numbers[0]) else []


def _is_rater(table: Table, stimuli: list[str], column: str) -> bool:
    """Whether a column is what tells apart the rows of items that are nearly all repeated."""
    items = list(zip(*map(table.cells, stimuli), strict=True))
    if not stimuli or len(set(items)) > 0.6 * len(items):
        return False
    return len(set(zip(items, table.cells(column), strict=True))) > 0.9 * len(items)


def _rating_columns(
    table: Table, stimuli: list[str], numbers: list[str], *, long: bool
) -> list[str]:
    named = [found for name in RATING_COLUMNS if (found := table.find(name)) in numbers and found]
    if named or len(numbers) < 2:
        return named[:1] or numbers
    if len(stimuli) == 1 and set(numbers) == set(table.cells(stimuli[0])):
        raise InputError(
            f"{table.path} is a square matrix. Read it with read.rdms, and if it holds "
            'similarities `scale = "similarity"`.',
            topic="table layout",
        )
    # Several columns are raters if they are numbered, or hold the whole numbers that people give.
    # Two columns with no names may as well be a mean and its deviation.
    stems = {re.sub("[0-9]+", "", name_key(column)) for column in numbers}
    numbered = len(stems) == 1 and (table.has_header or len(numbers) > 2)
    if not numbered and (long or any(_STATISTIC.search(column.lower()) for column in numbers)):
        raise _unclear(table, numbers)
    try:
        values = table.matrix(numbers)
    except InputError as error:
        remedy = "If that column holds no ratings, set `stimulus_columns` and `rating_columns`."
        raise InputError(f"{error} {remedy}", topic=error.topic) from None
    whole = np.array_equal(values, np.rint(values), equal_nan=True)
    if numbered or whole or (len(stimuli) == 2 and len(numbers) > 2):
        if not numbered:
            note("raters", f"{table.path}: the columns {some(numbers)} were taken for raters.")
        return numbers
    raise _unclear(table, numbers)


def _unclear(table: Table, columns: list[str]) -> InputError:
    return InputError(
        f"{table.path}: the ratings could be any of {some(map(repr, columns))}. Name one in "
        "`rating_columns`, or all those that are raters.",
        topic="table layout",
    )
