"""Opens a Parquet file, and takes from its footer what the plan needs to know."""

import io
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import InputError, printable
from abtt.formats.folders.part_file import PartFile
from abtt.formats.parquet.join import MAGIC, split
from abtt.formats.parquet.pages import Page, decoded_bytes, first_pages, held_bytes
from abtt.formats.parquet.types import noted
from abtt.formats.tabular.one_schema import conformed, schema_id
from abtt.storage.failures import comes_from_storage
from abtt.storage.location import Location
from abtt.table.limits import CHECK_THE_FILE

_SPARK = b"org.apache.spark.version"
_STREAMED_FROM = 16 << 20
_TAIL_BYTES = 1 << 16
_SIGNATURE_BYTES = 28
_SMALL_CHUNK = 2 << 20
_FEW_TEXTS = 256
_PIECES = 8
_HUGE_PAGE = 1 << 25  # values; more than DuckDB puts in one, unless a single row has them


def _stream(file: Location, read_ahead: bool = True) -> Any:
    """Through a Python file, Arrow would hold one more copy of each page."""
    return pa.OSFile(os.fsencode(file.url)) if file.is_local else file.open(read_ahead)


@contextmanager
def _read(stream: Any, file: Location, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    size = stream.seek(0, io.SEEK_END)
    try:
        yield pq.ParquetFile(
            stream,
            # A buffer makes Arrow stream each column, where it would load a row group whole.
            # It then allocates whatever a page's header claims, so small files go without.
            buffer_size=1 << 16 if size >= _STREAMED_FROM else 0,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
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
    first_row: int  # in the file, counting deleted rows
    rows: int
    values: Counter[str]  # of each column, counting every element of a list
    plain_bytes: Counter[str]  # of each column, once decoded
    held_bytes: Counter[str]  # of each column: the pages that Arrow holds as it reads
    huge_row: Counter[str]  # of each column: about the length of a row that fills a huge page


@dataclass(frozen=True)
class Footer:
    file: PartFile
    schema: pa.Schema
    groups: list[RowGroup]
    codecs: dict[str, str]  # of each column
    schema_id: str  # of the file's own columns, which a log's may differ from
    int96_unit: str  # the one that holds its INT96 timestamps

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)


def batches(
    footer: Footer,
    groups: dict[int, RowGroup],
    rows_at_once: Callable[[RowGroup], int],
    names: list[str] | None,
) -> Iterator[pa.RecordBatch]:
    """The live rows of these row groups, which are given by their numbers."""
    file, schema = footer.file, footer.schema
    schema = schema if names is None else pa.schema(map(schema.field, names))
    with _stream(file.location) as stream, _read(stream, file.location, footer.int96_unit) as read:
        for number, group in groups.items():
            row = group.first_row
            for batch in _group_batches(read, number, rows_at_once(group), names):
                rows = conformed(batch, schema) if file.log_schema or names is None else batch
                rows = rows.filter(file.are_live(row, len(batch))) if file.deleted else rows
                row += len(batch)
                if len(rows):
                    yield rows
            if row == group.first_row and group.rows:
                raise pa.ArrowInvalid("it lacks the rows that it declares")


def _group_batches(
    file: pq.ParquetFile, number: int, rows: int, names: list[str] | None
) -> Iterator[pa.RecordBatch]:
    """Read in pieces, since Arrow works in several times the memory of what it decodes."""
    count = math.gcd(rows, _PIECES)
    pieces = file.iter_batches(rows // count, [number], names, use_threads=False)
    return map(pa.concat_batches, iter(lambda: list(islice(pieces, count)), []))


def _is_ragged(chunk: Any, rows: int) -> bool:
    """Whether the rows that are not null cannot all have one length."""
    nulls = (chunk.statistics and chunk.statistics.null_count) or 0
    return bool(chunk.num_values % rows and (chunk.num_values - nulls) % max(1, rows - nulls))


def _row_groups(stream: Any, metadata: pq.FileMetaData, owners: list[str]) -> list[RowGroup]:
    """Page headers cost a read, so a column's are read again only where it has grown."""
    groups, pages, seen_size = [], dict[int, list[Page]](), Counter[int]()
    first_row = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        own = RowGroup(first_row, group.num_rows, *(Counter() for _ in range(4)))
        first_row += own.rows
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


def _without_deleted(group: RowGroup, file: PartFile) -> RowGroup:
    rows = int(file.are_live(group.first_row, group.rows).sum())
    values, plain_bytes = (
        Counter({name: count * rows // max(1, group.rows) for name, count in counts.items()})
        for counts in (group.values, group.plain_bytes)
    )
    return replace(group, rows=rows, values=values, plain_bytes=plain_bytes)


def _int96_unit(stream: Any, file: Location, columns: list[str]) -> str:
    """Microseconds reach every year, and nanoseconds only those from 1678 to 2261."""
    with _read(stream, file) as micro, _read(stream, file, "ns") as nano:
        both = (each.iter_batches(columns=columns, use_threads=False) for each in (micro, nano))
        has_nanoseconds = is_far = False
        for coarse, fine in zip(*both, strict=True):
            has_nanoseconds |= coarse.cast(fine.schema, safe=False) != fine
            try:
                coarse.cast(fine.schema)
            except pa.ArrowInvalid:
                is_far = True
    if has_nanoseconds and is_far:
        raise InputError(
            f"the INT96 timestamps of {file} cannot be kept: they have both nanoseconds and "
            "years outside 1678 to 2261",
            "Save them as microseconds.",
        )
    return "ns" if has_nanoseconds else "us"


def _tail(stream: Any) -> bytes:
    """The file's end, with all of its footer."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(max(0, size - _TAIL_BYTES))
    tail = stream.read()
    if len(tail) < (length := 8 + int.from_bytes(tail[-8:-4], "little")) <= size and tail.endswith(
        MAGIC
    ):
        stream.seek(size - length)
        return stream.read()
    return tail


def _encrypted(file: Location) -> InputError:
    return InputError(
        f"the Parquet file {file} is encrypted, and abtt takes no keys",
        "Save a copy without Parquet's own encryption. That of a disk or a bucket may stay.",
    )


def read_footer(file: PartFile, keeps_columns: bool = False) -> Footer:
    """Its schema is the table's where a log gives one, and otherwise the file's own."""
    with _stream(file.location, read_ahead=False) as stream:
        if (tail := _tail(stream)).endswith(b"PARE"):
            raise _encrypted(file.location)
        return _footer_in(tail, stream, file, keeps_columns)


def _footer_in(tail: bytes, stream: Any, file: PartFile, keeps_columns: bool) -> Footer:
    place, unit = file.location, "us"
    with _read(pa.BufferReader(tail), place) as parquet:
        schema, metadata, footer = parquet.schema_arrow, parquet.metadata, split(tail)[1]
        # Arrow would abort the process at the first encrypted column under a plain footer.
        if len(footer) - metadata.serialized_size == _SIGNATURE_BYTES:
            raise _encrypted(place)
        leaves = list(map(parquet.schema.column, range(metadata.num_columns)))
        names = set(schema.names)
        owners = [column_of(leaf.path, names) for leaf in leaves]
        groups, codecs = _row_groups(stream, metadata, owners), {}
        if groups:
            chunks = map((first := metadata.row_group(0)).column, range(first.num_columns))
            codecs = {name: each.compression for name, each in zip(owners, chunks, strict=False)}
        if keeps_columns and not file.log_schema:
            int96 = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
            if int96 and _SPARK not in (schema.metadata or {}):  # which has no nanoseconds
                unit = _int96_unit(stream, place, int96)
            schema = noted(parquet, footer, unit, place)
    own_id = schema_id(schema)
    if file.log_schema:
        fields = [field for field in file.log_schema if field.name not in file.partition]
        schema = pa.schema(fields, schema.metadata)
    if file.deleted:
        groups = [_without_deleted(group, file) for group in groups]
    return Footer(file, schema, groups, codecs, own_id, unit)
