"""The groups within which Ruan et al. form triplets: each category, and the categories' labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxlex.problems import InputError, some
from voxlex_jobs.inputs.labels import fold, natural_sorted, repeated
from voxlex_jobs.inputs.tables import read_table
from voxlex_jobs.patterns.categories import read_categories


class Categories(NamedTuple):
    #: For each category, its stimuli's positions, and the corpus word that stands for it.
    members: list[list[int]]
    label_words: list[str]


def read_labelled_categories(path: Path, stimuli: Sequence[str]) -> Categories:
    """From the columns `stimulus`, `category` and `label_word`, which defaults to the category."""
    spelt = read_categories(path, stimuli)
    # `Animals` in one row and `animals` in the next are one category.
    name_of = {fold(name): name for name in sorted(spelt.values())}
    category_of = {stimulus: fold(name) for stimulus, name in spelt.items()}
    table = read_table(path, expect=("stimulus", "category"))
    labels: dict[str, str] = {}
    if column := table.find("label_word", "label"):
        cells = zip(table.text(table.require("category")), table.text(column), strict=True)
        for row, (category, word) in enumerate(cells):
            if word and category and fold(labels.setdefault(fold(category), word)) != fold(word):
                raise InputError(
                    f"{table.place(row, column)}: category {category!r} is labelled both "
                    f"{labels[fold(category)]!r} and {word!r}. Give it one label word.",
                    topic="label word",
                )
    names = natural_sorted(name_of)
    words = [labels.get(name, name_of[name]) for name in names]
    if shared := repeated(map(fold, words)):
        raise InputError(
            f"{path}: several categories have the label word {some(shared)}. Spell each category "
            "one way, and give each its own word.",
            topic="label word",
        )
    members = [[n for n, s in enumerate(stimuli) if category_of.get(s) == name] for name in names]
    return Categories(members, words)
