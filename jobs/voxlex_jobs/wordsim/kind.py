"""The wordsim kind."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class WordsimKind(Kind):
    """Two tables: `wordsim`, by region, β and ratings, and `headline`, by region and ratings."""

    headline = True
    brief: ClassVar = {
        "wordsim": ("region", "beta", "ratings", "n_pairs", "rho", "low", "high", "gain")
    }

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.wordsim.figures import curve_figure, headline_figure

        tables = results.tables()
        yield (
            "Spearman's rho between the vectors' cosines and each set of ratings, as β grows "
            "(Figure 1 of Ruan et al., 2016). Bars are 95% intervals over words.",
            curve_figure(tables["wordsim"]),
        )
        if tables["headline"]["gain"].notna().any():
            yield (
                "The gain in rho over plain skip-gram, with β chosen on other words, and its 95% "
                "interval.",
                headline_figure(tables["headline"]),
            )


WORDSIM = WordsimKind()
