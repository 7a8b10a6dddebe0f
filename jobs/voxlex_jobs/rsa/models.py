"""Features, word vectors, RDMs and ratings, as distances between the brain's stimuli."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voxlex.parameters import Takes
from voxlex.problems import InputError, note, some, suggest
from voxlex.results import Result, Results
from voxlex_jobs.features.load import known_stimuli, look_up, model_name, settings_of
from voxlex_jobs.inputs.labels import match_labels
from voxlex_jobs.patterns.join import join_labels
from voxlex_jobs.rdm.kind import mean_rdms, regions_of
from voxlex_jobs.rsa.similarity import Floats, paired_stimuli, present_mean, to_pairs

#: The type of a parameter that names a model: `models: dict[str, Model]`.
Model = Annotated[Results, Takes("features", "vectors", "rdms", "ratings")]

#: Three stimuli have three pairs and six orders, which can show nothing.
LEAST_STIMULI = 4
#: Results that differ only in these labels are copies of one model, and are averaged.
_REPLICATES = {"subject", "rater", "seed"}


class Models(NamedTuple):
    """A step's models, on the stimuli that all of them cover."""

    names: list[str]
    stimuli: list[str]
    #: Where each of `stimuli` lies among those that were asked for.
    positions: NDArray[np.intp]
    #: (model, pair), in the order of `np.triu_indices`. NaN is a pair that the model lacks.
    distances: Floats


class _Source(NamedTuple):
    results: Results
    #: Which region of a step that gives rdms.
    region: str
    #: Whether it is one of several regions of its step, and so may be empty.
    of_region: bool


def model_names(models: Mapping[str, Results]) -> list[str]:
    """The rows that these models give. A step with several settings or regions gives one each,
    named like `swe[beta=0.3]`."""
    return list(_sources(models))


def find_models(wanted: Sequence[str], names: Sequence[str], parameter: str) -> list[int]:
    """The places among `names` of the models that a parameter lists, as given or as expanded."""
    found: set[int] = set()
    for name in wanted:
        places = [n for n, own in enumerate(names) if own == name or own.startswith(f"{name}[")]
        if not places:
            raise InputError(
                f"{parameter} names {name!r}, which is not one of models. {suggest(name, names)}",
                topic="unknown model",
            )
        found.update(places)
    return sorted(found)


def check_models(models: Mapping[str, Results], stimuli: Sequence[str]) -> list[str]:
    """The `stimuli` that all the models cover, as far as is known before they are computed."""
    covered = {}
    for name, results in models.items():
        lists = [known_stimuli(result, stimuli) for result in results]
        if all(labels is not None for labels in lists):
            own, _ = join_labels([labels or [] for labels in lists])
            covered[name] = match_labels(stimuli, own) >= 0
            _require_enough({name: covered[name]}, stimuli, f" It has {some(own)}.")
    return [stimuli[n] for n in _shared(covered, stimuli)]


def load_models(models: Mapping[str, Results], stimuli: Sequence[str]) -> Models:
    """The models' distances between those of `stimuli` that they all cover, in the order given."""
    sources = _sources(models)
    squares = {name: _square(name, source, stimuli) for name, source in sources.items()}
    empty = [n for n, s in sources.items() if s.of_region and np.isnan(to_pairs(squares[n])).all()]
    # As constant models they have NaN correlations, and take no stimuli from the others.
    squares |= {name: np.zeros_like(squares[name]) for name in empty if len(empty) < len(sources)}
    kept = _shared({name: paired_stimuli(to_pairs(s)) for name, s in squares.items()}, stimuli)
    pairs = np.stack([to_pairs(square[np.ix_(kept, kept)]) for square in squares.values()])
    present = ~np.isnan(pairs).any(axis=0)
    if present.sum() < 3:
        raise InputError(
            f"The models ({some(sources)}) share fewer than three pairs of stimuli. Compare them "
            "in separate steps.",
            topic="no shared pairs",
        )
    for name, values in zip(sources, pairs, strict=True):
        if gaps := int(np.isnan(values).sum()):
            note(
                "missing pairs",
                f"Model {name!r} lacks {gaps:,} of {len(values):,} pairs. They are left out for "
                "every model.",
            )
        if name in empty:
            note("empty region", f"Model {name!r} has no distances, so its correlations are NaN.")
        elif np.ptp(values[present]) == 0:
            note(
                "constant model",
                f"Model {name!r} puts all stimuli equally far apart, so its correlations are NaN.",
            )
    return Models(list(sources), [stimuli[n] for n in kept], kept, pairs)


def feature_distances(features: ArrayLike) -> Floats:
    """Cosine distances between the rows of (stimulus, feature): (stimulus, stimulus).

    Two rows are compared on the features that both have. A row of zeros has no direction, and
    its distances are NaN. A single feature has none either, so it gives absolute differences.
    """
    values = np.asarray(features, dtype=np.float64)
    if values.shape[1] == 1:
        return _keep_ties(np.abs(values - values.T))
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    squares = values**2 @ known.T
    lengths = np.sqrt(squares * squares.T)
    return _keep_ties(1 - values @ values.T / np.where(lengths > 0, lengths, np.nan), scale=1)


def _sources(models: Mapping[str, Results]) -> dict[str, _Source]:
    sources = {}
    for name, results in models.items():
        together = _REPLICATES | ({"region"} if results.kind == "rdms" else set())
        for setting, group in settings_of(results, together=together):
            inner = [regions_of(result) for result in group] if results.kind == "rdms" else []
            regions = list(dict.fromkeys(region for own in inner for region in own))
            for region in regions or [""]:
                said = setting | ({"region": region} if len(regions) > 1 else {})
                sources[model_name(name, said)] = _Source(group, region, "region" in said)
    return sources


def _square(name: str, source: _Source, stimuli: Sequence[str]) -> Floats:
    """One model's distances, averaged over its replicates: (stimulus, stimulus)."""
    if source.results.kind == "rdms":
        own, means = mean_rdms(source.results)
        rows = match_labels(stimuli, own)
        square = means[source.region][np.ix_(rows, rows)].astype(np.float64)
        square[rows < 0] = square[:, rows < 0] = np.nan
        return _keep_ties(square)
    squares = []
    for result in source.results:
        if result.kind == "ratings":
            squares.append(_rated(result, stimuli))
            continue
        features = look_up(result, stimuli)
        if features.shape[1] == 1:
            note("one feature", f"Model {name!r} has one feature, so distance is its difference.")
        squares.append(feature_distances(features))
    return _keep_ties(present_mean(np.stack(squares)))


def mean_ratings(result: Result, stimuli: Sequence[str]) -> Floats:
    """The mean rating of each stimulus, or of each pair in either order, or NaN."""
    size, rating = len(stimuli), result.read("rating").astype(np.float64)
    sides = [result.read(side).tolist() for side in ("first", "second") if side in result]
    places = match_labels([label for side in sides for label in side], stimuli)
    places = places.reshape(len(sides), -1)
    usable = (places >= 0).all(axis=0) & ~np.isnan(rating)
    total, count = np.zeros((2, *[size] * len(sides)))
    np.add.at(total, tuple(places[:, usable]), rating[usable])
    np.add.at(count, tuple(places[:, usable]), 1)
    return np.asarray((total + total.T) / np.where(count + count.T > 0, count + count.T, np.nan))


def _rated(result: Result, stimuli: Sequence[str]) -> Floats:
    """A pair's mean rating as a distance, or the difference between two stimuli's own ratings."""
    mean = mean_ratings(result, stimuli)
    if mean.ndim == 1:
        return feature_distances(mean[:, None])
    return -mean if result.attrs["scale"] == "similarity" else mean


def _keep_ties(values: Floats, *, scale: float | None = None) -> Floats:
    """Round off the last bits, in which sums of the same numbers in another order differ.

    Ranking would otherwise break ties by those bits.
    """
    if scale is None:
        scale = np.fmax.reduce(np.abs(values), axis=None, initial=0)
    step = np.ldexp(1.0, np.frexp(scale)[1] - 40)
    return np.asarray(np.rint(values / step) * step)


def _shared(covered: Mapping[str, NDArray[np.bool_]], stimuli: Sequence[str]) -> NDArray[np.intp]:
    """The places of the stimuli that every model covers. Notes the others."""
    for name, has in covered.items():
        _require_enough({name: has}, stimuli)
    shared = _require_enough(covered, stimuli)
    for name, has in covered.items():
        if absent := [stimuli[n] for n in np.flatnonzero(~has).tolist()]:
            note(
                "dropped stimuli",
                f"Model {name!r} does not cover {some(absent, 200)}. They are left out for every "
                "model.",
            )
    return shared


def _require_enough(
    covered: Mapping[str, NDArray[np.bool_]], stimuli: Sequence[str], detail: str = ""
) -> NDArray[np.intp]:
    shared = np.flatnonzero(np.all([np.ones(len(stimuli), bool), *covered.values()], axis=0))
    if len(shared) >= LEAST_STIMULI:
        return shared
    if len(stimuli) < LEAST_STIMULI:
        cause, remedy = f"The brain data have only {some(stimuli)}.", "Model more stimuli."
    elif len(covered) == 1:
        cause = (
            f"Model {next(iter(covered))!r} covers {len(shared)} of the brain's {len(stimuli):,} "
            f"stimuli ({some(stimuli)}).{detail}"
        )
        remedy = "Spell the stimuli alike in both."
    else:
        cause = f"The models ({some(covered)}) have {len(shared)} stimuli in common."
        remedy = "Compare them in separate steps."
    raise InputError(
        f"{cause} A comparison needs at least {LEAST_STIMULI}. {remedy}", topic="no shared stimuli"
    )
