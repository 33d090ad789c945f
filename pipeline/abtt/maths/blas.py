"""One BLAS thread: results change with the thread count, and Dask supplies the parallelism."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

_guard = threading.Lock()
_limits = ExitStack()
_holders = 0


@cache
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only once SciPy adds its own."""
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The limit is process-wide, so it is lifted only when the last holder leaves."""
    global _holders
    with _guard:
        controller = _controller("scipy.linalg" in sys.modules)
        if any(lib["num_threads"] != 1 for lib in controller.select(user_api="blas").info()):
            _limits.enter_context(controller.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _guard:
            _holders -= 1
            if not _holders:
                _limits.close()
