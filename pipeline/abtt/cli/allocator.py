"""Tunes glibc's allocator for the command. The library leaves its host's process alone."""

import ctypes
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_blocks() -> None:
    """By default a block's buffers go back to the kernel, which must zero them for the next one."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 128 << 20)
            mallopt(_M_ARENA_MAX, 1)
