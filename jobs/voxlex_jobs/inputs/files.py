"""Opening a user's file, gzipped or not, so that every way of failing has a clear message."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip, isal_zlib

from voxlex.problems import InputError, UnreadableError

#: The most text that is read into memory from one file, after decompression.
MAX_TEXT_BYTES = 2**30
#: A gzip may always expand this far. Beyond, it may expand by at most `MAX_EXPANSION` times.
SMALL_BYTES = 2**26
MAX_EXPANSION = 200

_PICKLES = (".pkl", ".pickle", ".kv", ".model", ".joblib", ".pt", ".pth")
_STAND_INS = (b"version https://git-lfs", b"/annex/objects/")


def format_of(path: Path) -> str:
    """A file's extension in lower case, without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def require_content(path: Path) -> None:
    """Refuse what is absent or empty, and DataLad's and Git LFS's stand-ins for a file."""
    fetch = "Fetch it with `datalad get`, `git annex get` or `git lfs pull`."
    try:
        if not path.is_file():
            if path.is_symlink() and not path.exists():
                raise UnreadableError(
                    f"{path} is a link with no content. {fetch}", topic="absent file"
                )
            cause = "is not a regular file" if path.exists() else "does not exist"
            raise UnreadableError(f"{path} {cause}. Check the path.", topic="absent file")
        with path.open("rb") as file:
            start = file.read(32)
    except OSError as error:
        raise UnreadableError(
            f"{path} cannot be opened: {error.strerror}. Check the path and its permissions.",
            topic="unreadable file",
        ) from None
    if not start:
        raise UnreadableError(f"{path} is empty. Copy or export it again.", topic="damaged file")
    if start.startswith(_STAND_INS):
        raise UnreadableError(f"{path} is a pointer with no content. {fetch}", topic="absent file")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """A file's bytes as a stream, decompressed if its name ends in `.gz`.

    Damage met while the stream is read becomes an `UnreadableError`.
    """
    require_content(path)
    try:
        zipped = path.suffix.lower() == ".gz"
        with igzip.IGzipFile(path, "rb") if zipped else path.open("rb") as stream:  # type: ignore[no-untyped-call]
            yield cast("BinaryIO", stream)
    except (OSError, EOFError, isal_zlib.IsalError) as error:  # type: ignore[misc]
        raise damaged(path, error) from None


def require_gzip_size(path: Path, size: int) -> None:
    """Refuse a gzip of fewer than `size` bytes. It is read only if its trailer differs."""
    if path.suffix.lower() != ".gz":
        return
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        # Zero is the empty member with which bgzip ends a whole file.
        if int.from_bytes(file.read(), "little") in (size % 2**32, 0):
            return
    with open_bytes(path) as stream:
        held = 0
        while held < size and (block := stream.read(2**22)):
            held += len(block)
    if held < size:
        raise damaged(path, f"it holds {held:,} of {size:,} bytes")


def damaged(path: Path, cause: object) -> UnreadableError:
    """The error for a file that ends early or is not what its name says."""
    return UnreadableError(
        f"{path} is truncated or damaged ({str(cause).rstrip('.')}). Copy or download it again.",
        topic="damaged file",
    )


def refuse_pickle(path: Path, start: bytes = b"") -> None:
    """Refuse a Python pickle, by its name or by its first bytes."""
    if format_of(path) in _PICKLES or (start[:1] == b"\x80" and start[1:2] in b"\2\3\4\5"):
        raise InputError(
            f"{path} is a Python pickle, which voxlex never loads, because loading one runs code. "
            "Save it as a table, or word vectors with gensim's `save_word2vec_format`.",
            topic="pickle",
        )


def expansion_limit(path: Path, most: int, *, so_far: BinaryIO | None = None) -> int:
    """How many bytes a compressed file may give before it is taken to expand without end.

    Given the open stream as `so_far`, only the part that has been read counts, so that a slow
    parser refuses a long file as soon as a short one.
    """
    size = path.stat().st_size if so_far is None else os.lseek(so_far.fileno(), 0, os.SEEK_CUR)
    return min(most, max(SMALL_BYTES, MAX_EXPANSION * size))


def read_text(path: Path) -> str:
    """A UTF-8 file's text, without a byte-order mark and with `\\n` at the end of lines."""
    with open_bytes(path) as stream:
        # A small file must not pay for a large buffer.
        data = stream.read(2**16)
        if len(data) == 2**16:
            data += stream.read(SMALL_BYTES)
        if len(data) > SMALL_BYTES:
            # Measured before it is kept, so that a refusal costs no memory.
            size, limit = len(data), expansion_limit(path, MAX_TEXT_BYTES)
            while size <= limit and (block := stream.read(2**22)):
                size += len(block)
            if size > limit:
                raise InputError(
                    f"{path} holds more than {limit / 2**20:,.0f} MiB of text. The limit is "
                    f"{MAX_TEXT_BYTES // 2**30} GiB, and {MAX_EXPANSION} times a gzip's own size. "
                    "Check that it is the right file; split it or decompress it if so.",
                    topic="limit",
                )
            stream.seek(0)
            data = stream.read()
    refuse_pickle(path, data[:2])
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(path, data, error.start) from None
    if "\0" in text:
        raise _not_text(path, data, data.index(b"\0"))
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _not_text(path: Path, data: bytes, offset: int) -> InputError:
    line = data.count(b"\n", 0, offset) + 1
    return InputError(
        f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8: in Excel as "
        '"CSV UTF-8" or .xlsx, and not as "Unicode Text". A gzipped file\'s name must end in .gz.',
        topic="not UTF-8",
    )
