"""Tells a slow task from one that hangs, by a count that its worker's heartbeat carries."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from typing import Any

_METRIC = "abtt_pulse"
_BUSY_PERCENT = 50  # of a core; an idle worker's own chores take far less
_WITH_EVENT_LOOPS = ("fsspec.asyn", "zarr.core.sync")
_running: list[None] = []
_beats = 0


def beat() -> None:
    global _beats
    _beats += 1


def _count(_worker: object) -> int | None:
    # A request to remote storage has a time limit of its own, which a slow transfer extends.
    for library in filter(None, map(sys.modules.get, _WITH_EVENT_LOOPS)):
        if library.loop[0] and asyncio.all_tasks(library.loop[0]):
            beat()
    return _beats if _running else None


def watched(function: Callable[..., Any], *inputs: Any) -> Any:
    """Runs a task on a worker."""
    from distributed import get_worker

    get_worker().metrics[_METRIC] = _count
    beat()
    _running.append(None)
    try:
        return function(*inputs)
    finally:
        _running.pop()


def is_still(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether two heartbeats' metrics show a task of ours that neither moves on nor computes."""
    count = now.get(_METRIC)
    return count is not None and count == before.get(_METRIC) and now["cpu"] < _BUSY_PERCENT
