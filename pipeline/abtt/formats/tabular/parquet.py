"""Parquet: one file or a folder of parts, with a list column or a column for each dimension."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from abtt.errors import AbttError, InputError, printable, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.reading import ParsedBlock, Part, Reading
from abtt.formats.tabular.columns import Kind, choose_columns
from abtt.options import Options
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes, as_float32
from abtt.table.limits import CHECK_THE_FILE, check_shape
from abtt.table.word_arrays import Words

_PAGE_BYTES = 1 << 20  # what writers allow a dictionary page or a data page
_STREAMED_FROM = 16 << 20


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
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


def _kind(dtype: pa.DataType) -> Kind:
    types = pa.types
    if types.is_dictionary(dtype):
        return _kind(dtype.value_type)
    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        return "list" if _kind(dtype.value_type) in ("integer", "real") else "other"
    if types.is_floating(dtype) or types.is_decimal(dtype):
        return "real"
    if types.is_integer(dtype):
        return "integer"
    return "text" if re.search("string|binary", str(dtype).partition("<")[0]) else "other"


def _numbers(array: pa.Array) -> np.ndarray:
    """Nulls become NaN."""
    if not pa.types.is_floating(array.type):
        array = array.cast(pa.float64(), safe=False)
    dtype = np.dtype(f"f{array.type.bit_width // 8}")
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    values = as_float32(values[array.offset :])
    if array.null_count:
        values = np.where(array.is_null().to_numpy(zero_copy_only=False), np.nan, values)
    return values


def _lengths(lists: pa.Array) -> np.ndarray:
    return np.nan_to_num(_numbers(lists.value_lengths())).astype(np.int64)


@dataclass(frozen=True)
class _ParquetColumns:
    word: str | None
    vector: list[str]
    is_list: bool
    dim: int

    def decode(self, batch: pa.RecordBatch) -> ParsedBlock:
        faults: dict[int, str] = {}
        words = word_arrays.from_list([b""] * len(batch))
        if self.word is not None:
            column = batch[self.word]
            if _kind(column.type) != "text":
                column = column.cast(pa.large_string())
            words = column.cast(pa.large_binary())
            if words.null_count:
                missing = np.flatnonzero(words.is_null().to_numpy(zero_copy_only=False))
                faults |= dict.fromkeys(missing.tolist(), "the word is missing (null)")
                words = words.fill_null(b"")
        if not self.is_list:
            vectors = np.stack([_numbers(batch[name]) for name in self.vector], axis=1)
            return ParsedBlock.of(Block(words, vectors)).without(faults)

        lists = batch[self.vector[0]]
        lengths, values = _lengths(lists), _numbers(lists.flatten())
        if (right := lengths == self.dim).all():
            vectors = values.reshape(-1, self.dim)
        else:
            vectors = np.zeros((len(batch), self.dim), np.float32)
            vectors[right] = values[np.repeat(right, lengths)].reshape(-1, self.dim)
        for row in np.flatnonzero(~right).tolist():
            faults[row] = (
                f"ragged row: expected {self.dim} numbers for {quoted(words[row].as_py())}, "
                f"but it has {lengths[row]}"
            )
        return ParsedBlock.of(Block(words, vectors)).without(faults)


@dataclass(frozen=True)
class _RowGroups(Part):
    file: Location
    groups: list[int]
    layout: _ParquetColumns
    block_rows: int

    def parse(self) -> Iterator[ParsedBlock]:
        names = [name for name in (self.layout.word, *self.layout.vector) if name is not None]
        with _opened(self.file) as parquet:
            for group in self.groups:
                batches = parquet.iter_batches(self.block_rows, [group], names, use_threads=False)
                yield from map(self.layout.decode, batches)


def _natural(name: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def part_names(names: Iterable[str]) -> list[str]:
    """A folder's data files in order, without the markers and checksums that writers leave."""
    return sorted((name for name in names if not re.search(r"(^|/)[._]", name)), key=_natural)


def read(origin: Origin, options: Options, spool: Location) -> Reading:
    return read_files(str(origin), [origin.as_file(spool)], options)


def has_parts(folder: Location) -> bool:
    first = part_names(folder.files())[:3]
    return any((folder / name).read_range(0, 4).tobytes() == b"PAR1" for name in first)


def read_folder(folder: Location, options: Options) -> Reading:
    return read_files(str(folder), [folder / name for name in part_names(folder.files())], options)


def read_files(name: str, files: list[Location], options: Options) -> Reading:
    with _opened(files[0]) as parquet:
        schema = parquet.schema_arrow
    kinds = [_kind(dtype) for dtype in schema.types]
    columns = choose_columns(name, schema.names, kinds, options)
    word = None if columns.word is None else schema.names[columns.word]
    vector = [schema.names[i] for i in columns.vector]
    if odd := [i for i in columns.vector if kinds[i] in ("text", "other")]:
        raise InputError(
            f"the column {quoted(schema.names[odd[0]])} of {name} does not hold numbers",
            "Convert it to floats and save the table again.",
        )
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{name} has two columns of one name", "Rename one of them.")

    group_rows, dim, largest_column = [], 0 if columns.is_list else len(vector), 0
    for file in files:
        with _opened(file) as parquet:
            found = {field.name: _kind(field.type) for field in parquet.schema_arrow}
            counts = [parquet.metadata.row_group(g).num_rows for g in range(parquet.num_row_groups)]
            if any(counts) and found != dict(zip(schema.names, kinds, strict=True)):
                raise InputError(
                    f"{file} has other columns than {files[0]}", "Keep one table in the folder."
                )
            group_rows.append(counts)
            largest_column = max([largest_column, *(8 * size for size in counts)])
            if not dim and any(counts):
                batch = next(parquet.iter_batches(64, columns=vector), None)
                if batch is None:
                    raise pa.ArrowInvalid("it lacks the rows that it declares")
                lengths = _lengths(batch[0])
                seen, times = np.unique(lengths[lengths > 0], return_counts=True)
                dim = int(seen[times.argmax()]) if len(seen) else 0
    rows = sum(map(sum, group_rows))
    check_shape(name, rows, dim if rows else 1)
    layout = _ParquetColumns(word, vector, columns.is_list, dim)

    def parts(sizes: BlockSizes) -> Iterator[Part]:
        for file, counts in zip(files, group_rows, strict=True):
            groups, held = [], 0
            for group, size in enumerate(counts):
                groups.append(group)
                held += size
                if held >= sizes.part_rows or group == len(counts) - 1:
                    yield _RowGroups(file, groups, layout, sizes.block_rows)
                    groups, held = [], 0

    return Reading(
        name,
        "parquet",
        dim,
        parts,
        "shared",
        estimated_rows=rows,
        declared_rows=rows,
        files=(files[0],),
        task_overhead=len(vector) * 3 * min(_PAGE_BYTES, largest_column),
        has_words=word is not None,
        warnings=columns.warnings,
    )


def write(file: Any, blocks: Iterable[Block], dim: int, dtype: str, utf8: bool) -> None:
    """A row group for each block."""
    element = pa.from_numpy_dtype(np.dtype(dtype))
    word_type = pa.string() if utf8 else pa.binary()
    schema = pa.schema([("word", word_type), ("vector", pa.list_(element, dim))])
    with _writer(file, schema) as writer:
        for block in blocks:
            flat = np.ascontiguousarray(block.vectors, dtype)
            values = pa.Array.from_buffers(element, flat.size, [None, pa.py_buffer(flat)])
            columns = [
                word_arrays.narrowed(block.words, utf8),
                pa.FixedSizeListArray.from_arrays(values, dim),
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema), len(block))


def write_words(file: Any, groups: Iterable[Words], utf8: bool) -> None:
    schema = pa.schema([("word", pa.string() if utf8 else pa.binary())])
    with _writer(file, schema) as writer:
        for words in groups:
            table = pa.Table.from_arrays([word_arrays.narrowed(words, utf8)], schema=schema)
            writer.write_table(table, len(words))


def _writer(file: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Floats hardly compress and words do not repeat, so neither is worth the time.
    return pq.ParquetWriter(
        file,
        schema,
        compression={"word": "zstd"},
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
