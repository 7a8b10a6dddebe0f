"""Takes files that will not be read soon out of the system's page cache.

Their pages then hold the next unit's files, and do not push out inputs that are still to be read.
In a virtual machine, a page that is used again also costs a fraction of a fresh one.
"""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Fewer bytes than this do not repay a visit to the disk.
LEAST_BYTES = 4 << 20
#: How long a file is given to reach the disk.
WRITE_SECONDS = 0.1


def evict(paths: Sequence[str]) -> None:
    """Only a hint, for which nothing waits: a slow disk or the end of the process overrules it."""
    if hasattr(os, "posix_fadvise"):
        _requests().put(paths)


@cache
def _requests() -> queue.SimpleQueue[Sequence[str]]:
    requests: queue.SimpleQueue[Sequence[str]] = queue.SimpleQueue()
    threading.Thread(target=_serve, args=(requests,), name="voxlex-evict", daemon=True).start()
    return requests


def _serve(requests: queue.SimpleQueue[Sequence[str]]) -> None:
    """Only pages that are on disk can go, so the first advice merely starts the writing.

    Waiting for that with fsync would burden a cluster's file servers.
    """
    writing: deque[tuple[float, Sequence[str]]] = deque()
    while True:
        _advise(paths := requests.get())
        writing.append((time.monotonic(), paths))
        while writing and time.monotonic() - writing[0][0] >= WRITE_SECONDS:
            _advise(writing.popleft()[1])


def _advise(paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(OSError), Path(path).open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
