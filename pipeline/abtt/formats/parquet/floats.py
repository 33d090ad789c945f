"""Pages for a Parquet column of float32 lists that have one length and no nulls.

Arrow works out and encodes two levels for every value, which takes longer than all the arithmetic
of a job. Here the levels are the same for every row, and the values go out without a copy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from thrift.protocol.TCompactProtocol import writeVarint
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from abtt.formats.parquet.thrift import Struct, packed

_PAGE_BYTES = 1 << 20
_FLOAT, _PLAIN, _RLE, _UNCOMPRESSED, _DATA_PAGE = 4, 0, 3, 0, 0  # as parquet.thrift numbers them


def as_matrix(column: pa.ChunkedArray) -> np.ndarray | None:
    """With no copy, if the column is of that kind."""
    if column.num_chunks != 1:
        return None
    lists = getattr(column.chunk(0), "storage", column.chunk(0))
    if not lists.type.num_fields or getattr(lists.type, "value_type", None) != pa.float32():
        return None
    if lists.null_count or (values := lists.flatten()).null_count:
        return None
    lengths = lists.value_lengths().to_numpy()
    return values.to_numpy().reshape(len(lists), -1) if 0 < lengths.min() == lengths.max() else None


def _run(level: int, count: int) -> bytes:
    """So many of one level, in Parquet's run-length encoding."""
    writeVarint(buffer := TMemoryBuffer(), count << 1)
    return buffer.getvalue() + bytes([level]) if count else b""


def _with_length(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data


def _numbers(*values: int) -> Struct:
    return {number: [TType.I32, value] for number, value in enumerate(values, 1)}


@dataclass(frozen=True)
class FloatLists:
    path: tuple[str, ...]
    level_of_a_value: int  # the definition level, which grows with each part that may be null

    def pages(self, vectors: np.ndarray) -> list[Any]:
        vectors = np.ascontiguousarray(vectors, "<f4")
        step = max(1, _PAGE_BYTES // vectors[0].nbytes)
        starts = range(0, len(vectors), step)
        return [data for start in starts for data in self._page(vectors[start : start + step])]

    def metadata(self, vectors: np.ndarray) -> Struct:
        return {
            1: [TType.I32, _FLOAT],
            2: [TType.LIST, (TType.I32, [_PLAIN, _RLE])],
            3: [TType.LIST, (TType.STRING, [name.encode() for name in self.path])],
            4: [TType.I32, _UNCOMPRESSED],
            5: [TType.I64, vectors.size],
        }

    def _page(self, rows: np.ndarray) -> tuple[bytes, memoryview]:
        # A repetition level of 0 starts a row, and 1 goes on with it.
        repetition = (_run(0, 1) + _run(1, rows.shape[1] - 1)) * len(rows)
        levels = _with_length(repetition) + _with_length(_run(self.level_of_a_value, rows.size))
        values = rows.data.cast("B")
        crc = np.uint32(isal_zlib.crc32(values, isal_zlib.crc32(levels))).astype(np.int32)
        size = len(levels) + len(values)
        header = _numbers(_DATA_PAGE, size, size, int(crc))
        header[5] = [TType.STRUCT, _numbers(rows.size, _PLAIN, _RLE, _RLE)]
        return packed(header) + levels, values
