"""Dask owns the cores."""

import subprocess
import sys

import pytest
import scipy.linalg  # noqa: F401
import toys
from threadpoolctl import ThreadpoolController


def test_tasks_have_one_blas_thread_and_the_user_gets_theirs_back(run, toy, monkeypatch):
    blas, seen, parse = ThreadpoolController().select(user_api="blas"), set(), toys.parse

    def threads():
        return {library["num_threads"] for library in blas.info()}

    monkeypatch.setattr(toys, "parse", lambda file: seen.update(threads()) or parse(file))
    with blas.limit(limits=2):
        assert threads() == {2}
        run(toy)
        assert (seen, threads()) == ({1}, {2})


LATE = """
from threadpoolctl import ThreadpoolController
from voxlex.blas import one_blas_thread

with one_blas_thread():
    before = len(ThreadpoolController().select(user_api="blas"))
import cv2

blas = ThreadpoolController().select(user_api="blas")
assert len(blas) > before, "OpenCV no longer brings a BLAS"
with blas.limit(limits=2):
    with one_blas_thread():
        assert {library["num_threads"] for library in blas.info()} == {1}
    assert {library["num_threads"] for library in blas.info()} == {2}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere OpenCV uses the system's BLAS")
def test_a_blas_that_is_loaded_after_the_first_task_is_limited_too():
    subprocess.run([sys.executable, "-c", LATE], check=True)
