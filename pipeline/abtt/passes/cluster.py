"""Runs the graphs on a Dask cluster, on those of its workers that answer."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

import distributed

from abtt.files.location import Location
from abtt.passes.checks import release_guard
from abtt.passes.connect import CONNECT_SECONDS
from abtt.passes.deadlines import SilentSchedulerError, ask_scheduler, ask_workers, cluster_failures
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Plan
from abtt.passes.roster import POLL_SECONDS, Roster
from abtt.passes.runner import Build, OnResult, Runner


class _WorkersChangedError(Exception):
    """The submitted tasks may be waiting for a worker that cannot be used."""


async def _finish_running(keys: set[Any], seconds: float, dask_worker: Any) -> None:
    """A cancelled task runs on. Waiting keeps it from writing after the client has tidied up."""
    for _ in range(int(10 * seconds)):
        if keys.isdisjoint(dask_worker.active_keys):
            return
        await asyncio.sleep(0.1)


class _Submission:
    """Tasks on the cluster. They are kept off unusable workers, which are otherwise left alone."""

    def __init__(self, roster: Roster, tasks: list[Any]) -> None:
        self._roster, self._client = roster, roster.client
        # Naming workers turns off Dask's queuing and shuts out late ones, so it is a last resort.
        self._allowed = list(roster.usable) if roster.unusable else []
        self._futures = self._client.compute(tasks, retries=1, workers=self._allowed or None)

    def results(self) -> Iterator[tuple[int, Any]]:
        places = {future.key: index for index, future in enumerate(self._futures)}
        finished = distributed.as_completed(self._futures, loop=self._client.loop)
        while not finished.is_empty():
            self._watch()
            with finished.thread_condition:
                if not finished.has_ready():
                    finished.thread_condition.wait(POLL_SECONDS)
            if batch := finished.next_batch(block=False):
                values = self._gather(batch)
                self._roster.note_progress()
                yield from zip((places[future.key] for future in batch), values, strict=True)

    def _gather(self, batch: list[Any]) -> Any:
        """A worker can freeze between finishing a task and handing over its result."""

        async def gather() -> Any:
            return await self._client.gather(batch, asynchronous=True)

        gathering = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        try:
            while not wait([gathering], POLL_SECONDS).done:
                self._watch()
            if gathering.exception():
                self._roster.refresh()  # a late worker that is unfit explains the error better
            return gathering.result()
        finally:
            gathering.cancel()

    def _watch(self) -> None:
        roster = self._roster
        roster.watch()
        is_stranded = self._allowed and roster.usable.keys().isdisjoint(self._allowed)
        is_exposed = not self._allowed and roster.unusable
        has_lost_one = not roster.unusable.isdisjoint(self._allowed)
        if roster.usable and (is_stranded or is_exposed or has_lost_one):
            raise _WorkersChangedError

    def cancel(self, seconds: float) -> None:
        """Also waits that long for the tasks that have begun."""
        client, futures = self._client, self._futures
        ask_scheduler(client, CONNECT_SECONDS, lambda: client.cancel(futures, asynchronous=True))
        keys = {future.key for future in futures}
        ask_workers(client, seconds + 1, self._roster.usable, _finish_running, keys, seconds)


class ClusterRunner(Runner):
    is_cluster = True

    def __init__(self, plan: Plan, monitor: Monitor, roster: Roster) -> None:
        super().__init__(plan, monitor)
        self.client, self._roster = roster.client, roster
        self._guard = release_guard()

    @property
    def slots(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._roster.usable.values()))

    def check_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Each worker must find the source, and a file just written under a random name."""
        self._roster.require_storage(folder, files)

    def _compute(self, build: Build, on_result: OnResult) -> list[Any]:
        results: dict[int, Any] = {}
        roster = self._roster
        with cluster_failures():
            while True:
                roster.restart_clocks()
                roster.watch()
                # Built again, a graph has new keys, which no frozen worker holds.
                tasks = build()
                wanted = [index for index in range(len(tasks)) if index not in results]
                for address in sorted(roster.unusable if roster.usable else ()):
                    self.monitor.warn(f"worker {address} does not answer; going on without it")
                submission = _Submission(roster, [tasks[index] for index in wanted])
                try:
                    for place, result in submission.results():
                        results[wanted[place]] = result
                        on_result(wanted[place], result)
                    roster.refresh()  # checks the workers that joined for the last tasks
                    return [results[index] for index in range(len(tasks))]
                except _WorkersChangedError:
                    submission.cancel(roster.stall_timeout)
                except SilentSchedulerError:
                    raise
                except BaseException:
                    with suppress(Exception):
                        submission.cancel(CONNECT_SECONDS)
                    raise
