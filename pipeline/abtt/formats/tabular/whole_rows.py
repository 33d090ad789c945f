"""A source's rows with all their columns, as they go back into Parquet."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, printable
from abtt.formats.tabular import parquet_join
from abtt.formats.tabular.arrow_vectors import VectorColumns, kind_of
from abtt.formats.tabular.parquet_floats import FloatLists
from abtt.formats.tabular.parquet_footer import column_of
from abtt.table.block import Block


@dataclass(frozen=True)
class WholeRows:
    """What a reader tells of the `Block.columns` that it carries."""

    schemas: tuple[pa.Schema, ...]  # each different one among the parts, with their partitions
    vectors: VectorColumns
    partitions: tuple[str, ...] = ()  # columns that the source keeps in its folders' names
    codec: str = "snappy"
    has_int96: bool = False

    def one_schema(self) -> pa.Schema:
        """For a single file. A column that some parts lack is null in their rows."""
        first, own = self.schemas[0], self.vectors.names
        shared = set.intersection(*(set(schema.names) for schema in self.schemas))

        def reconciled(field: pa.Field) -> pa.Field:
            if field.name in own:
                return first.field(field.name)
            return field if field.name in shared else field.with_nullable(True)

        try:
            schemas = [pa.schema(map(reconciled, s), s.metadata) for s in self.schemas]
            return pa.unify_schemas(schemas)
        except pa.ArrowException as error:
            raise InputError(
                f"the parts' columns cannot go into one file ({printable(str(error))})",
                "End DEST in / to write a data set, where each part keeps its own columns.",
            ) from None

    def table(self, block: Block, schema: pa.Schema, is_changed: bool) -> pa.Table:
        """Vectors that nothing changed stay as they were read, so float64 keeps its digits."""
        assert block.columns is not None
        columns = dict(zip(block.columns.column_names, block.columns.columns, strict=True))
        own = [name for name in self.vectors.names if name in schema.names]
        if is_changed or any(
            n not in columns or columns[n].type != schema.field(n).type for n in own
        ):
            columns |= self.vectors.written(schema, block.vectors, block.nulls)
        arrays = [
            columns[f.name] if f.name in columns else pa.nulls(len(block), f.type) for f in schema
        ]
        return pa.Table.from_arrays(arrays, schema=schema)

    def as_file(self, schema: pa.Schema, *tables: pa.Table) -> pa.Buffer:
        """With a row group for each table."""
        with self.writer(out := pa.BufferOutputStream(), schema) as writer:
            for table in tables:
                writer.write_table(table, len(table))
        return out.getvalue()

    def float_lists(self, schema: pa.Schema) -> FloatLists | None:
        """The vector column, if it is plain lists of float32."""
        place = schema.get_field_index(name := self.vectors.names[0])
        dtype = getattr(schema.types[place], "storage_type", schema.types[place])
        if getattr(dtype, "value_type", None) != pa.float32() or not dtype.num_fields:
            return None
        index = len(_leaves(pa.schema(list(schema)[: place + 1]))) - 1
        leaf = _leaves(schema)[index]
        return FloatLists(index, (name, "list", leaf.name), leaf.max_definition_level)

    def row_group(self, block: Block, schema: pa.Schema, is_changed: bool) -> tuple[list, bytes]:
        """The pages and the footer of a file that holds just this block."""
        floats = self.float_lists(schema) if block.nulls is None and len(block) else None
        if not floats:
            tables = [self.table(block, schema, is_changed)] if len(block) else []
            all_pages, footer = parquet_join.split(self.as_file(schema, *tables))
            return [all_pages], footer
        # Arrow writes the other columns, with one of nulls where the vectors' pages will go.
        place = schema.get_field_index(name := self.vectors.names[0])
        others = self.table(block, schema.remove(place), is_changed=False)
        fields = schema.set(place, pa.field(name, pa.null()))
        columns = [*others.columns[:place], pa.nulls(len(block)), *others.columns[place:]]
        file = self.as_file(fields, pa.Table.from_arrays(columns, schema=fields))
        pages, metadata = floats.pages(block.vectors), floats.metadata(block.vectors)
        return parquet_join.with_column(file, floats.leaf, pages, metadata)

    def writer(self, file: Any, schema: pa.Schema) -> pq.ParquetWriter:
        """Floats hardly compress or repeat, so only other columns get the usual treatment."""
        floats = {n for n in self.vectors.names if n in schema.names}
        floats -= {field.name for field in schema if kind_of(field.type) == "text"}
        names = set(schema.names)
        paths = (leaf.path for leaf in _leaves(schema))
        others = [path for path in paths if column_of(path, names) not in floats]
        return pq.ParquetWriter(
            file,
            schema,
            compression=dict.fromkeys(others, self.codec),
            use_dictionary=others,
            write_statistics=others,
            write_page_checksum=True,
            write_page_index=False,
            use_deprecated_int96_timestamps=self.has_int96,
        )


@lru_cache(maxsize=32)
def _leaves(schema: pa.Schema) -> list[pq.ColumnSchema]:
    """The columns that Parquet stores the schema in."""
    pq.ParquetWriter(out := pa.BufferOutputStream(), schema).close()
    return list(pq.read_metadata(pa.BufferReader(out.getvalue())).schema)
