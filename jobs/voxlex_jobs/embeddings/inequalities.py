"""Inequalities between word similarities, and the files of Liu et al.'s (2015) SWE program."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.features.load import find_words
from voxlex_jobs.inputs.files import read_text

#: All the triplets of 270 stimuli, and fifty times the reference program's largest set.
MAX_INEQUALITIES = 10_000_000


@dataclass(frozen=True)
class Inequalities:
    """Row (a, b, c, d) of `rows` says that sim(words[a], words[b]) > sim(words[c], words[d])."""

    words: list[str]
    rows: NDArray[np.int64]
    #: The words that `within` did not find.
    absent: Sequence[str] = ()

    @classmethod
    def of(cls, lines: Iterable[Sequence[str]]) -> "Inequalities":
        """From groups of four words, or from triplets (i, j, k) for sim(i, j) > sim(i, k)."""
        numbers: dict[str, int] = {}
        rows = []
        for line in lines:
            if isinstance(line, str) or len(line) not in (3, 4):
                raise InputError(f"An inequality is three or four words, not {line!r}.")
            row = [numbers.setdefault(word, len(numbers)) for word in line]
            rows.append(row if len(row) == 4 else [row[0], row[1], row[0], row[2]])
        return cls(list(numbers), np.array(rows, np.int64).reshape(-1, 4))

    def within(self, vocabulary: Sequence[str]) -> "Inequalities":
        """Those whose words are all in a vocabulary, numbered by it. Others are reported."""
        numbers = find_words(self.words, vocabulary)
        rows = numbers[self.rows].astype(np.int64)
        kept = (rows >= 0).all(axis=1)
        absent = [word for word, number in zip(self.words, numbers, strict=True) if number < 0]
        remedy = "Lower min_count, or name them as the corpus does."
        if not kept.any():
            raise InputError(
                f"No constraint has all its words in the corpus, which lacks {some(absent)}. "
                + remedy,
                topic="word not in vocabulary",
            )
        if absent:
            note(
                "word not in vocabulary",
                f"The corpus lacks {some(absent, 60)}, so {np.count_nonzero(~kept):,} of "
                f"{len(rows):,} constraints are left out. {remedy}",
            )
        return Inequalities(list(vocabulary), rows[kept], absent)

    def spelt(self) -> NDArray[np.object_]:
        """(inequality, 4) words."""
        return np.array(self.words, dtype=object)[self.rows]


def refuse_too_many(count: int, whose: str, remedy: str) -> None:
    if count > MAX_INEQUALITIES:
        raise InputError(
            f"{whose} {count:,} inequalities, and the limit is {MAX_INEQUALITIES:,}. {remedy}",
            topic="limit",
        )


def read_inequalities(path: Path) -> Inequalities:
    """Lines `A B C D`, for sim(A, B) > sim(C, D). Empty lines and `# comments` are skipped."""
    text = read_text(path)
    refuse_too_many(text.count("\n"), f"{path} has about", "Use a sample of them.")

    def lines() -> Iterable[list[str]]:
        for number, line in enumerate(text.split("\n"), 1):
            words = line.split()
            if words[:1] in ([], ["#"]):
                continue
            if len(words) != 4:
                raise InputError(
                    f"{path}, line {number}: found {len(words)} words. Each line must be four "
                    "words with spaces between, A B C D, for sim(A, B) > sim(C, D).",
                    topic="inequality file",
                )
            yield words

    found = Inequalities.of(lines())
    if not len(found.rows):
        raise InputError(f"{path} holds no inequality. Check the path.", topic="inequality file")
    return found


def write_inequalities(inequalities: Inequalities, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        spellings = np.array([one_token(word) for word in inequalities.words], dtype=object)
        file.writelines(" ".join(line) + "\n" for line in spellings[inequalities.rows])


def one_token(label: str) -> str:
    """A label for formats in which a space ends a word: `ice cream` becomes `ice_cream`."""
    return "_".join(label.split()) or label
