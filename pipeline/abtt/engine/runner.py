"""Runs Dask graphs, on threads here or on a cluster. The values are the same."""

import operator
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial, reduce
from itertools import islice
from typing import Any, TypeVar

import dask.local
import dask.threaded
from dask.callbacks import local_callbacks
from dask.system import CPU_COUNT

from abtt.engine.cluster import pulse
from abtt.engine.graph import Graph
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Plan
from abtt.maths.blas import single_threaded
from abtt.storage.location import Location
from abtt.storage.together import together
from abtt.table.block import Block
from abtt.table.table import Table

T = TypeVar("T")
OnResult = Callable[[int, Any], None]
Build = Callable[[], Graph]
# Enough to keep the slots busy, and few enough to stop soon on an error.
TASKS_PER_SLOT = 32
_FEWEST_SPLITS = 16
_thread = threading.local()


def interruptible(items: Iterable[T]) -> Iterator[T]:
    """Lets a long task end between blocks once its run has been stopped, and shows it alive."""
    stop = getattr(_thread, "stop", None)
    for item in items:
        if stop is not None and stop.is_set():
            raise CancelledError
        pulse.beat()
        yield item
        del item  # so that the next block takes this one's memory


def ignore(*_: object) -> None:
    return None


def _on_one_core(function: Callable[[Any], T], item: Any) -> T:
    with single_threaded():  # on macOS, the limit belongs to each thread
        return function(item)


def _fold(summarise: Callable[[Block], T], combine: Callable[[T, T], T], split: Table) -> T:
    return reduce(combine, map(summarise, interruptible(split.blocks())))


class Runner:
    """Dask's threaded or synchronous scheduler."""

    is_cluster = False

    def __init__(self, plan: Plan, monitor: Monitor, scheduler: str = "threads") -> None:
        self._get = dask.threaded.get if scheduler == "threads" else dask.local.get_sync
        self.plan = plan
        self.monitor = monitor
        self._guard: Callable[..., Any] = operator.call  # every task is called through it

    @property
    def slots(self) -> int:
        """How many tasks can run at once. On a cluster, that changes as workers come and go."""
        return self.plan.threads

    def map(
        self,
        name: str,
        function: Callable[[Any], T],
        items: Sequence[Any],
        on_result: OnResult = ignore,
        meanwhile: Callable[[], None] = ignore,
    ) -> list[T]:
        """`meanwhile` is a little work for this thread, which a cluster does not wait for."""
        meanwhile()
        return self._compute(partial(self._mapping, name, function, items), on_result)

    def stream(
        self,
        name: str,
        function: Callable[[Any], T],
        items: Iterator[Any],
        on_result: Callable[[T], None] = ignore,
        are_large: bool = False,
    ) -> Generator[T, None, None]:
        """The results in order, with items taken only as they are needed. Close it when done.

        Of items that `are_large`, only about as many are held as there are slots.
        """
        if are_large:
            yield from self._pulled(name, function, items, on_result)
            return
        while wave := list(islice(items, TASKS_PER_SLOT * self.slots)):
            yield from self.map(name, function, wave, lambda _, result: on_result(result))

    def _pulled(
        self,
        name: str,
        function: Callable[[Any], T],
        items: Iterator[Any],
        on_result: Callable[[T], None],
    ) -> Iterator[T]:
        """Each task takes the next item as it starts, so the graph itself holds none."""
        numbered, lock = enumerate(items), threading.Lock()

        def take_next(_: int) -> tuple[int, T] | None:
            with lock:
                taken = next(numbered, None)
            return taken and (taken[0], function(taken[1]))

        def report(_: int, done: tuple[int, T] | None) -> None:
            if done:
                on_result(done[1])

        while True:
            wave = self.map(name, take_next, range(TASKS_PER_SLOT * self.slots), report)
            yield from (result for _, result in sorted(filter(None, wave)))
            if not all(wave):
                return

    def reduce(
        self,
        name: str,
        function: Callable[[Any], T],
        combine: Callable[[T, T], T],
        items: Sequence[Any],
        on_done: Callable[[int], None] = ignore,
    ) -> T:
        """Combine neighbours pairwise. The tree depends only on the number of items."""

        def build() -> Graph:
            return Graph(name, self._guard).reduce(function, combine, items)

        def on_result(index: int, _: object) -> None:
            if index < len(items):
                on_done(index)

        return self._compute(build, on_result)[-1]

    def scan_splits(
        self,
        name: str,
        table: Table,
        summarise: Callable[[Table], T],
        combine: Callable[[T, T], T],
        is_slow: bool = False,
    ) -> T:
        """A pass that sums a table up. `combine` always gets the earlier rows' summary first.

        Where a block `is_slow` to sum up, a short table is cut finer, to keep the cores busy.
        """
        rows = self.plan.sizes.split_rows
        splits = table.split(min(rows, 1 + table.rows // _FEWEST_SPLITS) if is_slow else rows)
        with self.monitor.stage(name, table.rows) as advance:
            return self.reduce(name, summarise, combine, splits, lambda i: advance(splits[i].rows))

    def scan(
        self, name: str, table: Table, summarise: Callable[[Block], T], combine: Callable[[T, T], T]
    ) -> T:
        """The same, block by block."""
        fold = partial(_fold, summarise, combine)
        return self.scan_splits(name, table, fold, combine, is_slow=True)

    def here(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """On this process's own cores, for work whose data is not worth sending to a worker."""
        threads = min(self.plan.threads, CPU_COUNT)
        with single_threaded():
            return together(partial(_on_one_core, function), items, threads)

    def check_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Threads see what this process sees."""

    def _mapping(self, name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Graph:
        return Graph(name, self._guard).map(function, items)

    def _compute(self, build: Build, on_result: OnResult) -> list[Any]:
        graph = build()
        places = {key: index for index, key in enumerate(graph.outputs)}
        stop = threading.Event()

        def after(key: Any, result: Any, *_: Any) -> None:
            if key in places:
                on_result(places[key], result)

        pool = ThreadPoolExecutor(self.slots, "abtt", lambda: setattr(_thread, "stop", stop))
        try:
            with single_threaded(), local_callbacks() as users_own:
                callbacks = [*users_own, (None, None, None, after, None)]
                tasks = graph.needed_for(graph.outputs)
                return list(self._get(tasks, graph.outputs, pool=pool, callbacks=callbacks))
        finally:
            # No task may go on writing once the caller starts to clean up.
            stop.set()
            pool.shutdown(cancel_futures=True)
