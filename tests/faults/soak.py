"""Kills the parts of a run at random moments. benchmarks/soak.py does so fifty times."""

import time
from collections import Counter
from itertools import count

from clusters.rig import contents, until
from voxlex import Workspace
from voxlex.upkeep.contents import result_keys
from voxlex_catalog.runs import RunLog

#: A lone client computes on its own threads, so killing it kills the writers too.
VICTIMS = ("worker", "client", "scheduler", "lone client")


class Soak:
    """A workspace takes kills until its study is nearly done, and is then resumed and compared."""

    def __init__(self, rig, study, expected, random):
        self.rig, self.study, self.expected, self.random = rig, study, expected, random
        self.scheduler, self.workers, self.client = None, [], None
        self.kills, self.resumed, self.numbers = Counter(), 0, count()
        self.ws = self._new_workspace()

    def strike(self, victim):
        while not self._try(victim):
            self.resume()
        self.kills[victim] += 1
        found = self.ws.verify(repair=False)
        assert found.ok, f"after killing a {victim}: {found.damaged}"

    def resume(self):
        """Finish the study, and start on a new workspace."""
        if self.client is None or self.client.poll() not in (None, 0):
            self._start(alone=False)
        self.rig.finish(self.client)
        assert contents(self.ws) == self.expected
        self.resumed += 1
        self.ws, self.client = self._new_workspace(), None

    def _try(self, victim):
        """False if the study was done before the blow could fall."""
        if self.client and self.client.poll() is None and victim == "lone client":
            self.rig.kill(self.client)
        if self.client is None or self.client.poll() is not None:
            self._start(alone=victim == "lone client")
        # The moment is drawn in units published, so that it falls amid the work on any machine.
        goal = self._stored() + self.random.randint(1, max(2, len(self.expected) // 8))
        while self._stored() < goal and self.client.poll() is None:
            time.sleep(0.05)
        time.sleep(self.random.uniform(0, 0.05))
        if self.client.poll() is not None or self._stored() >= len(self.expected):
            return False
        if victim == "worker":
            self.rig.kill(self.workers.pop(self.random.randrange(len(self.workers))))
            self.workers.append(self.rig.worker(self.scheduler))
        elif victim == "scheduler":
            self.rig.kill(self.scheduler)
            log = RunLog.all(self.ws.storage)[-1]
            if until(log.ending)["state"] != "finished":
                assert "connection to the cluster was lost" in self.rig.finish(self.client, 1)
            for worker in self.workers:
                self.rig.kill(worker)
            self.scheduler = None
        else:
            self.rig.kill(self.client)
        return True

    def _start(self, *, alone):
        if not alone and self.scheduler is None:
            self.scheduler = self.rig.scheduler()
            self.workers = [self.rig.worker(self.scheduler) for _ in range(2)]
        where = ("--threads", 2) if alone else ("--cluster", self.scheduler.address)
        before = len(RunLog.all(self.ws.storage))
        self.client = self.rig.voxlex("run", self.study, "-w", self.ws.storage.url, *where)
        # A killed client's tasks go on publishing, which must not be taken for this run's progress.
        until(lambda: len(RunLog.all(self.ws.storage)) > before, "the run to be recorded")

    def _new_workspace(self):
        return Workspace(self.rig.folder / f"soak-{next(self.numbers)}")

    def _stored(self):
        return sum(1 for _ in result_keys(self.ws.storage))
