"""Processes to which the in-process cluster's threads hand their batches.

Brief units spend their time in Python, which runs one thread at a time, so a second thread only
slows them down. A thread waits while its helper works, and so Dask still owns the cores. Helpers
start only for a long study, open no port, and end when their line to this process closes.
"""

import gc
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from voxlex.interpreter import GC_THRESHOLD

T = TypeVar("T")


def spawn(serve: Callable[[Connection], None], **options: Any) -> tuple[Any, Connection]:
    """A process that calls `serve`, and a line to it. It does not import the user's script."""
    code = (
        f"from multiprocessing.connection import Connection; import os, {serve.__module__} as m; "
        f"m.{serve.__name__}(Connection(os.dup(0)))"
    )
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **options,
        )
    return process, Connection(ours.detach())


_idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()


class Helpers:
    """One run's helpers. Any thread of this process may use an idle one, through `delegate`."""

    def __init__(self) -> None:
        self._started: list[tuple[Any, Connection]] = []

    def grow(self, count: int) -> None:
        while len(self._started) < count:
            self._started.append(spawn(_serve))
            threading.Thread(target=_enlist, args=self._started[-1][1:], daemon=True).start()

    def close(self) -> None:
        for process, _ in self._started:
            process.kill()
            process.wait()


def _enlist(line: Connection) -> None:
    """No work waits for a helper to start."""
    with suppress(EOFError, OSError):
        line.recv()
        _idle.put(line)


def delegate(function: Callable[..., T], *args: Any) -> T:
    """Call a function in an idle helper, or else here. So too if the helper dies or raises."""
    with suppress(queue.Empty, EOFError, OSError):
        line = _idle.get_nowait()
        line.send((function, args))
        answer: T = line.recv()
        _idle.put(line)
        return answer
    return function(*args)


def _serve(line: Connection) -> None:
    from numcodecs import blosc

    import voxlex.batches  # noqa: F401

    # In a main thread Blosc would use threads, which put its blocks in the order that they finish.
    blosc.use_threads = False
    gc.set_threshold(GC_THRESHOLD)
    line.send("ready")
    while True:
        function, args = line.recv()
        line.send(function(*args))
