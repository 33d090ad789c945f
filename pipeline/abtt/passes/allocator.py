"""Lets a worker reuse a block's buffers, for as long as one of our tasks runs on it.

Dask's nanny sets `MALLOC_TRIM_THRESHOLD_`, with which glibc hands every large buffer back to the
kernel, which must zero it for the next block. That adds nearly half to a task's processor time.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_MMAP_THRESHOLD = 128 << 10
_lock = threading.Lock()
_running = 0


def _set_thresholds(trim: int, mmap: int) -> None:
    with suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, trim)
        mallopt(_M_MMAP_THRESHOLD, mmap)


def keeping_freed_blocks(function: Callable[..., Any], *inputs: Any) -> Any:
    """Calls it. The last task to end puts the settings back, since others may use the worker."""
    global _running
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if sys.platform != "linux" or not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return function(*inputs)
    with _lock:
        _running += 1
        _set_thresholds(128 << 20, 32 << 20)
    try:
        return function(*inputs)
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _set_thresholds(int(trim), _USUAL_MMAP_THRESHOLD)
