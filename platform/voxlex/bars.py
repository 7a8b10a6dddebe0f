"""Progress on standard error: a bar per step on a terminal, and plain lines in a log."""

import time
from collections import Counter
from types import TracebackType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from voxlex.schedule import Entry, Schedule

LINE_SECONDS = 30


class Bars:
    def __init__(self, schedule: Schedule, *, show: bool) -> None:
        self._entries = schedule.entries
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False)
        self._live = show and (self._console.is_terminal or self._console.is_jupyter)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", style="dim", markup=False),
            console=self._console,
            refresh_per_second=4,
            disable=not self._live,
        )
        totals = Counter(entry.step for entry in self._entries.values() if entry.work)
        self._bars = {s: self._progress.add_task(s, total=n, note="") for s, n in totals.items()}
        self._printed: dict[str, float] = {}
        self._lacking = Counter[str]()

    def __enter__(self) -> "Bars":
        self._progress.start()
        return self

    def __exit__(
        self, _: type[BaseException] | None, __: BaseException | None, ___: TracebackType | None
    ) -> None:
        if self._live:
            self._progress.stop()

    def advance(self, entry: Entry) -> None:
        bar = self._bars[entry.step]
        state = entry.event["state"]
        self._progress.update(bar, advance=1, note="" if state == "computed" else state)
        task = self._progress.tasks[bar]
        self._printed.setdefault(entry.step, time.monotonic())
        self._lacking[entry.step] += state != "computed"
        text = f"{task.completed:,.0f} of {task.total:,.0f}"
        if lacking := self._lacking[entry.step]:
            text += f", {lacking:,} without a result"
        self._line(entry.step, text, force=task.finished)

    def hear(self, event: tuple[float, Any]) -> None:
        """A worker's word from `voxlex.tasks.progress`."""
        key, text = event[1]
        if (entry := self._entries.get(key)) and entry.work:
            self._progress.update(self._bars[entry.step], note=text)
            self._line(entry.step, text)

    def tell(self, text: str) -> None:
        self._console.print(text)

    def _line(self, step: str, text: str, *, force: bool = False) -> None:
        due = time.monotonic() - self._printed.get(step, -LINE_SECONDS) >= LINE_SECONDS
        if not self._live and (force or due):
            self._printed[step] = time.monotonic()
            self._console.print(f"{step}: {text}")
