"""The maps kind."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from voxlex.kind import Exporter, Kind
from voxlex.results import Results
from voxlex_jobs.maps.nifti import export_nifti

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MapsKind(Kind):
    """From `searchlight`, `rho(subject, model, voxel)`.

    From `group`, `effect`, `t`, `p`, `p_fwe`, `p_fdr` and perhaps `tfce`, each `(model, voxel)` or
    `(contrast, voxel)`, with the null distribution in `maximum(model, permutation)`.
    """

    headline = True
    brief: ClassVar = {
        "searchlight": ("model", "mean_rho", "peak_rho", "x", "y", "z"),
        "peaks": ("map", "cluster", "n_voxels", "region", "x", "y", "z", "t", "p_fwe", "p_fdr"),
    }
    quality = ("spheres",)

    def figures(self, results: Results) -> Iterator[tuple[str, "Figure"]]:
        from voxlex_jobs.maps.figures import group_figures, searchlight_figures

        return (searchlight_figures if "rho" in results[0] else group_figures)(results)

    def exports(self) -> Mapping[str, Exporter]:
        return {".nii.gz": export_nifti, ".nii": export_nifti}


MAPS = MapsKind()
