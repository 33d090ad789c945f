"""Runs the graphs on a Dask cluster, on those of its workers that answer."""

import asyncio
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import dask
import distributed

from abtt.engine.cluster import pulse
from abtt.engine.cluster.allocator import keeping_freed_blocks
from abtt.engine.cluster.checks import release_guard
from abtt.engine.cluster.connect import CONNECT_SECONDS
from abtt.engine.cluster.deadlines import (
    SilentSchedulerError,
    ask_scheduler,
    ask_workers,
    cluster_failures,
)
from abtt.engine.cluster.roster import POLL_SECONDS, Roster
from abtt.engine.graph import Graph, TaskKey
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Plan
from abtt.engine.runner import TASKS_PER_SLOT, Build, OnResult, Runner, ignore
from abtt.storage.location import Location

T = TypeVar("T")
Numbered = Generator[tuple[int, Any], None, None]  # results as they come, with their tasks' numbers
# Blocks that the client and the scheduler hold at once. One client cannot feed more tasks anyway.
_LARGE_ITEMS = 32
_LARGEST_BATCH = 128  # the workers wait while the first one is prepared


class _WorkersChangedError(Exception):
    """The submitted tasks may be waiting for a worker that cannot be used."""


async def _finish_running(keys: set[Any], seconds: float, dask_worker: Any) -> None:
    """A cancelled task runs on. Waiting keeps it from writing after the client has tidied up."""
    for _ in range(int(10 * seconds)):
        if keys.isdisjoint(dask_worker.active_keys):
            return
        await asyncio.sleep(0.1)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Tasks that are sent as one graph. They are numbered from `first`."""

    build: Build
    first: int


# Is told how many tasks are unfinished, and gives more if there is room.
_NextBatch = Callable[[int], _Batch | None]


class _Submission:
    """Tasks on the cluster. They are kept off unusable workers, which are otherwise left alone."""

    def __init__(self, roster: Roster) -> None:
        self._roster, self._client = roster, roster.client
        # Naming workers turns off Dask's queuing and shuts out late ones, so it is a last resort.
        self._allowed = list(roster.usable) if roster.unusable else []
        self._numbers: dict[Any, int] = {}  # of the futures that are not yet gathered
        self._finished = distributed.as_completed(loop=self._client.loop)

    def add(self, graph: Graph, numbered: dict[TaskKey, int]) -> None:
        keys = list(numbered)
        # A task may carry a block on purpose, and a user could not follow Dask's advice on that.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            futures = self._client.get(
                graph.needed_for(keys),
                keys,
                sync=False,
                retries=1,
                workers=self._allowed or None,
                fifo_timeout=0,  # so that earlier batches go first
            )
        self._numbers.update(zip(futures, numbered.values(), strict=True))
        self._finished.update(futures)

    def next_results(self) -> list[tuple[int, Any]]:
        """Waits for at least one."""
        finished = self._finished
        while True:
            self._watch()
            with finished.thread_condition:
                if not finished.has_ready():
                    finished.thread_condition.wait(POLL_SECONDS)
            if futures := finished.next_batch(block=False):
                values = self._gather(futures)
                self._roster.note_progress()
                return list(zip(map(self._numbers.pop, futures), values, strict=True))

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
        client, futures = self._client, list(self._numbers)
        ask_scheduler(client, CONNECT_SECONDS, lambda: client.cancel(futures, asynchronous=True))
        keys = {future.key for future in futures}
        ask_workers(client, seconds + 1, self._roster.usable, _finish_running, keys, seconds)


class ClusterRunner(Runner):
    is_cluster = True

    def __init__(self, plan: Plan, monitor: Monitor, roster: Roster) -> None:
        super().__init__(plan, monitor)
        self.client, self._roster = roster.client, roster
        self._guard = partial(release_guard(), pulse.watched, keeping_freed_blocks)

    @property
    def slots(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._roster.usable.values()))

    def check_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Each worker must find the source, and a file just written under a random name."""
        self._roster.require_storage(folder, files)

    def map(
        self,
        name: str,
        function: Callable[[Any], T],
        items: Sequence[Any],
        on_result: OnResult = ignore,
        meanwhile: Callable[[], None] = ignore,
    ) -> list[T]:
        batches = self._window(name, function, iter(items), are_large=False)
        return list(_in_order(self._run(batches, meanwhile), on_result))

    def stream(
        self,
        name: str,
        function: Callable[[Any], T],
        items: Iterator[Any],
        on_result: Callable[[T], None] = ignore,
        are_large: bool = False,
    ) -> Generator[T, None, None]:
        numbered = self._run(self._window(name, function, items, are_large))
        return _in_order(numbered, lambda _, result: on_result(result))

    def _mapping(self, name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Graph:
        # A copy that the storage makes by itself shows no progress, however well it goes.
        guard = release_guard() if name == "publish" else self._guard
        return Graph(name, guard).map(function, items)

    def _compute(self, build: Build, on_result: OnResult) -> list[Any]:
        batches = iter([_Batch(build, 0)])
        return list(_in_order(self._run(lambda _: next(batches, None)), on_result))

    def _window(
        self, name: str, function: Callable[[Any], Any], items: Iterator[Any], are_large: bool
    ) -> _NextBatch:
        """Sends more tasks as others end, so the scheduler's work overlaps that of the workers.

        The window follows the workers that join. Tasks left waiting make an adaptive cluster grow.
        """
        sent = 0

        def next_batch(unfinished: int) -> _Batch | None:
            nonlocal sent
            window = min(2 * self.slots, _LARGE_ITEMS) if are_large else TASKS_PER_SLOT * self.slots
            size = 1 if are_large else min(window // 4, _LARGEST_BATCH)
            if unfinished + size > window or not (taken := list(islice(items, size))):
                return None
            sent += len(taken)
            return _Batch(partial(self._mapping, name, function, taken), sent - len(taken))

        return next_batch

    def _run(self, next_batch: _NextBatch, meanwhile: Callable[[], None] = ignore) -> Numbered:
        roster = self._roster
        unfinished: dict[int, _Batch] = {}

        def send(batch: _Batch, is_new: bool) -> None:
            # Built again, a graph has new keys, which no frozen worker holds.
            graph = batch.build()
            numbered = enumerate(graph.outputs, batch.first)
            wanted = {key: number for number, key in numbered if is_new or number in unfinished}
            unfinished.update(dict.fromkeys(wanted.values(), batch))
            submission.add(graph, wanted)
            roster.restart_clocks()

        with cluster_failures():
            while True:
                roster.restart_clocks()
                roster.watch()
                for address in sorted(roster.unusable if roster.usable else ()):
                    self.monitor.warn(f"{roster.trouble_of(address)}; going on without it")
                submission = _Submission(roster)
                try:
                    for earlier in dict.fromkeys(unfinished.values()):
                        send(earlier, is_new=False)
                    while True:
                        while batch := next_batch(len(unfinished)):
                            send(batch, is_new=True)
                        if meanwhile is not ignore:
                            meanwhile()
                            meanwhile = ignore
                            roster.restart_clocks()
                        if not unfinished:
                            roster.refresh()  # checks the workers that joined for the last tasks
                            return
                        for number, result in submission.next_results():
                            del unfinished[number]
                            yield number, result
                except _WorkersChangedError:
                    submission.cancel(roster.stall_timeout)
                except SilentSchedulerError:
                    raise
                except BaseException:
                    with suppress(Exception):
                        submission.cancel(CONNECT_SECONDS)
                    raise


def _in_order(numbered: Numbered, on_result: OnResult) -> Generator[Any, None, None]:
    early: dict[int, Any] = {}
    due = 0
    with closing(numbered):
        for number, result in numbered:
            on_result(number, result)
            early[number] = result
            while due in early:
                yield early.pop(due)
                due += 1
