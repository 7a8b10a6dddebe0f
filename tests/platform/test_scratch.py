import numpy as np

from voxlex.scratch import BUFFER_BYTES, scratch


def test_memory_is_lent_again_but_never_twice_at_once():
    with scratch((3, 5), "f4") as first, scratch((7,), "i2") as second:
        assert (first.shape, second.dtype) == ((3, 5), np.int16)
        assert not np.shares_memory(first, second)
    with scratch((2,), "f8") as third, scratch((BUFFER_BYTES + 1,), "u1") as large:
        assert np.shares_memory(first, third) and len(large) > BUFFER_BYTES
