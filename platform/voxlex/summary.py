"""What a run did."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from voxlex.problems import Problem, summarise
from voxlex.results import describe
from voxlex.schedule import Schedule
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.runs import RunState


@dataclass(frozen=True)
class Summary:
    """Counts of distinct units. A blocked one was not tried, because one that it needs failed."""

    run_id: str
    state: RunState
    computed: int
    reused: int
    failed: int
    blocked: int
    seconds: float
    failures: list[Problem]

    @classmethod
    def of(cls, schedule: Schedule, state: RunState, seconds: float) -> "Summary":
        entries = schedule.entries.values()
        counts = Counter(entry.event["state"] for entry in entries)
        failures = []
        for entry in entries:
            if error := entry.event.get("error"):
                labels = dict(entry.labels)
                subject = str(labels.pop("subject", ""))
                message = f"({describe(labels)}) {error}" if labels else error
                failures.append(Problem("fails", entry.step, subject, entry.step, message))
        numbers = counts["computed"], counts["reused"], counts["failed"], counts["blocked"]
        return cls(schedule.log.id, state, *numbers, seconds, failures)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        text = f"{self.computed:,} computed, {self.reused:,} reused, {self.failed:,} failed"
        text += f", {self.blocked:,} not tried" if self.blocked else ""
        lines = [f"Run {self.run_id} {self.state} in {self.seconds:.1f} s: {text}."]
        if self.failures:
            lines.append(summarise(self.failures, examples=10))
        if subjects := [failure.subject for failure in self.failures if failure.subject]:
            lines.append(
                "Mend the cause and run again, or leave a subject out by adding "
                f'exclude = {{ "{subjects[0]}" = "the reason" }} to its step.'
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)


class RunError(WorkspaceError):
    """Some units failed, or the run was cancelled. Whatever finished is kept."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary
