"""Brief units as one Dask task, since scheduling one costs about as much as computing it."""

import time
import traceback
from contextlib import suppress
from typing import NamedTuple

from voxlex.clusters.helpers import delegate
from voxlex.problems import InputError
from voxlex.tasks import StoppedError, Ticket
from voxlex.work import Work
from voxlex_catalog.errors import WorkspaceError
from voxlex_catalog.storage import is_full

#: A step whose last unit took less than this is batched, into tasks of about `BATCH_SECONDS`.
BRIEF_SECONDS = 0.25
BATCH_SECONDS = 1.0
#: A unit that splits further than this is not as brief as its step's others were.
MOST_CALLS = 16


class Outcome(NamedTuple):
    seconds: float = 0
    error: str = ""


def compute_batch(ticket: Ticket, attempt: str, packed: list[bytes]) -> list[Outcome]:
    """The outcomes of the first few units. The rest are handed back, if they prove not brief."""
    if ticket.needs:
        ticket.needs.require()
    return delegate(_compute, ticket, attempt, packed)


def _compute(ticket: Ticket, attempt: str, packed: list[bytes]) -> list[Outcome]:
    outcomes, deadline = [], time.monotonic() + 4 * BATCH_SECONDS
    for data in packed:
        work = Work.unpack(data, attempt)
        # A helper reads the code anew, which may have been upgraded since this run's process did.
        if work.unit.job.version != work.recipe["version"]:
            raise WorkspaceError(f"The job {work.recipe['job']} has changed during the run.")
        try:
            if len(calls := work.calls()) > MOST_CALLS:
                break
            outcomes.append(Outcome(work.run(ticket, calls)))
        except Exception as error:
            outcomes.append(failure(work, error))
        if time.monotonic() > deadline:
            break
    return outcomes


def failure(work: Work, error: Exception) -> Outcome:
    """Clear a failed attempt away, and say why it failed. What ends the whole run is raised."""
    with suppress(OSError, WorkspaceError):
        work.discard()
    if ends_the_run(error):
        raise error
    try:
        work.require_unchanged_files()
    except InputError as cause:
        error = cause
    return Outcome(error=explain(error))


def ends_the_run(error: Exception) -> bool:
    return isinstance(error, StoppedError) or is_full(error)


def explain(error: BaseException) -> str:
    """One line for what a user can mend, and a traceback for a fault in a job."""
    from distributed import KilledWorker

    if isinstance(error, BaseExceptionGroup):
        return " ".join(map(explain, error.exceptions))
    if isinstance(error, InputError | WorkspaceError):
        return str(error)
    if isinstance(error, KilledWorker | MemoryError):
        return (
            "Its workers died or ran out of memory. Give them more memory or fewer threads, or in "
            "a queue a longer walltime."
        )
    if is_full(error):
        return (
            "The workspace's disk is full, or its quota is. Make room, for instance with "
            "`voxlex gc`, and run the study again. Finished results are kept."
        )
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}. Mend that, and run the study again."
    return "".join(traceback.format_exception(error, limit=-4)).strip()
