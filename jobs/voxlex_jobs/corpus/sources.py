"""A corpus file as a stream of blocks of text: plain or compressed, or a MediaWiki dump."""

import bz2
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from voxlex.problems import InputError, note
from voxlex_jobs.inputs import files

#: A block holds about this much text, and this much must hold a space or a line break.
BLOCK_BYTES = 1 << 20
#: The most XML that one page of a dump may take. Wikipedia's own limit is 2 MiB.
MAX_PAGE_BYTES = 1 << 26

_MEDIAWIKI = re.compile(rb"(\xef\xbb\xbf)?(<\?xml[^>]*>)?\s*<mediawiki")


class _Limited:
    """A stream that refuses to expand without end."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self.stream, self.path = stream, path
        self.left = files.expansion_limit(path, 2**62)

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.left -= len(data)
        if self.left < 0:
            raise InputError(
                f"{self.path} expands to more than {files.MAX_EXPANSION} times its size, which "
                "real text does not. Check that it is the right file, and decompress it if so.",
                topic="limit",
            )
        return data


class _Pages(_Limited):
    """The XML parser holds a whole page, so this also limits the bytes between two pages."""

    since_page = 0

    def read(self, size: int) -> bytes:
        self.since_page += size
        if self.since_page > MAX_PAGE_BYTES:
            raise InputError(
                f"{self.path} has a page of more than {MAX_PAGE_BYTES >> 20} MiB. Use a "
                "pages-articles dump, which has no page histories.",
                topic="limit",
            )
        return super().read(size)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Decompressed bytes, by the file's extension."""
    suffix = path.suffix.lower()
    with files.open_bytes(path) as stream, ExitStack() as stack:
        try:
            if suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                yield stack.enter_context(archive.open(_only_member(archive, path)))
            elif suffix in (".xz", ".bz2"):
                yield stack.enter_context((lzma if suffix == ".xz" else bz2).open(stream))
            else:
                yield stream
        except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise files.damaged(path, error) from None


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not (member.filename.endswith("/") or member.filename.startswith("__MACOSX/"))
    ]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise InputError(
            f"{path} must hold one file, with no password. Unzip it and name the text files.",
            topic="corpus format",
        )
    return members[0]


def check_start(path: Path) -> bool:
    """Refuse a file that does not start as text. Returns whether it is a MediaWiki dump."""
    with _open(path) as stream:
        start = stream.read(4096)
    files.refuse_pickle(path, start)
    if b"\0" in start:
        raise _not_text(path, 1 + start.count(b"\n", 0, start.index(b"\0")))
    return _MEDIAWIKI.match(start) is not None


def read_blocks(path: Path) -> Generator[bytes, None, None]:
    """A file's text as valid UTF-8, cut between words, and ending with a line break."""
    read = _articles if check_start(path) else _plain
    with _open(path) as stream:
        yield from read(stream, path)


def _plain(stream: IO[bytes], path: Path) -> Iterator[bytes]:
    limited, line = _Limited(stream, path), 1
    rest = limited.read(3).removeprefix(b"\xef\xbb\xbf")
    while True:
        more = limited.read(BLOCK_BYTES)
        block = rest + (more or b"\n")
        cut = 1 + max(block.rfind(space) for space in (b" ", b"\n", b"\r", b"\t"))
        block, rest = block[:cut], block[cut:]
        if len(rest) > BLOCK_BYTES:
            line += block.count(b"\n")
            raise InputError(
                f"{path}, line {line}: {BLOCK_BYTES >> 20} MiB of text has no space. "
                "Put spaces between the words.",
                topic="limit",
            )
        fault = block.find(b"\0")
        try:
            if not block.isascii():
                block.decode()
        except UnicodeDecodeError as error:
            fault = error.start
        if fault >= 0:
            raise _not_text(path, line + block.count(b"\n", 0, fault))
        line += block.count(b"\n")
        yield block
        if not more:
            return


def _not_text(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: this is not UTF-8 text. Save the corpus as UTF-8. A compressed "
        "file's name must end in .gz, .bz2, .xz or .zip.",
        topic="encoding",
    )


def _articles(stream: IO[bytes], path: Path) -> Iterator[bytes]:
    """The articles of a dump, without their markup: gensim's choice of pages, and its cleaning."""
    from gensim.corpora.wikicorpus import IGNORED_NAMESPACES, extract_pages, filter_wiki

    def is_article(page: Any, *, ns_path: str, title: str | None, **_: Any) -> bool:
        # enwik9 is older than the <ns> element, and has only the title to go by.
        space = page.findtext(ns_path)
        prefix, colon, _name = (title or "").partition(":")
        return bool(space == "0" if space else not (colon and prefix in IGNORED_NAMESPACES))

    xml, block, pages = _Pages(stream, path), io.BytesIO(), 0
    try:
        for _, text, _ in extract_pages(xml, filter_articles=is_article):
            xml.since_page, pages = 0, pages + 1
            if text.lstrip()[:9].lower() != "#redirect":
                block.write(filter_wiki(text).encode(errors="ignore") + b"\n")
            if block.tell() >= BLOCK_BYTES:
                yield block.getvalue()
                block = io.BytesIO()
    except InputError:
        raise
    except (ParseError, ValueError, AttributeError) as error:
        # enwik9 is the first 10⁹ bytes of a dump, and so stops in the middle of a page.
        if not (pages and isinstance(error, ParseError)) or not _ends(error):
            raise InputError(
                f"{path} is not a sound MediaWiki dump: {error}, after {pages:,} pages. "
                "Download it again.",
                topic="damaged file",
            ) from None
        note("cut dump", f"{path.name} ends inside a page. Its {pages:,} whole pages were read.")
    yield block.getvalue()


def _ends(error: ParseError) -> bool:
    """Whether expat ran out of input: no element found, unclosed token or partial character."""
    return error.code in (3, 5, 6)
