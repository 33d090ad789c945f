"""Opens a Parquet file, and takes from its footer what the plan needs to know."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import AbttError, InputError, printable
from abtt.files.location import Location
from abtt.formats.tabular.parquet_folder import PartFile
from abtt.table.limits import CHECK_THE_FILE

_STREAMED_FROM = 16 << 20


@contextmanager
def opened(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open() as stream:
        size = stream.seek(0, io.SEEK_END)
        try:
            yield pq.ParquetFile(
                stream,
                # A buffer makes Arrow stream each column, where it would load a row group whole.
                # It then allocates whatever a page's header claims, so small files go without.
                buffer_size=1 << 16 if size >= _STREAMED_FROM else 0,
                pre_buffer=False,
                page_checksum_verification=True,
                # Arrow allocates a list as long as a damaged footer says; no true one is longer
                # than the file.
                thrift_container_size_limit=min(1_000_000, 1 + size),
            )
        except (AbttError, ConnectionError, TimeoutError):
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"the Parquet file {file} is truncated or damaged ({printable(str(error))[:200]})",
                CHECK_THE_FILE,
            ) from None


def column_of(path: str, names: set[str]) -> str:
    """The top-level column that a leaf such as embedding.list.element belongs to."""
    while path and path not in names:
        path = path.rpartition(".")[0]
    return path


@dataclass(frozen=True)
class RowGroup:
    rows: int
    values: dict[str, int]  # of each column, counting every element of a list
    plain_bytes: dict[str, int]  # of each column, before compression


@dataclass(frozen=True)
class Footer:
    file: PartFile
    schema: pa.Schema
    groups: list[RowGroup]
    codecs: dict[str, str]  # of each column
    has_int96: bool  # Spark's timestamps

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)


def read_footer(file: PartFile) -> Footer:
    with opened(file.location) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
        names, leaves = (
            set(schema.names),
            list(map(parquet.schema.column, range(metadata.num_columns))),
        )
        owners = [column_of(leaf.path, names) for leaf in leaves]
        groups, codecs = [], {}
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            values, plain_bytes = dict.fromkeys(owners, 0), dict.fromkeys(owners, 0)
            for name, chunk in zip(
                owners, map(group.column, range(group.num_columns)), strict=False
            ):
                values[name] = max(values[name], chunk.num_values)
                plain_bytes[name] += chunk.total_uncompressed_size
                codecs[name] = chunk.compression
            groups.append(RowGroup(group.num_rows, values, plain_bytes))
        has_int96 = any(leaf.physical_type == "INT96" for leaf in leaves)
    return Footer(file, schema, groups, codecs, has_int96)
