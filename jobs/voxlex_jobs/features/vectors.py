"""Word vectors in word2vec's text and binary formats, GloVe's and fastText's, perhaps gzipped.

A file is never held whole. It is scanned as records, a word and its undecoded values. gensim
decodes the records that are wanted, and a whole vocabulary streams past in blocks.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.features.tables import Features
from voxlex_jobs.inputs.files import damaged, expansion_limit, format_of, open_bytes, refuse_pickle
from voxlex_jobs.inputs.labels import fold, match_labels, natural_sorted

MAX_WORDS = 20_000_000
MAX_DIMENSIONS = 50_000
MAX_FILE_BYTES = 2**36

_MAX_WORD_BYTES = 2**14
_MAX_LINE_BYTES = 2**21
_BOM = b"\xef\xbb\xbf"
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")
_TABLES = (".tsv", ".csv", ".xlsx", ".xlsm")

Record = tuple[str, bytes]


@dataclass(frozen=True)
class VectorFile:
    """`count` is the number of words that the header gives; GloVe's files have no header."""

    path: Path
    dimensions: int
    count: int | None
    binary: bool

    @property
    def names(self) -> list[str]:
        return [f"d{n}" for n in range(self.dimensions)]


def open_vectors(path: Path) -> VectorFile | None:
    """Describe a file of word vectors from its first lines. None means that it is a table."""
    extension = format_of(path)
    refuse_pickle(path)
    if extension in _TABLES:
        return None
    with open_bytes(path) as stream:
        first, second = stream.readline(_MAX_LINE_BYTES), stream.readline(_MAX_LINE_BYTES)
    refuse_pickle(path, first)
    if first.startswith((_FASTTEXT_MODEL, b"\x93NUMPY")):
        what = (
            "a fastText model" if first.startswith(_FASTTEXT_MODEL) else "a NumPy array or pickle"
        )
        raise InputError(
            f"{path} is {what}, not a list of labelled vectors. Give a table or a .vec file, "
            "such as gensim's `save_word2vec_format` writes.",
            topic="file format",
        )
    head = first.removeprefix(_BOM).split()
    if len(head) == 2 and all(word.isdigit() and len(word) < 30 for word in head):
        count, dimensions = map(int, head)
        text = _values_in(second) == dimensions or extension == ".vec"
        if text or extension != ".txt" or _values_in(second) > 1:
            binary = not text and extension != ".txt"
            return _within_limits(VectorFile(path, dimensions, count, binary))
    numbered = head[1:] == [b"%d" % n for n in range(len(head) - 1)]  # a table's header
    if b"\t" not in first and _values_in(first) and not numbered:
        return _within_limits(VectorFile(path, len(head) - 1, None, binary=False))
    if extension in (".bin", ".vec"):
        raise damaged(path, "its first line is not the number of words and of dimensions")
    return None


def read_vectors(file: VectorFile, words: Sequence[str] | None = None) -> Features:
    """All the vectors in the file's order, or those of `words`. Absent words are noted."""
    from gensim.models import KeyedVectors

    if words is None:
        kept = list(_first_of_each(file, records(file)))
    else:
        words = natural_sorted(set(words))
        folded = set(map(fold, words))
        near = list(_first_of_each(file, (r for r in records(file) if fold(r[0]) in folded)))
        found = match_labels(words, [word for word, _ in near])
        kept = [(word, near[at][1]) for word, at in zip(words, found, strict=True) if at >= 0]
        note_absent(file.path, words, [word for word, _ in kept])
    with NamedTemporaryFile() as excerpt, np.errstate(over="ignore"):
        excerpt.write(b"%d %d\n" % (len(kept), file.dimensions))
        # Numbers stand in for the words, since gensim cannot read GloVe's that contain spaces.
        excerpt.writelines(b"%d %s\n" % (n, values) for n, (_, values) in enumerate(kept))
        excerpt.flush()
        try:
            vectors = KeyedVectors.load_word2vec_format(excerpt.name, binary=file.binary).vectors
        except ValueError:
            raise _not_numbers(file, kept) from None
    return Features([word for word, _ in kept], file.names, _finite(file, kept, vectors))


def stream_vectors(file: VectorFile, *, rows: int) -> Generator[Features, None, None]:
    """Every vector, `rows` at a time. NumPy decodes them, since gensim cannot stream."""
    source = _first_of_each(file, records(file))
    while block := list(islice(source, rows)):
        raw = [values for _, values in block]
        try:
            if file.binary:
                vectors = np.frombuffer(b"".join(raw), "<f4").reshape(len(raw), -1)
            else:
                vectors = np.loadtxt(raw, np.float32, delimiter=" ", comments=None, ndmin=2)
        except ValueError:
            raise _not_numbers(file, block) from None
        yield Features([word for word, _ in block], file.names, _finite(file, block, vectors))


def records(file: VectorFile) -> Iterator[Record]:
    """Each word with its values as they are in the file."""
    count = size = limit = 0
    with open_bytes(file.path) as stream:
        if file.count is not None:
            stream.readline(_MAX_LINE_BYTES)
        for word, values in (_binary if file.binary else _text)(file, stream):
            size += len(word) + len(values) + 64
            if size > limit:
                limit = expansion_limit(file.path, MAX_FILE_BYTES, so_far=stream)
            if size > limit or count == MAX_WORDS:
                raise _too_large(file)
            if values:
                count += 1
                # word2vec cuts long words in the middle of a character.
                yield word.decode(errors="replace"), values
    if file.count is not None and count != file.count:
        raise damaged(file.path, f"its header promises {file.count:,} words and it has {count:,}")


def search(file: VectorFile, words: Sequence[str], *, most_bytes: int) -> list[str] | None:
    """The file's spellings of these words, or None if its first `most_bytes` leave that open.

    Vocabularies start with their commonest words, so a search that finds them all ends early.
    """
    left, folded, found = set(words), set(map(fold, words)), []
    for word, values in records(file):
        if fold(word) in folded:
            found.append(word)
            left.discard(word)
            if not left:
                break
        if (most_bytes := most_bytes - len(values)) < 0:
            return None
    return found


def note_absent(path: Path, wanted: Sequence[str], found: Sequence[str]) -> None:
    """List the stimuli that a file lacks, and refuse one that lacks them all."""
    if not found:
        raise InputError(
            f"{path} has none of the stimuli {some(wanted)}. Check their spelling and language.",
            topic="no shared stimuli",
        )
    if absent := natural_sorted(set(wanted) - set(found)):
        note("dropped stimuli", f"{path} lacks these, which were dropped: {some(absent, 200)}.")


def _text(file: VectorFile, stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    number = int(file.count is not None)
    while line := stream.readline(_MAX_LINE_BYTES):
        number += 1
        if len(line) == _MAX_LINE_BYTES:
            raise _too_large(file)
        content = (line.removeprefix(_BOM) if number == 1 else line).rstrip()
        if not content:
            yield line, b""
            continue
        if content.count(b" ") == file.dimensions:
            word, _, values = content.partition(b" ")
        else:
            cells = content.split()
            word = b" ".join(cells[: -file.dimensions])
            values = b" ".join(cells[-file.dimensions :])
            # A word may contain spaces, as GloVe's ". . ." does, but not end in a value.
            if not word or _values_in(b"_ " + word.partition(b" ")[2]):
                raise InputError(
                    f"{file.path}, line {number}: there are {len(cells) - 1} values, not "
                    f"{file.dimensions}. Correct the line, or download the file again.",
                    topic="damaged file",
                )
        yield word, values


def _binary(file: VectorFile, stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    size, data, start = 4 * file.dimensions, b"", 0
    while block := stream.read(2**20):
        data, start = data[start:] + block, 0
        while 0 <= (space := data.find(b" ", start)) < len(data) - size:
            yield data[start:space].lstrip(b"\n"), data[space + 1 : space + 1 + size]
            start = space + 1 + size
        if len(data) - start > size + _MAX_WORD_BYTES:
            raise damaged(file.path, "a word never ends")


def _first_of_each(file: VectorFile, found: Iterable[Record]) -> Iterator[Record]:
    seen: set[str] = set()
    twice: set[str] = set()
    for record in found:
        if record[0] in seen:
            twice.add(record[0])
        else:
            seen.add(record[0])
            yield record
    if twice:
        words = some(map(repr, sorted(twice)))
        note("repeated label", f"{file.path}: only the first vector was kept for {words}.")


def _values_in(line: bytes) -> int:
    """How many numbers follow a line's word, or 0 if anything else does."""
    try:
        return len([float(cell) for cell in line.split()[1:]])
    except ValueError:
        return 0


def _finite(
    file: VectorFile, block: list[Record], vectors: NDArray[np.float32]
) -> NDArray[np.float32]:
    if np.isinf(vectors).any():
        raise _bad_vector(file, block[int(np.isinf(vectors).any(axis=1).argmax())][0])
    return vectors


def _not_numbers(file: VectorFile, block: list[Record]) -> InputError:
    bad = (word for word, values in block if _values_in(b"_ " + values) != file.dimensions)
    return _bad_vector(file, next(bad, block[0][0]))


def _bad_vector(file: VectorFile, word: str) -> InputError:
    return InputError(
        f"{file.path}: the vector of {word[:60]!r} is not {file.dimensions} finite numbers. "
        "Correct it, or download the file again.",
        topic="not a number",
    )


def _within_limits(file: VectorFile) -> VectorFile:
    if file.count == 0 or file.dimensions == 0:
        raise damaged(file.path, "its header says that it is empty")
    if (file.count or 0) > MAX_WORDS or file.dimensions > MAX_DIMENSIONS:
        raise _too_large(file)
    least = (file.count or 0) * file.dimensions * (4 if file.binary else 2)
    zipped = file.path.suffix.lower() == ".gz"
    if least > (expansion_limit(file.path, MAX_FILE_BYTES) if zipped else file.path.stat().st_size):
        raise damaged(file.path, f"it is too short for the {file.count:,} words in its header")
    return file


def _too_large(file: VectorFile) -> InputError:
    return InputError(
        f"{file.path} is past the limits for word vectors: {MAX_WORDS:,} words, "
        f"{MAX_DIMENSIONS:,} dimensions, {MAX_FILE_BYTES // 2**30} GiB, and a gzip that expands "
        "no more than text does. Check that it is the right file.",
        topic="limit",
    )
