"""Which of a run's units can start, and in what order. It knows nothing of clusters."""

import heapq
from collections import Counter
from collections.abc import Callable

from voxlex.schedule import Entry
from voxlex_catalog.runs import Event, UnitState


class Agenda:
    def __init__(self, entries: dict[str, Entry], report: Callable[[Entry], None]) -> None:
        self._entries, self._report = entries, report
        self._waiting_for = {key: len(entry.needs) for key, entry in entries.items() if entry.work}
        self._followers: dict[str, list[str]] = {}
        self._rank: dict[str, tuple[int, int]] = {}
        for position, key in enumerate(self._waiting_for):
            needs = entries[key].needs
            # Deeper units go first, so that a subject is finished while its files are cached.
            self._rank[key] = min((self._rank[need][0] for need in needs), default=0) - 1, position
            for need in needs:
                self._followers.setdefault(need, []).append(key)
        self._ready = sorted((self._rank[k], k) for k, n in self._waiting_for.items() if not n)
        #: How many of each step's units are not settled.
        self.left = Counter(entries[key].step for key in self._waiting_for)
        #: What has happened since the driver last recorded it.
        self.events: list[Event] = []

    def __len__(self) -> int:
        """How many units are ready."""
        return len(self._ready)

    def next_step(self) -> str:
        return self._entries[self._ready[0][1]].step

    def take(self, most: int) -> list[str]:
        """The next units, as long as they are of one step."""
        step, keys = self.next_step(), list[str]()
        while self._ready and len(keys) < most and self.next_step() == step:
            keys.append(heapq.heappop(self._ready)[1])
        return keys

    def offer(self, *keys: str) -> None:
        for key in keys:
            heapq.heappush(self._ready, (self._rank[key], key))

    def skip(self, keys: set[str]) -> None:
        """Before any is taken: count these as computed, by a driver that was lost."""
        for key in keys:
            self.succeed(key)
        self._ready = sorted(item for item in self._ready if item[1] not in keys)

    def succeed(self, key: str) -> None:
        self._settle(key, "computed")
        for follower in self._followers.get(key, ()):
            self._waiting_for[follower] -= 1
            if not self._waiting_for[follower]:
                self.offer(follower)

    def fail(self, key: str, error: str) -> None:
        self._settle(key, "failed", error)
        stuck = list(self._followers.get(key, ()))
        while stuck:
            if self._entries[follower := stuck.pop()].work:
                self._settle(follower, "blocked")
                stuck += self._followers.get(follower, ())

    def _settle(self, key: str, state: UnitState, error: str = "") -> None:
        entry = self._entries[key]
        entry.event, entry.work = Event(key=key, state=state), b""
        if error:
            entry.event["error"] = error
        self.left[entry.step] -= 1
        self.events.append(entry.event)
        self._report(entry)
