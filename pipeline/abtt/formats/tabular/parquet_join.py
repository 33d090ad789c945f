"""Joins Parquet files of one schema without decoding them.

Their pages are copied as they are. Only the footers, which are Thrift, are merged and given the
pages' new offsets. The numbers below are field ids in parquet.thrift.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from thrift.Thrift import TType

from abtt.formats.tabular.parquet_thrift import Struct, packed, unpacked

MAGIC = b"PAR1"
# Of a block, in a task that reads or writes Parquet. The plan's own figure is for mimalloc.
HELD_COPIES = 3.5 if pa.default_memory_pool().backend_name == "jemalloc" else None
_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_ROWS, _GROUP_OFFSET, _ORDINAL = 1, 3, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_PAGE_OFFSETS = (9, 10, 11)


def split(file: Any) -> tuple[memoryview, bytes]:
    """A file's pages, and its footer."""
    data = memoryview(file).cast("B")
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[len(MAGIC) : start], bytes(data[start:-8])


def _shift(fields: Struct, numbers: Iterable[int], distance: int) -> None:
    for number in numbers:
        if number in fields and fields[number][1]:  # 0 stands for none
            fields[number][1] += distance


def trailer(empty: Any, footers: Iterable[tuple[int, bytes]]) -> bytes:
    """The end of a file that holds the pages of these footers, each from its offset.

    `empty` is a file with no rows, which gives the schema.
    """
    rows, groups = 0, []  # packed at once, since there may be 100,000
    for offset, own in footers:
        distance = offset - len(MAGIC)
        for group in unpacked(own)[_ROW_GROUPS][1][1]:
            group.pop(_ORDINAL, None)
            _shift(group, [_GROUP_OFFSET], distance)
            for chunk in group[_COLUMNS][1][1]:
                _shift(chunk, [_CHUNK_OFFSET], distance)
                _shift(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, distance)
            groups.append(packed(group))
            rows += group[_GROUP_ROWS][1]
    footer = unpacked(split(empty)[1])
    footer[_FILE_ROWS][1] = rows
    footer[_ROW_GROUPS][1] = (TType.STRUCT, groups)
    return ending(footer)


def ending(footer: Struct) -> bytes:
    data = packed(footer)
    return data + len(data).to_bytes(4, "little") + MAGIC


class Joiner:
    """Writes the rows of the files that are added, as one file."""

    def __init__(self, out: Any) -> None:
        self._out, self._offset = out, len(MAGIC)
        self._footers: list[tuple[int, bytes]] = []
        out.write(MAGIC)

    def add(self, file: Any) -> None:
        pages, footer = split(file)
        self._footers.append((self._offset, footer))
        self._out.write(pages)
        self._offset += len(pages)

    def finish(self, empty: Any) -> None:
        self._out.write(trailer(empty, self._footers))
