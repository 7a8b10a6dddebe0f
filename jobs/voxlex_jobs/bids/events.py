"""A run's events table."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxlex.problems import InputError, note, some
from voxlex_jobs.inputs.labels import natural_sorted
from voxlex_jobs.inputs.tables import Table, read_table

#: The most pairs of an event and a volume that its response reaches. The Endres design has 1,700.
MAX_EVENT_VOLUMES = 10_000_000


class Events(NamedTuple):
    """Onsets and durations in seconds, and each event's condition and height."""

    onsets: NDArray[np.float64]
    durations: NDArray[np.float64]
    conditions: list[str]
    heights: NDArray[np.float64]


@dataclass(frozen=True)
class EventsTable:
    """The rows of an events table. One with no condition is never modelled."""

    table: Table
    onsets: NDArray[np.float64]
    durations: NDArray[np.float64]
    labels: list[str | None]
    #: The column of heights, if there is one.
    modulation: str | None

    @property
    def conditions(self) -> list[str]:
        return natural_sorted({label for label in self.labels if label is not None})

    def modelled(self, *, ignore: Collection[str] = ()) -> Events:
        """The events of all other conditions. Each must have its times, and any modulation."""
        rows = {
            row: label
            for row, label in enumerate(self.labels)
            if label is not None and label not in ignore
        }
        chosen = np.fromiter(rows, np.intp)
        needed = {"onset": self.onsets, "duration": self.durations}
        if self.modulation:
            needed["modulation"] = self.table.numbers(self.modulation)
        for column, values in needed.items():
            for row in chosen[~np.isfinite(values[chosen])][:1]:
                give = "its height (1 if plain)" if column == "modulation" else "one in seconds"
                raise InputError(
                    f"{self.table.place(row, column)}: the event {rows[row]!r} has no {column} "
                    f"(n/a). Give {give}, remove the row, or list {rows[row]!r} in the glm step's "
                    "`ignore_conditions`.",
                    topic="incomplete event",
                )
        heights = needed["modulation"][chosen] if self.modulation else np.ones(len(chosen))
        if (heights != 1).any():
            note(
                "modulation",
                f"{self.table.path}: events were scaled by the column {self.modulation!r}, so "
                "responses are per unit of it. Rename the column if that is not meant.",
            )
        return Events(self.onsets[chosen], self.durations[chosen], list(rows.values()), heights)


def read_events(
    path: Path,
    *,
    volumes: int | None = None,
    tr: float | None = None,
    condition_column: str = "trial_type",
) -> EventsTable:
    """A run's events. Given its `volumes` and `tr`, times that cannot be seconds are refused."""
    table = read_table(path, expect=("onset", "duration", condition_column))
    onsets, durations = (table.numbers(table.require(name)) for name in ("onset", "duration"))
    if (column := table.find(condition_column)) is None:
        choices = condition_columns(table)
        raise InputError(
            f"{path} has no column {condition_column!r}. "
            + (
                f"Set `condition_column` to one of these: {some(choices, 20)}."
                if choices
                else "Add a column trial_type that names each event's stimulus."
            ),
            topic="no column of conditions",
        )
    labels = table.text(column)
    named = np.array([label is not None for label in labels], bool)
    for row in np.flatnonzero(named & (durations < 0))[:1]:
        raise InputError(
            f"{table.place(row, 'duration')}: the duration {durations[row]:g} is negative. "
            "Give seconds, or 0 for an impulse.",
            topic="negative duration",
        )
    if not named.all():
        lines = some(table.line(row) for row in np.flatnonzero(~named).tolist())
        note("events without a condition", f"{path}: not modelled, on line {lines}.")
    table.note_spellings(column)
    timed = named & np.isfinite(onsets) & np.isfinite(durations)
    if volumes and tr and timed.any():
        _check_times(path, onsets[timed], durations[timed], volumes, tr)
    # nilearn's name for it. BIDS defines no column of heights, so no other name is taken for one.
    modulation = table.find("modulation")
    return EventsTable(
        table, onsets, durations, labels, None if modulation == column else modulation
    )


def condition_columns(table: Table) -> list[str]:
    """The columns that could name stimuli: those of text first, and then those of numbers."""
    times = {table.find(name) for name in ("onset", "duration", "response_time")}
    others = [name for name in table.columns if name not in times and any(table.text(name))]
    return sorted(others, key=table.is_numeric)


def _check_times(
    path: Path, onsets: NDArray[np.float64], durations: NDArray[np.float64], volumes: int, tr: float
) -> None:
    seconds, starts = volumes * tr, np.unique(onsets)
    # A run that was cut short also has events after its end, but not most of them, and not so far.
    if np.count_nonzero(starts > 10 * seconds) * 2 > np.count_nonzero(starts) or (
        starts[0] >= seconds
    ):
        last = starts[-1]
        cause = (
            "They look like milliseconds. Divide onsets and durations by 1,000."
            if 10 * seconds < last <= 2000 * seconds
            else "Count them in seconds from the run's first volume."
        )
        raise InputError(
            f"{path}: the onsets reach {last:,.10g}, but the run lasts {seconds:,g} s. {cause}",
            topic="times not in seconds",
        )
    if len(starts) > 2:
        typical, spacing = np.median(durations), np.median(np.diff(starts))
        if typical >= 100 and typical > min(10 * spacing, seconds):
            raise InputError(
                f"{path}: events last about {typical:,g} s but start {spacing:g} s apart. The "
                "durations look like milliseconds. Divide them by 1,000.",
                topic="times not in seconds",
            )
    if (reach := np.minimum((durations + 32) / tr, volumes).sum()) > MAX_EVENT_VOLUMES:
        raise InputError(
            f"{path}: its {len(onsets):,} events reach {reach:,.0f} volumes between them, and the "
            f"limit is {MAX_EVENT_VOLUMES:,}. Keep only the rows that are to be modelled.",
            topic="limit",
        )
