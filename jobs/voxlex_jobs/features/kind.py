"""The features kind: how jobs store it and how it is shown."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlex.job import Output
from voxlex.kind import Kind
from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

#: Beyond this many values, features are a vocabulary to look words up in, not a table to show.
MAX_TABLE_CELLS = 20_000_000


class FeaturesKind(Kind):
    """`features(stimulus, feature)`, NaN where a value is missing."""

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        frames = []
        for result in results:
            if result.sizes["stimulus"] * result.sizes["feature"] > MAX_TABLE_CELLS:
                sizes = pd.DataFrame([{**r.labels, **r.metrics} for r in results])
                advice = "too many for a table: use Workspace.open, or export a .nc file"
                return {"features": sizes.assign(values=advice)}
            rows = pd.DataFrame({**result.labels, "stimulus": result.read("stimulus")})
            values = pd.DataFrame(result.read("features"), columns=result.read("feature"))
            frames.append(pd.concat([rows, values], axis=1))
        return {"features": pd.concat(frames, ignore_index=True)}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from matplotlib.figure import Figure

        result = results[0]
        shown = {"stimulus": slice(200), "feature": slice(300)}
        values = result.read("features", **shown)
        figure = Figure(figsize=(7, 6.5), layout="constrained")
        axes = figure.add_subplot()
        low, high = np.percentile(np.nan_to_num(values), [1, 99])
        limits = (low, high) if low < high else (None, None)
        image = axes.imshow(values, aspect="auto", interpolation="nearest")
        image.set_clim(*limits)
        figure.colorbar(image, label="Value", shrink=0.6)
        for dim, axis in (("stimulus", axes.yaxis), ("feature", axes.xaxis)):
            names = result.read(dim, **{dim: shown[dim]})
            ticks = range(0, len(names), -(-len(names) // 64))
            axis.set_ticks(ticks, [names[tick][:24] for tick in ticks], fontsize=6)
            axis.set_label_text(dim.capitalize())
        axes.tick_params(axis="x", rotation=90)
        sizes = f"{result.sizes['stimulus']:,} stimuli × {result.sizes['feature']:,} features"
        part = "" if values.shape == result.array("features").shape else "; the first are shown"
        yield f"{sizes}{part}.", figure


FEATURES = FeaturesKind()


def features_output(
    values: Any,
    *,
    stimuli: Sequence[str],
    names: Sequence[str],
    metrics: Mapping[str, Any] | None = None,
    methods: str = "",
) -> Output:
    """`values` are (stimulus, feature): in memory, or already stored through `Unit.array`."""
    stored = not isinstance(values, np.ndarray)
    return Output(
        arrays={"features": values if stored else (("stimulus", "feature"), values)},
        coords={"stimulus": list(stimuli), "feature": list(names)},
        metrics={"stimuli": len(stimuli), "features": len(names), **(metrics or {})},
        methods=methods,
    )


def feature_facts(*, stimuli: Sequence[str] | None, features: int) -> dict[str, Any]:
    """What `check` returns. `stimuli` is None for a vocabulary too large to read in a check."""
    return {"stimuli": None if stimuli is None else list(stimuli), "features": features}
