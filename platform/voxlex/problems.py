"""What can be wrong with a user's input: errors that stop work, and notes on what did not."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches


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


class InputWarning(UserWarning):
    """A note raised outside a workspace, where there is no manifest to record it."""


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
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {some(choices, 40)}." if choices else "There are none."
