"""A unit's Dask graph, and the bookkeeping around each of its tasks."""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from voxlex.blas import one_blas_thread
from voxlex.problems import collect_notes
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.runs import RunLog

if TYPE_CHECKING:
    from voxlex.clusters.needs import Needs

P = ParamSpec("P")
T = TypeVar("T")

#: The Dask event topic under which workers say how far a long task is: (key, text).
PROGRESS = "voxlex-progress"


class StoppedError(WorkspaceError):
    """The task's run was cancelled. Dask cannot interrupt a thread, so tasks look now and then."""


@dataclass(frozen=True)
class Ticket:
    """What a task knows of its run."""

    log: RunLog
    needs: "Needs | None"

    def __dask_tokenize__(self) -> str:
        return self.log.folder

    def require_wanted(self) -> None:
        if self.log.cancelled():
            raise StoppedError("The run was cancelled.")


_performing: ContextVar[tuple[Ticket, str]] = ContextVar("performing")


@dataclass(frozen=True)
class Pending:
    """Stands for what a task will return."""

    number: int


@dataclass
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    needs: list[int] = field(default_factory=list)

    def __dask_tokenize__(self) -> list[int]:
        """Its unit's key and its number, which go with it, already say what it does."""
        return self.needs


class Tasks:
    """The tasks of one unit. A task costs about 5 ms, so give each 100 ms of work or more."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def add(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Schedule a call, and return a stand-in typed as its result.

        The stand-in can only be passed to later tasks (alone, or inside lists, tuples and dicts)
        or returned from `Job.graph`. Every task runs before the unit is published.
        """
        call = Call(function, args, kwargs)
        _fill([args, kwargs], call.needs.append)
        self.calls.append(call)
        return cast("T", Pending(len(self.calls) - 1))


def _fill(value: Any, find: Callable[[int], Any]) -> Any:
    if isinstance(value, Pending):
        return find(value.number)
    if type(value) in (list, tuple):
        return type(value)(_fill(item, find) for item in value)
    if type(value) is dict:
        return {key: _fill(item, find) for key, item in value.items()}
    return value


@dataclass(frozen=True)
class Usage:
    """What one task took and left behind."""

    seconds: float
    memory: int
    notes: list[tuple[str, str]]
    written: dict[str, tuple[str, int]]


@dataclass(frozen=True)
class Done:
    """A task's value, with the usage of it and of all the tasks that it waited for."""

    number: int
    value: Any
    usage: dict[int, Usage]

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def perform(ticket: Ticket, key: str, number: int, call: Call, *earlier: Done) -> Done:
    """Run one task on a worker."""
    from voxlex.store import written

    if ticket.needs:
        ticket.needs.require()
    values = {done.number: done.value for done in earlier}
    args, kwargs = _fill([call.args, call.kwargs], values.__getitem__)
    files: dict[str, tuple[str, int]] = {}
    written.set(files)
    _performing.set((ticket, key))
    with one_blas_thread(), collect_notes() as notes:
        start, peak = time.perf_counter(), _peak_memory()
        value = call.function(*args, **kwargs)
    seconds = time.perf_counter() - start
    # The process's high-water mark says something about this task only if it has just risen.
    memory = _peak_memory() if _peak_memory() > peak else _process().memory_info().rss
    usage = {n: used for done in earlier for n, used in done.usage.items()}
    return Done(number, value, {**usage, number: Usage(seconds, memory, notes, files)})


def in_task() -> bool:
    """Whether `progress` has a run to speak to."""
    return _performing.get(None) is not None


def progress(text: str) -> None:
    """Show a few words beside the step's progress bar, from inside a long task.

    If the run has been cancelled, this is also where the task ends, by `StoppedError`.
    """
    if performing := _performing.get(None):
        from distributed import get_worker

        ticket, key = performing
        ticket.require_wanted()
        # A helper process is no Dask worker, and its units are too brief to tell of.
        with suppress(ValueError):
            get_worker().log_event(PROGRESS, (key, text))


@cache
def _process() -> Any:
    import psutil

    return psutil.Process()


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
