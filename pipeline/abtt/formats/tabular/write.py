"""What the single files with named columns share: Parquet, CSV and JSON Lines."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from abtt.engine.runner import Runner
from abtt.errors import InputError, printable, quoted
from abtt.formats.single_file import FileSink
from abtt.formats.sink import Output
from abtt.maths.value_types import ValueType
from abtt.table import word_arrays
from abtt.table.block import Block

if TYPE_CHECKING:
    from abtt.formats.parquet.rows import ParquetRows

_BYTES_PER_NUMBER = 14  # such as -0.0012345678 and its comma
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class TableFile(FileSink):
    # Known once the table is. Their modules bring in Arrow's kernels, so they are imported on use.
    rows: "ParquetRows | None" = None
    schema: pa.Schema = None

    can_keep_columns = True

    def holds(self, value_type: ValueType) -> bool:
        return True

    def write(self, output: Output) -> None:
        from abtt.formats.parquet.rows import ParquetRows

        rows = ParquetRows.of(self, output)
        FileSink.write(replace(self, rows=rows, schema=self._schema_of(rows)), output)

    def _schema_of(self, rows: "ParquetRows") -> pa.Schema:
        return rows.schema_for(rows.whole.one_schema())


class TextTable(TableFile):
    """The columns that a Parquet file would get, as lines of text."""

    can_gzip = is_slow = True

    @abstractmethod
    def lines(self, table: pa.Table) -> pa.Array: ...

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        characters = min(8 * self.value_type.row_bytes(dim), _BYTES_PER_NUMBER * dim)
        characters = self._digits(dim) if self.value_type.is_packed else characters
        return self.copies(runner) * (rows * characters // (1 + self.is_gzipped) + other_bytes)

    def _digits(self, dim: int) -> int:
        """In a packed row's bit string. Plain bits leave out what fills up their last byte."""
        return 8 * self.value_type.row_bytes(dim) if self.value_type.has_mean_part else dim

    def _schema_of(self, rows: "ParquetRows") -> pa.Schema:
        from abtt.formats.tabular.arrow_vectors import element_of

        schema = super()._schema_of(rows)
        if rows.word and rows.word.type != pa.string():
            raise self._refusal(schema.names[0], "some of its text is not UTF-8")
        if rows.whole.result.is_list:  # a plain one, whatever form the source has
            place = schema.get_field_index(rows.whole.result.names[0])
            field = schema.field(place)
            element = self.value_type.element if self.options.dtype else element_of(field.type)
            schema = schema.set(place, field.with_type(pa.list_(pa.from_numpy_dtype(element))))
        return schema

    def encode(self, block: Block) -> Iterator[Any]:
        assert self.rows
        for tile in block.tiles(max(1, _VALUES_AT_ONCE // self.rows.whole.vectors.dim)):
            table = self.rows.table(tile, self.schema)
            if self.value_type.is_packed:
                name, bits = self.rows.whole.result.names[0], self._bit_strings(tile, self.rows.dim)
                table = table.set_column(table.schema.get_field_index(name), name, bits)
            yield word_arrays.offsets_and_data(self.lines(table))[1]

    def _bit_strings(self, block: Block, dim: int) -> pa.Array:
        count = self._digits(dim)
        digits = np.unpackbits(block.vectors, axis=1, count=count) + np.uint8(ord("0"))
        return pa.array(digits.view(f"S{count}").ravel(), pa.string(), mask=block.nulls)

    def _cells(self, table: pa.Table, as_text: Callable[[pa.Array, str], Any]) -> Iterator[Any]:
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                yield as_text(column.combine_chunks(), name)
            except InputError:
                raise
            except (ValueError, pa.ArrowNotImplementedError) as error:
                raise self._refusal(name, printable(str(error))[:200]) from None

    def _refusal(self, name: str, reason: str) -> InputError:
        return InputError(
            f"the column {quoted(name)} cannot be written as {self.format}: {reason}",
            "Change it in the source, or write .parquet.",
        )
