"""From a subject's responses to a matrix of distances between stimuli."""

from collections.abc import Iterable, Sequence

import numpy as np

from voxlex_jobs.patterns.arrays import Columns, Floats, zscore
from voxlex_jobs.rdm.folds import Runs, Standardize, fold_patterns, hollow, symmetric_mean
from voxlex_jobs.rdm.metrics import Metric, Products, distances, products
from voxlex_jobs.rdm.options import Method, Noise, RdmOptions
from voxlex_jobs.selection.holdout import Holdout
from voxlex_jobs.selection.rule import Rule, union


def rdm(
    response: Floats,
    *,
    metric: Metric = "correlation",
    runs: Runs | None = None,
    standardize: Standardize | None = None,
    noise: Noise = "shrinkage",
    rule: Rule | None = None,
) -> Floats:
    """The `rdm` job on an array: (run, stimulus, voxel) → (stimulus, other).

    A run that lacks a stimulus has a row of NaN. Constant and non-finite voxels are left out.
    `rule` selects the voxels of one region, again inside each fold when comparing across runs.
    """
    rule = rule or Rule()
    options = RdmOptions(metric=metric, runs=runs, standardize=standardize, noise=noise)
    method = options.settled(len(response), least_runs=rule.least_runs)
    (columns,) = rule.apply(response, holdout(method, len(response))).values()
    return hollow(selected_rdm(response, columns, method))


def holdout(method: Method, n_runs: int) -> Holdout:
    """The folds that a method compares."""
    return Holdout.of_runs(range(n_runs)) if method.runs == "cross" else Holdout.nothing(n_runs)


def selected_rdm(response: Floats, columns: Sequence[Columns], method: Method) -> Floats:
    """The `symmetric_mean` of folds, of which fold f uses the voxels `columns[f]`."""
    if len(needed := union(*columns)) < response.shape[2]:
        response, columns = response[:, :, needed], [np.searchsorted(needed, c) for c in columns]
    if method.noise != "shrinkage":
        return finish([fold_products(*sides(response, method), columns)], method)
    from voxlex_jobs.rdm.crossnobis import crossnobis

    return symmetric_mean(crossnobis(standardized(response, method), columns))


def standardized(response: Floats, method: Method) -> Floats:
    return zscore(response) if method.standardize == "voxel" else response


def sides(response: Floats, method: Method) -> tuple[Floats, Floats]:
    """`fold_patterns` for a method that needs no covariance between voxels."""
    noise = method.noise != "none"
    return fold_patterns(response, runs=method.runs, standardize=method.standardize, noise=noise)


def fold_products(train: Floats, test: Floats, columns: Sequence[Columns]) -> list[Products]:
    """What one block of voxels adds to each fold's inner products."""
    result = []
    for fold, kept in enumerate(columns):
        left = _take(train[fold], kept)
        result.append(products(left, left if test is train else _take(test[fold], kept)))
    return result


def add_up(blocks: Iterable[Sequence[Products]]) -> list[Products]:
    """Each fold's inner products over several blocks of voxels. An empty block adds nothing."""
    total: list[Products] = []
    for block in filter(None, blocks):
        total = [a.plus(b) for a, b in zip(total, block, strict=True)] if total else list(block)
    return total


def finish(blocks: Iterable[Sequence[Products]], method: Method) -> Floats:
    """The folds' `symmetric_mean`, from every block's `fold_products`."""
    return symmetric_mean(
        np.stack([distances(fold, metric=method.metric) for fold in add_up(blocks)])
    )


def _take(patterns: Floats, columns: Columns) -> Floats:
    return patterns if len(columns) == patterns.shape[-1] else patterns.take(columns, axis=-1)
