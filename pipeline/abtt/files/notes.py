"""What is already known about some objects on S3, so that it is not asked for again.

Notes belong to a `Location` and to those derived from it. They are never brought up to date: to
see the storage as it is now, use a location without them.
"""

import io
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

SMALL_FILE_BYTES = 4 << 20
_ROOM_BYTES = 32 << 20


@dataclass(frozen=True)
class Found:
    """On S3, one name can be both an object and a folder."""

    file: dict[str, Any] | None = None  # its fingerprint
    is_folder: bool = False

    @property
    def exists(self) -> bool:
        return self.is_folder or self.file is not None


class Notes:
    def __init__(
        self,
        found: Mapping[str, Found] | None = None,
        began_empty: bool = False,
        is_on_worker: bool = False,
    ) -> None:
        self._found = found or {}
        self.began_empty = began_empty  # of a folder: it holds nothing from before this run
        self._contents: dict[str, bytes] = {}
        self._room, self._lock = 0 if is_on_worker else _ROOM_BYTES, threading.Lock()

    def __reduce__(self) -> tuple:
        # A worker must see the storage for itself, and gets a copy with each of its many tasks.
        return Notes, (None, self.began_empty, True)

    def found_at(self, url: str) -> Found | None:
        """None where it is not known."""
        for known, found in self._found.items():
            if not found.is_folder and url.startswith(f"{known}/"):
                return Found()
        return self._found.get(url)

    def content_of(self, url: str) -> bytes | None:
        return self._contents.get(url)

    def keep(self, url: str, content: bytes | None) -> None:
        """The first files stay: passes read in order, so the latest would push out the next."""
        with self._lock:
            self._room += len(self._contents.pop(url, b""))
            if content is not None and len(content) <= self._room:
                self._contents[url] = content
                self._room -= len(content)


class CopyingWriter(io.RawIOBase):
    """Passes bytes on to a file, and holds a copy for as long as the file is small."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._copy = file, io.BytesIO()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def write(self, data: Any) -> int:
        count = self._file.write(data)
        if count and self.tell() <= SMALL_FILE_BYTES:
            self._copy.write(data)
        return count

    def content(self) -> bytes | None:
        return self._copy.getvalue() if self.tell() <= SMALL_FILE_BYTES else None
