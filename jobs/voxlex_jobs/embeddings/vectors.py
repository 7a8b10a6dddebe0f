"""Word vectors in memory: from a workspace, to gensim, and to word2vec's files."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, some
from voxlex.results import Results, describe
from voxlex_jobs.embeddings.inequalities import one_token

if TYPE_CHECKING:
    from gensim.models import KeyedVectors


@dataclass(frozen=True)
class WordVectors:
    """`values` is (word, dimension) float32. `counts` are occurrences in the corpus, if known."""

    words: list[str]
    values: NDArray[np.float32]
    counts: NDArray[np.int64] | None = None

    @classmethod
    def load(cls, results: Results) -> "WordVectors":
        """One model of a step: `WordVectors.load(ws.results("vectors", beta=0.3))`."""
        _require_one_model(results)
        result = results.one()
        if not result.sizes["word"]:
            raise InputError(
                f"Step {results.step!r} has no model for {describe(result.labels)}, since that "
                "region is empty. Choose another."
            )
        counts = result.read("count") if "count" in result else None
        return cls(result.read("word").tolist(), result.read("vectors"), counts)

    def keyed_vectors(self) -> "KeyedVectors":
        from gensim.models import KeyedVectors

        keyed = KeyedVectors(self.values.shape[1])
        keyed.add_vectors(self.words, self.values)
        # gensim saves words in the order of this attribute.
        order = np.arange(len(self.words), 0, -1)
        keyed.expandos["count"] = order if self.counts is None else self.counts.copy()
        return keyed

    def save(self, path: str | PathLike[str]) -> None:
        """Write word2vec's binary format if the name ends in `.bin`, and otherwise its text."""
        path = Path(path).absolute()
        tokens = WordVectors([one_token(word) for word in self.words], self.values, self.counts)
        tokens.keyed_vectors().save_word2vec_format(str(path), binary=path.suffix.lower() == ".bin")


def _require_one_model(results: Results) -> None:
    """Name only the labels that tell the models apart."""
    labels = {name: results.values(name) for result in results for name in result.labels}
    if differing := {name: values for name, values in labels.items() if len(values) > 1}:
        choices = "; ".join(f"{name} {some(values)}" for name, values in differing.items())
        example = (quote(f"{name}={results[-1].labels[name]}") for name in differing)
        raise InputError(
            f"Step {results.step!r} has {len(results)} models ({choices}). Choose one, as in "
            f"--where {' --where '.join(example)}, or by the same keywords in Python."
        )
