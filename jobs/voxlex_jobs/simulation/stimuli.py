"""Simulated stimuli: what they mean, how they look, and how people rate and write about them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

#: Each category's label word and nouns. Living and other things alternate, so that a study with
#: few categories has both.
CATEGORIES = {
    "mammal": "dog cat horse cow bear rabbit",
    "tool": "hammer saw chisel pliers drill wrench",
    "bird": "owl duck eagle swan pigeon parrot",
    "vehicle": "car truck train bicycle boat bus",
    "insect": "ant bee beetle fly moth wasp",
    "furniture": "chair table bed desk sofa shelf",
    "fish": "trout salmon shark cod eel carp",
    "clothing": "shirt coat dress skirt hat sock",
    "reptile": "snake lizard turtle crocodile gecko iguana",
    "building": "house barn church tower castle hut",
    "person": "baby farmer nurse pilot singer soldier",
    "instrument": "piano violin drum flute guitar trumpet",
}
DIMENSIONS = 16


@dataclass(frozen=True)
class Stimuli:
    """The truth about a set of stimuli. Arrays have one row for each name."""

    names: list[str]
    categories: list[str]
    #: (stimulus, attribute): the formal context. The first attribute is being alive.
    attributes: NDArray[np.bool_]
    #: (stimulus, dimension): attributes, a category prototype and a part of the stimulus's own.
    semantic: NDArray[np.float64]
    #: (stimulus, dimension): independent of all the above.
    visual: NDArray[np.float64]


def stimuli(rng: np.random.Generator, *, count: int = 24, attributes: int = 4) -> Stimuli:
    """`count` nouns in up to 12 categories. Past 72, nouns repeat with a number: `dog2`."""
    labels = list(CATEGORIES)[: min(max(count // 4, 2), len(CATEGORIES))]
    category = np.arange(count) * len(labels) // count
    names = []
    for index, label in enumerate(labels):
        nouns = CATEGORIES[label].split()
        for member in range(np.count_nonzero(category == index)):
            lap, place = divmod(member, len(nouns))
            names.append(nouns[place] + (str(lap + 1) if lap else ""))

    # Attributes lean on the category but vary inside it, so that no two are the same.
    leaning = rng.normal(size=(len(labels), attributes))[category]
    leaning += rng.normal(size=leaning.shape)
    context = leaning > np.quantile(leaning, 0.55, axis=0)
    context[:, 0] = category % 2 == 0

    semantic = rng.normal(size=(len(labels), DIMENSIONS))[category]
    semantic += (2 * context - 1) @ rng.normal(size=(attributes, DIMENSIONS)) / attributes**0.5
    semantic += 0.5 * rng.normal(size=semantic.shape)
    visual = rng.normal(size=semantic.shape)
    return Stimuli(
        names, [labels[c] for c in category], context, _standard(semantic), _standard(visual)
    )


def similarity_ratings(
    rng: np.random.Generator, truth: Stimuli, *, raters: int = 5
) -> NDArray[np.int64]:
    """(rater, pair) from 1 to 7, for the pairs of `np.triu_indices(count, 1)`.

    Similarity rises with shared attributes and with the cosine of the semantic features.
    """
    first, second = np.triu_indices(len(truth.names), 1)
    signs = 2.0 * truth.attributes - 1
    shared = (signs @ signs.T)[first, second] / signs.shape[1]
    unit = truth.semantic / np.linalg.norm(truth.semantic, axis=1, keepdims=True)
    return _likert(rng, shared + (unit @ unit.T)[first, second], raters)


def familiarity_ratings(
    rng: np.random.Generator, truth: Stimuli, *, raters: int = 5
) -> NDArray[np.int64]:
    """(rater, stimulus) from 1 to 7. As in Endres et al., familiar things have few attributes."""
    return _likert(rng, -truth.attributes.sum(axis=1).astype(np.float64), raters)


def corpus(rng: np.random.Generator, truth: Stimuli, *, lines: int = 4000) -> list[str]:
    """Lines of 20 words about one noun each: its category, its features' words and fillers."""
    features = [f"{sign}{d}" for sign in ("more", "less") for d in range(DIMENSIONS)]
    words = np.array(features + [f"filler{n}" for n in range(200)])
    zipf = 1 / np.arange(1, 201)
    text = []
    for index, (name, category) in enumerate(zip(truth.names, truth.categories, strict=True)):
        topical = np.exp(np.concatenate([truth.semantic[index], -truth.semantic[index]]))
        chance = np.concatenate([topical / topical.sum(), zipf / zipf.sum()]) / 2
        for line in rng.choice(words, (-(-lines // len(truth.names)), 17), p=chance).tolist():
            text.append(" ".join([*line[:5], name, *line[5:9], category, name, *line[9:]]))
    return [text[index] for index in rng.permutation(len(text))]


def _standard(values: NDArray[np.float64]) -> NDArray[np.float64]:
    centred = values - values.mean(axis=0)
    return np.asarray(centred / (centred.std() or 1))


def _likert(rng: np.random.Generator, score: NDArray[np.float64], raters: int) -> NDArray[np.int64]:
    felt = 4 + 1.4 * _standard(score) + rng.normal(scale=0.7, size=(raters, len(score)))
    return np.clip(np.rint(felt), 1, 7).astype(np.int64)
