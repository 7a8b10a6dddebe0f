"""What later steps ask of a features result. `embeddings.lookup.look_up` reads its rows."""

from collections.abc import Sequence

from voxlex.results import Results
from voxlex_jobs.inputs.labels import match_labels


def covered_stimuli(features: Results, wanted: Sequence[str]) -> list[str]:
    """For a `check`: those of `wanted` that have features. A large vocabulary may have them all."""
    known = features.one().facts.get("stimuli")
    if known is None:
        return list(wanted)
    return [label for label, at in zip(wanted, match_labels(wanted, known), strict=True) if at >= 0]
