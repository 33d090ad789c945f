"""The single files that have named columns: Parquet, CSV and JSON Lines."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from abtt.errors import InputError, printable, quoted
from abtt.formats.tabular import parquet_join
from abtt.maths.value_types import ValueType
from abtt.passes.runner import Runner
from abtt.sinks.file import FileSink
from abtt.sinks.sink import Output
from abtt.table import word_arrays
from abtt.table.block import Block

if TYPE_CHECKING:
    from abtt.sinks.parquet_rows import ParquetRows

_BYTES_PER_NUMBER = 14  # such as -0.0012345678 and its comma
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class _TableFile(FileSink):
    # Known once the table is. Their modules bring in Arrow's kernels, so they are imported on use.
    rows: "ParquetRows | None" = None
    schema: pa.Schema = None

    can_keep_columns = True

    def holds(self, value_type: ValueType) -> bool:
        return True

    def write(self, output: Output) -> None:
        from abtt.sinks.parquet_rows import ParquetRows

        rows = ParquetRows.of(self, output)
        FileSink.write(replace(self, rows=rows, schema=self._schema_of(rows)), output)

    def _schema_of(self, rows: "ParquetRows") -> pa.Schema:
        return rows.schema_for(rows.whole.one_schema())


class ParquetFile(_TableFile):
    """Each block is encoded as a file of its own, and their footers are merged."""

    format, suffix = "parquet", ".parquet"

    def write(self, output: Output) -> None:
        from abtt.sinks.parquet_rows import warn_of_row_groups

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
        from abtt.formats.tabular.parquet_types import empty_file

        return parquet_join.trailer(empty_file(self.schema), notes)


class _TextTable(_TableFile):
    """The columns that a Parquet file would get, as lines of text."""

    can_gzip = is_slow = True

    @abstractmethod
    def lines(self, table: pa.Table) -> pa.Array: ...

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        per_value = min(self.value_type.bits, _BYTES_PER_NUMBER) // (2 if self.is_gzipped else 1)
        return self.copies(runner) * (rows * dim * per_value + other_bytes)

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
                name, signs = self.rows.whole.result.names[0], self._signs(tile, self.rows.dim)
                table = table.set_column(table.schema.get_field_index(name), name, signs)
            yield word_arrays.offsets_and_data(self.lines(table))[1]

    def _signs(self, block: Block, dim: int) -> pa.Array:
        digits = (self.value_type.decode(block.vectors, dim) > 0) + np.uint8(ord("0"))
        return pa.array(digits.view(f"S{dim}").ravel(), pa.string(), mask=block.nulls)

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


class Csv(_TextTable):
    format, suffix = "csv", ".csv"

    def header(self, rows: int, dim: int) -> bytes:
        names = self.schema.names
        return self.lines(pa.table([[name] for name in names], names))[0].as_py().encode()

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_csv, joined

        as_text = partial(as_csv, formulas=self.options.formulas)
        cells = (each.fill_null("") for each in self._cells(table, as_text))
        return joined(joined(*cells, between=","), "\n")


class JsonLines(_TextTable):
    format, suffix = "jsonl", ".jsonl"

    def lines(self, table: pa.Table) -> pa.Array:
        from abtt.formats.tabular.cells import as_json, joined, json_objects

        values = self._cells(table, lambda column, _: as_json(column))
        return joined(json_objects(table.column_names, list(values)), "\n")
