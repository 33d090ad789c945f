"""Tells glibc to keep a block's buffers for the next block.

Otherwise they go back to the kernel, which must zero them again. With `MALLOC_TRIM_THRESHOLD_`,
which Dask's nanny sets, that adds nearly half to a task's processor time.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEEPING = {_M_TRIM_THRESHOLD: 128 << 20, _M_MMAP_THRESHOLD: 32 << 20}
_USUAL_MMAP_THRESHOLD = 128 << 10
_lock = threading.Lock()
_running = 0


def _set(settings: dict[int, int]) -> None:
    with suppress(AttributeError):  # another C library
        for setting in settings.items():
            ctypes.CDLL(None).mallopt(*setting)


def keeping_freed_blocks(function: Callable[..., Any], *inputs: Any) -> Any:
    """On a worker. The last task to end puts the settings back, since others may use the worker."""
    global _running
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if sys.platform != "linux" or not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return function(*inputs)
    with _lock:
        _running += 1
        _set(_KEEPING)
    try:
        return function(*inputs)
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _set({_M_TRIM_THRESHOLD: int(trim), _M_MMAP_THRESHOLD: _USUAL_MMAP_THRESHOLD})
