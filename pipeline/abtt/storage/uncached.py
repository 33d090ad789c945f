"""Reads and writes that go around the page cache. Only for a system that `has_direct_io`.

For gigabytes that pass by once, caching costs more processor time than the transfer does, and
pushes out what would be read again.
"""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from abtt.storage import system

_ALIGNMENT = 4096  # of the address, offset and length of a direct transfer
_STEP = 4 << 20


def outgrows_cache(file: BinaryIO) -> bool:
    return os.fstat(file.fileno()).st_size > 0.75 * system.total_memory()


def _rounded_up(size: int) -> int:
    return size + -size % _ALIGNMENT


def _aligned(size: int) -> np.ndarray:
    spacious = np.empty(size + _ALIGNMENT, np.uint8)
    return spacious[-spacious.ctypes.data % _ALIGNMENT :][:size]


def _transfer(call: Callable[..., int], file: BinaryIO, buffer: np.ndarray, offset: int) -> int:
    """All of `buffer`, or up to the file's end. What the system refuses goes through the cache."""
    descriptor, done = file.fileno(), 0
    with suppress(OSError):
        system.set_direct(descriptor, True)
    while done < len(buffer):
        try:
            count = call(descriptor, [buffer[done:]], offset + done)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            system.set_direct(descriptor, False)
            count = call(descriptor, [buffer[done:]], offset + done)
        if not count:
            break
        done += count
    return done


def read(file: BinaryIO, offset: int, length: int) -> np.ndarray:
    """Up to `length` bytes from `offset`, as uint8."""
    lead = offset % _ALIGNMENT
    buffer = _aligned(_rounded_up(lead + length))
    return buffer[: _transfer(os.preadv, file, buffer, offset - lead)][lead : lead + length]


class DirectReader(io.RawIOBase):
    """An open file, for reading long stretches of. It closes the file with itself."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position, self._ahead = file, 0, np.empty(0, np.uint8)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET
        self._position, self._ahead = offset, self._ahead[:0]
        return offset

    def readinto(self, buffer: Any) -> int:
        if not len(self._ahead):
            self._ahead = read(self._file, self._position, _STEP)
        taken, self._ahead = self._ahead[: len(buffer)], self._ahead[len(buffer) :]
        np.frombuffer(buffer, np.uint8)[: len(taken)] = taken
        self._position += len(taken)
        return len(taken)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._buffer = file, _aligned(_STEP)
        self._written = self._held = 0

    def write(self, data: Any) -> None:
        rest = np.frombuffer(data, np.uint8)
        while count := min(len(rest), _STEP - self._held):
            self._buffer[self._held : self._held + count], rest = rest[:count], rest[count:]
            self._held += count
            if self._held == _STEP:
                self._drain()

    def _drain(self) -> None:
        padded = self._buffer[: _rounded_up(self._held)]
        padded[self._held :] = 0
        if _transfer(os.pwritev, self._file, padded, self._written) < len(padded):
            raise OSError(errno.EIO, "the disk took no more bytes")
        self._written, self._held = self._written + self._held, 0

    def finish(self) -> None:
        self._drain()
        os.ftruncate(self._file.fileno(), self._written)


@contextmanager
def writing(file: BinaryIO) -> Iterator[Any]:
    """Something with `write` that fills a new, empty file."""
    yield (writer := _Writer(file))
    writer.finish()
