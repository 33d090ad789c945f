"""One Parquet file. Each block is encoded as a file of its own, and their footers are merged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from abtt.formats.tabular import parquet_join
from abtt.maths.value_types import ValueType
from abtt.sinks.file import FileSink
from abtt.sinks.sink import Output
from abtt.table.block import Block

if TYPE_CHECKING:
    from abtt.sinks.parquet_rows import ParquetRows


@dataclass(frozen=True)
class ParquetFile(FileSink):
    # Known once the table is.
    rows: "ParquetRows | None" = None
    schema: pa.Schema | None = None

    format = "parquet"
    suffix = ".parquet"
    can_keep_columns = True

    def holds(self, value_type: ValueType) -> bool:
        return True

    def write(self, output: Output) -> None:
        from abtt.sinks.parquet_rows import (
            ParquetRows,
            warn_of_row_groups,
        )  # brings in Arrow's Parquet

        warn_of_row_groups([output.table], output)
        rows = ParquetRows.of(self, output)
        ready = replace(self, rows=rows, schema=rows.schema_for(rows.whole.one_schema()))
        FileSink.write(ready, output)

    def header(self, rows: int, dim: int) -> bytes:
        return parquet_join.MAGIC

    def encode(self, block: Block) -> Iterable[Any]:
        return self.encode_with_note(block)[0]

    def encode_with_note(self, block: Block) -> tuple[Iterable[Any], bytes]:
        assert self.rows
        pages, footer = parquet_join.split(self.rows.as_file(self.schema, block))
        return [pages], footer

    def trailer(self, notes: Iterable[tuple[int, bytes]]) -> bytes:
        assert self.rows
        return parquet_join.trailer(self.rows.as_file(self.schema), notes)
