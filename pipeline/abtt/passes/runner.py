"""Builds Dask graphs and runs them, on threads here or on a cluster. The values are the same."""

import operator
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
from dask.callbacks import local_callbacks
from dask.delayed import Delayed

from abtt.files.location import Location
from abtt.maths.blas import single_threaded
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Plan

T = TypeVar("T")
OnResult = Callable[[int, Any], None]
Build = Callable[[], list[Delayed]]
_thread = threading.local()


def interruptible(items: Iterable[T]) -> Iterator[T]:
    """Lets a long task end between blocks once its run has been stopped."""
    stop = getattr(_thread, "stop", None)
    for item in items:
        if stop is not None and stop.is_set():
            raise CancelledError
        yield item


@dataclass(frozen=True)
class Pending:
    """A task's argument that a user's own Dask graph has yet to compute."""

    value: Delayed
    wrap: Callable[[Any], Any]


def _call(function: Callable[..., T], *args: Any) -> T:
    with single_threaded():
        return function(*args)


def _call_wrapped(function: Callable[[Any], T], wrap: Callable[[Any], Any], value: Any) -> T:
    return _call(function, wrap(value))


def _nothing(_: object) -> None:
    return None


class _Graph:
    """Arguments are bound with `partial`, which Dask does not search for collections."""

    def __init__(self, name: str, guard: Callable[..., Any]) -> None:
        self._guard = guard
        self._name, self._token, self._count = name, uuid.uuid4().hex, 0

    def add(self, function: Callable[..., Any], *inputs: Delayed) -> Delayed:
        self._count += 1
        key = (f"{self._name}-{self._token}", self._count)
        guarded = partial(self._guard, function)
        return dask.delayed(guarded, name=self._name, traverse=False)(*inputs, dask_key_name=key)

    def leaf(self, function: Callable[[Any], Any], item: Any) -> Delayed:
        if isinstance(item, Pending):
            return self.add(partial(_call_wrapped, function, item.wrap), item.value)
        return self.add(partial(_call, function, item))


class Runner:
    """Dask's threaded or synchronous scheduler."""

    is_cluster = False

    def __init__(self, plan: Plan, monitor: Monitor, scheduler: str = "threads") -> None:
        self._scheduler = scheduler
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
        on_result: OnResult | None = None,
    ) -> list[T]:
        def build() -> list[Delayed]:
            graph = _Graph(name, self._guard)
            return [graph.leaf(function, item) for item in items]

        return self._compute(build, on_result or (lambda index, result: None))

    def reduce(
        self,
        name: str,
        function: Callable[[Any], T],
        combine: Callable[[T, T], T],
        items: Sequence[Any],
        on_done: Callable[[int], None] = _nothing,
    ) -> T:
        """Combine neighbours pairwise. The tree depends only on the number of items."""

        def build() -> list[Delayed]:
            graph = _Graph(name, self._guard)
            level = [graph.leaf(function, item) for item in items]
            # These report a leaf's end without holding on to its result.
            ticks = [graph.add(_nothing, leaf) for leaf in level]
            while len(level) > 1:
                pairs = zip(level[::2], level[1::2], strict=False)
                merged = [graph.add(partial(_call, combine), *pair) for pair in pairs]
                level = merged + level[2 * len(merged) :]
            return ticks + level

        def on_result(index: int, _: object) -> None:
            if index < len(items):
                on_done(index)

        return self._compute(build, on_result)[-1]

    def check_storage(self, folder: Location | None, files: Sequence[Location]) -> None:
        """Threads see what this process sees."""

    def _compute(self, build: Build, on_result: OnResult) -> list[Any]:
        tasks = build()
        places = {task.key: index for index, task in enumerate(tasks)}
        stop = threading.Event()

        def after(key: Any, result: Any, *_: Any) -> None:
            if key in places:
                on_result(places[key], result)

        pool = ThreadPoolExecutor(self.slots, "abtt", lambda: setattr(_thread, "stop", stop))
        try:
            with single_threaded(), local_callbacks() as users_own:
                callbacks = [*users_own, (None, None, None, after, None)]
                return list(
                    dask.compute(*tasks, scheduler=self._scheduler, pool=pool, callbacks=callbacks)
                )
        finally:
            # No task may go on writing once the caller starts to clean up.
            stop.set()
            pool.shutdown(cancel_futures=True)
