"""Joins Parquet files of one schema without decoding them.

Their pages are copied as they are. Only the footers, which are Thrift, are merged and given the
pages' new offsets. The numbers below are field ids in parquet.thrift.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from thrift.Thrift import TType

from abtt.formats.parquet.thrift import Struct, packed, unpacked

MAGIC = b"PAR1"
# Of a block, in a task that reads or writes Parquet: its levels, and buffers that grow by doubling.
HELD_COPIES = 8
LOCAL_HELD_COPIES = 3.5 if pa.default_memory_pool().backend_name == "jemalloc" else HELD_COPIES
_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_ROWS, _GROUP_OFFSET, _ORDINAL = 1, 3, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_GROUP_PLAIN_SIZE, _GROUP_STORED_SIZE = 2, 6
_PLAIN_SIZE, _STORED_SIZE, _DATA_OFFSET = 6, 7, 9
_PAGE_OFFSETS = (_DATA_OFFSET, 10, 11)
EncodedGroup = tuple[list[Any], bytes]  # the pages and the footer of a file that holds just it


def split(file: Any) -> tuple[memoryview, bytes]:
    """A file's pages, and its footer."""
    data = memoryview(file).cast("B")
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[len(MAGIC) : start], bytes(data[start:-8])


def _shift(fields: Struct, numbers: Iterable[int], distance: int) -> None:
    for number in numbers:
        if number in fields and fields[number][1]:  # 0 stands for none
            fields[number][1] += distance


def _move(chunk: Struct, distance: int) -> None:
    _shift(chunk, [_CHUNK_OFFSET], distance)
    _shift(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, distance)


def with_column(file: Any, leaf: int, pages: list[Any], metadata: Struct) -> EncodedGroup:
    """The file's one row group, with these pages in place of one column's.

    The column that goes has no dictionary. `metadata` lacks the new pages' size and offset.
    """
    old_pages, own = split(file)
    footer = unpacked(own)
    [group] = footer[_ROW_GROUPS][1][1]
    chunks = group[_COLUMNS][1][1]
    old = chunks[leaf][_CHUNK_METADATA][1]
    start, old_size = old[_DATA_OFFSET][1] - len(MAGIC), old[_STORED_SIZE][1]
    size = sum(map(len, pages))
    sizes = {number: [TType.I64, size] for number in (_PLAIN_SIZE, _STORED_SIZE)}
    chunks[leaf][_CHUNK_METADATA][1] = metadata | sizes | {_DATA_OFFSET: old[_DATA_OFFSET]}
    for chunk in chunks[leaf + 1 :]:
        _move(chunk, size - old_size)
    _shift(group, [_GROUP_PLAIN_SIZE], size - old[_PLAIN_SIZE][1])
    _shift(group, [_GROUP_STORED_SIZE], size - old_size)
    return [old_pages[:start], *pages, old_pages[start + old_size :]], packed(footer)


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
                _move(chunk, distance)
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

    def add_row_group(self, pages: list[Any], footer: bytes) -> None:
        self._footers.append((self._offset, footer))
        for data in pages:
            self._out.write(data)
            self._offset += len(data)

    def finish(self, empty: Any) -> None:
        self._out.write(trailer(empty, self._footers))
