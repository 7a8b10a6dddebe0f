import hashlib
import os

import pytest

from voxlex.fingerprints import BLOCK, SMALL, Fingerprints
from voxlex_catalog.storage import open_storage


@pytest.fixture
def prints(tmp_path):
    return Fingerprints(open_storage(tmp_path / "workspace"))


@pytest.mark.parametrize("size", [0, SMALL - 1, SMALL, BLOCK, 2 * BLOCK + 1])
def test_a_digest_is_the_sha256_of_the_file(prints, tmp_path, size):
    (path := tmp_path / "file").write_bytes(data := os.urandom(size))
    with prints.hashing():
        prints.look(path)
        assert (path in prints.digests) == (size < SMALL)
    assert prints.digests == {path: hashlib.sha256(data).hexdigest()}


def test_a_refusal_does_not_wait_for_a_terabyte_to_be_hashed(prints, tmp_path):
    (path := tmp_path / "hollow").touch()
    os.truncate(path, 2**40)
    with pytest.raises(KeyError), prints.hashing():
        prints.look(path)
        raise KeyError
    assert not prints.busy and not prints.digests
    path.unlink()
