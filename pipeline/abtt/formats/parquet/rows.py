"""What the two Parquet sinks share: the schema of the result, and its rows as Arrow tables."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from abtt.engine.reparsing import ReparsedSplit
from abtt.errors import InputError, UsageError, quoted
from abtt.formats.parquet.spark_schema import true_for_spark
from abtt.formats.sink import Output, Sink
from abtt.formats.tabular.arrow_vectors import VectorColumns, element_of
from abtt.formats.tabular.columns import VECTOR
from abtt.formats.tabular.whole_rows import SMALL_BYTES, WholeRows
from abtt.maths.value_types import FLOAT16, ValueType
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.reading import Reading
from abtt.table.table import Table

_MOST_ROW_GROUPS = 32_767
_ROW_COUNT = (None, 0, 1)  # the name, start and step of pandas' default index


def warn_of_row_groups(files: list[Table], output: Output, are_mirrors: bool = False) -> None:
    """A file has one for each block. A block of a mirror never spans two of the source's."""
    for rows in files:
        splits = [each.split for each in rows.stored if isinstance(each, ReparsedSplit)]
        blocks = -(-rows.rows // output.runner.plan.sizes.block_rows)
        if max(blocks, are_mirrors * sum(split.row_groups for split in splits)) > _MOST_ROW_GROUPS:
            output.runner.monitor.warn(
                f"a file of the result will have over {_MOST_ROW_GROUPS:,} row groups, which some "
                "readers refuse, such as deltalake; raise --chunk-rows, or save the source in "
                "more files or with longer row groups"
            )
            return


def _without_empty_structs(schema: pa.Schema) -> pa.Schema:
    """Parquet has no type for a column in which JSON has only {}."""
    fields = [f.with_type(pa.null()) if f.type == pa.struct([]) else f for f in schema]
    return pa.schema(fields, schema.metadata)


def _range_index(schema: pa.Schema) -> dict[str, Any] | None:
    """pandas stores such an index as its start and step alone, in the schema's metadata."""
    with suppress(ValueError, TypeError, KeyError):  # no pandas metadata that can be read
        for each in schema.pandas_metadata["index_columns"]:
            if isinstance(each, dict) and (each["name"], each["start"], each["step"]) != _ROW_COUNT:
                return each
    return None


def _check_range_index(whole: WholeRows, sink: Sink, output: Output, reading: Reading) -> None:
    """pandas drops a range that is not as long as the file. One with a name holds ids."""
    joins_parts = len(reading.row_files) > 1 and not sink.can_update
    ranges = list(filter(None, map(_range_index, whole.schemas)))
    if not ranges or (output.table.rows == reading.declared_rows and not joins_parts):
        return
    problem = f"the pandas index of {reading.name} is a range, which would not fit the result"
    if any(each["name"] is not None for each in ranges):
        raise InputError(problem, "Save the source with to_parquet(index=True).")
    output.runner.monitor.warn(f"{problem}; to keep it, save the source with index=True")


@dataclass(frozen=True)
class ParquetRows:
    whole: WholeRows
    dim: int
    value_type: ValueType | None  # None: the source's own
    is_mapped: bool
    word: pa.Field | None = None  # a first column, for words that no kept column holds
    replaced: tuple[str, ...] = ()  # a column for each dimension, if they give way to one of lists

    @classmethod
    def of(cls, sink: Sink, output: Output) -> "ParquetRows":
        table, reading, options = output.table, output.reading, sink.options
        asked = sink.value_type if options.dtype else None
        if not (reading and reading.columns and (whole := reading.whole_rows)):
            if table.left_out and options.keep_columns is None:
                raise UsageError(
                    f"--replace-whitespace would leave out the column {quoted(table.left_out[0])}",
                    f"{sink.format} holds any token, so leave it out, or add --no-keep-columns.",
                )
            schema = pa.schema([(VECTOR, pa.list_(pa.float32(), table.dim))])
            whole = WholeRows((schema,), VectorColumns((VECTOR,), True, table.dim), codec="zstd")
            return cls(whole, table.dim, asked, True, _word_field(sink, output))

        if sink.format not in ("csv", "jsonl"):
            whole = replace(whole, schemas=tuple(map(_without_empty_structs, whole.schemas)))
        if whole.clashes:
            output.runner.monitor.warn(
                f"the parts of {reading.name} have types of {quoted(whole.clashes[0])} "
                "that cannot be made one, so each part of the result keeps its own columns"
            )
        _check_range_index(whole, sink, output, reading)
        name, replaced = options.output_column, tuple[str, ...]()
        if not (name or whole.vectors.can_hold(table.dim, sink.value_type)):
            name, replaced = VECTOR, whole.vectors.names
        if name:
            whole = replace(whole, added=VectorColumns((name,), True, table.dim))
        word = _word_field(sink, output) if "vocab" in sink.asked else None
        return cls(whole, table.dim, asked, bool(table.maps), word, replaced)

    def schema_for(self, schema: pa.Schema) -> pa.Schema:
        if added := self.whole.added:
            # Some readers refuse a null in a list of fixed size, so only such a source gets one.
            is_fixed = pa.types.is_fixed_size_list(schema.field(self.whole.vectors.names[0]).type)
            plain = pa.list_(pa.float32(), self.dim if is_fixed else -1)
            kept = [field for field in schema if field.name not in self.replaced]
            schema = pa.schema([*kept, pa.field(added.names[0], plain)], schema.metadata)
        if self.is_mapped or self.value_type:
            schema = self.whole.result.schema_for(schema, self.dim, self.value_type)
        schema = schema.insert(0, self.word) if self.word else schema
        return true_for_spark(schema, self.whole.schemas)

    def write(self, file: Any, schema: pa.Schema, blocks: Iterable[Block], size: int) -> None:
        """A whole file, with a row group for each block. `size` is that of the first's vectors."""
        tables = (self.table(block, schema) for block in filter(len, blocks))
        self.whole.write(file, schema, tables, is_small=size < SMALL_BYTES)

    def table(self, block: Block, schema: pa.Schema) -> pa.Table:
        if element_of(schema.field(self.whole.result.names[0]).type) == FLOAT16.element:
            block = block.stored_as(FLOAT16)
        if self.word:
            words = word_arrays.narrowed(block.words, self.word.type == pa.string())
            columns = block.columns.append_column("word", words) if block.columns else None
            block = replace(block, columns=columns or pa.table({"word": words}))
        is_quantised = bool(self.value_type and not self.value_type.is_float)
        return self.whole.table(block, schema, is_changed=self.is_mapped or is_quantised)


def _word_field(sink: Sink, output: Output) -> pa.Field:
    def is_utf8(part: Table) -> bool:
        return all(map(word_arrays.is_utf8, sink.words(part)))

    utf8 = output.runner.scan_splits("words", output.table, is_utf8, bool.__and__)
    return pa.field("word", pa.string() if utf8 else pa.binary())
