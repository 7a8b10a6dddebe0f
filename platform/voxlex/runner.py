"""One run from start to end: plan, check, vet the cluster, record, drive."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING

from voxlex.blas import one_blas_thread
from voxlex.clusters.needs import Needs
from voxlex.fingerprints import Fingerprints
from voxlex.interpreter import tuned
from voxlex.planner import Plan
from voxlex.schedule import Schedule, list_entries, record_run, require_sound, worker_needs
from voxlex.study import Study
from voxlex.summary import Summary
from voxlex.tasks import PROGRESS
from voxlex_catalog.layout import create_workspace
from voxlex_catalog.pulse import await_upkeep, upkeeps
from voxlex_catalog.runs import RunState
from voxlex_catalog.storage import Storage

if TYPE_CHECKING:
    from distributed import Client

Connect = Callable[[], AbstractContextManager["Client"]]
#: Given a way to learn what workers need, refuses an unfit cluster. Gives the needs to which later
#: workers are held.
Admit = Callable[[Callable[[], Needs]], Needs | None]


def run_study(study: Study, storage: Storage, connect: Connect, *, progress: bool) -> Summary:
    """A cluster is asked for only if there is something to compute."""
    start = time.perf_counter()
    with tuned(), ExitStack() as stack:
        client = cache(lambda: stack.enter_context(connect()))

        def waiting() -> None:
            if progress:
                print("Waiting for a worker.", file=sys.stderr)

        def admit_client(find_needs: Callable[[], Needs]) -> Needs | None:
            from voxlex.clusters.vetting import admit

            if str(getattr(client().scheduler, "address", "")).startswith("inproc://"):
                return None
            admit(client(), needs := find_needs(), waiting)
            return needs

        schedule = begin_run(study, storage, admit_client)
        state, reason = end_if_idle(schedule), ""
        if state is None:
            state, reason = _drive(schedule, client(), progress)
    return Summary.of(schedule, state, time.perf_counter() - start, reason)


def begin_run(study: Study, storage: Storage, admit: Admit) -> Schedule:
    """An unsound study writes nothing, and an unfit cluster leaves no record of a run."""
    while True:
        before = await_upkeep(storage)
        plan = _sound_plan(study, storage)
        entries = list_entries(plan)
        create_workspace(storage)
        plan.prints.save()
        busy = any(entry.work for entry in entries.values())
        needs = admit(partial(worker_needs, plan, entries)) if busy else None
        schedule = record_run(plan, entries, needs)
        if upkeeps(storage) == before:
            return schedule
        # `gc` or `verify` began meanwhile, and may have removed what this plan means to reuse.
        storage.remove(schedule.log.folder)


def _sound_plan(study: Study, storage: Storage) -> Plan:
    prints = Fingerprints(storage)
    with prints.hashing():
        with one_blas_thread():
            plan = Plan(study, storage, prints)
        require_sound(plan)
        if prints.busy:
            import_module("voxlex.driver")  # Dask loads while there is time to spare.
    plan.finish_keys()
    return plan


def end_if_idle(schedule: Schedule) -> RunState | None:
    """End a run that has nothing to compute, and give its state."""
    states = {entry.event["state"] for entry in schedule.entries.values()}
    if "pending" in states:
        return None
    state: RunState = "finished" if states == {"reused"} else "failed"
    schedule.log.end(state)
    return state


def _drive(schedule: Schedule, client: "Client", progress: bool) -> tuple[RunState, str]:
    from voxlex.bars import Bars
    from voxlex.driver import Driver

    with Bars(schedule, show=progress) as bars:
        client.subscribe_topic(PROGRESS, bars.hear)
        driver = Driver(schedule, client, bars.advance, bars.tell)
        state = driver.drive()
        if client.status == "running":
            client.unsubscribe_topic(PROGRESS)
    return state, driver.reason
