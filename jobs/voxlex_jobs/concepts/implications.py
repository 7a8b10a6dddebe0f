"""The canonical (Duquenne–Guigues) basis, by Ganter's NextClosure over pseudo-intents."""

import numpy as np
from numpy import uint64 as u

from voxlex.problems import InputError
from voxlex_jobs.concepts import bitsets
from voxlex_jobs.concepts.bitsets import ONE, ZERO, Words, count_bits, intersect
from voxlex_jobs.concepts.limits import MAX_CONCEPTS_FOR_BASIS, MAX_IMPLICATIONS
from voxlex_jobs.kernel import kernel


def basis_of(context: Words, attributes: int, min_support: int) -> tuple[Words, Words]:
    """Pseudo-intents of at least `min_support` objects in lectic order, and their closures."""
    premises = np.empty((MAX_IMPLICATIONS, context.shape[1]), np.uint64)
    closures = np.empty_like(premises)
    sides = (context, bitsets.transpose(context, attributes))
    fulls = (bitsets.everything(attributes), bitsets.everything(len(context)))
    size = _next_closures(sides, fulls, min_support, premises, closures)
    if size < 0:
        raise InputError(
            f"The implication basis needs more than {MAX_IMPLICATIONS:,} implications or "
            f"{MAX_CONCEPTS_FOR_BASIS:,} concepts. Raise min_support, or leave implications off.",
            topic="lattice size",
        )
    return premises[:size], closures[:size]


@kernel()
def _close(trial: Words, attribute: int, premises: Words, closures: Words, size: int) -> bool:
    """Apply the implications until none adds more. False if one adds anything above `attribute`."""
    last, above = attribute >> 6, ~ONE << u(attribute & 63)
    growing = True
    while growing:
        growing = False
        # Late implications hold the high attributes, and so end a failing trial soonest.
        for rule in range(size - 1, -1, -1):
            missing = ZERO
            for word in range(len(trial)):
                missing |= premises[u(rule), word] & ~trial[word]
            if missing:
                continue
            for word in range(len(trial)):
                added = closures[rule, word] & ~trial[word]
                if added and (word > last or (word == last and added & above)):
                    return False
                growing |= added != 0
                trial[word] |= added
    return True


@kernel()
def _next_closures(
    sides: tuple[Words, Words],
    fulls: tuple[Words, Words],
    min_support: int,
    premises: Words,
    closures: Words,
) -> int:
    """The number of implications written, or −1 past a limit."""
    (rows, columns), (all_attributes, all_objects) = sides, fulls
    width, size, concepts = len(all_attributes), 0, 0
    current, trial = np.zeros(width, np.uint64), np.zeros(width, np.uint64)
    extent, closed = np.empty(len(all_objects), np.uint64), np.empty(width, np.uint64)
    attribute = -1
    while attribute < len(columns):
        # `trial` is the next set that respects the implications so far, if it is frequent.
        intersect(trial, columns, all_objects, extent)
        support = 0
        for word in range(len(extent)):
            support += count_bits(extent[word])
        if support >= min_support:
            intersect(extent, rows, all_attributes, closed)
            pseudo = False
            for word in range(width):
                pseudo |= closed[word] != trial[word]
                current[word] = trial[word]
            concepts += not pseudo
            if concepts > MAX_CONCEPTS_FOR_BASIS or (pseudo and size == len(premises)):
                return -1
            if pseudo:
                for word in range(width):
                    premises[size, word], closures[size, word] = trial[word], closed[word]
                size += 1
            attribute = -1
        attribute += 1
        while attribute < len(columns):
            bit = ONE << u(attribute & 63)
            if current[attribute >> 6] & bit:
                current[attribute >> 6] ^= bit
            else:
                for word in range(width):
                    trial[word] = current[word]
                trial[attribute >> 6] |= bit
                if _close(trial, attribute, premises, closures, size):
                    break
            attribute += 1
    return size
