"""Sets as rows of 64-bit words: element e is bit e % 64 of word e // 64."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from voxlex_jobs.kernel import kernel

Words = NDArray[np.uint64]

# numba turns a sum of signed and unsigned 64-bit integers into a float, so literals need a type.
ZERO, ONE = np.uint64(0), np.uint64(1)
#: In a kernel, `int()` would leave an unsigned number unsigned.
signed = cast("Callable[[Any], int]", np.int64)
LANES = 16


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(typing: Any, word: Any) -> Any:
    """The number of set bits."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), emit


@intrinsic  # type: ignore[untyped-decorator]
def reverse_bits(typing: Any, word: Any) -> Any:
    """The word read from its other end."""
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.bitreverse(args[0])


@intrinsic  # type: ignore[untyped-decorator]
def compare(typing: Any, words: Any, start: Any, word: Any) -> Any:
    """Which of LANES words from `start` on have all bits of `word`, and which have any: two masks.

    Lists here are so short that a loop would spend most of its time deciding when to stop.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(64), LANES)
        data = context.make_array(words)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        single = builder.insert_element(vector(None), args[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))
        held = builder.and_(builder.load(address, align=8), wanted)
        flags = (
            builder.icmp_unsigned("==", held, wanted),
            builder.icmp_unsigned("!=", held, vector(None)),
        )
        masks = [builder.zext(builder.bitcast(f, ir.IntType(LANES)), ir.IntType(64)) for f in flags]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.uint64, 2)(words, types.uint64, types.uint64), emit


def pack(table: NDArray[np.bool_]) -> Words:
    """(sets, elements) booleans as (sets, words), with at least one word."""
    return from_bytes(np.packbits(table, axis=1, bitorder="little"))


def from_bytes(packed: NDArray[np.uint8]) -> Words:
    """(sets, bytes), lowest bit first, as (sets, words)."""
    padded = np.zeros((len(packed), max(1, -(-packed.shape[1] // 8)) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view(np.uint64)


def unpack(sets: Words | NDArray[np.uint8], elements: int) -> NDArray[np.bool_]:
    """(sets, words) or (sets, bytes) as (sets, elements) booleans."""
    packed = np.ascontiguousarray(sets).view(np.uint8)
    return np.unpackbits(packed, axis=-1, count=elements, bitorder="little").view(np.bool_)


def sizes(sets: Words) -> NDArray[np.int64]:
    """The number of elements of each set."""
    return np.asarray(np.bitwise_count(sets).sum(axis=-1, dtype=np.int64))


def everything(elements: int) -> Words:
    """The set of all elements: (words,)."""
    return np.asarray(pack(np.ones((1, elements), np.bool_))[0])


def transpose(sets: Words, elements: int) -> Words:
    """For each element, the sets that hold it: (elements, words)."""
    holders = np.zeros((elements, max(1, -(-len(sets) // 64))), np.uint64)
    _transpose(sets, holders)
    return holders


def derive(sets: Words, rows: Words, elements: int) -> Words:
    """The derivation X′ of each set X: the intersection of `rows[e]` over its members e."""
    derived = np.empty((len(sets), rows.shape[1]), np.uint64)
    _derive(sets, rows, everything(elements), derived)
    return derived


@kernel()
def _transpose(sets: Words, holders: Words) -> None:
    for index in range(len(sets)):
        for word in range(sets.shape[1]):
            bits = sets[index, word]
            while bits:
                holders[word * 64 + lowest_bit(bits), index >> 6] |= ONE << np.uint64(index & 63)
                bits &= bits - ONE


@kernel()
def _derive(sets: Words, rows: Words, full: Words, derived: Words) -> None:
    for index in range(len(sets)):
        intersect(sets[index], rows, full, derived[index])


@kernel(inline="always")
def intersect(members: Words, rows: Words, full: Words, shared: Words) -> None:
    """Write to `shared` the intersection of `full` with the row of each member."""
    for part in range(len(shared)):
        shared[part] = full[part]
    for word in range(len(members)):
        bits = members[word]
        while bits:
            row = rows[word * 64 + lowest_bit(bits)]
            for part in range(len(shared)):
                shared[part] &= row[part]
            bits &= bits - ONE
