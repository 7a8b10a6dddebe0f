"""A workspace's files, on a disk or in an S3 bucket. Paths are relative and use `/`."""

import errno
import os
import re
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


def result_folder(key: str) -> str:
    return f"results/{key[:2]}/{key}"


def manifest_path(key: str) -> str:
    return f"{result_folder(key)}/manifest.json"


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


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
    def move(self, source: str, target: str) -> None:
        """Move a file or a folder."""

    @abstractmethod
    def draft(self, key: str, attempt: str) -> str:
        """The folder in which one attempt at a result writes its store, `<attempt>.zarr`."""

    @abstractmethod
    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        """Make an attempt the result, in one atomic act. False if another was first."""

    @abstractmethod
    def discard(self, key: str, attempt: str) -> None:
        """Delete an attempt that was not published."""

    @abstractmethod
    def abandon(self, key: str, attempt: str) -> None:
        """Give up an attempt whose tasks may still be running."""

    def published(self, keys: Collection[str]) -> set[str]:
        """Those of the keys that have a result."""
        return {key for key in keys if self.exists(manifest_path(key))}


class Disk(Storage):
    """A draft is written under `drafts/`, and published by renaming its folder."""

    def _at(self, path: str) -> Path:
        return Path(f"{self.url}/{path}")

    def read(self, path: str) -> bytes:
        file = self._at(path)
        try:
            return file.read_bytes()
        except FileNotFoundError:
            # An NFS client remembers that a name was absent, until its folder is opened again.
            for folder in reversed(file.parents[: path.count("/") + 1]):
                with suppress(OSError):
                    os.close(os.open(folder, os.O_RDONLY))
            return file.read_bytes()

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
        return os.access(f"{self.url}/{path}", os.F_OK)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self._at(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, folder: str) -> Iterator[Entry]:
        # A run in progress may publish a draft while it is being listed.
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in list(os.scandir(f"{self.url}/{folder}")):
                if entry.is_dir(follow_symlinks=False):
                    yield from self.walk(f"{folder}/{entry.name}")
                else:
                    yield Entry(f"{folder}/{entry.name}", entry.stat(follow_symlinks=False).st_size)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            target = self._at(path)
            is_folder = target.is_dir() and not target.is_symlink()
            shutil.rmtree(target) if is_folder else target.unlink()

    def move(self, source: str, target: str) -> None:
        self._at(target).parent.mkdir(parents=True, exist_ok=True)
        self._at(source).rename(self._at(target))

    def draft(self, key: str, attempt: str) -> str:
        return f"drafts/{key}-{attempt}"

    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        draft = self.draft(key, attempt)
        # Not `write`, which would make the folder again if the draft has just been discarded.
        self._at(f"{draft}/manifest.json").write_bytes(manifest)
        try:
            self.move(draft, result_folder(key))
        except OSError:
            if not self.exists(result_folder(key)):
                raise
            with suppress(FileNotFoundError):
                self.read(manifest_path(key))
                return False
            # What is left of a result whose manifest was lost is in the way.
            self.remove(result_folder(key))
            self.move(draft, result_folder(key))
        return True

    def discard(self, key: str, attempt: str) -> None:
        # The draft goes in one act, so that it cannot be published while it is being deleted.
        aside = self.draft(key, secrets.token_hex(4))
        with suppress(FileNotFoundError):
            self._at(self.draft(key, attempt)).rename(self._at(aside))
            self.remove(aside)

    abandon = discard


class Bucket(Storage):
    """S3 cannot rename, so attempts lie side by side and a conditional write names the winner.

    Credentials and the endpoint come from the usual AWS variables and files.
    """

    def _call(self, method: str, path: str, *args: Any, **options: Any) -> Any:
        try:
            from botocore.exceptions import BotoCoreError
            from s3fs import S3FileSystem
        except ImportError:
            raise WorkspaceError("A workspace on S3 needs voxlex's `s3` extra.") from None
        s3 = S3FileSystem(use_listings_cache=False)
        try:
            return getattr(s3, method)(f"{self.url}/{path}", *args, **options)
        except (BotoCoreError, PermissionError) as error:
            # An endpoint's address may hold a password.
            cause = re.sub("//[^/]*@", "//", str(error)).rstrip(".")
            raise WorkspaceError(
                f"{self.url} cannot be used: {cause}. Check the AWS credentials and "
                "AWS_ENDPOINT_URL."
            ) from None

    def read(self, path: str) -> bytes:
        return bytes(self._call("cat_file", path))

    def write(self, path: str, data: bytes) -> None:
        try:
            self._call("pipe_file", path, data)
        except FileNotFoundError:
            raise WorkspaceError(f"The bucket of {self.url} does not exist. Create it.") from None

    replace = write

    def exists(self, path: str) -> bool:
        return bool(self._call("exists", path))

    def names(self, folder: str) -> list[str]:
        try:
            paths = self._call("ls", folder)
        except FileNotFoundError:
            return []
        # A file is listed as itself, and so is the marker that a console makes for a folder.
        inside = f"{self.url.removeprefix('s3://')}/{folder}/"
        return sorted(p.removeprefix(inside) for p in paths if p.startswith(inside) and p != inside)

    def walk(self, folder: str) -> Iterator[Entry]:
        root = self.url.removeprefix("s3://") + "/"
        for path, info in self._call("find", folder, detail=True).items():
            if path != root + folder:
                yield Entry(path.removeprefix(root), info["size"])

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm", path, recursive=True)

    def move(self, source: str, target: str) -> None:
        paths = [entry.path for entry in self.walk(source)] or [source]
        # The manifest leaves first, so that a result is never visible with a part of its files.
        for path in sorted(paths, key=lambda path: not path.endswith("/manifest.json")):
            self._call("cp_file", path, f"{self.url}/{target}{path.removeprefix(source)}")
            self._call("rm_file", path)

    def draft(self, key: str, attempt: str) -> str:
        return result_folder(key)

    def publish(self, key: str, attempt: str, manifest: bytes) -> bool:
        try:
            self._call("pipe_file", manifest_path(key), manifest, mode="create")
        except OSError:
            # Services word a lost race in several ways, and s3fs knows only one of them.
            if not self.exists(manifest_path(key)):
                raise
            return False
        return True

    def discard(self, key: str, attempt: str) -> None:
        with suppress(FileNotFoundError):
            if f'"{attempt}.zarr"'.encode() in self.read(manifest_path(key)):
                return
        self.remove(f"{result_folder(key)}/{attempt}.zarr")

    def abandon(self, key: str, attempt: str) -> None:
        """It could be published while its files are being deleted, so it is left for `gc`."""

    def published(self, keys: Collection[str]) -> set[str]:
        with ThreadPoolExecutor(32) as pool:
            found = pool.map(self.exists, map(manifest_path, keys))
            return {key for key, there in zip(keys, found, strict=True) if there}


def open_storage(location: str | os.PathLike[str]) -> Storage:
    text = os.fspath(location)
    if "://" not in text:
        return Disk(str(Path(text).expanduser().resolve()))
    if not text.startswith("s3://") or re.search(r"[@?*\[]", text):
        raise WorkspaceError(
            "A workspace is a folder or s3://BUCKET/PREFIX. Credentials go in the AWS variables "
            "or files, not in the address."
        )
    return Bucket(text.rstrip("/"))
