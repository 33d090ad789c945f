"""A source's rows with all their columns, as they go back into Parquet."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, printable
from abtt.formats.tabular.arrow_vectors import VectorColumns, kind_of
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

    def writer(self, file: Any, schema: pa.Schema) -> pq.ParquetWriter:
        """Floats hardly compress or repeat, so only other columns get the usual treatment."""
        floats = {n for n in self.vectors.names if n in schema.names}
        floats -= {field.name for field in schema if kind_of(field.type) == "text"}
        names = set(schema.names)
        others = [path for path in _leaves(schema) if column_of(path, names) not in floats]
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
def _leaves(schema: pa.Schema) -> list[str]:
    """The paths of the columns that Parquet stores the schema in."""
    pq.ParquetWriter(out := pa.BufferOutputStream(), schema).close()
    return [leaf.path for leaf in pq.read_metadata(pa.BufferReader(out.getvalue())).schema]
