"""Jobs, kinds and commands, found through entry points and imported only when they are used."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from voxlex.problems import InputError, suggest

if TYPE_CHECKING:
    from voxlex.job import Job
    from voxlex.kind import Kind


@cache
def _all() -> Any:
    return entry_points()


@cache
def installed(what: str) -> dict[str, EntryPoint]:
    """The entry points of `jobs`, `kinds` or `commands`."""
    return {entry.name: entry for entry in _all().select(group=f"voxlex.{what}")}


def _load(what: str, name: str) -> Any:
    known = installed(f"{what}s")
    if name not in known:
        raise InputError(f"There is no {what} {name!r}. {suggest(name, known)}", topic="study file")
    try:
        return known[name].load()
    except ImportError as error:
        message = f"The {what} {name!r} cannot be loaded: {error}. Install what it needs."
        raise InputError(message, topic="installation") from None


def find_job(name: str) -> "type[Job]":
    job: type[Job] = _load("job", name)
    return job


def find_kind(name: str) -> "Kind":
    kind: Kind = _load("kind", name)
    return kind
