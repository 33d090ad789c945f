"""Content hashes, and stretches of files that carry one."""

import io
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import xxhash

from abtt.errors import TemporaryError
from abtt.storage.location import Location

_READ_BYTES = 8 << 20


def digest(*buffers: Any) -> str:
    """XXH3-128 of the buffers' bytes, one after another."""
    state = xxhash.xxh3_128()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()


@dataclass(frozen=True)
class HashedRange:
    """Bytes that a task wrote, by the file's name within the job's folder."""

    name: str
    offset: int
    length: int
    digest: str

    def read(self, folder: Location, cached: bool = True) -> np.ndarray:
        try:
            data = (folder / self.name).read_range(self.offset, self.length, cached)
        except FileNotFoundError:
            data = None
        if data is None or digest(data) != self.digest:
            raise TemporaryError(
                f"the work file {folder / self.name} was changed or removed during the run",
                "Run the command again; it redoes that part.",
            )
        return data

    def is_intact(self, folder: Location) -> bool:
        state = xxhash.xxh3_128()
        try:
            for done in range(0, self.length, _READ_BYTES):
                length = min(_READ_BYTES, self.length - done)
                state.update((folder / self.name).read_range(self.offset + done, length).data)
        except FileNotFoundError:
            return False
        return state.hexdigest() == self.digest


def hashed_file(folder: Location, name: str) -> HashedRange:
    state = xxhash.xxh3_128()
    with (folder / name).open() as file:
        while data := file.read(_READ_BYTES):
            state.update(data)
        return HashedRange(name, 0, file.tell(), state.hexdigest())


class HashingWriter(io.RawIOBase):
    """Passes bytes on to a file, and hashes them on the way."""

    def __init__(self, file: BinaryIO, offset: int = 0) -> None:
        self._file = file
        self._start = self._position = offset
        self._state = xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer)
        if view.nbytes:
            self._file.write(view.cast("B"))
            self._state.update(view.cast("B"))
            self._position += view.nbytes
        return view.nbytes

    def cut(self, name: str) -> HashedRange:
        """What was written since the last cut."""
        written = HashedRange(
            name, self._start, self._position - self._start, self._state.hexdigest()
        )
        self._start = self._position
        self._state.reset()
        return written
