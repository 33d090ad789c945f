"""A source's rows with all their columns, as they go back into Parquet."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, quoted
from abtt.formats.parquet import join as parquet_join
from abtt.formats.parquet import types as parquet_types
from abtt.formats.parquet.floats import FloatLists, as_matrix
from abtt.formats.parquet.footer import column_of
from abtt.formats.tabular.arrow_vectors import VectorColumns, kind_of
from abtt.formats.tabular.one_schema import conformed, is_widened, schema_id, unified
from abtt.table.block import Block

SMALL_BYTES = 1 << 20  # in a file that starts with less, merging footers costs more than it saves
_VALUES_AT_ONCE = 1 << 16  # with its own 1,024, Arrow's writer takes half as long again


@dataclass(frozen=True)
class WholeRows:
    """What a reader tells of the `Block.columns` that it carries."""

    schemas: tuple[pa.Schema, ...]  # each different one among the parts, with their partitions
    vectors: VectorColumns
    partitions: tuple[str, ...] = ()  # columns that the source keeps in its folders' names
    codec: str = "snappy"
    added: VectorColumns | None = None  # a new column for the result, if `vectors` are to stay
    log_order: tuple[str, ...] = ()  # a Delta table's columns, whose partitions need not be last
    in_braces: bool = False  # the vectors were text such as {1,2}, as PostgreSQL writes real[]

    @property
    def result(self) -> VectorColumns:
        return self.added or self.vectors

    @cached_property
    def _unified(self) -> tuple[pa.Schema, list[str]]:
        return unified(self.schemas, self.vectors.names)

    @property
    def clashes(self) -> list[str]:
        """The columns whose types differ too much among the parts to become one."""
        return self._unified[1]

    def one_schema(self) -> pa.Schema:
        """With the partitions. A column that some parts lack is null in their rows."""
        if self.clashes:
            raise InputError(
                f"the parts' columns cannot go into one file or table: {quoted(self.clashes[0])} "
                "has types that cannot be made one",
                "End DEST in / to write a data set, where each part then keeps its own columns.",
            )
        return self._unified[0]

    def part_schema(self, own: pa.Schema) -> pa.Schema:
        """For the result of a part, whose partition stays in the names of its folders.

        It keeps its own metadata, such as the range of a pandas index.
        """
        schema = own if self.clashes else self.one_schema()
        return pa.schema([f for f in schema if f.name not in self.partitions], own.metadata)

    def given_id(self, own_id: str) -> str:
        """Names the `part_schema` of a part whose own schema has that id."""
        return own_id if self.clashes else self._one_id

    @cached_property
    def _one_id(self) -> str:
        return schema_id(self.part_schema(self.schemas[0]))

    def table(self, block: Block, schema: pa.Schema, is_changed: bool) -> pa.Table:
        """Vectors that nothing changed stay as they were read, so float64 keeps its digits."""
        assert block.columns is not None
        columns = dict(zip(block.columns.column_names, block.columns.columns, strict=True))
        own = [name for name in self.result.names if name in schema.names]
        if is_changed or any(
            n not in columns or not is_widened(columns[n].type, schema.field(n).type) for n in own
        ):
            columns |= self.result.written(schema, block.vectors, block.nulls)
        return conformed(pa.table(columns), schema)

    def write(
        self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table], is_small: bool
    ) -> None:
        """A whole file, with a row group for each table."""
        if is_small and not any(map(parquet_types.is_noted, schema)):
            # Arrow writes in many pieces, and each would have to wait for Python's lock.
            out = pa.BufferedOutputStream(pa.PythonFile(file, "w"), SMALL_BYTES)
            self._write(out, schema, tables, False)
            out.detach()
            return
        joiner = parquet_join.Joiner(file)
        for table in tables:
            joiner.add_row_group(*self.row_group(table))
            del table  # so that the next block takes this one's memory
        joiner.finish(parquet_types.empty_file(schema))

    def row_group(self, table: pa.Table) -> parquet_join.EncodedGroup:
        stored, int96 = parquet_types.for_pages(table.schema)
        table, out = conformed(table, stored), pa.BufferOutputStream()
        place = stored.get_field_index(name := self.vectors.names[0])
        if place < 0 or not len(table) or (vectors := as_matrix(table[place])) is None:
            self._write(out, stored, [table] if len(table) else [], int96)
            all_pages, footer = parquet_join.split(out.getvalue())
            return [all_pages], footer
        # Arrow writes the other columns, with one of nulls where the vectors' pages will go.
        others = table.set_column(place, name, pa.nulls(len(table)))
        self._write(out, others.schema, [others], int96)
        index = len(_leaves(pa.schema(list(stored)[: place + 1]))) - 1
        leaf = _leaves(stored)[index]
        floats = FloatLists((name, "list", leaf.name), leaf.max_definition_level)
        pages, metadata = floats.pages(vectors), floats.metadata(vectors)
        return parquet_join.with_column(out.getvalue(), index, pages, metadata)

    def _write(self, file: Any, schema: pa.Schema, tables: Iterable[pa.Table], int96: bool) -> None:
        """Floats hardly compress or repeat, so only other columns get the usual treatment."""
        floats = {*self.vectors.names, *self.result.names}
        floats -= {each.name for each in schema if kind_of(each.type) == "text"}
        # Arrow would order a noted column's values as those of another type.
        names, noted = set(schema.names), {f.name for f in schema if parquet_types.is_noted(f)}
        # Parquet widens a byte to 32 bits, and only a dictionary makes it 8 again.
        others = [
            leaf.path
            for leaf in _leaves(schema)
            if column_of(leaf.path, names) not in floats or leaf.logical_type.type == "INT"
        ]
        with pq.ParquetWriter(
            file,
            schema,
            compression=dict.fromkeys(others, self.codec),
            use_dictionary=others,
            write_statistics=[path for path in others if column_of(path, names) not in noted],
            write_batch_size=_VALUES_AT_ONCE,
            write_page_checksum=True,
            write_page_index=False,
            use_deprecated_int96_timestamps=int96,
        ) as writer:
            for table in tables:
                # Arrow works out the levels of a whole chunk at once, and they weigh as much as it.
                chunks = table.to_batches(max(1, 4 * _VALUES_AT_ONCE // self.result.dim))
                writer.write_table(pa.Table.from_batches(chunks, table.schema), len(table))


@lru_cache(maxsize=32)
def _leaves(schema: pa.Schema) -> list[pq.ColumnSchema]:
    """The columns that Parquet stores the schema in."""
    pq.ParquetWriter(out := pa.BufferOutputStream(), schema).close()
    return list(pq.read_metadata(pa.BufferReader(out.getvalue())).schema)
