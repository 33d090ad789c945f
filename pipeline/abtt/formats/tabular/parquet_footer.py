"""Opens a Parquet file, and takes from its footer what the plan needs to know."""

import io
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, printable
from abtt.files.failures import comes_from_storage
from abtt.files.location import Location
from abtt.formats.tabular.parquet_folder import PartFile
from abtt.formats.tabular.parquet_pages import Page, decoded_bytes, first_pages, held_bytes
from abtt.table.limits import CHECK_THE_FILE

_STREAMED_FROM = 16 << 20
_SMALL_CHUNK = 2 << 20
_FEW_TEXTS = 256
_HUGE_PAGE = 1 << 25  # values; more than DuckDB puts in one, unless a single row has them


def _stream(file: Location, read_ahead: bool = True) -> Any:
    """Through a Python file, Arrow would hold one more copy of each page."""
    return pa.OSFile(os.fsencode(file.url)) if file.is_local else file.open(read_ahead)


@contextmanager
def opened(file: Location) -> Iterator[pq.ParquetFile]:
    with _stream(file) as stream, _read(stream, file) as parquet:
        yield parquet


@contextmanager
def _read(stream: Any, file: Location) -> Iterator[pq.ParquetFile]:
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
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if comes_from_storage(error):
            raise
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
    plain_bytes: dict[str, int]  # of each column, once decoded
    held_bytes: dict[str, int]  # of each column: the pages that Arrow holds as it reads
    huge_row: dict[str, int]  # of each column: about the length of a row that fills a huge page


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


def _is_ragged(chunk: Any, rows: int) -> bool:
    """Whether the rows that are not null cannot all have one length."""
    nulls = (chunk.statistics and chunk.statistics.null_count) or 0
    return bool(chunk.num_values % rows and (chunk.num_values - nulls) % max(1, rows - nulls))


def _row_groups(stream: Any, metadata: pq.FileMetaData, owners: list[str]) -> list[RowGroup]:
    """Page headers cost a read, so a column's are read again only where it has grown."""
    groups, pages, seen_size = [], dict[int, list[Page]](), Counter[int]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        own = RowGroup(group.num_rows, *(dict.fromkeys(owners, 0) for _ in range(4)))
        for leaf, name in enumerate(owners[: group.num_columns]):
            chunk = group.column(leaf)
            size, values = chunk.total_uncompressed_size, chunk.num_values
            is_text = chunk.physical_type == "BYTE_ARRAY"
            may_swell = is_text and chunk.has_dictionary_page and values >= _FEW_TEXTS
            is_large = size > _SMALL_CHUNK or values > _HUGE_PAGE
            if (may_swell or is_large) and 4 * size > 5 * seen_size[leaf]:
                pages[leaf], seen_size[leaf] = first_pages(stream, chunk), size
            known = pages.get(leaf, [])
            own.values[name] = max(own.values[name], values)
            own.plain_bytes[name] += decoded_bytes(chunk, known if may_swell else [])
            own.held_bytes[name] += held_bytes(chunk, known if is_large else [])
            most = max((page.values for page in known), default=0)
            if most > _HUGE_PAGE and own.rows > 0 and _is_ragged(chunk, own.rows):
                own.huge_row[name] = most
        groups.append(own)
    return groups


def read_footer(file: PartFile) -> Footer:
    with (
        _stream(file.location, read_ahead=False) as stream,
        _read(stream, file.location) as parquet,
    ):
        schema, metadata = parquet.schema_arrow, parquet.metadata
        leaves = list(map(parquet.schema.column, range(metadata.num_columns)))
        names = set(schema.names)
        owners = [column_of(leaf.path, names) for leaf in leaves]
        groups, codecs = _row_groups(stream, metadata, owners), {}
        if groups:
            chunks = map((first := metadata.row_group(0)).column, range(first.num_columns))
            codecs = {name: each.compression for name, each in zip(owners, chunks, strict=False)}
        has_int96 = any(leaf.physical_type == "INT96" for leaf in leaves)
    return Footer(file, schema, groups, codecs, has_int96)
