"""The encoding kind: leave-two-out accuracies, and maps of held-out correlation."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from voxlex.kind import Exporter, Kind
from voxlex.results import Results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class EncodingKind(Kind):
    """`r(subject, model, voxel)`, and a table of accuracies by subject, region and model.

    `null(subject, region, model, permutation)` is the accuracy under each order of the stimuli.
    Permutation 0 is the true order.
    """

    headline = True
    brief: ClassVar = {"encoding": ("subject", "region", "model", "accuracy", "p", "mean_r")}

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        """`encoding` has a row for each subject, and `summary` their mean."""
        import pandas as pd

        from voxlex_jobs.stats.permutations import p_value

        tables = results.tables()
        nulls: dict[tuple[str, str], list[np.ndarray]] = {}
        for result in results:
            for region, by_model in zip(result.read("region"), result.read("null"), strict=True):
                for model, null in zip(result.read("model"), by_model, strict=True):
                    if not np.isnan(null[0]):
                        nulls.setdefault((region, model), []).append(null)
        # Subjects share the features, so only orders that they share make a null for their mean.
        alike = len({tuple(result.read("stimulus")) for result in results}) == 1
        rows = [
            {
                "region": region,
                "model": model,
                "n_subjects": len(some),
                "accuracy": np.mean([null[0] for null in some]),
                "p": float(p_value(np.mean(some, axis=0)))
                if alike and len(some[0]) > 1
                else np.nan,
            }
            for (region, model), some in nulls.items()
        ]
        return {**tables, "summary": pd.DataFrame(rows)}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.encoding.figures import encoding_figures

        return encoding_figures(results)

    def exports(self) -> Mapping[str, Exporter]:
        from voxlex_jobs.maps.nifti import export_nifti

        return dict.fromkeys((".nii", ".nii.gz"), export_nifti)


ENCODING = EncodingKind()
