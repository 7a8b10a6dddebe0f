"""What a run did, or has done so far."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from voxlex.problems import Problem, summarise
from voxlex.results import describe
from voxlex.wording import duration
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.manifest import Label
from voxlex_catalog.runs import Event, RunState

if TYPE_CHECKING:
    from voxlex.schedule import Schedule

STATES = ("computed", "reused", "failed", "blocked", "pending")


@dataclass(frozen=True)
class Summary:
    """Counts of distinct units. A blocked one was not tried, because one that it needs failed."""

    run_id: str
    state: RunState
    computed: int
    reused: int
    failed: int
    blocked: int
    pending: int
    seconds: float
    failures: list[Problem]
    #: What stopped or holds up the whole run, as opposed to one unit.
    reason: str
    #: Once the run has finished: by step, how often each topic was warned of.
    warnings: dict[str, dict[str, int]] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, schedule: "Schedule", state: RunState, seconds: float, reason: str) -> "Summary":
        entries = schedule.entries.values()
        counts = count_states(entry.event for entry in entries)
        failures = list_failures((entry.step, entry.labels, entry.event) for entry in entries)
        return cls(
            schedule.log.id, state, **counts, seconds=seconds, failures=failures, reason=reason
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        text = f"{self.computed:,} computed, {self.reused:,} reused, {self.failed:,} failed"
        text += f", {self.blocked:,} not tried" if self.blocked else ""
        text += f", {self.pending:,} to go" if self.pending else ""
        course = {"finished": "finished in", "running": "running for", "queued": "queued for"}
        when = f"{course.get(self.state, f'{self.state} after')} {_span(self.seconds)}"
        lines = [f"Run {self.run_id} {when}: {text}.", *filter(None, [self.reason])]
        if self.warnings:
            lines.append("Warnings, which `voxlex show STEP` explains:")
        for step, topics in self.warnings.items():
            lines.append(f"  {step}: {', '.join(f'{t} ({n:,})' for t, n in topics.items())}")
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


def _span(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 90 else duration(seconds)


def count_states(events: Iterable[Event]) -> dict[str, Any]:
    counts = Counter[str](event["state"] for event in events)
    return {state: counts[state] for state in STATES}


def list_failures(units: Iterable[tuple[str, Mapping[str, Label], Event]]) -> list[Problem]:
    """From each unit's step, labels and latest event."""
    failures = []
    for step, labels, event in units:
        if error := event.get("error"):
            others = {name: value for name, value in labels.items() if name != "subject"}
            message = f"({describe(others)}) {error}" if others else error
            failures.append(Problem("fails", step, str(labels.get("subject", "")), step, message))
    return failures


class RunError(WorkspaceError):
    """Some units failed, or the run was stopped. Whatever finished is kept."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary
