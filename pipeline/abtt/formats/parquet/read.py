"""Reads Parquet: one file or a data set of parts, with the vectors in one column or in many."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.formats.folders.part_file import PartFile, partition_fields
from abtt.formats.parquet.footer import Footer, RowGroup, batches, read_footer
from abtt.formats.parquet.join import HELD_COPIES, LOCAL_HELD_COPIES
from abtt.formats.parquet.splits import splits_of
from abtt.formats.tabular.arrow_vectors import kind_of
from abtt.formats.tabular.batches import Batches
from abtt.formats.tabular.decoding import (
    SAMPLE_VALUES,
    Decoder,
    decoder_for,
    refuse_packed,
    refuse_repeated_names,
)
from abtt.formats.tabular.whole_rows import SMALL_BYTES, WholeRows
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.storage.together import together
from abtt.table.limits import CHECK_THE_FILE, MAX_DIMENSION, check_shape
from abtt.table.reading import Costs, Reading
from abtt.table.request import Request

_FILE_BYTES = 8192
_BATCH_ROWS = 4096
_UNTYPED = (pa.null(), pa.float64())
_MAX_SPARE_VALUES = 1 << 24  # in a row group, beyond those that its rows should have
_FOOTERS_AT_ONCE = 16
_HUGE_PAGES = (
    "Parquet pages",
    "save the table with smaller row groups (DuckDB: ROW_GROUP_SIZE 8192)",
)
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "LZO": "snappy", "UNKNOWN": "snappy"}


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    return read_files(str(origin), [PartFile(origin.as_file(spool))], request)


def batches_in(origin: Origin, spool: Location) -> Batches:
    footer = read_footer(PartFile(origin.as_file(spool)))
    read = partial(batches, footer, dict(enumerate(footer.groups)), lambda _: _BATCH_ROWS)
    return Batches(str(origin), footer.schema, read, origin.estimated_size)


def _sample(footers: list[Footer], name: str) -> pa.Array:
    """The first values of a column that are not null. Text is sought in one file alone."""
    dtype = footers[0].schema.field(name).type
    holders = [footer for footer in footers if name in footer.codecs]
    _refuse_huge_rows(holders, name, None)
    for footer in holders[:1] if kind_of(dtype) == "text" else holders:
        for batch in batches(
            footer, dict(enumerate(footer.groups)), lambda _: SAMPLE_VALUES, [name]
        ):
            if batch[0].null_count < len(batch):
                return batch[0].drop_null()
    return pa.nulls(0, dtype)


def _typed(footers: list[Footer]) -> list[Footer]:
    """Where a part has only nulls in a column, pandas gives it no type, or that of NaN."""
    fields = (field for schema in {f.schema: 0 for f in reversed(footers)} for field in schema)
    lists = {field.name: field for field in fields if kind_of(field.type) == "list"}

    def typed(footer: Footer) -> Footer:
        schema = footer.schema
        for name in lists.keys() & set(schema.names):
            index = schema.names.index(name)
            if schema[index].type in _UNTYPED and not len(_sample([footer], name)):
                schema = schema.set(index, lists[name].with_nullable(True))
        return replace(footer, schema=schema)

    return list(map(typed, footers)) if lists else footers


def _refuse_huge_rows(footers: list[Footer], name: str, dim: int | None) -> None:
    """Arrow decodes whole rows, so one with millions of values must be seen from the footer."""
    for footer in footers:
        for group in footer.groups:
            allowed = group.rows * dim + _MAX_SPARE_VALUES if dim else group.rows * MAX_DIMENSION
            if group.values[name] > allowed or group.huge_row[name]:
                raise InputError(
                    f"{footer.file.location} has {group.values[name]:,} values in {group.rows:,} "
                    f"row(s) of {quoted(name)}, and the limit is {dim or MAX_DIMENSION:,} a row",
                    CHECK_THE_FILE,
                )


def _require_columns(footers: list[Footer], fields: list[pa.Field]) -> None:
    """The parts may differ in any column but these."""
    for footer in {footer.schema: footer for footer in reversed(footers)}.values():
        schema, place = footer.schema, footer.file.location
        refuse_repeated_names(place, schema)
        for field in fields:
            index = schema.get_field_index(field.name)
            if index < 0 or not _fits(schema[index].type, field.type):
                raise InputError(
                    f"{place} has other columns than {footers[0].file.location}: "
                    f"its {quoted(field.name)} is {'missing' if index < 0 else 'of another type'}",
                    "Keep one table in the folder.",
                )
            refuse_packed(place, schema[index])


def _fits(own: pa.DataType, wanted: pa.DataType) -> bool:
    return own == pa.null() or kind_of(own) == kind_of(wanted)


def _whole_rows(footers: list[Footer], decoder: Decoder) -> WholeRows:
    first, vectors, partitions = footers[0], decoder.vectors, decoder.partitions
    codec = next((c for name, c in first.codecs.items() if name not in vectors.names), "snappy")
    distinct = dict.fromkeys((footer.schema, footer.schema_id) for footer in footers)
    schemas = tuple(pa.schema([*each, *partitions], each.metadata) for each, _ in distinct)
    in_names = tuple(field.name for field in partitions)
    order = tuple(field.name for field in first.file.log_schema or ())
    return WholeRows(schemas, vectors, in_names, _CODECS.get(codec, codec), log_order=order)


def _bytes_per_row(groups: list[RowGroup], names: list[str]) -> int:
    total = sum(group.plain_bytes.get(name, 0) for group in groups for name in names)
    return total // max(1, sum(group.rows for group in groups))


def read_files(name: str, files: list[PartFile], request: Request) -> Reading:
    is_local = files[0].location.is_local
    at_once = 1 if is_local else _FOOTERS_AT_ONCE
    every = together(partial(read_footer, keeps_columns=request.keeps_columns), files, at_once)
    every = _typed(every)
    # A part with no rows may have been written with no types.
    filled = [footer for footer in every if footer.rows] or every[:1]
    if not request.known_dim:
        check_shape(name, sum(footer.rows for footer in filled), 1)
    typed = sorted(filled, key=lambda footer: footer.schema.types.count(pa.null()))
    stored = dict.fromkeys(n for schema in {f.schema: 0 for f in every} for n in schema.names)
    partitions = [field for field in partition_fields(files) if field.name not in stored]
    schema = typed[0].schema
    decoder, warnings = decoder_for(name, schema, partial(_sample, typed), request, partitions)
    word, vector, dim = decoder.word, decoder.vectors.names, decoder.vectors.dim
    used = [*vector, *([] if word is None else [word])]
    _require_columns(typed, list(map(schema.field, used)))
    _refuse_huge_rows(filled, vector[0], None if decoder.vectors.member else dim)

    every = [each if each.rows else replace(each, schema=schema) for each in every]
    footers = [each for each in every if each.file.rows_done is None]
    footers.sort(key=lambda footer: footer.file.batch or 0)
    rows = sum(footer.rows for footer in footers)
    keeps = request.keeps_columns
    groups = [group for footer in every for group in footer.groups]
    read_bytes = sum(
        n
        for footer in footers
        for group in footer.groups
        for name, n in group.plain_bytes.items()
        if keeps or name == word
    )
    # Page headers and levels, and each file's footer and last disk block.
    framing = rows * dim // 32 + _FILE_BYTES * len(footers)
    carried = list(stored) if keeps else used
    beside = [name for name in carried if name not in vector]
    held_bytes = [sum(group.held_bytes.get(name, 0) for name in carried) for group in groups]
    whole_rows = _whole_rows(every, decoder) if keeps else None
    costs = Costs(
        task_overhead=max(held_bytes, default=0),
        held_copies=LOCAL_HELD_COPIES if is_local else HELD_COPIES,
        word_bytes_per_row=_bytes_per_row(groups, [] if word is None else [word]),
        other_bytes_per_row=_bytes_per_row(groups, beside),
        other_bytes=max(0, read_bytes - 4 * rows * dim * bool(keeps)) + framing,
        overhead_advice=_HUGE_PAGES,
        has_tiny_files=is_local and 4 * rows * dim < SMALL_BYTES * (len(footers) - 1),
        knows_splits=True,
    )
    return Reading(
        name,
        "parquet",
        dim,
        partial(splits_of, footers, decoder, request.keeps_files),
        "shared",
        estimated_rows=rows,
        declared_rows=rows,
        files=(files[0].location,),
        costs=costs,
        has_words=word is not None,
        holds_words=decoder.holds_words,
        warnings=warnings,
        columns=decoder.named([*stored, *(f.name for f in partitions)], whole_rows),
        reparses=decoder.keeps_nulls,
        has_rows_elsewhere=any(file.rows_done for file in files),
        schema_ids={footer.file.name: footer.schema_id for footer in every},
        row_files=tuple((footer.file, footer.rows) for footer in footers if footer.file.name),
    )
