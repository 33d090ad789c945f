"""Dask graphs of our tasks, as plain dictionaries: `dask.delayed` costs far more for each task."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from abtt.maths.blas import single_threaded

T = TypeVar("T")
TaskKey = tuple[str, int, str]
# Among equals, Dask starts with the key that sorts last. Counting down keeps the tasks in order.
_FIRST_NUMBER = 999_999_999


@dataclass(frozen=True)
class Pending:
    """A task's argument that a user's own Dask graph has yet to compute."""

    value: Delayed
    wrap: Callable[[Any], Any]


def _call(function: Callable[..., T], *args: Any) -> T:
    with single_threaded():
        return function(*args)


def _call_wrapped(function: Callable[[Any], T], wrap: Callable[[Any], Any], value: Any) -> T:
    return function(wrap(value))


def _nothing(_: object) -> None:
    return None


class Graph:
    """Every task is called through `guard`. No two graphs have a key in common."""

    def __init__(self, name: str, guard: Callable[..., Any]) -> None:
        self._name, self._token, self._guard = name, uuid.uuid4().hex, guard
        self._tasks: dict[TaskKey, tuple[Any, ...]] = {}
        self._users_own: list[Delayed] = []
        self.outputs: list[TaskKey] = []

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> "Graph":
        self.outputs += (self._leaf(function, item) for item in items)
        return self

    def reduce(
        self, function: Callable[[Any], T], combine: Callable[[T, T], T], items: Sequence[Any]
    ) -> "Graph":
        """The outputs are a tick for each item, which does not hold its result, then the total."""
        level = [self._leaf(function, item) for item in items]
        self.outputs += (self._add(_nothing, leaf) for leaf in level)
        while len(level) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            merged = [self._add(combine, *pair) for pair in pairs]
            level = merged + level[2 * len(merged) :]
        self.outputs += level
        return self

    def needed_for(self, keys: Sequence[TaskKey]) -> HighLevelGraph:
        whole = HighLevelGraph.from_collections(self._token, self._tasks, self._users_own)
        return whole.cull(set(keys))

    def _add(self, function: Callable[..., Any], *inputs: Any) -> TaskKey:
        # A scheduler queues tasks by the group that they share, which is a key's first element.
        key = (self._name, _FIRST_NUMBER - len(self._tasks), self._token)
        # Dask would search an argument for keys and collections, but not what `partial` binds.
        self._tasks[key] = (partial(self._guard, _call, function), *inputs)
        return key

    def _leaf(self, function: Callable[[Any], Any], item: Any) -> TaskKey:
        if not isinstance(item, Pending):
            return self._add(partial(function, item))
        self._users_own.append(item.value)
        return self._add(partial(_call_wrapped, function, item.wrap), item.value.key)
