"""Writes a matrix as .npy or safetensors, with its words in a file beside it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from abtt.engine.assembling import EncodedBlocks, NewFile, Stretch
from abtt.formats.arrays import npy, safetensors
from abtt.formats.text.write import DelimitedSink
from abtt.maths.value_types import ValueType
from abtt.table.block import Block
from abtt.table.sidecar import SIDECAR_SUFFIX
from abtt.table.table import Table


class _Matrix(DelimitedSink):
    """The values back to back, and the words in a file beside them."""

    word_ends, opens_with_a_word = b"\n\r", True
    sidecars = (SIDECAR_SUFFIX,)

    def encode(self, block: Block) -> Iterator[Any]:
        yield np.ascontiguousarray(block.vectors)

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int:
        return rows * self.value_type.row_bytes(dim)

    def side_files(self, table: Table) -> list[NewFile]:
        lines = Stretch(partial(self._lines, table), table.word_bytes + table.rows)
        return [NewFile(self.output + SIDECAR_SUFFIX, [lines])]

    def _lines(self, table: Table) -> EncodedBlocks:
        for words in self.words(table):
            yield [b"\n".join([*words.to_pylist(), b""])], b""


class Npy(_Matrix):
    format, suffix = "npy", ".npy"

    def holds(self, value_type: ValueType) -> bool:
        return True

    def header(self, rows: int, dim: int) -> bytes:
        return npy.header(rows, dim, self.value_type)


class Safetensors(_Matrix):
    format, suffix = "safetensors", ".safetensors"

    def holds(self, value_type: ValueType) -> bool:
        return value_type.safetensors is not None

    def header(self, rows: int, dim: int) -> bytes:
        return safetensors.header(rows, dim, self.value_type)
