"""Maps a function over threads, for requests and other calls that mostly wait."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

AT_ONCE = 16

T = TypeVar("T")
R = TypeVar("R")


def together(function: Callable[[T], R], items: Iterable[T], at_once: int = AT_ONCE) -> list[R]:
    """The results in order. No call is still under way when this returns or raises."""
    items = list(items)
    if min(len(items), at_once) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(at_once, "abtt-request") as pool:
        return list(pool.map(function, items))
