"""Any Arrow record batches that are read in order, as a source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.formats.folders.part_file import PartFile, partition_fields
from abtt.formats.jsonl.objects import LINE
from abtt.formats.tabular.decoding import SAMPLE_VALUES, decoder_for, refuse_repeated_names
from abtt.formats.tabular.one_schema import conformed, unified, with_leaves
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.table.block import BlockSizes
from abtt.table.limits import MAX_ROWS, check_shape
from abtt.table.reading import Costs, Reading, Split, Undecoded
from abtt.table.request import Request

_LARGE = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}


@dataclass(frozen=True)
class Batches:
    """A file, a table in memory, or a partition of a data frame."""

    name: str
    schema: pa.Schema
    read: Callable[[list[str] | None], Iterator[pa.RecordBatch]]  # these columns, or all
    size: int  # about their bytes in memory


def one_schema(source: object, schemas: list[pa.Schema]) -> pa.Schema:
    """Every column of each, in a type that holds them all and that Arrow can filter."""
    for each in schemas:
        refuse_repeated_names(source, each)
    schema, clashes = unified(schemas, ())
    if clashes:
        raise InputError(
            f"the column {quoted(clashes[0])} of {source} has types that do not agree",
            "Give it one type throughout, and keep one table in a folder.",
        )
    fields = [with_leaves(field, _without_views) for field in schema]
    return pa.schema(fields, schema.metadata)


def _without_views(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype):  # as polars saves categories
        return pa.dictionary(dtype.index_type, _without_views(dtype.value_type), dtype.ordered)
    return _LARGE.get(str(dtype), dtype)


def _conformed(source: Batches, schema: pa.Schema, is_whole: bool) -> Iterator[pa.RecordBatch]:
    own = [name for name in schema.names if name in source.schema.names]
    return (conformed(each, schema) for each in source.read(own if own and not is_whole else None))


def _blocks(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Copies of `rows` rows each: a slice would take its whole batch along to a worker."""
    held: list[pa.RecordBatch] = []
    room = rows
    for batch in batches:
        while len(batch):
            held.append(batch[:room])
            batch, room = batch[room:], room - len(held[-1])
            if not room:
                yield pa.concat_batches(held)
                held, room = [], rows
    if held:
        yield pa.concat_batches(held)


def read_batches(
    name: str, form: str, sources: list[Batches], request: Request, files: Sequence[PartFile] = ()
) -> Reading:
    """`files` are those of the sources, if they are a folder's parts."""
    schema = one_schema(name, [source.schema for source in sources])

    def filled(names: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        return filter(len, (batch for each in sources for batch in _conformed(each, wanted, False)))

    def sample(column: str) -> pa.Array:
        found = (batch[0].drop_null()[:SAMPLE_VALUES] for batch in filled([column]))
        return next(filter(len, found), pa.nulls(0, schema.field(column).type))

    first = next(filled(schema.names), None) or pa.RecordBatch.from_pylist([], schema)
    if not request.known_dim:
        check_shape(name, len(first), 1)
    columns = pa.schema([field for field in schema if field.name != LINE], schema.metadata)
    decoder, warnings = decoder_for(name, columns, sample, request, partition_fields(list(files)))
    dim, keeps = decoder.vectors.dim, request.keeps_columns
    if LINE in schema.names:  # it holds all the other columns
        kept = pa.schema(map(schema.field, [LINE, *decoder.vectors.names]))
        carried = pa.schema(map(schema.field, [LINE, *decoder.used]))
    else:
        kept = schema
        carried = schema if keeps else pa.schema(map(schema.field, decoder.used))
    others = [first[n].nbytes for n in carried.names if n not in decoder.vectors.names]
    other_bytes = sum(others) // max(1, len(first))
    rows = max(1, sum(each.size for each in sources) * len(first) // max(1, first.nbytes))
    row_files: list[tuple[PartFile, int]] = []

    def splits(sizes: BlockSizes) -> Iterator[Split]:
        step = max(1, sizes.block_rows * 4 * dim // max(4 * dim, other_bytes))
        row_files.clear()
        for source, file in zip_longest(sources, files):
            count = 0
            row_files.extend([(file, MAX_ROWS)] if file else [])
            for batch in _blocks(_conformed(source, carried, carried is schema), step):
                count += len(batch)
                yield Undecoded(partial(decoder.decode, decoder.with_partitions(batch, file)))
            row_files[-1:] = [(file, count)] if file else []

    whole = pa.schema([*kept, *decoder.partitions], schema.metadata)
    every = [field.name for field in (*columns, *decoder.partitions)]
    costs = Costs(
        task_overhead=first.nbytes, other_bytes_per_row=other_bytes, other_bytes=other_bytes * rows
    )
    return Reading(
        name,
        form,
        dim,
        splits,
        "stream",
        estimated_rows=rows,
        costs=costs,
        has_words=decoder.word is not None,
        holds_words=decoder.holds_words,
        warnings=warnings,
        columns=decoder.named(every, WholeRows((whole,), decoder.vectors) if keeps else None),
        row_files=row_files,
    )
