"""Dask owns the cores, and a sum must not depend on how many there are: BLAS gets one thread."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

_lock = threading.Lock()
_holders: list[None] = []
#: Each library, by its file, with the threads that it had before it was limited.
_found: dict[str, tuple[Any, int]] = {}


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last to leave restores what the first found."""
    if os.getenv("OPENBLAS_NUM_THREADS") != "1":
        # SciPy brings a BLAS of its own, which can be limited only once it is loaded.
        import scipy.linalg  # noqa: F401
    with _in_control():
        # Every thread sets it, since a BLAS built on OpenMP has a limit for each.
        for library in _libraries(len(sys.modules)):
            _found.setdefault(library.filepath, (library, library.num_threads))
            library.set_num_threads(1)
        _holders.append(None)
    try:
        yield
    finally:
        with _in_control():
            _holders.pop()
            while _found and not _holders:
                library, threads = _found.popitem()[1]
                library.set_num_threads(threads)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> list[Any]:
    """Looked for again after imports, since a package such as OpenCV brings another BLAS."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def _in_control() -> Iterator[None]:
    """threadpoolctl gives OpenBLAS to one thread, and silently ignores all others."""
    from threadpoolctl import OpenBLASController

    with _lock:
        OpenBLASController.clear_controlling_thread(force=True)
        yield
        OpenBLASController.clear_controlling_thread()
