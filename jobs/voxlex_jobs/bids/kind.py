"""The bold kind."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from voxlex.kind import Exporter, Kind
from voxlex.results import Results, describe
from voxlex.store import blocks
from voxlex_jobs.inputs.grids import Grid

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class BoldKind(Kind):
    """`bold(subject, run, time, voxel)`, with `i`, `j` and `k` along `voxel`.

    `time` counts volumes from 0. Volume t lies at `start_time` + t·`tr` seconds, and the table
    gives both for each run.
    """

    def tables(self, results: Results) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        return {"runs": pd.DataFrame([{**result.labels, **result.metrics} for result in results])}

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.maps.slices import value_slices

        first = results[0]
        bold = first.array("bold")
        spans = blocks(bold.shape[1], bold.chunks[1])
        mean = np.concatenate([bold[:, span].mean(axis=0, dtype=np.float64) for span in spans])
        mean = mean * bold.attrs.get("scale_factor", 1) + bold.attrs.get("add_offset", 0)
        grid = Grid.from_attrs(first.attrs)
        yield (
            f"The mean image of {describe(first.labels)}, over the voxels that were kept.",
            value_slices(mean, first.read("voxel"), grid, label="mean signal"),
        )

    def exports(self) -> Mapping[str, Exporter]:
        from voxlex_jobs.maps.nifti import export_nifti

        return {".nii": export_nifti, ".nii.gz": export_nifti}


BOLD = BoldKind()
