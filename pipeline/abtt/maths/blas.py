"""One BLAS thread: results change with the thread count, and Dask supplies the parallelism."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_ACCELERATE_SINGLE_THREADED = 1

_guard = threading.Lock()
_limits = ExitStack()
_holders = 0


@cache
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only once SciPy adds its own."""
    return ThreadpoolController()


@cache
def _accelerate() -> Any:
    """Apple's BLAS, which threadpoolctl does not know. It can be limited from macOS 15 on."""
    library = ctypes.CDLL(_ACCELERATE) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None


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
        with ExitStack() as stack:
            if library := _accelerate():  # its limit belongs to the calling thread
                stack.callback(library.BLASSetThreading, library.BLASGetThreading())
                library.BLASSetThreading(_ACCELERATE_SINGLE_THREADED)
            yield
    finally:
        with _guard:
            _holders -= 1
            if not _holders:
                _limits.close()
