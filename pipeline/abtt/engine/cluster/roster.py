"""Knows which of a cluster's workers can be used, as they join, leave, freeze and wake."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from abtt.engine.cluster import checks, pulse
from abtt.engine.cluster.connect import CONNECT_SECONDS
from abtt.engine.cluster.deadlines import RETRY, ask_scheduler, ask_workers
from abtt.errors import TemporaryError
from abtt.storage import clock
from abtt.storage.location import Location

POLL_SECONDS = 0.5
_WORKERLESS_SECONDS = 120


@dataclass
class Worker:
    """Its times are from this process's clock, so the cluster's clocks do not matter."""

    info: dict[str, Any]  # as the scheduler last described it
    heard: float  # when its heartbeat last changed, and showed no task hanging
    asked: float = -math.inf
    is_checked: bool = False
    still_for: float = 0  # how long its heartbeats have shown a task of ours that does nothing

    @property
    def tasks(self) -> dict[str, int]:
        return dict(self.info["metrics"].get("task_counts", {}))


class Roster:
    def __init__(self, client: Any, stall_timeout: float, wait_for_workers: float | None) -> None:
        self.client, self.stall_timeout = client, stall_timeout
        self._wait_for_workers = wait_for_workers
        self._usual_wait = CONNECT_SECONDS  # for a worker; longer once there has been one
        self._workers: dict[str, Worker] = {}
        self._folder: Location | None = None
        self._files: checks.Sizes = []
        self.usable: dict[str, dict[str, Any]] = {}
        self.unusable: set[str] = set()
        self._polled = -math.inf
        self.restart_clocks()

    def restart_clocks(self) -> None:
        """Time that the client spent on its own work is not held against the cluster."""
        self._populated = self._manned = self._progressed = clock.now()

    def note_progress(self) -> None:
        self._progressed = clock.now()

    def survey(self) -> None:
        """Check the scheduler, and wait until there is a worker to use."""
        client, probe = self.client, checks.release_probe()
        found = ask_scheduler(
            client, self.stall_timeout, lambda: client.run_on_scheduler(probe, asynchronous=True)
        )
        checks.require_release("the scheduler", found)
        self.refresh()
        if not self.usable:
            demand = client.submit(int, pure=False)  # an adaptive cluster grows only for a task
            try:
                while not self.usable:
                    clock.sleep(POLL_SECONDS)
                    self.watch()
            finally:
                demand.release()

    def require_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Check the present workers now, and the others when they join."""
        self._folder, self._files = folder, [(file, file.size()) for file in files]
        for worker in self._workers.values():
            if worker.is_checked:
                worker.is_checked, worker.asked = False, -math.inf
        self.refresh()

    def refresh(self) -> None:
        client = self.client
        identity = ask_scheduler(client, self.stall_timeout, lambda: client.scheduler.identity())
        now, known = clock.now(), self._workers
        self._workers = {}
        for address, info in identity["workers"].items():
            worker = self._workers[address] = known.get(address) or Worker(info, now)
            tasks_before, before, worker.info = worker.tasks, worker.info, info
            if info["last_seen"] != before["last_seen"]:
                if not pulse.is_still(before["metrics"], info["metrics"]):
                    worker.heard = now
                worker.still_for = now - worker.heard
                # One task may take an hour, so a live worker that runs any counts as progress.
                tasks = worker.tasks
                if tasks.get("executing") or tasks.get("long-running") or tasks != tasks_before:
                    self.note_progress()
        alive = {a: w for a, w in self._workers.items() if now - w.heard < self.stall_timeout}
        # A worker that did not answer holds up the job again only if there is no other.
        pause = self.stall_timeout if any(w.is_checked for w in alive.values()) else 0
        due = [a for a, w in alive.items() if not w.is_checked and w.heard - w.asked > pause]
        if due:
            self._check(due)
        self.usable = {address: w.info for address, w in alive.items() if w.is_checked}
        self.unusable = self._workers.keys() - self.usable.keys()
        self._polled = clock.now()
        if self._workers:
            self._usual_wait, self._populated = _WORKERLESS_SECONDS, self._polled
        if self.usable or not self._workers:
            self._manned = self._polled
        if due or not self.usable:
            self.note_progress()

    def _check(self, addresses: list[str]) -> None:
        for address in addresses:
            self._workers[address].asked = clock.now()
        seconds = min(self.stall_timeout, CONNECT_SECONDS)
        answers = ask_workers(self.client, seconds, addresses, checks.release_probe())
        for address, found in answers.items():
            checks.require_release(f"worker {address}", found)
        folder = self._folder
        if folder and folder.is_local and not folder.exists():
            folder = None  # the job has finished with it
        if answers and (folder or self._files):
            seconds = checks.SIGHT_SECONDS + CONNECT_SECONDS
            with checks.to_be_seen(folder, self._files) as sizes:
                answers = ask_workers(self.client, seconds, answers, checks.check_sight, sizes)
            for address, unseen in answers.items():
                checks.require_sight(address, unseen)
        for address in answers:
            self._workers[address].is_checked = True

    def watch(self) -> None:
        """Refresh if that is due, and raise once the cluster has run out of time."""
        if clock.now() - self._polled < POLL_SECONDS:
            return
        self.refresh()
        patience = self._usual_wait if self._wait_for_workers is None else self._wait_for_workers
        if self._polled - self._populated > patience:
            raise TemporaryError(
                f"the Dask scheduler has had no workers for {patience:g} s",
                "Start some with dask worker ADDRESS, or give an adaptive cluster longer with "
                "--wait-for-workers. Finished work is kept.",
            )
        if self.usable:
            # A task that hung twice, one worker after the other, would go on to take them all.
            hung = [w.heard for a, w in self._workers.items() if self._hangs(a)]
            hung_again = max(hung, default=0) - min(hung, default=0) >= self.stall_timeout
            is_stalled = hung_again or self._polled - self._progressed > self.stall_timeout
        else:
            heard = max((worker.heard for worker in self._workers.values()), default=math.inf)
            is_stalled = self._polled - min(heard, self._manned) > self.stall_timeout
        if is_stalled:
            raise TemporaryError(
                f"the cluster has made no progress for {self.stall_timeout:g} s: {self._blame()}",
                RETRY,
            )

    def _hangs(self, address: str) -> bool:
        """Unlike a worker that froze, it has gone on sending heartbeats."""
        is_still = self._workers[address].still_for > self.stall_timeout / 2
        return is_still and address in self.unusable

    def trouble_of(self, address: str) -> str:
        trouble = "has a task that hangs" if self._hangs(address) else "does not answer"
        return f"worker {address} {trouble}"

    def _blame(self) -> str:
        culprits = list(map(self.trouble_of, sorted(self.unusable)))
        culprits += (
            f"worker {address} is paused for lack of memory"
            for address, info in self.usable.items()
            if info.get("status") == "paused"
        )
        more = f", and {len(culprits) - 3} more" if len(culprits) > 3 else ""
        return ", ".join(culprits[:3]) + more or "its workers answer, but run no task"
