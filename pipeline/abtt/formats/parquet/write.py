"""Writes one Parquet file."""

from collections.abc import Iterable
from typing import Any

from abtt.formats.parquet import join as parquet_join
from abtt.formats.sink import Output
from abtt.formats.tabular.write import TableFile
from abtt.table.block import Block


class ParquetFile(TableFile):
    """Each block is encoded as a file of its own, and their footers are merged."""

    format, suffix = "parquet", ".parquet"

    def write(self, output: Output) -> None:
        from abtt.formats.parquet.rows import warn_of_row_groups

        warn_of_row_groups([output.table], output)
        super().write(output)

    @property
    def held_copies(self) -> float:
        is_plain = not self.options.output_column and self.location.is_local
        return parquet_join.LOCAL_HELD_COPIES if is_plain else parquet_join.HELD_COPIES

    def header(self, rows: int, dim: int) -> bytes:
        return parquet_join.MAGIC

    def encode(self, block: Block) -> Iterable[Any]:
        return self.encode_with_note(block)[0]

    def encode_with_note(self, block: Block) -> tuple[Iterable[Any], bytes]:
        assert self.rows
        return self.rows.whole.row_group(self.rows.table(block, self.schema))

    def trailer(self, notes: Iterable[tuple[int, bytes]]) -> bytes:
        from abtt.formats.parquet.types import empty_file

        return parquet_join.trailer(empty_file(self.schema), notes)
