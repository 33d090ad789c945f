"""Helper threads that wait for storage, or inflate, while their caller gets on with its work."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import TypeVar

from abtt.engine.runner import interruptible
from abtt.storage.location import Location
from abtt.storage.together import AT_ONCE

T = TypeVar("T")
R = TypeVar("R")
_CHECK_FOR_STOP_SECONDS = 0.1
_BYTES_AT_ONCE = 16 << 20


def overlapped(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, but the next item is made while so many calls run. With 0 threads it is `map`."""
    if not threads:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "abtt-storage") as pool:
        for item in items:
            if len(running) == threads:
                yield running.popleft().result()
            running.append(pool.submit(function, item))
        while running:
            yield running.popleft().result()


def fetched(read: Callable[[T], R], items: Iterable[T], place: Location, size: int) -> Iterator[R]:
    """Reads of about `size` bytes each. Remote ones mostly wait, so several are made at once."""
    threads = 0 if place.is_local else min(AT_ONCE, _BYTES_AT_ONCE // max(1, size))
    return overlapped(read, interruptible(items), threads)


def read_ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, made on a thread of its own."""
    ready: queue.Queue[T | BaseException] = queue.Queue(depth)
    stop, end = threading.Event(), StopIteration()

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
                if stop.is_set():
                    return
            ready.put(end)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=produce, name="abtt-reader", daemon=True).start()
    try:
        while True:
            for _ in interruptible(repeat(None)):  # a download may hang
                with suppress(queue.Empty):
                    item = ready.get(timeout=_CHECK_FOR_STOP_SECONDS)
                    break
            if item is end:
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        stop.set()
        with suppress(queue.Empty):
            ready.get_nowait()  # frees a producer that is waiting for room
