"""The one way that labels are ordered and matched between files.

A label is a string, kept as typed: `01` is not `1`. Two labels match if they are equal, or if
they differ only in letter case or Unicode form and no other label could be meant.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import note, some

#: Names for a table's column of stimuli, the surest first.
STIMULUS_COLUMNS = (
    *("stimulus", "stimuli", "stimulus_id", "stim", "word", "noun", "concept", "item"),
    *("condition", "trial_type", "image", "object", "name", "label", "id"),
)

_DIGITS = re.compile(r"([0-9]+)")


def fold(label: str) -> str:
    """A label without its case and Unicode form (compatibility caseless matching)."""
    if label.isascii():
        return label.lower()
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", label).casefold())


def natural_key(label: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts `run-2` before `run-10`, and under which no two labels tie."""
    parts = _DIGITS.split(fold(label))
    # Numbers compare by length and then as text, so a label of any length is safe.
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if index % 2 else (0, part)
        for index, part in enumerate(parts)
    ], label


def natural_sorted(labels: Iterable[str]) -> list[str]:
    """Labels in natural order: `2`, `10`, `apple`, `Bear`."""
    return sorted(labels, key=natural_key)


def repeated(labels: Iterable[str]) -> list[str]:
    """The labels that occur more than once."""
    return [label for label, count in Counter(labels).items() if count > 1]


def match_labels(wanted: Sequence[str], available: Sequence[str]) -> NDArray[np.intp]:
    """For each wanted label its position in `available`, or −1 where there is none.

    A wanted label may be listed many times. One that is not there as typed is matched without
    case and Unicode form, if each side has just one such spelling; otherwise it stays unmatched,
    with a note.
    """
    asked = dict.fromkeys(wanted)
    near = set(map(fold, asked))
    position: dict[str, int] = {}
    for index, label in enumerate(available):
        if fold(label) in near:  # A vocabulary of millions need not be indexed for 60 words.
            position.setdefault(label, index)
    if absent := [label for label in asked if label not in position]:
        theirs, ours = _by_fold(position), _by_fold(asked)
        unclear = []
        for label in absent:
            candidates = theirs.get(fold(label), [])
            if len(candidates) == 1 and len(ours[fold(label)]) == 1:
                position[label] = position[candidates[0]]
            elif candidates:
                unclear.append(label)
        if unclear:
            note(
                "ambiguous label",
                f"Not matched, since several labels differ from them only in case or Unicode "
                f"form: {some(map(repr, unclear))}. Spell them alike in every file.",
            )
    return np.array([position.get(label, -1) for label in wanted], dtype=np.intp)


def common_spelling(lists: Iterable[Iterable[str]]) -> dict[str, str]:
    """How to respell labels so that all the lists agree: old → new, only for those that change.

    The spelling of the most lists wins. Spellings that one list tells apart are left alone.
    """
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    distinct = set()
    for labels in lists:
        for folded, spellings in _by_fold(dict.fromkeys(labels)).items():
            votes[folded].update(spellings)
            if len(spellings) > 1:
                distinct.add(folded)
    changes = {}
    for folded, count in votes.items():
        if len(count) > 1 and folded not in distinct:
            best = max((n, spelling) for spelling, n in count.items())[1]
            changes.update({spelling: best for spelling in count if spelling != best})
    return changes


def _by_fold(labels: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        groups[fold(label)].append(label)
    return groups
