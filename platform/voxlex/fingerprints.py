"""Input files' SHA-256, remembered by size, times and inode so that none is read twice."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from voxlex.problems import UnreadableError
from voxlex_catalog.storage import Storage

CACHE = "voxlex-checksums.json"
#: Smaller files are hashed on sight; larger ones only once the study has passed its checks.
SMALL = 1 << 20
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


def sha256(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        digest = hashlib.sha256()
        while block := file.read(SMALL):
            digest.update(block)
    return digest.hexdigest()


class Fingerprints:
    """Each file is looked at once per plan, so that all units agree on what it held."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._remembered: dict[str, list[int | str]] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._remembered = dict(json.loads(storage.read(CACHE)))
        self._learnt = False
        self._folders: set[Path] = set()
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
            self._hash(path)
        return True

    def unhashed(self) -> list[Path]:
        return [
            path for path in self.states if path not in self.digests and path not in self.errors
        ]

    def hash_all(self, paths: Iterable[Path]) -> None:
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            list(pool.map(self._hash, paths))

    def save(self) -> None:
        if self._learnt:
            self._storage.replace(CACHE, json.dumps(self._remembered).encode())

    def _hash(self, path: Path) -> None:
        state = self.states[path]
        settled = time.time_ns() - state.changed > SETTLED_SECONDS * 10**9
        try:
            digest = sha256(path)
        except OSError as error:
            self.errors[path] = unreadable(path, error)
            return
        self.digests[path] = digest
        if settled:
            self._remembered[str(path)] = [*state, digest]
            self._learnt = True
