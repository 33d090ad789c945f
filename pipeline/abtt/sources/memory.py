"""Data frames and arrays as sources. They are read as the same table in a file would be."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa

from abtt.errors import InputError, UsageError, printable
from abtt.formats.detect import completed
from abtt.formats.side.vocabulary import vocabulary_for
from abtt.formats.tabular.batches import Batches, one_schema, read_batches
from abtt.table import word_arrays
from abtt.table.reading import Reading
from abtt.table.request import Request

_BATCH_ROWS = 4096
_PARTITIONS_FOR_TYPES = 32  # while some column has had only nulls


def is_a(library: str, source: Any) -> bool:
    """Whether it is that library's DataFrame, without importing the library."""
    return isinstance(source, getattr(sys.modules.get(library), "DataFrame", ()))


def is_dask_frame(source: Any) -> bool:
    return hasattr(source, "map_partitions") and source.ndim == 2


def is_frame(source: Any) -> bool:
    """A single column has Arrow's stream interface too, but no names."""
    is_stream = hasattr(source, "__arrow_c_stream__")
    has_names = is_stream and (hasattr(source, "columns") or hasattr(source, "schema"))
    return has_names or is_dask_frame(source)


def is_matrix_frame(source: Any, request: Request) -> bool:
    """A pandas frame of only floats, or only integers, is an array whose columns all count."""
    if not is_a("pandas", source) or request.vector_column or request.needs_words:
        return False
    kinds = {dtype.kind for dtype in source.dtypes}
    return kinds <= {"f"} or kinds <= {"i", "u"}


def as_arrow(frame: Any, keeps_index: bool = False) -> pa.Table:
    """A named index may hold the ids, so it is a column even if pandas has it as a range."""
    try:
        if is_a("pandas", frame):
            is_column = keeps_index or frame.index.name is not None
            return pa.Table.from_pandas(frame, preserve_index=is_column or None)
        return pa.RecordBatchReader.from_stream(frame).read_all()
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(
            f"the data frame is not a table that Arrow can hold ({printable(str(error))[:300]})",
            "Give each column its own name and one type, or leave that column out.",
        ) from None


def batches_of(frame: Any) -> Batches:
    """A Dask data frame is computed one partition at a time."""
    lazy = frame.to_delayed() if is_dask_frame(frame) else None
    numbers = range(len(lazy) if lazy else 1)

    @lru_cache(maxsize=1)  # choosing the columns looks at the first one several times
    def partition(number: int) -> pa.Table:
        return as_arrow(lazy[number].compute(), keeps_index=True) if lazy else as_arrow(frame)

    def read(names: list[str] | None) -> Iterator[pa.RecordBatch]:
        for table in map(partition, numbers):
            yield from filter(len, table.to_batches(_BATCH_ROWS))

    schemas, size = list[pa.Schema](), 0
    for table in islice(filter(len, map(partition, numbers)), _PARTITIONS_FOR_TYPES):
        schemas, size = [one_schema("the table", [*schemas, table.schema])], table.nbytes
        if pa.null() not in schemas[0].types:
            break
    return Batches("the table", schemas[0] if schemas else pa.schema([]), read, size * len(numbers))


def read_in_memory(source: Any, request: Request) -> Reading:
    if is_frame(source):
        batches = batches_of(source)
        reading = read_batches(batches.name, "memory", [batches], request)
        return completed(reading, ("word_column", "vector_column"), None, request)
    if not hasattr(source, "ndim"):
        raise UsageError(
            f"the source is of type {type(source).__name__}",
            "Give a path, a data frame, an array or abtt.Embeddings(words, vectors). "
            "Pass a Zarr group or store to abtt.open first.",
        )
    from abtt.sources.arrays import array_reading, as_matrix

    array = as_matrix(source)
    vocabulary = vocabulary_for(None, request).fitted_to("the array", len(array))
    words = word_arrays.from_list(list(islice(vocabulary.tokens(), len(array))))
    return array_reading(words, array)
