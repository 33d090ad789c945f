"""Small adapters for byte streams that cannot seek."""

import codecs
import io
from collections.abc import Callable
from typing import Any, BinaryIO

from abtt.errors import InputError


class Stream(io.RawIOBase):
    """Bytes from a function that returns up to so many, and none at the end."""

    def __init__(self, read: Callable[[int], bytes], first: bytes = b"") -> None:
        self._read = read
        self._pending = memoryview(first)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        if not self._pending:
            data = self._read(size)
            if len(data) <= size:
                return data
            self._pending = memoryview(data)
        data, self._pending = bytes(self._pending[:size]), self._pending[size:]
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Reader:
    """Reads full buffers. If the stream proves damaged, the bytes before that come first."""

    _STEP = 1 << 18  # small enough to stay in cache between a decompressor and the buffer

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
                step = self._STEP if isinstance(self._stream, Stream) else len(buffer)
                count = self._stream.readinto(buffer[filled : filled + step])  # type: ignore[attr-defined]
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
    return head, Stream(stream.read, head)  # type: ignore[return-value]


def as_utf8(stream: BinaryIO, encoding: str, name: str) -> BinaryIO:
    decoder = codecs.getincrementaldecoder(encoding)()

    def read(size: int) -> bytes:
        while True:
            data = stream.read(size)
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

    return Stream(read)  # type: ignore[return-value]


def with_line_feeds(stream: BinaryIO) -> BinaryIO:
    """For text whose lines end in a bare carriage return."""
    return Stream(lambda size: stream.read(size).replace(b"\r", b"\n"))  # type: ignore[return-value]
