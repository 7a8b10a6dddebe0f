"""The tasks of one subject's `encode`, in the order in which they run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voxlex.job import Output
from voxlex.problems import InputError, note, some
from voxlex.results import Results
from voxlex_jobs.encoding import pairs, ridge, whitening
from voxlex_jobs.encoding.pairs import Makers
from voxlex_jobs.features.load import covered_stimuli, look_up
from voxlex_jobs.patterns.arrays import Columns, Floats, run_mean, zscore
from voxlex_jobs.patterns.load import BLOCK_BYTES, Patterns
from voxlex_jobs.rdm.folds import Standardize
from voxlex_jobs.rsa.blocks import load_blocks
from voxlex_jobs.selection.access import Subject
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import Chosen, union

if TYPE_CHECKING:
    from voxlex_jobs.stats.permutations import Orders

#: Six stimuli make two folds of three. At the upper limit, a task holds 1 GB of matrices.
FEWEST_STIMULI, MOST_STIMULI = 6, 2000


class Settings(NamedTuple):
    penalties: tuple[float, ...]
    standardize: Standardize
    standardize_features: bool
    whiten: bool
    pairs: int
    folds: int
    repeats: int
    permutations: int
    seed: int


class Design(NamedTuple):
    """What every task needs, and what is the same for all voxels."""

    settings: Settings
    rows: Columns
    """Which of the subject's stimuli are used."""
    pairs: Columns
    orders: "Orders"
    blocked: bool
    makers: dict[str, Makers]
    splits: dict[str, list[ridge.Split]]
    whitener: Floats | None


class Block(NamedTuple):
    """What one block of voxels gives."""

    r: Floats
    """(model, voxel)"""
    grams: dict[str, Floats]
    """Its share of YYᵀ, for each region whose voxels are the same in every fold."""


class Selected(NamedTuple):
    """The responses of the voxels that any pair selects, and each pair's columns of them."""

    response: Floats
    columns: list[Columns]


#: A region's voxels: their YYᵀ, or a selection for each pair.
Voxels = Floats | Selected


class Tested(NamedTuple):
    accuracy: Floats
    """(order,)"""
    penalty: float
    """The median over pairs, in the first of the orders."""


def covered(stimuli: Sequence[str], models: Mapping[str, Results], *, whose: str) -> list[str]:
    """The stimuli that every model is known to cover, before anything is computed."""
    for name, model in models.items():
        stimuli = _enough(covered_stimuli(model, stimuli), stimuli, name, whose)
    if len(stimuli) > MOST_STIMULI:
        raise InputError(
            f"{whose} has {len(stimuli):,} stimuli with features, and encode takes at most "
            f"{MOST_STIMULI:,}. Give features for a subset of them.",
            topic="too large",
        )
    return list(stimuli)


def trained(models: Mapping[str, Results]) -> dict[str, Results]:
    """Without the vectors of empty regions, which have no words."""
    empty = [name for name, model in models.items() if model.one().sizes.get("word") == 0]
    if len(empty) == len(models):
        raise InputError(
            f"The model {some(map(repr, empty))} has no words, because its region is empty. "
            "Select a region in which the data have two voxels or more.",
            topic="empty region",
        )
    if empty:
        note("empty region", f"Left out, as the models of empty regions: {some(empty)}.")
    return {name: model for name, model in models.items() if name not in empty}


def prepare(
    patterns: Patterns, models: Mapping[str, Results], blocks: Results | None, settings: Settings
) -> Design:
    from voxlex_jobs.stats.permutations import Orders

    stimuli = [
        s for s, runs in zip(patterns.stimuli, patterns.present.T, strict=True) if runs.any()
    ]
    tables = {}
    for name, model in models.items():
        matrix = look_up(model.one(), stimuli)
        matrix = matrix[:, ~np.isnan(matrix).all(axis=0)]
        whole = np.isfinite(matrix).all(axis=1) & (matrix.size > 0)
        tables[name] = {stimuli[row]: matrix[row] for row in np.flatnonzero(whole)}
        stimuli = _enough([s for s in stimuli if s in tables[name]], stimuli, name, patterns.whose)
    if dropped := [s for s in patterns.stimuli if s not in stimuli]:
        note("dropped stimuli", f"Left out for lack of features or responses: {some(dropped)}.")

    features, n = {}, len(stimuli)
    for name, table in tables.items():
        values = np.array([table[stimulus] for stimulus in stimuli], dtype=np.float64)
        if not np.ptp(values, axis=0).any():
            raise InputError(
                f"The model {name!r} gives every stimulus the same features, so it predicts "
                "nothing. Check which columns were read.",
                topic="constant model",
            )
        features[name] = ridge.scaled(values, each=settings.standardize_features)
    rows = np.flatnonzero([stimulus in stimuli for stimulus in patterns.stimuli])
    deal = {
        "folds": min(settings.folds, n // 3),
        "repeats": settings.repeats,
        "seed": settings.seed,
    }
    return Design(
        settings,
        rows,
        pairs.stimulus_pairs(n, most=settings.pairs, seed=settings.seed),
        Orders(
            n,
            settings.permutations,
            seed=settings.seed,
            blocks=load_blocks(blocks, stimuli) if blocks else None,
        ),
        blocks is not None,
        {name: pairs.residual_makers(x, settings.penalties) for name, x in features.items()},
        {name: ridge.splits(x, **deal) for name, x in features.items()},
        _whitener(patterns, wanted=settings.whiten),
    )


def shares(regions: Mapping[str, Columns], block: Columns) -> dict[str, Columns]:
    """Where each region's columns lie in a block."""
    return {name: np.flatnonzero(np.isin(block, columns)) for name, columns in regions.items()}


def map_block(patterns: Patterns, design: Design, regions: Mapping[str, Columns]) -> Block:
    response = _responses(patterns.read(), design)
    single, penalties = response.astype(np.float32), design.settings.penalties
    r = [ridge.held_out_correlation(s, single, penalties=penalties) for s in design.splits.values()]
    inside = {name: response.take(columns, axis=1) for name, columns in regions.items()}
    return Block(np.array(r, dtype=np.float32), {name: y @ y.T for name, y in inside.items()})


def add_grams(blocks: Sequence[Block], region: str) -> Voxels:
    gram: Floats = np.sum([block.grams[region] for block in blocks], axis=0)
    return gram


def select(subject: Subject, design: Design, chunk: slice) -> Chosen:
    """Apply the rule without each of some pairs."""
    hidden = design.rows[design.pairs[chunk]]
    if not len(hidden):
        return {region: [] for region in subject.regions}
    if design.whitener is not None:
        whitened = whitening.Whitened(**vars(subject.patterns), matrix=design.whitener)
        subject = replace(subject, patterns=whitened)
    return subject.choose(Holdout.of_stimuli(hidden, n_runs=len(subject.patterns.runs)))


def gather(patterns: Patterns, design: Design, chosen: Sequence[Chosen], region: str) -> Voxels:
    folds = [columns for chunk in chosen for columns in chunk[region]]
    needed = union(*folds)
    parts = [_responses(patterns.read(block), design) for block in patterns.blocks(needed)]
    response = np.concatenate([np.empty((len(design.rows), 0)), *parts], axis=1)
    return Selected(response, [np.searchsorted(needed, columns) for columns in folds])


def accuracies(design: Design, model: str, voxels: Voxels, which: slice) -> Tested:
    """The accuracy under some of the orders: NaN for a region without voxels."""
    orders, makers = design.orders[which], design.makers[model]
    if not len(orders) or not (voxels.response if isinstance(voxels, Selected) else voxels).any():
        return Tested(np.full(len(orders), np.nan), np.nan)
    if isinstance(voxels, Selected):
        verdicts = pairs.with_selected_voxels(makers, *voxels, design.pairs, orders)
    else:
        verdicts = pairs.with_fixed_voxels(makers, voxels, design.pairs, orders)
    middle = np.sort(verdicts.penalty[0])[len(design.pairs) // 2]
    return Tested(verdicts.success.mean(axis=1), design.settings.penalties[middle])


def output(
    subject: Subject,
    design: Design,
    blocks: Sequence[Block],
    tested: Mapping[tuple[str, str], Sequence[Tested]],
) -> Output:
    from voxlex_jobs.stats.permutations import p_value

    patterns, models, selected = subject.patterns, list(design.makers), subject.selected()
    if subject.selection is None:
        patterns.note_losses()
    r = np.concatenate([block.r for block in blocks], axis=1)
    null = np.array([np.concatenate([t.accuracy for t in parts]) for parts in tested.values()])
    # A mean of r over voxels chosen with the held-out stimuli would be flattered by that choice.
    pools = subject.rule.pools(patterns.n_voxels)
    cells = [r[models.index(model), pools[region]] for region, model in tested]
    table = {
        "region": [region for region, _ in tested],
        "model": [model for _, model in tested],
        "n_stimuli": [len(design.rows)] * len(tested),
        "n_pairs": [len(design.pairs)] * len(tested),
        "n_voxels": [len(selected[region]) for region, _ in tested],
        "accuracy": null[:, 0],
        "p": p_value(null.T) if null.shape[1] > 1 else np.full(len(null), np.nan),
        "penalty": [parts[0].penalty for parts in tested.values()],
        "mean_r": [float(np.nanmean(x)) if np.isfinite(x).any() else np.nan for x in cells],
    }
    return Output(
        arrays={
            "r": (("model", "voxel"), patterns.spread(r)),
            "null": (
                ("region", "model", "permutation"),
                null.reshape(len(selected), len(models), -1),
            ),
        },
        coords={
            "region": list(selected),
            "model": models,
            "permutation": np.arange(null.shape[1]),
            "stimulus": [patterns.stimuli[row] for row in design.rows],
            **patterns.coords(),
        },
        attrs=patterns.attrs(),
        metrics={
            "stimuli": len(design.rows),
            "pairs": len(design.pairs),
            "whitened": int(design.whitener is not None),
        },
        tables={"encoding": table},
        methods=(
            "Noise that stimuli shared within runs was whitened. " * (design.whitener is not None)
            + "Runs were averaged"
            + " and voxels were z-scored" * (design.settings.standardize == "voxel")
            + ". Each voxel's responses were predicted from the "
            "features by ridge regression, with the penalty chosen by generalised cross-validation "
            "in each training set (Golub et al., 1979). Leave-two-out accuracy (Mitchell et al., "
            "2008) was computed"
            + (", selecting voxels without each held-out pair" if subject.rule.selects else "")
            + f", and tested against {null.shape[1] - 1:,} permutations of the stimuli"
            * (null.shape[1] > 1)
            + " within blocks" * (design.blocked and null.shape[1] > 1)
            + "."
        ),
    )


def _whitener(patterns: Patterns, *, wanted: bool) -> Floats | None:
    if np.count_nonzero(patterns.present.sum(axis=0) > 1) < 2:
        return None
    if not wanted:
        note(
            "not whitened",
            "This is Mitchell's plain procedure, which takes noise that stimuli share for signal. "
            "If similar stimuli were shown close together, set whiten = true.",
        )
        return None
    count = min(patterns.n_voxels, max(256, BLOCK_BYTES // (4 * patterns.present.size)))
    return whitening.whitener(patterns.read(np.arange(count) * patterns.n_voxels // count))


def _responses(response: Floats, design: Design) -> Floats:
    mean = run_mean(response)
    if design.whitener is not None:  # The same as whitening each run first.
        mean = whitening.whiten_mean(mean, design.whitener)
    mean = mean[design.rows]
    return zscore(mean) if design.settings.standardize == "voxel" else mean - mean.mean(axis=0)


def _enough(found: list[str], stimuli: Sequence[str], model: str, whose: str) -> list[str]:
    if len(found) < FEWEST_STIMULI:
        absent = [stimulus for stimulus in stimuli if stimulus not in found]
        remedy = f" It lacks {some(absent)}. Spell them as the patterns do." if absent else ""
        raise InputError(
            f"{whose} has {len(found)} stimuli with features in the model {model!r}, and "
            f"cross-validation needs {FEWEST_STIMULI}.{remedy}",
            topic="too few stimuli",
        )
    return found
