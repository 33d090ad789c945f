"""Small adapters for byte streams that cannot seek."""

import io
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from abtt.errors import InputError

_STEP = 1 << 20


class Stream(io.RawIOBase):
    """The bytes of `first`, then of a function that fills part of a buffer, or none at the end."""

    def __init__(
        self, first: Iterable[bytes] = (), readinto: Callable[[Any], int] = lambda _: 0
    ) -> None:
        self._first, self._readinto = iter(first), readinto
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or memoryview(next(self._first, b""))
        if not self._pending:
            return self._readinto(buffer)
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count


class Reader:
    """Reads full buffers. If the stream proves damaged, the bytes before that come first."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._damage: InputError | None = None
        self.at_end = False

    def fill(self, buffer: memoryview) -> int:
        if self._damage:
            raise self._damage
        filled = 0
        try:
            while filled < len(buffer) and not self.at_end:
                count = self._stream.readinto(buffer[filled : filled + _STEP])  # type: ignore[attr-defined]
                self.at_end = not count
                filled += count
        except InputError as error:
            if not filled:
                raise
            self._damage = error
        return filled

    def read(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.fill(buffer)])

    @property
    def is_damaged(self) -> bool:
        return self._damage is not None

    def raise_damage(self) -> None:
        if self._damage:
            raise self._damage


def peek(stream: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """The first bytes, and a stream that still starts with them."""
    head = b""
    while len(head) < size and (more := stream.read(size - len(head))):
        head += more
    return head, Stream([head], stream.readinto)  # type: ignore[attr-defined,return-value]
