"""A schematic brain in MNI space: an ellipsoid, cut into parcels that carry AAL's names."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SPACE = "MNI152NLin2009cAsym"

# In millimetres. At 64 × 64 × 38 these give Endres et al.'s 3 mm voxels, 55,000 of them in brain.
FIELD_OF_VIEW = np.array([192.0, 192.0, 114.0])
CENTRE = np.array([0.0, -18.0, 12.0])
RADII = np.array([72.0, 90.0, 55.0])

#: Each parcel's rough centre in the right hemisphere, and what is planted in it.
PARCELS = {
    "Precentral": ((40, -8, 50), "none"),
    "Frontal_Sup": ((18, 36, 40), "none"),
    "Frontal_Inf_Tri": ((42, 34, 8), "none"),
    "Parietal_Sup": ((22, -56, 54), "none"),
    "Angular": ((48, -58, 36), "none"),
    "Temporal_Mid": ((58, -30, 2), "semantic"),
    "Temporal_Inf": ((50, -30, -22), "attributes"),
    "ParaHippocampal": ((22, -10, -24), "attributes"),
    # Endres's IT and the occipital lobe share this parcel, so it must favour neither.
    "Fusiform": ((26, -54, -26), "none"),
    "Calcarine": ((10, -78, 8), "visual"),
    "Occipital_Mid": ((38, -80, 12), "visual"),
    "Thalamus": ((10, -16, 10), "none"),
}


@dataclass(frozen=True)
class Anatomy:
    """A grid, and the atlas on it. Label 0 is outside the brain; label n is `names[n - 1]`."""

    affine: NDArray[np.float64]
    atlas: NDArray[np.uint8]
    names: list[str]
    planted: list[str]
    #: (voxel,): the mean signal. Grey matter at the surface and the ventricles are bright.
    baseline: NDArray[np.float32]

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.asarray(self.atlas > 0)

    def holds(self, structure: str) -> NDArray[np.bool_]:
        """Which of the brain's voxels, in C order, have `structure` planted in them."""
        return np.asarray(np.array(self.planted)[self.atlas[self.mask] - 1] == structure)


def anatomy(shape: tuple[int, int, int]) -> Anatomy:
    """The brain on a grid of this shape. The field of view is fixed; the voxels stretch."""
    size = FIELD_OF_VIEW / shape
    affine = np.diag([*size, 1.0])
    affine[:3, 3] = CENTRE - (FIELD_OF_VIEW - size) / 2
    position = np.moveaxis(np.indices(shape), 0, -1) * size + affine[:3, 3]
    radius = np.sqrt((((position - CENTRE) / RADII) ** 2).sum(axis=-1))
    inside = radius <= 1
    cortex, ventricles = (np.exp(-(((radius[inside] - at) / 0.2) ** 2)) for at in (0.85, 0))
    baseline = (750 + 350 * cortex + 550 * ventricles).astype(np.float32)

    names = [f"{name}_{side}" for name in PARCELS for side in "LR"]
    planted = [structure for _, structure in PARCELS.values() for _ in "LR"]
    centres = np.array([(x * side, y, z) for (x, y, z), _ in PARCELS.values() for side in (-1, 1)])
    atlas = np.zeros(shape, np.uint8)
    atlas[inside] = 1 + ((position[inside][:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)
    return Anatomy(affine, atlas, names, planted, baseline)
