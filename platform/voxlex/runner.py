"""One run from start to end: plan, check, record, drive."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING

from voxlex.planner import Plan
from voxlex.schedule import Schedule, begin_run, require_sound
from voxlex.study import Study
from voxlex.summary import Summary
from voxlex_catalog.runs import RunState
from voxlex_catalog.storage import Storage

if TYPE_CHECKING:
    from distributed import Client

Connect = Callable[[], AbstractContextManager["Client"]]


def run_study(study: Study, storage: Storage, connect: Connect, *, progress: bool) -> Summary:
    """A cluster is asked for only if there is something to compute."""
    start = time.perf_counter()
    plan = Plan(study, storage)
    require_sound(plan)
    with ExitStack() as stack:
        schedule = begin_run(plan)
        del plan
        if any(entry.work for entry in schedule.entries.values()):
            try:
                client = stack.enter_context(connect())
            except BaseException:
                schedule.log.end("failed")
                raise
            state = _drive(schedule, client, progress)
        else:
            states = {entry.event["state"] for entry in schedule.entries.values()}
            state = "finished" if states == {"reused"} else "failed"
            schedule.log.end(state)
    return Summary.of(schedule, state, time.perf_counter() - start)


def _drive(schedule: Schedule, client: "Client", progress: bool) -> RunState:
    from voxlex.bars import Bars
    from voxlex.driver import Driver
    from voxlex.tasks import PROGRESS

    with Bars(schedule, show=progress) as bars:
        client.subscribe_topic(PROGRESS, bars.hear)
        state = Driver(schedule, client, bars.advance).drive()
        client.unsubscribe_topic(PROGRESS)
    return state
