"""Helper threads that wait for storage, or inflate, while their caller gets on with its work."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import repeat
from typing import TypeVar

from abtt.passes.runner import interruptible

T = TypeVar("T")
_CHECK_FOR_STOP_SECONDS = 0.1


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
