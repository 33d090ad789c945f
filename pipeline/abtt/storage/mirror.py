"""A local copy of what a process uploads to its work folder, so that it need not download it."""

import io
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

_MOST_BYTES = 2 << 30


class Mirror:
    """One file with no name, so not even a kill leaves it behind. What does not fit is left out."""

    def __init__(self, folder: Path) -> None:
        self._lock, self._room = threading.Lock(), 0
        # For each URL and each write: its offset there, its offset here, and its length.
        self._pieces: dict[str, list[tuple[int, int, int]]] = {}
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._room = min(_MOST_BYTES, shutil.disk_usage(folder).free // 4)

    def copying(self, url: str, upload: BinaryIO) -> Any:
        self._pieces[url] = []
        return _Copying(self, url, upload)

    def keep(self, url: str, offset: int, data: memoryview) -> None:
        with self._lock, suppress(OSError):
            if 0 < data.nbytes <= self._room:
                self._room -= data.nbytes
                end = self._file.seek(0, io.SEEK_END)
                self._pieces[url].append((offset, end, self._file.write(data)))

    def read(self, url: str, offset: int, into: memoryview) -> bool:
        """Tells whether all those bytes were here."""
        done = 0
        with self._lock, suppress(OSError):
            for start, place, length in self._pieces.get(url, ()):
                if 0 <= (skipped := offset + done - start) < length and done < len(into):
                    self._file.seek(place + skipped)
                    done += self._file.readinto(into[done : done + length - skipped])
        return done == len(into)


class _Copying(io.RawIOBase):
    def __init__(self, mirror: Mirror, url: str, upload: BinaryIO) -> None:
        self._mirror, self._url, self._upload = mirror, url, upload

    def write(self, data: Any) -> int:
        self._mirror.keep(self._url, self._upload.tell(), memoryview(data))
        return self._upload.write(data)
