"""Tables that give stimuli their categories."""

from collections.abc import Sequence
from pathlib import Path

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.labels import STIMULUS_COLUMNS, common_spelling, match_labels
from voxlex_jobs.inputs.tables import read_table


def read_categories(path: Path, stimuli: Sequence[str]) -> dict[str, str]:
    """The category of each of `stimuli` that has one in the columns `stimulus` and `category`."""
    table = read_table(path, expect=("stimulus", "category"))
    listed = table.labels(table.require(*STIMULUS_COLUMNS), unique=True)
    names = table.text(table.require("category"))
    rows = dict(zip(stimuli, match_labels(stimuli, listed), strict=True))
    found = {s: name for s, row in rows.items() if row >= 0 and (name := names[row]) is not None}
    if not found:
        raise InputError(
            f"{path} gives a category to none of the stimuli ({some(stimuli)}). It lists "
            f"{some(listed) or 'no stimuli'}. Spell them as the patterns do.",
            topic="no shared stimuli",
        )
    if absent := [stimulus for stimulus in stimuli if stimulus not in found]:
        note("no category", f"{path.name} gives no category to {some(absent)}.")
    respelt = common_spelling([name] for name in found.values())
    return {stimulus: respelt.get(name, name) for stimulus, name in found.items()}
