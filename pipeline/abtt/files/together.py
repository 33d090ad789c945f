"""Sends requests that do not depend on each other at the same time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

AT_ONCE = 8  # botocore keeps ten connections

T = TypeVar("T")
R = TypeVar("R")


def together(request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """None is still on its way when this returns or raises."""
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(AT_ONCE, "abtt-request") as pool:
        return list(pool.map(request, items))
