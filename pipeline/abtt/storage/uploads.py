"""Writes one remote file in parts, and publishes it only when it is whole."""

import io
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, BinaryIO, cast

from abtt.storage.remote import is_arrow

_MIB = 1 << 20
SMALLEST_PART = 16 * _MIB
# S3 allows 10,000. The rest is room for what an expected size leaves out, such as a footer.
PLANNED_PARTS = 9_000


def part_size(expected_size: int) -> int:
    return max(SMALLEST_PART, -(-expected_size // (PLANNED_PARTS * _MIB)) * _MIB)


class _EqualParts(io.RawIOBase):
    """fsspec sends all that it holds once that fills a part, and R2 rejects unequal parts."""

    def __init__(self, file: Any, part_bytes: int) -> None:
        self._file, self._part_bytes, self._written = file, part_bytes, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if not view.nbytes:
            return 0
        rest = view.cast("B")
        while rest:
            piece = rest[: self._part_bytes - self._written % self._part_bytes]
            self._file.write(piece)
            self._written += len(piece)
            rest = rest[len(piece) :]
        return view.nbytes


def upload(fs: Any, path: str, expected_size: int = 0) -> AbstractContextManager[BinaryIO]:
    if is_arrow(fs):
        return _by_renaming(fs, path)
    return _in_parts(fs, path, part_size(expected_size))


@contextmanager
def _by_renaming(fs: Any, path: str) -> Iterator[BinaryIO]:
    """Arrow's file systems, such as HDFS, write in place and have nothing to commit."""
    partial = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}.partial")
    try:
        with fs.open(partial, "wb") as file:
            yield file
        fs.mv(partial, path)
    except BaseException:
        with suppress(Exception):
            fs.rm_file(partial)
        raise


@contextmanager
def _in_parts(fs: Any, path: str, part_bytes: int) -> Iterator[BinaryIO]:
    # With autocommit, closing after an exception would publish the partial object.
    file = fs.open(path, "wb", autocommit=False, block_size=part_bytes)
    try:
        yield cast(BinaryIO, _EqualParts(file, part_bytes))
        # Now that it is whole, s3fs may send a small file in one request rather than three.
        at_once = file.autocommit = "s3" in fs.protocol and file.tell() < part_bytes
        file.close()
    except BaseException:
        with suppress(Exception):
            file.close()
            file.discard()
        raise
    if not at_once:
        file.commit()
