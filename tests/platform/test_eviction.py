import os
import queue

import pytest

from voxlex import eviction


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="The system takes no such advice.")
def test_a_file_is_advised_twice_and_one_that_is_gone_is_passed_over(tmp_path, monkeypatch):
    (file := tmp_path / "chunk").write_bytes(b"kept")
    advised, advise = queue.SimpleQueue(), os.posix_fadvise

    def record(descriptor, *advice):
        advise(descriptor, *advice)
        if os.path.samestat(os.fstat(descriptor), file.stat()):
            advised.put(advice)

    monkeypatch.setattr(os, "posix_fadvise", record)
    monkeypatch.setattr(eviction, "WRITE_SECONDS", 0)
    eviction.evict([str(tmp_path / "gone"), str(file)])
    assert [advised.get(timeout=60) for _ in "12"] == [(0, 0, os.POSIX_FADV_DONTNEED)] * 2
    assert file.read_bytes() == b"kept"
