"""One Parquet file. Tasks encode each block as a file of its own, and a last one joins them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from abtt.files.digest import HashingWriter
from abtt.sinks.file import FileSink
from abtt.sinks.sink import Output
from abtt.table.block import Block
from abtt.table.table import Table

if TYPE_CHECKING:
    from abtt.sinks.parquet_rows import ParquetRows


@dataclass(frozen=True)
class ParquetFile(FileSink):
    # Known once the table is.
    rows: "ParquetRows | None" = None
    schema: pa.Schema | None = None

    format = "parquet"
    suffix = ".parquet"
    dtypes = ("float32", "float16", "bit")
    can_keep_columns = True

    def write(self, output: Output) -> None:
        from abtt.sinks.parquet_rows import ParquetRows  # brings in Arrow's Parquet and kernels

        rows = ParquetRows.of(self, output)
        ready = replace(self, rows=rows, schema=rows.schema_for(rows.whole.one_schema()))
        FileSink.write(ready, output)

    def _as_file(self, *blocks: Block) -> pa.Buffer:
        assert self.rows
        with self.rows.whole.writer(out := pa.BufferOutputStream(), self.schema) as writer:
            for block in blocks:
                self.rows.write(writer, block)
        return out.getvalue()

    def encode(self, block: Block) -> Iterator[Any]:
        yield self._as_file(block)

    def join(self, file: HashingWriter, table: Table, segments: Iterator[Any]) -> None:
        from abtt.formats.tabular import parquet_join

        parquet_join.join(file, self._as_file(), segments)
