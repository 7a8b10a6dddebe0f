"""How many of a queue's jobs to ask for, and when to stop asking."""

import asyncio
import getpass
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Adaptive, SchedulerPlugin

from voxlex.clusters.files import Queue
from voxlex.clusters.vetting import DEMAND, TROUBLE

#: A job may have waited hours in the queue, so a lull between steps must not send it back.
IDLE_SECONDS = 60
#: How many jobs in a row may end without a worker, or with the same task unfinished.
PATIENCE = 3
#: Sites ask that their controller is not polled often.
ASK_SECONDS = 30
_SLURM_ENDINGS = "BOOT_FAIL,CANCELLED,COMPLETED,DEADLINE,FAILED,NODE_FAIL,OUT_OF_MEMORY,TIMEOUT"


class Roll(SchedulerPlugin):
    """What a queue's workers have done, by their jobs' names."""

    def __init__(self) -> None:
        self.connected: set[str] = set()
        #: How many jobs have ended without a worker since one last connected.
        self.absent = 0
        self._tried: dict[Any, set[str]] = {}

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.connected.add(scheduler.workers[worker].name)
        self.absent = 0

    def outlasted(self, workers: Iterable[Any], lifetime: float) -> bool:
        """Whether some task keeps taking up most of a worker's life.

        Being cut off says nothing: jobs that began together retire together, and a short task
        may pass through many of them.
        """
        for worker in workers:
            for task, seconds in worker.executing.items():
                if seconds > lifetime / 2:
                    self._tried.setdefault(task.key, set()).add(worker.name)
        return any(len(names) > PATIENCE for names in self._tried.values())


def jobs_wanted(workers: Iterable[Any], tasks: int, cores: int) -> int:
    """Never fewer than are at work, since a worker that is sent away loses its tasks' progress."""
    return max(math.ceil(tasks / cores), sum(bool(worker.processing) for worker in workers))


class Scaling(Adaptive):
    """Asks for the jobs that the whole study could use, where Dask sees only the next few units."""

    def __init__(
        self, cluster: Any, *, spec: Queue, folder: Path, roll: Roll, **limits: Any
    ) -> None:
        super().__init__(cluster, "1s", wait_count=IDLE_SECONDS, **limits)
        self.queue, self.spec, self.folder, self.roll = cluster, spec, folder, roll
        self.held_until, self.asked = 0.0, time.monotonic()

    async def target(self) -> int:
        scheduler, roll = self.queue.scheduler, self.roll
        if ended := sorted(await self._ended() & self.queue.worker_spec.keys()):
            await self.queue.scale_down(ended)
        if absent := [name for name in ended if name not in roll.connected]:
            roll.absent += len(absent)
            self.held_until = time.monotonic() + IDLE_SECONDS
            if not self.plan and roll.absent >= (PATIENCE if roll.connected else 1):
                return self._give_up(_never_connected(self.folder / f"{absent[-1]}.log"))
        if roll.outlasted(scheduler.workers.values(), self.spec.lifetime):
            return self._give_up("A task takes longer than a job may run. Raise `walltime`.")
        tasks = max(scheduler.get_metadata([DEMAND], 0), len(scheduler.tasks))
        wanted = jobs_wanted(scheduler.workers.values(), tasks, self.spec.cores)
        # After a job that came to nothing, as at a queue's limit for one user, wait a while.
        return min(wanted, len(self.plan)) if time.monotonic() < self.held_until else wanted

    async def _ended(self) -> set[str]:
        """A job leaves a mark as it ends, unless it never began or cannot see the folder."""
        ended = {mark.stem for mark in self.folder.glob("*.ended")}
        awaited = {n: job for n, job in self.queue.workers.items() if n not in self.roll.connected}
        if self.spec.kind == "slurm" and awaited and time.monotonic() > self.asked + ASK_SECONDS:
            self.asked, ids = time.monotonic(), await _ended_on_slurm()
            ended |= {name for name, job in awaited.items() if job.job_id in ids}
        return ended

    def _give_up(self, reason: str) -> int:
        self.queue.scheduler.set_metadata([TROUBLE], reason)
        self.stop()
        return len(self.plan)


async def _ended_on_slurm() -> list[str]:
    """The ids of the user's jobs that ended in the last few minutes; none if SLURM does not say."""
    with suppress(OSError, KeyError):
        words = ["--noheader", "--format=%i", f"--user={getpass.getuser()}"]
        squeue = await asyncio.create_subprocess_exec(
            "squeue",
            *words,
            f"--states={_SLURM_ENDINGS}",
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        return (await squeue.communicate())[0].decode().split()
    return []


def _never_connected(log: Path) -> str:
    said = "A job ended before its worker connected"
    if not log.exists():
        return (
            f"{said}, and left no log. Either it was cancelled, or its node cannot see "
            f"{log.parent}: then set a `folder` that it can."
        )
    lines = log.read_text(errors="replace").splitlines()[-3:]
    return "\n  ".join([f"{said}. {log} ends:", *lines])
