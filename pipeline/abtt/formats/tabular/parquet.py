"""Reads Parquet: one file or a data set of parts, with the vectors in one column or in many."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from abtt.errors import InputError, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.files.together import together
from abtt.formats.reading import Reading, bytes_warning
from abtt.formats.tabular.arrow_vectors import (
    VectorColumns,
    holds_bytes,
    holds_floats,
    holds_written_vectors,
    kind_of,
    lengths_in,
    marked_type,
)
from abtt.formats.tabular.columns import Kind, choose_columns
from abtt.formats.tabular.parquet_folder import PartFile, partition_fields
from abtt.formats.tabular.parquet_footer import Footer, RowGroup, batches, read_footer
from abtt.formats.tabular.parquet_parts import Decoder, parts_of
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.options import Options
from abtt.table.limits import CHECK_THE_FILE, MAX_DIMENSION, check_shape

_FILE_BYTES = 8192
_SAMPLE_ROWS = 16
_MAX_SPARE_VALUES = 1 << 24  # in a row group, beyond those that its rows should have
_FOOTERS_AT_ONCE = 16
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "LZO": "snappy", "UNKNOWN": "snappy"}


def read(origin: Origin, options: Options, spool: Location) -> Reading:
    return read_files(str(origin), [PartFile(origin.as_file(spool))], options)


def _sample(footers: list[Footer], name: str) -> pa.Array:
    """The first values of a column that are not null."""
    for footer in footers:
        groups = dict(enumerate(footer.groups)) if name in footer.codecs else {}
        for batch in batches(footer, groups, lambda _: _SAMPLE_ROWS, [name]):
            if batch[0].null_count < len(batch):
                return batch[0].drop_null()
    return pa.nulls(0, footers[0].schema.field(name).type)


def _kinds(footers: list[Footer], options: Options) -> list[Kind]:
    """Text is looked at only where the vectors are not plainly somewhere else."""
    names, dtypes = footers[0].schema.names, footers[0].schema.types
    kinds = list(map(kind_of, dtypes))
    has_floats = any(kind_of(dtype) == "list" and holds_floats(dtype) for dtype in dtypes)
    for index, name in enumerate(names):
        may_be = name == options.vector_column or not (has_floats or options.vector_column)
        first = [*islice((each for each in footers if name in each.codecs), 1)] or footers[:1]
        if kinds[index] == "text" and may_be and holds_written_vectors(_sample(first, name)):
            kinds[index] = "list"
    return kinds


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


def _dimension(footers: list[Footer], name: str) -> int:
    _refuse_huge_rows(footers, name, None)
    lengths = lengths_in(_sample(footers, name))
    seen, times = np.unique(lengths[lengths > 0], return_counts=True)
    dim = int(seen[times.argmax()]) if len(seen) else 0
    _refuse_huge_rows(footers, name, dim)
    return dim


def _require_columns(footers: list[Footer], names: list[str]) -> None:
    """The parts may differ in any column but these."""
    first = footers[0]
    for footer in {footer.schema: footer for footer in reversed(footers)}.values():
        if len(set(footer.schema.names)) < len(footer.schema.names):
            raise InputError(f"{footer.file.location} has two columns of one name", "Rename one.")
        for name in names:
            found = kind_of(footer.schema.field(name).type) if name in footer.schema.names else None
            if found != kind_of(first.schema.field(name).type):
                raise InputError(
                    f"{footer.file.location} has other columns than {first.file.location}: "
                    f"its {quoted(name)} is {'of another type' if found else 'missing'}",
                    "Keep one table in the folder.",
                )


def _refuse_packed(footers: list[Footer], name: str) -> None:
    for footer in footers:
        if (values := marked_type(footer.schema.field(name))) and values.is_packed:
            raise InputError(
                f"{footer.file.location} holds packed {values.name}s in {quoted(name)}, "
                "not numbers",
                "Give the table that it was made from. "
                f"To score {values.name}s, pass evaluate --dtype {values.name}.",
            )


def _whole_rows(footers: list[Footer], decoder: Decoder) -> WholeRows:
    first, vectors, partitions = footers[0], decoder.vectors, decoder.partitions
    codec = next((c for name, c in first.codecs.items() if name not in vectors.names), "snappy")
    distinct = dict.fromkeys((footer.schema, footer.schema_id) for footer in footers)
    schemas = tuple(pa.schema([*each, *partitions], each.metadata) for each, _ in distinct)
    in_names = tuple(field.name for field in partitions)
    return WholeRows(schemas, vectors, in_names, _CODECS.get(codec, codec))


def _bytes_per_row(groups: list[RowGroup], names: list[str]) -> int:
    total = sum(group.plain_bytes.get(name, 0) for group in groups for name in names)
    return total // sum(group.rows for group in groups)


def read_files(name: str, files: list[PartFile], options: Options) -> Reading:
    at_once = 1 if files[0].location.is_local else _FOOTERS_AT_ONCE
    every = together(partial(read_footer, keeps_columns=options.keep_columns), files, at_once)
    # A part with no rows may have been written with no types.
    filled = [footer for footer in every if footer.rows] or every[:1]
    rows = sum(footer.rows for footer in filled)
    check_shape(name, rows, 1)
    _require_columns(filled[:1], [])
    names, kinds = filled[0].schema.names, _kinds(filled, options)
    columns = choose_columns(name, names, kinds, options, options.needs_words)
    word = None if columns.word is None else names[columns.word]
    vector = tuple(names[index] for index in columns.vector)
    if odd := [i for i in columns.vector if kinds[i] not in ("list", "integer", "real")]:
        raise InputError(
            f"the column {quoted(names[odd[0]])} of {name} does not hold numbers",
            "Convert it to floats and save the table again.",
        )
    used = [*vector, *([] if word is None else [word])]
    _require_columns(filled, used)
    _refuse_packed(filled, vector[0])
    has_bytes = holds_bytes(filled[0].schema.field(vector[0]).type)
    dim = _dimension(filled, vector[0]) if columns.is_list else len(vector)
    check_shape(name, rows, dim)

    every = [each if each.rows else replace(each, schema=filled[0].schema) for each in every]
    footers = [each for each in every if each.file.rows_done is None]
    footers.sort(key=lambda footer: footer.file.batch or 0)
    rows = sum(footer.rows for footer in footers)
    stored = dict.fromkeys(n for schema in {f.schema: 0 for f in every} for n in schema.names)
    partitions = tuple(field for field in partition_fields(files) if field.name not in stored)
    keeps = options.keep_columns
    reparses = keeps or not options.writes_rows
    decoder = Decoder(
        word, VectorColumns(vector, columns.is_list, dim), reparses, partitions, keeps
    )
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
    return Reading(
        name,
        "parquet",
        dim,
        partial(parts_of, footers, decoder),
        "shared",
        estimated_rows=rows,
        declared_rows=rows,
        files=(files[0].location,),
        task_overhead=max(sum(g.held_bytes.get(name, 0) for name in carried) for g in groups),
        word_bytes_per_row=_bytes_per_row(groups, [] if word is None else [word]),
        other_bytes_per_row=_bytes_per_row(groups, beside),
        has_words=word is not None,
        warnings=columns.warnings + (bytes_warning(name),) * has_bytes,
        word_column=word,
        vector_columns=vector,
        other_columns=tuple(n for n in (*stored, *(f.name for f in partitions)) if n not in used),
        other_bytes=max(0, read_bytes - 4 * rows * dim * keeps) + framing,
        whole_rows=_whole_rows(every, decoder) if keeps else None,
        reparses=reparses,
        has_rows_elsewhere=any(file.rows_done for file in files),
        schema_ids={footer.file.name: footer.schema_id for footer in every},
        row_files=tuple((footer.file, footer.rows) for footer in footers if footer.file.name),
    )
