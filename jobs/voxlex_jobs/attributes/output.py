"""Learned attributes as a stored context. `concepts.kinds.ContextKind` describes the arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from voxlex.job import Output
from voxlex_jobs.attributes.choice import Attributes
from voxlex_jobs.patterns.arrays import Columns
from voxlex_jobs.patterns.load import Patterns


def context_output(
    patterns: Patterns,
    columns: Mapping[str, Columns],
    learned: Mapping[str, Attributes],
) -> Output:
    """From each region's columns, and its attributes of the stimuli that any run has."""
    seen = patterns.present.any(axis=0)
    counts = sorted({count for own in learned.values() for count in own.fits})
    voxels = np.unique(np.concatenate([columns[region] for region in learned]))
    chosen = [own.chosen for own in learned.values()]
    folds = max(len(own.scores[own.best]) for own in learned.values())
    each, objects = (len(learned), len(counts)), int(seen.sum())
    present = np.zeros((len(learned), objects, max(chosen)), np.bool_)
    probability = np.full((*each, objects, counts[-1]), np.nan, np.float32)
    features = np.full((*each, counts[-1], len(voxels)), np.nan, np.float32)
    stability, score = np.full((*each, counts[-1]), np.nan), np.full((*each, folds), np.nan)
    rows = []
    for region, (name, own) in enumerate(learned.items()):
        present[region, :, : own.chosen] = own.context
        for count, fit in own.fits.items():
            at, scores = (region, counts.index(count)), own.scores[count]
            probability[at][:, :count], stability[at][:count] = (
                fit.probability,
                own.stability[count],
            )
            features[at][:count, np.searchsorted(voxels, columns[name])] = fit.features
            score[at] = scores
            figures = [np.nan] * 3
            if folds:
                figures = [scores.mean(), scores.std(ddof=1) / folds**0.5, own.gains[count].mean()]
            rows.append((name, count, count == own.chosen, *figures, own.stability[count].mean()))

    names = np.array([f"m{index}" for index in range(counts[-1])], object)
    titles = ("region", "k", "chosen", "score", "score_sem", "gain", "stability")
    repeats = np.concatenate([own.stability.get(own.chosen, []) for own in learned.values()])
    arrays: dict[str, Any] = {
        "present": (("region", "object", "attribute"), present),
        "chosen": (("region",), chosen),
        "found": (("region",), [own.found for own in learned.values()]),
        "probability": (("region", "count", "object", "feature"), probability),
        "features": (("region", "count", "feature", "voxel"), features),
        "stability": (("region", "count", "feature"), stability),
        "score": (("region", "count", "fold"), score),
    }
    return Output(
        arrays=arrays,
        coords={
            "region": list(learned),
            "object": np.array(patterns.stimuli, object)[seen],
            "attribute": names[: max(chosen)],
            "count": counts,
            "feature": names,
            **patterns.take(voxels).coords(),
        },
        attrs=patterns.attrs(),
        metrics={
            "objects": objects,
            "attributes": sum(chosen),
            "regions_found": sum(own.found for own in learned.values()),
            "stability": repeats.mean() if len(repeats) else np.nan,
        },
        tables={
            "attribute_counts": dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))
        },
    )
