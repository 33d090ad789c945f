"""What the two Parquet sinks share: the schema of the result, and its rows as Arrow tables."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from abtt.errors import quoted
from abtt.formats.tabular.arrow_vectors import VectorColumns, element_of, retyped
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.maths.value_types import FLOAT16, ValueType
from abtt.passes.reparsing import ReparsedPart
from abtt.sinks.sink import Output, Sink
from abtt.sinks.spark_schema import true_for_spark
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table

_MOST_ROW_GROUPS = 32_767


def warn_of_row_groups(files: list[Table], output: Output) -> None:
    """A file has one for each block, and a block never spans two of the source's."""
    for rows in files:
        parts = [each.part for each in rows.stored if isinstance(each, ReparsedPart)]
        blocks = -(-rows.rows // output.runner.plan.sizes.block_rows)
        if max(blocks, sum(part.row_groups for part in parts)) > _MOST_ROW_GROUPS:
            output.runner.monitor.warn(
                f"a file of the result will have over {_MOST_ROW_GROUPS:,} row groups, which some "
                "readers refuse, such as deltalake; raise --chunk-rows, or save the source in "
                "more files or with longer row groups"
            )
            return


def _has_own_range_index(schema: pa.Schema) -> bool:
    """pandas stores such an index as its start and step alone, in the schema's metadata."""
    with suppress(ValueError, TypeError, KeyError):  # no pandas metadata that can be read
        indexes = schema.pandas_metadata["index_columns"]
        ranges = [each for each in indexes if isinstance(each, dict)]
        return any((r["name"], r["start"], r["step"]) != (None, 0, 1) for r in ranges)
    return False


@dataclass(frozen=True)
class ParquetRows:
    whole: WholeRows
    dim: int
    value_type: ValueType | None  # None: the source's own
    is_mapped: bool
    has_own_columns: bool  # if not, the columns are word and vector

    @classmethod
    def of(cls, sink: Sink, output: Output) -> "ParquetRows":
        table, asked = output.table, sink.value_type if sink.options.dtype else None
        if output.reading and (whole := output.reading.whole_rows):
            stored = whole.schemas[0].field(whole.vectors.names[0])
            if name := sink.options.output_column:
                whole = replace(whole, added=VectorColumns((name,), True, table.dim))
            elif table.maps and retyped(stored.type, whole.vectors.dim, None) != stored.type:
                output.runner.monitor.warn(
                    f"the type of {quoted(stored.name)} cannot hold the new values, so they are "
                    f"written as {sink.value_type.name}"
                )
            if whole.clashes:
                output.runner.monitor.warn(
                    f"the parts of {output.reading.name} have types of {quoted(whole.clashes[0])} "
                    "that cannot be made one, so each part of the result keeps its own columns"
                )
            lacks_rows = table.rows != output.reading.declared_rows
            if lacks_rows and any(map(_has_own_range_index, whole.schemas)):
                output.runner.monitor.warn(
                    f"the pandas index of {output.reading.name} is stored as a range, which pandas "
                    "drops now that rows are left out; to keep it, save the source with "
                    "to_parquet(index=True)"
                )
            return cls(whole, table.dim, asked, bool(table.maps), True)

        def is_utf8(part: Table) -> bool:
            return all(map(word_arrays.is_utf8, sink.words(part)))

        utf8 = output.runner.scan_parts("words", table, is_utf8, bool.__and__)
        word = pa.field("word", pa.string() if utf8 else pa.binary())
        schema = pa.schema([word, ("vector", pa.list_(pa.float32(), table.dim))])
        whole = WholeRows((schema,), VectorColumns(("vector",), True, table.dim), codec="zstd")
        return cls(whole, table.dim, asked, True, False)

    def schema_for(self, schema: pa.Schema) -> pa.Schema:
        if added := self.whole.added:
            # Some readers refuse a null in a list of fixed size, so only such a source gets one.
            is_fixed = pa.types.is_fixed_size_list(schema.field(self.whole.vectors.names[0]).type)
            plain = pa.list_(pa.float32(), self.dim if is_fixed else -1)
            schema = schema.append(pa.field(added.names[0], plain))
        if self.is_mapped or self.value_type:
            schema = self.whole.result.schema_for(schema, self.dim, self.value_type)
        return true_for_spark(schema, self.whole.schemas)

    def write(self, file: Any, schema: pa.Schema, blocks: Iterable[Block], is_small: bool) -> None:
        """A whole file, with a row group for each block."""
        tables = (self.table(block, schema) for block in filter(len, blocks))
        self.whole.write(file, schema, tables, is_small)

    def table(self, block: Block, schema: pa.Schema) -> pa.Table:
        if element_of(schema.field(self.whole.result.names[0]).type) == FLOAT16.element:
            block = block.stored_as(FLOAT16)
        if not self.has_own_columns:
            words = word_arrays.narrowed(block.words, schema.field(0).type == pa.string())
            block = replace(block, columns=pa.Table.from_arrays([words], ["word"]))
        is_quantised = bool(self.value_type and not self.value_type.is_float)
        return self.whole.table(block, schema, is_changed=self.is_mapped or is_quantised)
