"""The kinds `constraints` and `vectors`, and the one way that each is stored."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxlex.job import Output, Unit
from voxlex.kind import Exporter, Kind
from voxlex.results import Result, Results
from voxlex_jobs.embeddings.inequalities import Inequalities, write_inequalities
from voxlex_jobs.embeddings.vectors import WordVectors
from voxlex_jobs.patterns.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PLACES = ("a", "b", "c", "d")
WORD_CHUNK = 4096


class ConstraintsKind(Kind):
    """`words(region, inequality, place)`: the words of sim(a, b) > sim(c, d).

    From brain data, `gap` is the difference of the two similarities, and `agreement` the share of
    subjects in whom it is positive.
    """

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        frames = [
            pd.DataFrame(
                {
                    **result.labels,
                    **dict(zip(PLACES, load_inequalities(result).spelt().T, strict=True)),
                    "gap": result.read("gap"),
                    "agreement": result.read("agreement"),
                }
            )
            for result in results
        ]
        return {"constraints": pd.concat(frames, ignore_index=True)}

    def open(self, results: Results) -> Any:
        """Each unit numbers its own words, so the numbers are spelt out before they are joined."""
        names = list(dict.fromkeys(name for result in results for name in result.labels))
        table = self.tables(results)["constraints"]
        table["inequality"] = table.groupby(names).cumcount()
        data = table.set_index([*names, "inequality"]).to_xarray()
        words = data[list(PLACES)].to_dataarray("place").transpose(..., "place")
        return data.drop_vars(PLACES).assign(words=words)

    def exports(self) -> Mapping[str, Exporter]:
        return {".txt": lambda r, path: write_inequalities(load_inequalities(r.one()), path)}


def constraints_output(
    words: Sequence[str],
    rows: NDArray[np.int64],
    *,
    gap: Floats | None = None,
    agreement: Floats | None = None,
    methods: str,
) -> Output:
    # A label word may be a stimulus too, and a stimulus may be in no inequality.
    used, rows = np.unique(rows, return_inverse=True)
    names, numbers = np.unique(np.array(words, dtype=object)[used], return_inverse=True)
    nothing = np.full(len(rows := rows.reshape(-1, 4)), np.nan)
    metrics: dict[str, float] = {"inequalities": len(rows), "words": len(names)}
    if agreement is not None:
        metrics["agreement"] = float(agreement.mean())
    return Output(
        arrays={
            "word_number": (("inequality", "place"), numbers[rows].astype(np.int32)),
            "gap": (("inequality",), nothing if gap is None else gap),
            "agreement": (("inequality",), nothing if agreement is None else agreement),
        },
        coords={"word": names.tolist(), "place": list(PLACES)},
        metrics=metrics,
        methods=methods,
    )


def load_inequalities(result: Result) -> Inequalities:
    rows = result.read("word_number").astype(np.int64)
    return Inequalities(result.read("word").tolist(), rows)


class VectorsKind(Kind):
    """`vectors(region, beta, seed, word, dimension)`; `jnnse` has no beta.

    `constrained(word)` marks the words that brain data acted on directly.
    """

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        models = pd.DataFrame([{**result.labels, **result.metrics} for result in results])
        return {"models": models, **results.tables()}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.embeddings.figures import satisfaction_figure

        if (training := results.tables().get("training")) is not None:
            caption = "The share of constraints that hold as training proceeds, for each β."
            yield caption, satisfaction_figure(training)

    def exports(self) -> Mapping[str, Exporter]:
        return dict.fromkeys((".bin", ".txt", ".vec"), _write_word2vec)


def _write_word2vec(results: Results, path: Path) -> None:
    WordVectors.load(results).save(path)


def vectors_output(
    unit: Unit,
    vectors: WordVectors,
    constrained: NDArray[np.bool_],
    *,
    metrics: Mapping[str, Any],
    tables: Mapping[str, Mapping[str, Any]],
    methods: str,
) -> Output:
    shape = vectors.values.shape
    chunks = (WORD_CHUNK, shape[1])
    stored = unit.array("vectors", ("word", "dimension"), shape, np.float32, chunks=chunks)
    stored[:] = vectors.values
    counts = {} if vectors.counts is None else {"count": (("word",), vectors.counts)}
    return Output(
        arrays={"vectors": stored, "constrained": (("word",), constrained), **counts},
        coords={"word": vectors.words},
        metrics={"words": shape[0], "dimensions": shape[1], **metrics},
        tables=tables,
        methods=methods,
    )


def no_vectors(unit: Unit, dimensions: int) -> Output:
    """The model of an empty region has no words, so that it cannot pass for a trained one."""
    nothing = WordVectors([], np.empty((0, dimensions), np.float32))
    return vectors_output(unit, nothing, np.empty(0, np.bool_), metrics={}, tables={}, methods="")


CONSTRAINTS = ConstraintsKind()
VECTORS = VectorsKind()
