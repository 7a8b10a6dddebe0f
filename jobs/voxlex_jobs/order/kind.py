"""The order kind: Table 1 of Endres et al. (2012)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_REGIONS = 8


class OrderKind(Kind):
    """A row for each subject, region, `test` and number of attributes `k`.

    `mu` is how often the conditional holds in its `comparisons`, and `mu0` and `sigma0` are its
    mean and standard deviation under shuffling. `z` and `p_z` are the paper's one-sided test, and
    `p` is by permutation. `chosen` marks the k that the context chose without seeing the ratings.
    """

    headline = True
    brief: ClassVar = {
        "order_tests": ("subject", "region", "test", "k", "chosen", "mu", "mu0", "z", "p")
    }

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        table = results.tables()["order_tests"].dropna(subset="z")
        if table.empty:
            return
        regions, tests = table["region"].unique()[:MOST_REGIONS], table["test"].unique()
        figure = Figure(figsize=(3.3 * len(tests), 2.6), layout="constrained")
        for axes, test in zip(figure.subplots(1, len(tests), squeeze=False)[0], tests, strict=True):
            for index, region in enumerate(regions):
                rows = table[(table["test"] == test) & (table["region"] == region)]
                mean = rows.groupby("k")["z"].mean()
                axes.plot(mean, "o-", color=f"C{index}", markersize=4, label=region)
                if len(results) == 1:
                    ring = {"markersize": 10, "markerfacecolor": "none", "color": f"C{index}"}
                    axes.plot(
                        "k", "z", "o", data=rows[rows["chosen"].astype(bool)], label="_", **ring
                    )
            axes.axhline(0, color="0.6", linewidth=0.6)
            axes.axhline(1.645, color="0.6", linewidth=0.8, linestyle="--")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.set(title=test.capitalize(), xlabel="Attributes, K", ylabel="z against shuffles")
        if len(regions) > 1:
            axes.legend()
        whose = "Rings mark the chosen K" if len(results) == 1 else "Points are means over subjects"
        yield f"Ratings against the order of attribute sets. {whose}; dashes mark p = 0.05.", figure


ORDER = OrderKind()
