"""Short codes for intents that sort in lectic order.

Neighbouring attributes that no object has together, such as the values of one nominal variable,
cannot meet in an intent with a non-empty extent. A run of r such attributes therefore needs only
a field of ⌈log₂(r + 1)⌉ bits, which says which of them is present. The 611 attributes of the UCI
adult data fit one word this way, and the search, the sort and the network move a tenth as much.
Later attributes take higher fields, so codes compare as the intents do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, lowest_bit
from voxlex_jobs.kernel import kernel


@dataclass(frozen=True)
class Code:
    """Attribute a enters a code as `code[word[a]] |= value[a]`."""

    word: Words
    value: Words
    #: For each bit of a code: its field's shift and mask, and the place of its first attribute.
    fields: Words
    #: The attributes that have a code, in order.
    attributes: Words

    @classmethod
    def design(cls, columns: Words, attributes: NDArray[np.intp]) -> Self:
        """Codes for the given rising attributes, from every attribute's extent in `columns`."""
        starts = np.flatnonzero(_starts_run(columns, attributes)).tolist()
        ends = [*starts[1:], len(attributes)]
        # Fields fill words from the top, so that the first word to be sorted decides the most.
        layout, back, shift = [], 0, 64
        for start, end in zip(starts[::-1], ends[::-1], strict=False):
            bits = (end - start).bit_length()
            back, shift = (back, shift - bits) if bits <= shift else (back + 1, 64 - bits)
            layout.append((start, end, back, shift, bits))
        word, value = [0] * len(columns), [0] * len(columns)
        fields = [(0, 0, 0)] * (64 * (back + 1))
        listed = attributes.tolist()
        for start, end, behind, shift, bits in layout:
            lowest = (back - behind) * 64 + shift
            fields[lowest : lowest + bits] = [(shift, (1 << bits) - 1, start)] * bits
            for rank, attribute in enumerate(listed[start:end], 1):
                word[attribute], value[attribute] = back - behind, rank << shift
        return cls(*(np.array(part, np.uint64) for part in (word, value, fields, listed)))

    @property
    def words(self) -> int:
        return len(self.fields) // 64

    def encode(self, intents: Words) -> tuple[Words, NDArray[np.bool_]]:
        """The codes of sets, and whether each code stands for its whole set."""
        codes = np.zeros((len(intents), self.words), np.uint64)
        complete = np.ones(len(intents), np.bool_)
        _encode(intents, self.word, self.value, codes, complete)
        return codes, complete

    def decode(self, codes: Words, intents: Words) -> None:
        """Write the sets (concepts, words) that (concepts, code words) stand for."""
        _decode(codes, self.fields, self.attributes, intents)


@kernel()
def _starts_run(columns: Words, attributes: NDArray[np.intp]) -> NDArray[np.bool_]:
    starts = np.empty(len(attributes), np.bool_)
    taken = np.empty(columns.shape[1], np.uint64)
    taken[:] = ~ZERO
    for place in range(len(attributes)):
        column, overlap = columns[attributes[place]], ZERO
        for word in range(len(taken)):
            overlap |= taken[word] & column[word]
        starts[place] = overlap != 0
        for word in range(len(taken)):
            taken[word] = column[word] if overlap else taken[word] | column[word]
    return starts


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
def _decode(codes: Words, fields: Words, attributes: Words, intents: Words) -> None:
    """Neighbours in lectic order share most fields, so each intent is made from the one before."""
    for concept in range(len(codes)):
        last = np.uint64(max(concept - 1, 0))
        for word in range(intents.shape[1]):
            intents[concept, word] = intents[last, word] if concept else ZERO
        for word in range(codes.shape[1]):
            code, before = codes[concept, word], codes[last, word] if concept else ZERO
            changed = code ^ before
            while changed:
                bit = np.uint64(word * 64 + lowest_bit(changed))
                shift, mask, first = fields[bit, 0], fields[bit, 1], fields[bit, 2]
                changed &= ~(mask << shift)
                for rank in (before >> shift & mask, code >> shift & mask):
                    present = np.uint64(rank != 0)
                    attribute = attributes[first + rank - present]
                    flag = present << (attribute & np.uint64(63))
                    intents[concept, attribute >> np.uint64(6)] ^= flag
