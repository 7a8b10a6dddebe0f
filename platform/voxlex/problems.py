"""What can be wrong with a user's input: errors that stop work, and notes on what did not."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal, ParamSpec, TypeVar

from voxlex.wording import counted

P = ParamSpec("P")
T = TypeVar("T")
E = TypeVar("E", bound=Exception)


class InputError(ValueError):
    """Bad input. The message names the file or step, the place, the cause and the remedy.

    `topic` is a few fixed words by which `voxlex check` groups problems of one kind. `labels`
    say whose problem it is, so that excluding that subject removes it.
    """

    def __init__(
        self, message: str, *, topic: str = "input", labels: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.topic = topic
        self.labels = dict(labels or {})


class UnreadableError(InputError):
    """A truncated or absent file. Its unit fails, and the rest of the study still runs."""


class BlockedError(Exception):
    """Something was asked of a unit that has a problem, which is reported where it arose."""


class Faults:
    """Runs the independent parts of a check, so that one's fault does not hide another's.

    A part that needs what a failed one would have given is for the caller to leave out.
    """

    def __init__(self) -> None:
        self.found: list[InputError] = []
        self.blocked = False

    def attempt(self, part: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        """What `part` returns, or None if its input is at fault."""
        try:
            return part(*args, **kwargs)
        except* InputError as group:
            self.found += _leaves(group)
        except* OSError as group:
            self.found += [
                UnreadableError(f"{error}.", topic="unreadable file") for error in _leaves(group)
            ]
        except* BlockedError:
            self.blocked = True
        return None

    def raise_any(self) -> None:
        """Raise what was found: one fault as it is, and several as a group."""
        if errors := [*self.found, *[BlockedError()] * self.blocked]:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("bad input", errors)


def _leaves(group: ExceptionGroup[E]) -> list[E]:
    return [
        leaf
        for error in group.exceptions
        for leaf in (_leaves(error) if isinstance(error, ExceptionGroup) else [error])
    ]


class InputWarning(UserWarning):
    """A note raised outside a workspace, where there is no manifest to record it."""


Effect = Literal["stops", "fails", "repaired"]


@dataclass(frozen=True)
class Problem:
    """One finding of a check. It stops the run, fails one unit, or was repaired."""

    effect: Effect
    step: str
    subject: str
    topic: str
    message: str

    def __str__(self) -> str:
        return f"Step {self.step}{self.subject and f', subject {self.subject}'}: {self.message}"


def summarise(problems: Sequence[Problem], examples: int = 3) -> str:
    """Problems grouped by kind, with counts and examples. A few are simply listed."""
    if len(problems) <= examples:
        return "\n".join(map(str, problems))
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.topic, []).append(problem)
    lines: list[str] = []
    for topic, group in groups.items():
        subjects = list(dict.fromkeys(problem.subject for problem in group if problem.subject))
        whose = f", in subject{'s' * (len(subjects) > 1)} {some(subjects, 12)}" if subjects else ""
        # Each mistake in a study file is of its own kind.
        shown = group if len(group) <= examples or topic == "study file" else group[: examples - 1]
        more = ". For example" if len(shown) < len(group) else ""
        lines.append(f"- {topic}: {counted(len(group), 'time')}{whose}{more}:")
        lines += [f"    {problem}" for problem in shown]
    return "\n".join(lines)


class StudyError(InputError):
    """All that keeps a study from starting."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(summarise(problems))
        self.problems = problems


_notes: ContextVar[list[tuple[str, str]]] = ContextVar("notes")


def note(topic: str, message: str) -> None:
    """Tell the user of something that was repaired, dropped or assumed."""
    kept = _notes.get(None)
    if kept is None:
        warnings.warn(message, InputWarning, stacklevel=2)
    else:
        kept.append((topic, message))


@contextmanager
def collect_notes() -> Iterator[list[tuple[str, str]]]:
    """Gather this thread's notes as (topic, message) pairs."""
    kept: list[tuple[str, str]] = []
    token = _notes.set(kept)
    try:
        yield kept
    finally:
        _notes.reset(token)


def some(names: Iterable[object], most: int = 8) -> str:
    """A list for a message: `a, b, c and 40 more`."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or the choices."""
    choices = sorted(known)
    alike = [choice for choice in choices if choice.casefold() == name.casefold()]
    if nearest := alike or get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {some(choices, 40)}." if choices else "There are none."
