"""Head motion, and the volumes to censor because of it."""

import numpy as np
from numpy.typing import NDArray

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
HEAD_RADIUS_MM = 50.0


def framewise_displacement(motion: NDArray[np.float64]) -> NDArray[np.float64]:
    """Power et al.'s (2012) displacement in millimetres: Σ|Δshift| + 50 · Σ|Δturn|.

    `motion` is (time, 6): shifts in millimetres, then turns in radians. The first value is NaN.
    """
    steps = np.abs(np.diff(motion, axis=0, prepend=np.nan))
    return np.asarray(steps @ np.repeat([1.0, HEAD_RADIUS_MM], 3))
