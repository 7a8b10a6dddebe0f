"""Short codes for intents that sort in lectic order.

Neighbouring attributes that no object has together, such as the values of one nominal variable,
cannot meet in an intent with a non-empty extent. A run of r such attributes therefore needs only
a field of ⌈log₂(r + 1)⌉ bits, which says which of them is present. The 611 attributes of the UCI
adult data fit one word this way, and the search, the sort and the network move a tenth as much.
Later attributes take higher fields, so codes compare as the intents do.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy import uint64 as u
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, lowest_bit
from voxlex_jobs.kernel import kernel

#: Keeps a field to 10 bits, and so the tables that decode it in the cache.
LONGEST_RUN = 1023


@dataclass(frozen=True)
class Code:
    """Attribute a enters a code as `code[word[a]] |= value[a]`."""

    word: Words
    value: Words
    words: int
    #: (piece, 3): a code's word, the shift of a few whole fields in it, and a word of the intent.
    #: `table` (piece, content) has what each content of those bits adds to that word.
    pieces: Words
    table: Words

    @classmethod
    def design(cls, columns: Words, attributes: NDArray[np.intp]) -> Self:
        """Codes for the given rising attributes, from every attribute's extent in `columns`."""
        starts = np.empty(len(attributes), np.bool_)
        _mark_runs(columns, attributes, np.full(columns.shape[1], ~ZERO), starts)
        runs = list(pairwise([*np.flatnonzero(starts).tolist(), len(attributes)]))
        width = max([8, *((end - start).bit_length() for start, end in runs)])
        # Fields fill words from the top, so that the first word to be sorted decides the most.
        fields, back, shift, piece = [], 0, 64, 64
        for start, end in reversed(runs):
            bits = (end - start).bit_length()
            if bits > shift:
                back, shift, piece = back + 1, 64, 64
            if shift - bits < piece:
                piece = max(shift - width, 0)
            shift -= bits
            fields.append((start, end, back, shift, piece, (1 << bits) - 1))
        word, value = np.zeros((2, len(columns)), np.uint64)
        pieces = np.zeros((len(runs) + len(columns) // 64, 3), np.uint64)
        table = np.zeros((len(pieces), 1 << width), np.uint64)
        layout = np.array(fields, np.int64).reshape(-1, 6)
        count = _tabulate(layout, attributes, back, word, value, pieces, table)
        return cls(word, value, back + 1, pieces[:count], table[:count])

    def encode(self, intents: Words) -> tuple[Words, NDArray[np.bool_]]:
        """The codes of sets, and whether each code stands for its whole set."""
        codes = np.zeros((len(intents), self.words), np.uint64)
        complete = np.ones(len(intents), np.bool_)
        _encode(intents, self.word, self.value, codes, complete)
        return codes, complete

    def decode(self, codes: Words, intents: Words) -> None:
        """Add to the sets (concepts, words) what (concepts, code words) stand for."""
        _decode(codes, self.pieces, self.table, intents)


@kernel()
def _mark_runs(
    columns: Words, attributes: NDArray[np.intp], taken: Words, starts: NDArray[np.bool_]
) -> None:
    length = 0
    for place in range(len(attributes)):
        attribute, overlap = attributes[place], u(length == LONGEST_RUN)
        for word in range(len(taken)):
            overlap |= taken[word] & columns[attribute, word]
        starts[place], length = overlap != 0, 1 if overlap else length + 1
        for word in range(len(taken)):
            taken[word] = columns[attribute, word] | (ZERO if overlap else taken[word])


@kernel()
def _encode(
    intents: Words, words: Words, values: Words, codes: Words, complete: NDArray[np.bool_]
) -> None:
    for concept in range(len(intents)):
        for word in range(intents.shape[1]):
            bits = intents[concept, word]
            while bits:
                attribute = word * 64 + lowest_bit(bits)
                codes[concept, words[attribute]] |= values[attribute]
                complete[concept] &= values[attribute] != 0
                bits &= bits - ONE


@kernel()
def _tabulate(
    fields: NDArray[np.int64],
    attributes: NDArray[np.intp],
    last: int,
    words: Words,
    values: Words,
    pieces: Words,
    table: Words,
) -> int:
    """Fill the arrays of a `Code`, and return the number of its pieces."""
    count, before = 0, -1
    for field in range(len(fields)):
        start, end, word = fields[field, 0], fields[field, 1], last - fields[field, 2]
        shift, piece, mask = fields[field, 3], fields[field, 4], fields[field, 5]
        for rank in range(end - start, 0, -1):
            attribute = attributes[start + rank - 1]
            words[attribute], values[attribute] = word, u(rank) << u(shift)
            # Places in the code and in the intent only fall, so their sum shows any change.
            now = 64 * word + piece + (attribute >> 6)
            if now != before:
                pieces[count, 0], pieces[count, 1], pieces[count, 2] = word, piece, attribute >> 6
                count, before = count + 1, now
            for content in range(table.shape[1]):
                present = content >> shift - piece & mask == rank
                table[count - 1, content] |= u(present) << u(attribute & 63)
    return count


@kernel()
def _decode(codes: Words, pieces: Words, table: Words, intents: Words) -> None:
    mask = u(table.shape[1] - 1)
    for start in range(0, len(codes), 128):
        for piece in range(len(pieces)):
            word, shift, target = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
            for concept in range(u(start), u(min(start + 128, len(codes)))):
                intents[concept, target] |= table[piece, codes[concept, word] >> shift & mask]
