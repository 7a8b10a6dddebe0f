"""Input files' SHA-256, remembered by size, times and inode so that none is read twice."""

import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from voxlex.problems import UnreadableError
from voxlex_catalog.storage import Storage

CACHE = "voxlex-checksums.json"
#: Smaller files are hashed on sight; larger ones only for a run, beside its checks.
SMALL = 1 << 20
#: Large, because a thread must wait for the interpreter after each block.
BLOCK = 4 << 20
#: A file could change again within the tick of its file system's clock and look the same, so
#: one this fresh is not remembered.
SETTLED_SECONDS = 2


class FileState(NamedTuple):
    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, info: os.stat_result) -> "FileState":
        return cls(info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)

    def looks_like(self, other: "FileState") -> bool:
        """Inodes and fractions of a second may differ between mounts of one file system."""
        return self.size == other.size and self.modified // 10**9 == other.modified // 10**9


def unreadable(path: Path, error: OSError) -> UnreadableError:
    remedy = " If DataLad manages it, run `datalad get`." if path.is_symlink() else ""
    message = f"{path} cannot be read: {error.strerror or error}.{remedy}"
    return UnreadableError(message, topic="unreadable file")


def sha256(path: Path, stop: threading.Event | None = None) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(BLOCK, os.fstat(file.fileno()).st_size + 1)))
        while size := file.readinto(buffer):
            if stop and stop.is_set():
                raise CancelledError
            digest.update(buffer[:size])
    return digest.hexdigest()


class Hashed(NamedTuple):
    digest: str | OSError
    settled: bool


class Fingerprints:
    """Each file is looked at once per plan, so that all units agree on what it held."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._remembered: dict[str, list[int | str]] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._remembered = dict(json.loads(storage.read(CACHE)))
        self._learnt = False
        self._folders: set[Path] = set()
        self._pool: ThreadPoolExecutor | None = None
        self._stop = threading.Event()
        self._begun: dict[Path, Future[Hashed]] = {}
        self.states: dict[Path, FileState] = {}
        self.digests: dict[Path, str] = {}
        self.errors: dict[Path, UnreadableError] = {}

    def look(self, path: Path) -> bool:
        """Take note of a path. False for a folder."""
        if path in self.states or path in self.errors or path in self._folders:
            return path not in self._folders
        try:
            info = path.stat()
            if stat.S_ISDIR(info.st_mode):
                self._folders.add(path)
                return False
            if not stat.S_ISREG(info.st_mode):
                raise OSError("it is not a regular file")
        except OSError as error:
            self.errors[path] = unreadable(path, error)
            return True
        state = self.states[path] = FileState.of(info)
        *known, digest = self._remembered.get(str(path), [""])
        if known == list(state):
            self.digests[path] = str(digest)
        elif state.size < SMALL:
            self._keep(path, self._hash(path))
        elif self._pool:
            self._begun[path] = self._pool.submit(self._hash, path)
        return True

    @contextmanager
    def hashing(self) -> Iterator[None]:
        """Hash the large files that are looked at in this block, on other cores in the meantime.

        Their digests appear at its end. An error ends it at once, however large the files are.
        """
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as self._pool:
            try:
                yield
                for path, future in self._begun.items():
                    self._keep(path, future.result())
            finally:
                self._stop.set()
                self._pool.shutdown(wait=False, cancel_futures=True)
        self._pool, self._begun, self._stop = None, {}, threading.Event()

    @property
    def busy(self) -> bool:
        return not all(future.done() for future in self._begun.values())

    def save(self) -> None:
        if self._learnt:
            self._storage.replace(CACHE, json.dumps(self._remembered).encode())

    def _hash(self, path: Path) -> Hashed:
        settled = time.time_ns() - self.states[path].changed > SETTLED_SECONDS * 10**9
        try:
            return Hashed(sha256(path, self._stop), settled)
        except OSError as error:
            return Hashed(error, settled)

    def _keep(self, path: Path, hashed: Hashed) -> None:
        if isinstance(hashed.digest, OSError):
            self.errors[path] = unreadable(path, hashed.digest)
            return
        self.digests[path] = hashed.digest
        if hashed.settled:
            self._remembered[str(path)] = [*self.states[path], hashed.digest]
            self._learnt = True
