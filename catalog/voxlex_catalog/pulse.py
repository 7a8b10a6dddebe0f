"""Signs of life in a workspace, by which runs and upkeep keep out of each other's way.

There are no locks, since none works on every file system and on S3. A run writes its plan and
then looks for upkeep; upkeep announces itself and then reads the plans. One sees the other.
"""

import json
import math
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from voxlex_catalog.storage import Storage, is_full

HEARTBEAT_SECONDS = 5
#: After this long without a heartbeat, a process is taken to be gone.
LOST_SECONDS = 120


class Pulse(TypedDict):
    time: float
    #: Where `pid` means something. Empty if the work would survive the process.
    host: str
    pid: int
    note: str


def beat(storage: Storage, path: str, note: str = "", *, survives: bool = False) -> None:
    pulse = Pulse(time=time.time(), host="" if survives else _host(), pid=os.getpid(), note=note)
    storage.replace(path, json.dumps(pulse).encode())


def listen(storage: Storage, path: str) -> tuple[float, str]:
    """Seconds since the last heartbeat, and its note. Infinite if the process is surely gone."""
    try:
        pulse: Pulse = json.loads(storage.read(path))
        if pulse["host"] != _host() or _is_alive(pulse["pid"]):
            return time.time() - pulse["time"], pulse["note"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        pass
    return math.inf, ""


def _host() -> str:
    # Containers may share a host's name without sharing its process ids.
    ids = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {ids.readlink() if ids.is_symlink() else ''}"


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        # A login node may hide other users' processes, though not from a signal.
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
    except psutil.AccessDenied:
        pass
    return True


def upkeeps(storage: Storage) -> list[str]:
    """The latest upkeep, and any in progress. If this list is unchanged, none has begun since."""
    return [f"upkeep/{n}" for n in storage.names("upkeep") if re.fullmatch("[0-9a-f]{16}", n)]


def await_upkeep(storage: Storage) -> list[str]:
    """Wait until nobody is removing results, and give `upkeeps` as of then."""
    while True:
        paths = upkeeps(storage)
        if all(listen(storage, path)[0] > LOST_SECONDS for path in paths):
            return paths
        time.sleep(0.2)


@contextmanager
def upkeep(storage: Storage) -> Iterator[None]:
    """Hold back runs that are starting, while results are removed."""
    earlier, path = await_upkeep(storage), f"upkeep/{secrets.token_hex(8)}"
    over = threading.Event()

    def keep_beating() -> None:
        while not over.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                beat(storage, path)

    try:
        beat(storage, path)
    except OSError as error:
        # On a full disk no run can start, and that is just when `gc` is wanted.
        if not is_full(error):
            raise
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        with suppress(OSError):
            storage.replace(path, b"")
            for other in earlier:
                storage.remove(other)
