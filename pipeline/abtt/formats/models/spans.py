"""Cuts the pieces of a model's files into stretches that one task each turns into bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from abtt.engine.assembling import EncodedBlocks, Stretch
from abtt.engine.runner import interruptible
from abtt.errors import InputError
from abtt.formats.arrays.raw import GatheredRows, RawMatrix
from abtt.formats.models.kind import Copied, Piece, Zeros
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.storage.failures import changed
from abtt.table.block import BlockSizes, encoded_rows

_BUFFER_BYTES, _STRETCH_BYTES = 4 << 20, 256 << 20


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

    def stretches(self, piece: Piece, sizes: BlockSizes) -> Iterator[Stretch]:
        if isinstance(piece, RawMatrix | GatheredRows):
            row_bytes = self.value_type.row_bytes(self.dim)
            for start in range(0, piece.rows, sizes.split_rows):
                rows = min(sizes.split_rows, piece.rows - start)
                extent = range(start, start + rows, sizes.block_rows)
                yield Stretch(partial(self._blocks, piece, extent), rows * row_bytes, rows)
            return
        total = self.size(piece)
        for start in range(0, max(1, total), _STRETCH_BYTES):  # an empty file is written too
            size = min(_STRETCH_BYTES, total - start)
            extent = range(start, start + size, _BUFFER_BYTES)
            yield Stretch(partial(self._blocks, piece, extent), size)

    def _blocks(self, piece: Piece, extent: range) -> EncodedBlocks:
        """`extent` is in rows of a matrix, else in bytes. Its step is one buffer."""
        for start in interruptible(extent):
            yield [self._buffer(piece, start, min(extent.step, extent.stop - start))], b""

    def _buffer(self, piece: Piece, start: int, count: int) -> Any:
        if isinstance(piece, bytes):
            return piece[start : start + count]
        if isinstance(piece, Zeros):
            return bytes(count)
        if not isinstance(piece, Copied):
            return self._rows(piece, start, count)
        if len(data := piece.file.read_range(piece.offset + start, count)) < count:
            raise changed(piece.file)
        return data

    def _rows(self, matrix: RawMatrix | GatheredRows, start: int, count: int) -> np.ndarray:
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
