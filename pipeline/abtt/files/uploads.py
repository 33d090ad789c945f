"""Writes one remote file in parts, and publishes it only when it is whole."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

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


@contextmanager
def upload(fs: Any, path: str, expected_size: int = 0) -> Iterator[BinaryIO]:
    part_bytes = part_size(expected_size)
    # With autocommit, closing after an exception would publish the partial object.
    file = fs.open(path, "wb", autocommit=False, block_size=part_bytes)
    try:
        yield cast(BinaryIO, _EqualParts(file, part_bytes))
        file.close()
    except BaseException:
        with suppress(Exception):
            file.close()
            file.discard()
        raise
    file.commit()
