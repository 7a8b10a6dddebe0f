"""A workspace's files, on a disk or in an S3 bucket. Paths are relative and use `/`."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from voxlex_catalog.errors import WorkspaceError


class Entry(NamedTuple):
    path: str
    size: int
    modified: float


def result_folder(key: str) -> str:
    return f"results/{key[:2]}/{key}"


def manifest_path(key: str) -> str:
    return f"{result_folder(key)}/manifest.json"


@dataclass(frozen=True)
class Storage(ABC):
    """Holds nothing but its address, so it can be sent to workers and no credential goes along."""

    url: str

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A file's bytes, or FileNotFoundError."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Write a file of a draft, which nobody reads yet."""

    @abstractmethod
    def replace(self, path: str, data: bytes) -> None:
        """Write a file so that readers see all of it or none."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The sorted names in a folder; none if it is absent."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Entry]:
        """Every file below a folder."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""

    @abstractmethod
    def move(self, folder: str, target: str) -> None: ...

    @abstractmethod
    def draft(self, key: str, attempt: str) -> str:
        """The folder in which one attempt at a result writes its store, `<attempt>.zarr`."""

    @abstractmethod
    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        """Make an attempt the result, in one atomic act. False if another was first."""

    @abstractmethod
    def discard(self, key: str, attempt: str) -> None:
        """Delete an attempt that was not published."""

    def published(self, keys: Collection[str]) -> set[str]:
        """Those of the keys that have a result."""
        return {key for key in keys if self.exists(manifest_path(key))}


class Disk(Storage):
    """A draft is written under `drafts/`, and published by renaming its folder."""

    def _at(self, path: str) -> Path:
        return Path(f"{self.url}/{path}")

    def read(self, path: str) -> bytes:
        return self._at(path).read_bytes()

    def write(self, path: str, data: bytes) -> None:
        file = self._at(path)
        try:
            file.write_bytes(data)
        except FileNotFoundError:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)

    def replace(self, path: str, data: bytes) -> None:
        aside = f"{path}.{secrets.token_hex(4)}.part"
        try:
            self.write(aside, data)
            self._at(aside).replace(self._at(path))
        except OSError:
            self.remove(aside)
            raise

    def exists(self, path: str) -> bool:
        return self._at(path).exists()

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self._at(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, folder: str) -> Iterator[Entry]:
        for parent, _, names in os.walk(self._at(folder)):
            for name in names:
                # A run in progress may publish a draft while it is being listed.
                with suppress(FileNotFoundError):
                    file = Path(parent, name)
                    state = file.stat()
                    path = file.relative_to(self.url).as_posix()
                    yield Entry(path, state.st_size, state.st_mtime)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            target = self._at(path)
            shutil.rmtree(target) if target.is_dir() else target.unlink()

    def move(self, folder: str, target: str) -> None:
        self._at(target).parent.mkdir(parents=True, exist_ok=True)
        self._at(folder).rename(self._at(target))

    def draft(self, key: str, attempt: str) -> str:
        return f"drafts/{key}-{attempt}"

    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        draft = self.draft(key, attempt)
        self.write(f"{draft}/manifest.json", manifest)
        try:
            self.move(draft, result_folder(key))
        except OSError:
            if not self.exists(result_folder(key)):
                raise
            if self.exists(manifest_path(key)):
                return False
            # What is left of a result whose manifest was lost is in the way.
            self.remove(result_folder(key))
            self.move(draft, result_folder(key))
        return True

    def discard(self, key: str, attempt: str) -> None:
        self.remove(self.draft(key, attempt))


class Bucket(Storage):
    """S3 cannot rename, so attempts lie side by side and a conditional write names the winner.

    Credentials and the endpoint come from the usual AWS variables and files.
    """

    @property
    def _fs(self) -> Any:
        import fsspec

        try:
            return fsspec.filesystem("s3", use_listings_cache=False)
        except ImportError:
            raise WorkspaceError("A workspace on S3 needs voxlex's `s3` extra.") from None

    def read(self, path: str) -> bytes:
        return bytes(self._fs.cat_file(f"{self.url}/{path}"))

    def write(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(f"{self.url}/{path}", data)

    replace = write

    def exists(self, path: str) -> bool:
        return bool(self._fs.exists(f"{self.url}/{path}"))

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(path.rsplit("/", 1)[1] for path in self._fs.ls(f"{self.url}/{folder}"))
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> Iterator[Entry]:
        root = self.url.removeprefix("s3://") + "/"
        for path, info in self._fs.find(f"{self.url}/{folder}", detail=True).items():
            yield Entry(path.removeprefix(root), info["size"], info["LastModified"].timestamp())

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm(f"{self.url}/{path}", recursive=True)

    def move(self, folder: str, target: str) -> None:
        # The manifest leaves first, so that a result is never visible with a part of its files.
        for entry in sorted(self.walk(folder), key=lambda e: not e.path.endswith("/manifest.json")):
            moved = target + entry.path.removeprefix(folder)
            self._fs.cp_file(f"{self.url}/{entry.path}", f"{self.url}/{moved}")
            self._fs.rm_file(f"{self.url}/{entry.path}")

    def draft(self, key: str, attempt: str) -> str:
        return result_folder(key)

    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        try:
            self._fs.pipe_file(f"{self.url}/{manifest_path(key)}", manifest, mode="create")
        except FileExistsError:
            return False
        return True

    def discard(self, key: str, attempt: str) -> None:
        with suppress(FileNotFoundError):
            if f'"{attempt}.zarr"'.encode() in self.read(manifest_path(key)):
                return
        self.remove(f"{result_folder(key)}/{attempt}.zarr")

    def published(self, keys: Collection[str]) -> set[str]:
        with ThreadPoolExecutor(32) as pool:
            found = pool.map(self.exists, map(manifest_path, keys))
            return {key for key, there in zip(keys, found, strict=True) if there}


def open_storage(location: str | os.PathLike[str]) -> Storage:
    text = os.fspath(location)
    if "://" not in text:
        return Disk(str(Path(text).expanduser().resolve()))
    if not text.startswith("s3://") or "@" in text or "?" in text:
        raise WorkspaceError(
            "A workspace is a folder or s3://BUCKET/PREFIX. Credentials go in the AWS variables "
            "or files, not in the address."
        )
    return Bucket(text.rstrip("/"))
