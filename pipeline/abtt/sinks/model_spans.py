"""Cuts the pieces of a model's files into spans that one task each turns into bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from abtt.errors import InputError
from abtt.files.failures import changed
from abtt.formats.arrays.gathered import GatheredRows
from abtt.formats.arrays.matrix import RawMatrix
from abtt.formats.models.kind import Copied, Piece, Zeros
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.passes.runner import interruptible
from abtt.table.block import BlockSizes, encoded_rows

_BUFFER_BYTES, _SPAN_BYTES = 4 << 20, 256 << 20


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a model's rows are written."""

    maps: tuple[AffineMap, ...]
    dim: int
    value_type: ValueType

    def size(self, piece: Piece) -> int:
        if isinstance(piece, bytes):
            return len(piece)
        if isinstance(piece, Copied | Zeros):
            return piece.length
        return piece.rows * self.value_type.row_bytes(self.dim)

    def spans(self, piece: Piece, sizes: BlockSizes) -> list["Span"]:
        if isinstance(piece, RawMatrix | GatheredRows):
            count, step, buffer = piece.rows, sizes.part_rows, sizes.block_rows
        else:
            count, step, buffer = self.size(piece), _SPAN_BYTES, _BUFFER_BYTES
        starts = range(0, max(1, count), step)  # an empty file is written too
        return [Span(piece, range(at, min(at + step, count), buffer), self) for at in starts]

    def encoded(self, matrix: RawMatrix | GatheredRows, start: int, count: int) -> np.ndarray:
        rows = source = matrix.read(start, count)
        with np.errstate(over="ignore", invalid="ignore"):
            for affine in self.maps:
                rows = affine(rows)

        def place(row: int) -> str:
            name = f"row {start + row + 1:,} of the table in {matrix.file}"
            if not np.isfinite(source[row]).all():
                raise InputError(f"{name} holds NaN or infinity", "Train or copy the model again.")
            return name

        return encoded_rows(rows, self.value_type, place)


@dataclass(frozen=True, eq=False)
class Span:
    piece: Piece
    extent: range  # in rows of a matrix, else in bytes; its step is one buffer
    encoding: Encoding

    @property
    def rows(self) -> int:
        is_matrix = isinstance(self.piece, RawMatrix | GatheredRows)
        return self.extent.stop - self.extent.start if is_matrix else 0

    @property
    def size(self) -> int:
        row = self.encoding.value_type.row_bytes(self.encoding.dim)
        return self.rows * row or self.extent.stop - self.extent.start

    def buffers(self) -> Iterator[Any]:
        piece = self.piece
        for start in interruptible(self.extent):
            count = min(self.extent.step, self.extent.stop - start)
            if isinstance(piece, bytes):
                yield piece[start : start + count]
            elif isinstance(piece, Zeros):
                yield bytes(count)
            elif isinstance(piece, Copied):
                if len(data := piece.file.read_range(piece.offset + start, count)) < count:
                    raise changed(piece.file)
                yield data
            else:
                yield self.encoding.encoded(piece, start, count)
