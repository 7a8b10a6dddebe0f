"""What later steps ask of stored features or vectors, which may be too large to read whole."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note
from voxlex.results import Result, Results
from voxlex_catalog.manifest import Label
from voxlex_jobs.inputs.labels import fold, match_labels

#: How much of a vocabulary a check reads to find stimuli: about a second's worth.
SEARCH_BYTES = 2**29


def settings_of(
    results: Results, *, together: Collection[str] = ()
) -> list[tuple[dict[str, Label], Results]]:
    """A step's models, each with the labels that tell it from the others.

    Results that differ only in the labels named in `together` are one model.
    """
    named = dict.fromkeys(label for result in results for label in result.labels)
    varying = [name for name in named if name not in together and name not in results.labels]
    return [
        ({name: group.labels[name] for name in varying if name in group.labels}, group)
        for group in results.by(*varying)
    ]


def model_name(name: str, setting: Mapping[str, Label]) -> str:
    """`swe[beta=0.3]`"""
    said = ", ".join(f"{label}={value}" for label, value in setting.items())
    return f"{name}[{said}]" if said else name


def known_stimuli(result: Result, wanted: Sequence[str]) -> list[str] | None:
    """For a `check`: labels that include all of `wanted` that it will have, if that can be told."""
    known: list[str] | None = result.facts.get("stimuli")
    if known is not None or result.job != "read.features":
        return known
    path = result.files["file"]
    try:
        known = _search(path, path.stat().st_ctime_ns, tuple(wanted))
    except (InputError, OSError):
        return None  # The step that reads the file says what is wrong with it.
    if known is None:
        note(
            "large vocabulary",
            f"Some stimuli are not in the first {SEARCH_BYTES >> 20} MiB of {path}. The run looks "
            "for them in the rest, and lists those that it drops.",
        )
    return known


@lru_cache(maxsize=16)
def _search(path: Path, changed: int, wanted: tuple[str, ...]) -> list[str] | None:
    """Remembered, since each subject and setting asks for the same words."""
    from voxlex_jobs.features.vectors import open_vectors, search

    file = open_vectors(path)
    return search(file, wanted, most_bytes=SEARCH_BYTES) if file else None


def covered_stimuli(features: Results, wanted: Sequence[str]) -> list[str]:
    """For a `check`: those of `wanted` that have features, or that may."""
    known = known_stimuli(features.one(), wanted)
    if known is None:
        return list(wanted)
    return [label for label, at in zip(wanted, match_labels(wanted, known), strict=True) if at >= 0]


def find_words(words: Sequence[str], vocabulary: Sequence[str]) -> NDArray[np.intp]:
    """Each word's place in a corpus's vocabulary, or −1.

    Words are matched one at a time, because a lower-cased corpus rightly has one entry for both
    `Bank` and `bank`.
    """
    alike: dict[str, list[int]] = {fold(word): [] for word in words}
    for place, label in enumerate(vocabulary):
        if (places := alike.get(fold(label))) is not None:
            places.append(place)

    def find(word: str) -> int:
        places = alike[fold(word)]
        return [*places, -1][int(match_labels([word], [vocabulary[n] for n in places])[0])]

    return np.array([find(word) for word in words], np.intp)


def look_up(result: Result, words: Sequence[str]) -> NDArray[np.float64]:
    """These words' stored vectors, (word, dimension), with NaN for a word that is absent.

    The store may hold vectors or features. It is read one chunk at a time.
    """
    array = result.array(result.kind)
    labels, folded = result.read(array.dims[0]), set(map(fold, words))
    # Only the labels that could match are indexed, not a vocabulary of millions.
    near = np.flatnonzero([fold(label) in folded for label in labels])
    match = find_words if result.kind == "vectors" else match_labels
    rows = np.append(near, -1)[match(words, labels[near].tolist())]
    found = np.full((len(words), array.shape[1]), np.nan)
    size = array.chunks[0]
    for chunk in np.unique(rows[rows >= 0] // size):
        here = rows // size == chunk
        found[here] = array[chunk * size : (chunk + 1) * size][rows[here] % size]
    return found
