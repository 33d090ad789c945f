"""One Parquet file. Tasks map the rows, and a last one encodes them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from abtt.files.digest import HashingWriter
from abtt.sinks.file import FileSink
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table


class ParquetFile(FileSink):
    format, suffix = "parquet", ".parquet"

    def encode(self, block: Block) -> Iterator[Any]:
        yield np.ascontiguousarray(block.vectors)

    def join(self, file: HashingWriter, table: Table, segments: Iterator[Any]) -> None:
        from abtt.formats.tabular import parquet

        dtype, utf8 = self.options.dtype, all(map(word_arrays.is_utf8, self.words(table)))
        rows = (np.frombuffer(data, dtype).reshape(-1, table.dim) for data in segments)
        parquet.write(file, map(Block, self.words(table), rows), table.dim, dtype, utf8)
