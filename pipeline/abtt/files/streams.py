"""Small adapters for byte streams that cannot seek."""

import codecs
import io
from collections.abc import Callable
from typing import Any, BinaryIO

from abtt.errors import InputError

_STEP = 1 << 20


class Stream(io.RawIOBase):
    """`first`, then the bytes of a function that fills part of a buffer, or none at the end."""

    def __init__(self, readinto: Callable[[Any], int], first: bytes = b"") -> None:
        self._readinto = readinto
        self._pending = memoryview(first)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            return self._readinto(buffer)
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count


def _recoded(read: Callable[[], bytes]) -> BinaryIO:
    """A stream of what `read` gives, in whatever amounts."""
    pending = io.BytesIO()

    def readinto(buffer: Any) -> int:
        nonlocal pending
        if count := pending.readinto(buffer):
            return count
        pending = io.BytesIO(read())
        return pending.readinto(buffer)

    return Stream(readinto)  # type: ignore[return-value]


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
    return head, Stream(stream.readinto, head)  # type: ignore[attr-defined,return-value]


def as_utf8(stream: BinaryIO, encoding: str, name: str) -> BinaryIO:
    decoder = codecs.getincrementaldecoder(encoding)()

    def read() -> bytes:
        while True:
            data = stream.read(_STEP)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise InputError(
                    f"{name} starts as {encoding.upper()} text, but is damaged or cut off "
                    f"({getattr(error, 'reason', error)})",
                    "Save it again, as UTF-8 if you can.",
                ) from None
            if text or not data:
                return text.encode()

    return _recoded(read)


def with_line_feeds(stream: BinaryIO) -> BinaryIO:
    """For text whose lines end in a bare carriage return."""
    return _recoded(lambda: stream.read(_STEP).replace(b"\r", b"\n"))
