"""Data frames and arrays as sources. They are read as the same table in a file would be."""

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import pyarrow as pa

from abtt.errors import InputError, UsageError, printable
from abtt.formats.detect import completed
from abtt.formats.side.vocabulary import vocabulary_for
from abtt.formats.tabular.batches import Batches, one_schema, read_batches
from abtt.formats.tabular.columns import Candidates, Columns, Kind, choose_columns
from abtt.table import word_arrays
from abtt.table.reading import Reading
from abtt.table.request import Request

_BATCH_ROWS = 4096
_PARTITIONS_FOR_TYPES = 32  # while some column has had only nulls
_NOT_FOR_ARROW = (pa.ArrowException, ValueError, OverflowError, TypeError)


def is_a(module: str, source: Any, name: str = "DataFrame") -> bool:
    """Whether it is of that module's class, without importing the module."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def is_keyed_vectors(source: Any) -> bool:
    return is_a("gensim.models.keyedvectors", source, "KeyedVectors")


def _is_scanned(source: Any) -> bool:
    """Whether it is a table that may lie on disk, and that `_scan` reads."""
    is_lance = is_a("lance", source, "LanceDataset") or is_a("lancedb.table", source, "Table")
    return is_lance or is_a("datasets", source, "Dataset")


def _scan(table: Any, names: list[str] | None = None) -> pa.RecordBatchReader:
    """The named columns, or all."""
    if is_a("lance", table, "LanceDataset"):
        return table.scanner(names, batch_size=_BATCH_ROWS).to_reader()
    if is_a("lancedb.table", table, "Table"):
        return table.search().limit(None).to_batches(_BATCH_ROWS)
    rows = table.with_format("arrow")
    batches = (batch for part in rows.iter(_BATCH_ROWS) for batch in part.to_batches())
    return pa.RecordBatchReader.from_batches(rows[:0].schema, batches)


def is_dask_frame(source: Any) -> bool:
    return hasattr(source, "map_partitions") and source.ndim == 2


def is_frame(source: Any) -> bool:
    """A single column has Arrow's stream interface too, but no names."""
    is_stream = hasattr(source, "__arrow_c_stream__")
    has_names = is_stream and (hasattr(source, "columns") or hasattr(source, "schema"))
    return has_names or is_dask_frame(source) or _is_scanned(source)


def is_matrix_frame(source: Any, request: Request) -> bool:
    """A pandas frame of only floats, or only integers, is an array whose columns all count."""
    if not is_a("pandas", source) or request.vector_column or request.needs_words:
        return False
    kinds = {dtype.kind for dtype in source.dtypes}
    return kinds <= {"f"} or kinds <= {"i", "u"}


def chosen_by_name(names: list[str], kinds: list[Kind], request: Request) -> Columns | None:
    """The columns that a file's reader would choose with no values to look at, if it could."""
    try:
        return choose_columns(Candidates("the table", names, kinds, _none, _none), request)
    except InputError:
        return None


def _none(column: int) -> list[bytes]:
    return []


def dimension_order(columns: Iterable[object], request: Request) -> list[int]:
    """The places of a matrix frame's columns, with dim_2 before dim_10, as in its own file."""
    names = list(map(str, columns))
    chosen = chosen_by_name(names, ["real"] * len(names), request)
    return chosen.vector if chosen and len(chosen.vector) == len(names) else [*range(len(names))]


def _column_or_nulls(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except _NOT_FOR_ARROW:
        return pa.nulls(len(column))


def _from_pandas(frame: Any, keeps_index: bool, only_vectors: bool) -> pa.Table:
    """A named index may hold the ids, so it is a column even if pandas has it as a range."""
    try:
        is_column = keeps_index or frame.index.name is not None
        return pa.Table.from_pandas(frame, preserve_index=is_column or None)
    except _NOT_FOR_ARROW:
        if not only_vectors:
            raise
    # An odd column keeps its name, so that no other is taken for the vectors in its place.
    columns = [*(column for _, column in frame.items()), frame.index.get_level_values(0)]
    names = [*map(str, frame.columns), "__index_level_0__"]
    return pa.table(list(map(_column_or_nulls, columns)), names)


def as_arrow(frame: Any, keeps_index: bool = False, only_vectors: bool = False) -> pa.Table:
    """With `only_vectors`, a column that Arrow cannot hold, such as of mixed objects, is nulls."""
    try:
        if is_a("pandas", frame):
            return _from_pandas(frame, keeps_index, only_vectors)
        stream = _scan(frame) if _is_scanned(frame) else frame
        return pa.RecordBatchReader.from_stream(stream).read_all()
    except _NOT_FOR_ARROW as error:
        raise InputError(
            f"the data frame is not a table that Arrow can hold ({printable(str(error))[:300]})",
            "Give each column its own name and one type, or leave that column out.",
        ) from None


def _scanned_batches(table: Any) -> Batches:
    reader = _scan(table)
    first = next(filter(len, reader), None)
    size = first.nbytes * len(table) // len(first) if first else 0
    return Batches("the table", reader.schema, partial(_scan, table), size)


def batches_of(frame: Any, only_vectors: bool = False) -> Batches:
    """A Dask data frame is computed one partition at a time."""
    if _is_scanned(frame):
        return _scanned_batches(frame)
    lazy = frame.to_delayed() if is_dask_frame(frame) else None
    numbers = range(len(lazy) if lazy else 1)

    @lru_cache(maxsize=1)  # choosing the columns looks at the first one several times
    def partition(number: int) -> pa.Table:
        return as_arrow(lazy[number].compute() if lazy else frame, bool(lazy), only_vectors)

    def read(names: list[str] | None) -> Iterator[pa.RecordBatch]:
        for table in map(partition, numbers):
            yield from filter(len, table.to_batches(_BATCH_ROWS))

    schemas, size = list[pa.Schema](), 0
    for table in islice(filter(len, map(partition, numbers)), _PARTITIONS_FOR_TYPES):
        schemas, size = [one_schema("the table", [*schemas, table.schema])], table.nbytes
        if pa.null() not in schemas[0].types:
            break
    schema = schemas[0] if schemas else partition(0).schema
    return Batches("the table", schema, read, size * len(numbers))


def read_frame(batches: Batches, request: Request) -> Reading:
    reading = read_batches(batches.name, "memory", [batches], request)
    return completed(reading, ("word_column", "vector_column"), None, request)


def read_in_memory(source: Any, request: Request) -> Reading:
    if is_frame(source):
        uses_others = request.needs_words or request.wants_words or request.keeps_columns
        return read_frame(batches_of(source, only_vectors=not uses_others), request)
    if not (hasattr(source, "ndim") or is_keyed_vectors(source)):
        raise UsageError(
            f"the source is of type {type(source).__name__}",
            "Give a path, a data frame, an array or abtt.Embeddings(words, vectors). "
            "Pass a Zarr group or store to abtt.open first.",
        )
    from abtt.sources.arrays import array_reading, as_matrix

    if is_keyed_vectors(source):
        array = as_matrix(source.vectors)
        tokens: Iterator[bytes] = map(_token, source.index_to_key)
    else:
        array = as_matrix(source)
        tokens = vocabulary_for(None, request).fitted_to("the array", len(array)).tokens()
    words = word_arrays.from_list(list(islice(tokens, len(array))))
    return array_reading(words, array, request.keeps_digits)


def _token(key: object) -> bytes:
    return key if isinstance(key, bytes) else str(key).encode(errors="surrogateescape")
