"""Dense SIFT: Lowe's (2004) descriptor at every point of a grid, upright and at one scale.

Neighbouring descriptors share their cells, so each cell's histogram is pooled just once, by two
matrix products. Lowe's Gaussian window weighs whole cells and not single pixels.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

CELLS, DIRECTIONS = 4, 8
LENGTH = CELLS * CELLS * DIRECTIONS

# Lowe's blur of 1.6 pixels, of which a photograph is taken to have 0.5 already.
_BLUR = np.sqrt(1.6**2 - 0.5**2)
_CLIP = 0.2
# In grey levels per pixel. Normalising a patch flatter than this would only magnify rounding.
_FLAT = 0.01
_OFFSETS = np.arange(CELLS) - (CELLS - 1) / 2

Floats = NDArray[np.float32]


def grid_points(length: int, step: int) -> NDArray[np.intp]:
    """The pixels along one side on which descriptors are centred, with equal margins."""
    return np.arange((length - 1) % step // 2, length, step)


def dense_sift(image: NDArray[np.number], *, cell: int = 4, step: int = 4) -> Floats:
    """A grey image (0 to 255) → (rows, columns, 128), centred on `grid_points` of each side.

    A descriptor holds 4 × 4 cells of `cell` pixels, by row and column, and in each 8 directions of
    the gradient, anticlockwise from the right. It has unit length, or is zero on a flat patch.
    """
    (pool_y, at_y), (pool_x, at_x) = (_pooling(length, cell, step) for length in image.shape)
    pooled = pool_y @ _directions(image) @ pool_x.T
    cells = np.ascontiguousarray(pooled.transpose(1, 2, 0))
    places = at_y[:, None, :, None] * cells.shape[1] + at_x[None, :, None, :]
    descriptors = cells.reshape(-1, DIRECTIONS).take(places, axis=0).reshape(-1, LENGTH)
    window = np.exp(-(_OFFSETS**2) / (2 * (CELLS / 2) ** 2))
    descriptors *= np.repeat(np.outer(window, window), DIRECTIONS).astype(np.float32)

    length = np.sqrt(np.vecdot(descriptors, descriptors))
    np.minimum(descriptors, _CLIP * length[:, None], out=descriptors)
    clipped = np.sqrt(np.vecdot(descriptors, descriptors))
    descriptors *= 1 / np.where(length > _FLAT, clipped, np.inf)[:, None]
    return np.reshape(descriptors, (len(at_y), len(at_x), LENGTH))


def _directions(image: NDArray[np.number]) -> Floats:
    """(8, height, width): each pixel's gradient, shared between its two nearest directions."""
    from scipy.ndimage import gaussian_filter

    smooth = gaussian_filter(image, _BLUR, mode="mirror", output=np.float32)
    right, up = np.zeros((2, *image.shape), dtype=np.float32)
    right[1:-1, 1:-1] = smooth[1:-1, 2:] - smooth[1:-1, :-2]
    up[1:-1, 1:-1] = smooth[:-2, 1:-1] - smooth[2:, 1:-1]
    strength = np.sqrt(right * right + up * up).ravel() / 2
    turn = np.arctan2(up, right).ravel() * np.float32(DIRECTIONS / (2 * np.pi))
    below = np.floor(turn)
    share = (turn - below) * strength
    planes = np.zeros(DIRECTIONS * image.size, dtype=np.float32)
    lower, pixel = below.astype(np.intp), np.arange(image.size)
    planes[(lower & DIRECTIONS - 1) * image.size + pixel] = strength - share
    planes[(lower + 1 & DIRECTIONS - 1) * image.size + pixel] = share
    return planes.reshape(DIRECTIONS, *image.shape)


@lru_cache(maxsize=64)
def _pooling(length: int, cell: int, step: int) -> tuple[Floats, NDArray[np.intp]]:
    """Along one side: each distinct cell's triangular weights, and each descriptor's four cells."""
    wanted = grid_points(length, step)[:, None] + _OFFSETS * cell
    centres, which = np.unique(wanted, return_inverse=True)
    weights = (1 - np.abs(centres[:, None] - np.arange(length)) / cell).clip(0) / cell
    return weights.astype(np.float32), which.reshape(wanted.shape)
