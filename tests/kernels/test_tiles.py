import numba
import numpy as np
import pytest

from voxlex_jobs.kernels.tiles import TILE_BYTES, TILE_ROWS, aligned_zeros, multiply_tile


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tile_is_a_matrix_product_and_touches_nothing_else(dtype):
    rng, lanes = np.random.default_rng(0), TILE_BYTES // dtype().itemsize
    left, right = rng.normal(size=(9, 11)).astype(dtype), rng.normal(size=(9, 21)).astype(dtype)
    rows, out = np.array([8, 0, 3, 3]), aligned_zeros((10, 21), dtype)
    numba.njit(lambda a, b, rows, out: multiply_tile(a, 5, b, 3, rows, out, 2))(
        left, right, rows, out
    )
    expected = np.zeros_like(out)
    expected[2 : 2 + TILE_ROWS, 3 : 3 + lanes] = left[rows, 5:].T @ right[rows, 3 : 3 + lanes]
    np.testing.assert_allclose(out, expected, atol=1e-5)
    assert out.ctypes.data % TILE_BYTES == 0
