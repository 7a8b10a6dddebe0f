"""From UTF-8 text to word numbers, through a hash table that grows as words are met."""

import re
import unicodedata
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError
from voxlex_jobs.kernel import kernel

Split = Literal["words", "spaces"]

#: Stands between two lines. No window reaches across it.
BREAK = -1
#: Longer runs of letters are addresses or encoded data, and are left out.
MAX_WORD_BYTES = 200
#: All of English Wikipedia has under 10 million.
MAX_DISTINCT_WORDS = 50_000_000

_SPACE, _NEWLINE, _JOINER, _LETTER = range(4)
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
# A curly apostrophe, two hyphens, and the non-joiner that is part of Persian spelling.
_PLAIN = {"’": "'", "‐": "-", "‑": "-", "\u200c": "\u200c"}
# A soft hyphen and two invisible marks, and then the line breaks that ASCII lacks.
_PLAIN |= dict.fromkeys("\xad\u200d\ufe0f", "")
_PLAIN |= dict.fromkeys("\x85\u2028\u2029", "\n")


def _byte_classes(split: Split) -> NDArray[np.uint8]:
    classes = np.full(256, _LETTER, np.uint8)
    if split == "words":
        classes[[byte for byte in range(128) if not chr(byte).isalnum()]] = _SPACE
        classes[list(b"'-_")] = _JOINER
    classes[list(b" \t\v\f")] = _SPACE
    classes[list(b"\r\n")] = _NEWLINE
    return classes


def _normalised(block: bytes) -> bytes:
    """Lower case and composed, with a space for each punctuation mark or symbol outside ASCII."""
    if block.isascii():
        return block.lower()

    def plain(match: re.Match[str]) -> str:
        char = match[0]
        return _PLAIN.get(char, char if unicodedata.category(char)[0] in "LMN" else " ")

    return unicodedata.normalize("NFC", _NOT_ASCII.sub(plain, block.decode()).lower()).encode()


class Lexicon:
    """Distinct words, numbered in the order in which they were met, and their counts."""

    def __init__(self, split: Split) -> None:
        self._split, self._classes = split, _byte_classes(split)
        self.size = 0
        #: How many words were left out for their length.
        self.overlong = 0
        # Word n and a space are `_letters[_starts[n]:_starts[n + 1]]`.
        self._letters, self._starts = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self._counts, self._slots = np.zeros(0, np.int64), np.zeros(0, np.int32)

    @property
    def counts(self) -> NDArray[np.int64]:
        return self._counts[: self.size]

    def words(self, numbers: NDArray[np.intp]) -> list[str]:
        letters = self._spelling()
        spans = zip(self._starts[numbers].tolist(), self._starts[numbers + 1].tolist(), strict=True)
        return [letters[start : end - 1].decode() for start, end in spans]

    def encode(self, block: bytes) -> NDArray[np.int32]:
        """Count the words of a block, and give their numbers, with `BREAK` for line breaks."""
        return self._scan(_normalised(block) if self._split == "words" else block)

    def absorb(self, other: "Lexicon") -> NDArray[np.int32]:
        """Add another's words and counts. Returns each of its words' number here."""
        numbers = self._scan(other._spelling(), most=other.size)
        self._counts[numbers] += other.counts - 1
        self.overlong += other.overlong
        return numbers

    def _spelling(self) -> bytes:
        return self._letters[: self._starts[self.size]].tobytes()

    def _scan(self, text: bytes, most: int | None = None) -> NDArray[np.int32]:
        self._reserve(len(text) // 2 + 1 if most is None else most, len(text) + 1)
        numbers = np.empty(len(text), np.int32)
        table = self._slots, self._letters, self._starts, self._counts
        # Two spaces let the kernel look past the end of the last word.
        padded = np.frombuffer(text + b"  ", np.uint8)
        n, self.size, overlong = _scan(padded, self._classes, *table, self.size, numbers)
        self.overlong += overlong
        if self.size > MAX_DISTINCT_WORDS:
            raise InputError(
                f"The corpus has more than {MAX_DISTINCT_WORDS:,} distinct words, which is the "
                "limit. Check that the files are text, and remove identifiers and encoded data.",
                topic="limit",
            )
        return numbers[:n]

    def _reserve(self, words: int, letters: int) -> None:
        """Make room for the worst case, so that the kernel need not check."""
        words, letters = words + self.size, letters + int(self._starts[self.size])
        if letters > len(self._letters):
            self._letters = _longer(self._letters, 2 * letters)
        if words >= len(self._counts):
            room = 1 << words.bit_length()
            known = Lexicon(self._split)
            known._letters, known._slots = self._letters, np.zeros(2 * room, np.int32)
            known._starts, known._counts = np.zeros(room + 1, np.int64), np.zeros(room, np.int64)
            # Reading the words again, in order, gives each its old number in the larger table.
            if self.size:
                known._scan(self._spelling(), most=self.size)
            known._counts[: self.size] = self.counts
            self._letters, self._starts = known._letters, known._starts
            self._slots, self._counts = known._slots, known._counts


def _longer(array: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
    longer = np.zeros(length, array.dtype)
    longer[: len(array)] = array
    return longer


@kernel()
def _scan(
    text: NDArray[np.uint8],
    classes: NDArray[np.uint8],
    slots: NDArray[np.int32],
    letters: NDArray[np.uint8],
    starts: NDArray[np.int64],
    counts: NDArray[np.int64],
    size: int,
    out: NDArray[np.int32],
) -> tuple[int, int, int]:
    """Open addressing on FNV-1a; a slot holds a word's number plus one.

    Returns how many tokens were written, the number of words now known, and how many were skipped.
    """
    n = overlong = at = 0
    mask = len(slots) - 1
    while at < len(text):
        if classes[text[at]] != _LETTER:
            if classes[text[at]] == _NEWLINE:
                out[n] = BREAK
                n += 1
            at += 1
            continue
        first, code = at, np.uint64(0xCBF29CE484222325)
        while classes[text[at]] == _LETTER or (
            classes[text[at]] == _JOINER and classes[text[at + 1]] == _LETTER
        ):
            code = (code ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
            at += 1
        length = at - first
        if length > MAX_WORD_BYTES:
            overlong += 1
            continue
        slot = np.int64(code ^ (code >> np.uint64(32))) & mask
        while slots[slot]:
            word = slots[slot] - 1
            differs = starts[word + 1] - starts[word] - 1 - length
            for i in range(0 if differs else length):
                differs |= letters[starts[word] + i] ^ text[first + i]
            if not differs:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            for i in range(length):
                letters[starts[size] + i] = text[first + i]
            letters[starts[size] + length] = 32
            starts[size + 1] = starts[size] + length + 1
            size += 1
            slots[slot] = size
        out[n] = slots[slot] - 1
        counts[out[n]] += 1
        n += 1
    return n, size, overlong
