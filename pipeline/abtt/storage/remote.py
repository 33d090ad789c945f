"""What fsspec's file systems and open files need before readers can rely on them."""

import io
from collections.abc import Callable
from typing import Any

from abtt.storage.address import Address
from abtt.storage.failures import at_storage, changed


def is_arrow(fs: Any) -> bool:
    from fsspec.implementations.arrow import ArrowFSWrapper

    return isinstance(fs, ArrowFSWrapper)


class RemoteFile(io.BufferedIOBase):
    """An fsspec file whose faults are classified before any decoder sees them."""

    def __init__(self, file: Any, place: Address) -> None:
        self._file, self._place = file, place

    def _fetch(self, read: Callable[[Any], Any], argument: Any) -> Any:
        try:
            with at_storage(self._place):
                return read(argument)
        except FileNotFoundError:
            raise changed(self._place) from None

    def read(self, size: int | None = -1) -> bytes:
        # Arrow's files take no -1 for "all".
        return self._fetch(self._file.read, None if size == -1 else size)

    read1 = read

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        super().close()
