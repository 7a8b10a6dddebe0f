"""The ratings kind."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class RatingsKind(Kind):
    """`rating(row)` of the stimuli `first(row)` and, for pairs, `second(row)`.

    A pair may have several rows. `by_rater(row, rater)` is there if raters were, and the
    attribute `scale` is "similarity" or "distance".
    """

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        names = ("first", "second", "rating")
        rows = [
            {**r.labels, **{name: r.read(name) for name in names if name in r}} for r in results
        ]
        ratings = pd.concat(map(pd.DataFrame, rows), ignore_index=True)
        return {"ratings": ratings, **results.tables()}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from matplotlib.figure import Figure

        result, tables = results[0], results.each()[0].tables()
        figure = Figure(figsize=(3 * (1 + len(tables)), 2.6), layout="constrained")
        panels = iter(figure.subplots(1, 1 + len(tables), squeeze=False)[0])
        paired = "second" in result
        axes = next(panels)
        axes.hist(result.read("rating"), bins=25)
        name = result.attrs["scale"].capitalize() if paired else "Rating"
        axes.set(xlabel=name, ylabel="Pairs" if paired else "Stimuli")
        caption = f"The distribution of {result.sizes['row']:,} ratings"
        if "raters" in tables:
            axes = next(panels)
            axes.plot(tables["raters"]["rho_others"].sort_values().to_numpy(), "o", markersize=4)
            axes.set(xlabel="Raters, in order", ylabel="ρ with the others' mean", xticks=[])
            axes.set_ylim(min(0, axes.get_ylim()[0]), 1)
            caption += "; each rater's agreement with the others"
        if "anchors" in tables:
            axes = next(panels)
            axes.plot(tables["anchors"]["anchor"], tables["anchors"]["rating"], "o", markersize=4)
            axes.set(xlabel="Published rating", ylabel=name)
            caption += f"; the anchor pairs (ρ = {result.metrics['anchor_rho']:.2f})"
        yield f"{caption}.", figure


RATINGS = RatingsKind()
