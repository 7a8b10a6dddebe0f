"""Which of a cluster's workers may compute for a run."""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

from distributed import Client, Status, Worker

from voxlex.clusters.needs import Needs
from voxlex.problems import some
from voxlex_catalog.errors import WorkspaceError

#: Dask metadata. A queue's cluster says why no worker will come, and a driver how many threads
#: it could keep busy.
TROUBLE, DEMAND = "voxlex-trouble", "voxlex-demand"

#: How long a worker may be paused with nothing in hand, and how often that is looked for.
STALL_SECONDS = 5

#: How a client fails once its scheduler is gone, depending on how far it is with closing.
_GONE = (OSError, RuntimeError, AttributeError, CancelledError)


class ClusterLostError(WorkspaceError):
    def __str__(self) -> str:
        return (
            "The connection to the cluster was lost. Finished results are kept: "
            "run the study again to go on."
        )


class Crew:
    """A cluster's workers as of the last `review`. With no `needs`, every worker is fit."""

    def __init__(self, client: Client, needs: Needs | None) -> None:
        self.client, self.needs = client, needs
        #: The threads of each worker that may compute.
        self.fit: dict[str, int] = {}
        #: The reason for each that may not.
        self.refused: dict[str, str] = {}
        self._silent: set[str] = set()
        self._stalled: set[str] = set()
        self._looked = time.monotonic()

    def review(self, demand: int = 0) -> None:
        """Vet the workers that have joined. Raises if those present are all unfit."""
        try:
            if self.client.status != "running":
                raise OSError
            present: dict[str, int] = self.client.nthreads()
            trouble = None
            if self.needs:
                trouble = self.client.get_metadata(TROUBLE, None)
                self.client.set_metadata(DEMAND, demand)
            new = [w for w in present if w not in self.fit and w not in self.refused]
            verdicts = dict.fromkeys(self.fit, "") | self.refused | self._vet(new)
            if self.needs and time.monotonic() - self._looked > STALL_SECONDS:
                self._wake_stalled()
        except _GONE:
            raise ClusterLostError from None
        self.fit = {w: threads for w, threads in present.items() if verdicts.get(w) == ""}
        self.refused = {w: verdicts[w] for w in present if verdicts.get(w)}
        if trouble or (self.refused and not self.fit):
            raise WorkspaceError(trouble or self.refusal())

    def _vet(self, workers: list[str]) -> dict[str, str]:
        if not (workers and self.needs):
            return dict.fromkeys(workers, "")
        answers = self.client.run(self.needs.unmet, workers=workers, on_error="return")
        verdicts = {}
        for worker, answer in answers.items():
            if isinstance(answer, str):
                verdicts[worker] = answer
            elif not isinstance(answer, OSError):
                verdicts[worker] = _cannot_run(answer)
            elif worker in self._silent:
                verdicts[worker] = "The scheduler cannot reach it. Choose its network interface."
            else:
                # It may only have left while it was asked.
                self._silent.add(worker)
        return verdicts

    def _wake_stalled(self) -> None:
        """By default Dask pauses a worker at 80% of its memory, until some of that is freed.

        One that has no task in hand will free none, so it would keep its tasks waiting for ever.
        """
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        stalled = {
            address
            for address, worker in workers.items()
            if address in self.fit
            and worker["status"] == "paused"
            and not worker["metrics"]["task_counts"].get("executing")
        }
        if still := sorted(stalled & self._stalled):
            self.client.run(_stop_pausing, workers=still, on_error="ignore")
        self._stalled, self._looked = stalled, time.monotonic()

    def refusal(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for worker, reason in self.refused.items():
            by_reason.setdefault(reason, []).append(worker)
        return "\n".join(
            f"Refused the worker{'s' * (len(workers) > 1)} {some(workers, 3)}. {reason}"
            for reason, workers in by_reason.items()
        )


def _stop_pausing(dask_worker: Worker) -> None:
    """Past its memory limit, its nanny still restarts it."""
    dask_worker.memory_manager.memory_pause_fraction = False
    if dask_worker.status == Status.paused:
        dask_worker.status = Status.running


def _cannot_run(error: BaseException) -> str:
    return f"It cannot run this voxlex ({error}). Install the same voxlex there."


def admit(client: Client, needs: Needs, on_wait: Callable[[], None] | None) -> None:
    """Refuse a cluster that has any unfit worker. With `on_wait`, first wait for it to have one."""
    try:
        # The scheduler unpickles tasks too.
        client.run_on_scheduler(_nothing)
    except (ImportError, AttributeError) as error:
        raise WorkspaceError(f"Refused the scheduler. {_cannot_run(error)}") from None
    needs = replace(needs, proof=f"drafts/proof-{secrets.token_hex(8)}")
    crew = Crew(client, needs)
    needs.storage.replace(needs.proof, b"")
    try:
        crew.review()
        if on_wait and not crew.fit:
            on_wait()
            # An adaptive cluster asks for a worker only once it has a task.
            bait = client.submit(int, pure=False)
            while not crew.fit:
                with suppress(TimeoutError, CancelledError):
                    bait.result(timeout=1)
                crew.review()
    finally:
        needs.storage.remove(needs.proof)
    if crew.refused:
        raise WorkspaceError(crew.refusal())


def _nothing() -> None:
    pass
