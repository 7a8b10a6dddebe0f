"""The corpus kind."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from voxlex.kind import Exporter, Kind
from voxlex.results import Result, Results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class CorpusKind(Kind):
    """`count(word)`, falling, and `token(position)`: an index into `word`, or −1 after a line."""

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        frames = [
            pd.DataFrame({**r.labels, "word": r.read("word"), "count": r.read("count")})
            for r in results
        ]
        return {"vocabulary": pd.concat(frames, ignore_index=True)}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(4, 3), layout="constrained")
        axes = figure.subplots()
        for result in results:
            counts = result.read("count")
            ranks = np.unique(np.geomspace(1, len(counts), 400).round().astype(int))
            axes.loglog(ranks, counts[ranks - 1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
            axis.set_minor_formatter("")
        axes.set(xlabel="Rank of the word", ylabel="Occurrences")
        yield "How often each word of the vocabulary occurs.", figure

    def exports(self) -> Mapping[str, Exporter]:
        return {".txt": write_text}


CORPUS = CorpusKind()


def stored_chunks(corpus: Result) -> Iterator[NDArray[np.int32]]:
    """A stored corpus's word numbers, one chunk at a time."""
    tokens = corpus.array("token")
    for start in range(0, tokens.shape[0], tokens.chunks[0]):
        yield tokens[start : start + tokens.chunks[0]]


def write_text(results: Results, path: Path) -> None:
    """The text as it is trained on, for other programs."""
    corpus = results.one()
    spellings = np.append(corpus.read("word") + " ", "\n")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for chunk in stored_chunks(corpus):
            file.write("".join(spellings[chunk]))
