"""The one way from Arrow columns to blocks: which columns are read, and how a batch is decoded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abtt.errors import InputError, UsageError, quoted
from abtt.formats.folders.part_file import PartFile, with_partitions
from abtt.formats.tabular.arrow_vectors import (
    VectorColumns,
    element_of,
    holds_floats,
    holds_vectors,
    kind_of,
    lengths_in,
    marked_type,
    nulls_of,
)
from abtt.formats.tabular.columns import Candidates, Kind, choose_columns, with_unfilled_vectors
from abtt.formats.tabular.holdings import holds_words
from abtt.formats.tabular.whole_rows import WholeRows
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.limits import MAX_DIMENSION, check_shape
from abtt.table.reading import NamedColumns, ParsedBlock, bytes_warning, looks_packed
from abtt.table.request import Request

SAMPLE_VALUES = 16
FirstValues = Callable[[str], pa.Array]  # the first values of a column that are not null


def _is_uuid(dtype: pa.DataType) -> bool:
    return bool(getattr(dtype, "storage_type", dtype) == pa.binary(16))


def _is_wrapped_id(dtype: pa.DataType) -> bool:
    """MongoDB writes an id as {"$oid": ...}, {"$numberLong": ...} or {"$uuid": ...}."""
    return pa.types.is_struct(dtype) and len(dtype) == 1 and dtype.names[0].startswith("$")


def _can_be_keys(dtype: pa.DataType) -> bool:
    if _is_wrapped_id(dtype):
        return _can_be_keys(dtype.field(0).type)
    return not pa.types.is_nested(getattr(dtype, "storage_type", dtype))


def _unquoted(json: str) -> str:
    return msgspec.json.decode(json, type=str) if json.startswith('"') else json


def _as_keys(column: pa.Array) -> pa.Array:
    """A UUID in its usual form, and a decimal without the zeros that its type pads it with."""
    if _is_wrapped_id(column.type):
        return _as_keys(column.flatten()[0])
    if _is_uuid(column.type):
        keys = getattr(column, "storage", column).to_pylist()
        column = pa.array([key and str(UUID(bytes=key)) for key in keys], pa.large_string())
    elif isinstance(column.type, pa.JsonType):  # such as numbers in some rows and text in others
        column = pa.array([key and _unquoted(key) for key in column.to_pylist()], pa.large_string())
    elif pa.types.is_decimal(column.type):
        column = pc.replace_substring_regex(column.cast(pa.large_string()), r"\.0+$", "")
    elif kind_of(column.type) != "text":
        column = column.cast(pa.large_string())
    return column.cast(pa.large_binary())


@dataclass(frozen=True)
class Decoder:
    word: str | None
    vectors: VectorColumns
    keeps_nulls: bool
    partitions: tuple[pa.Field, ...]
    keeps_columns: bool
    keeps_vectors: bool = False  # in their column, beside the result
    holds_words: bool = False
    integer_keys: pa.DataType | None = None

    @property
    def used(self) -> list[str]:
        return [name for name in (self.word, *self.vectors.names) if name is not None]

    @property
    def names(self) -> list[str] | None:
        """The columns to read, or None for all."""
        return None if self.keeps_columns else self.used

    def named(self, every: Iterable[str], whole_rows: WholeRows | None) -> NamedColumns:
        used = set(self.used)
        others = tuple(name for name in every if name not in used)
        return NamedColumns(self.word, self.vectors.names, others, whole_rows, self.integer_keys)

    def _words(self, batch: pa.Table, faults: dict[int, str]) -> word_arrays.Words:
        if self.word is None:
            return word_arrays.from_lengths(np.zeros(len(batch), np.int64), b"")
        words = _as_keys(batch[self.word])
        if not self.keeps_nulls:
            missing = np.flatnonzero(nulls_of(words)).tolist()
            faults |= dict.fromkeys(missing, "the word is missing (null)")
        return words.fill_null(b"") if words.null_count else words

    def with_partitions(self, batch: pa.RecordBatch, file: PartFile | None) -> pa.RecordBatch:
        return with_partitions(batch, self.partitions, file) if self.keeps_columns else batch

    def decode(self, batch: pa.RecordBatch, file: str = "", is_own: bool = False) -> ParsedBlock:
        """A batch that `is_own` was just read, and nothing else refers to it."""
        faults: dict[int, str] = {}
        vectors, lengths, nulls = self.vectors.read(batch)
        block = Block(self._words(batch, faults), vectors, nulls=nulls if nulls.any() else None)
        if is_own and vectors.flags.writeable and not self.keeps_vectors:
            block = replace(block, is_fresh=True)
        if self.keeps_columns:
            block = replace(block, columns=pa.Table.from_batches([batch]), file=file)
        for row in np.flatnonzero(lengths != self.vectors.dim).tolist():
            if not nulls[row]:
                faults[row] = (
                    f"ragged row: expected {self.vectors.dim} numbers in {block.describe(row)}, "
                    f"but it has {lengths[row]}"
                )
            elif not self.keeps_nulls:
                faults[row] = f"{block.describe(row)} is null; only kept columns can hold that"
        return ParsedBlock.of(block).without(faults)


def _kinds(schema: pa.Schema, sample: FirstValues, wanted: str | None) -> list[Kind]:
    """Values are looked at only where the vectors are not plainly somewhere else."""
    kinds = list(map(kind_of, schema.types))
    has_floats = any(kind_of(dtype) == "list" and holds_floats(dtype) for dtype in schema.types)
    for index, name in enumerate(schema.names):
        may_be = name == wanted or not (has_floats or wanted)
        if kinds[index] in ("text", "unreadable") and may_be and holds_vectors(sample(name)):
            kinds[index] = "list"
    return kinds


def _member(schema: pa.Schema, request: Request) -> tuple[str, pa.Field] | None:
    """The struct and its field, if the vectors are asked for by a name such as vector.text."""
    name, _, inner = (request.vector_column or "").partition(".")
    dtype = schema.field(name).type if name in schema.names else None
    if request.vector_column in schema.names or inner not in getattr(dtype, "names", ()):
        return None
    if request.keeps_columns:
        raise UsageError(
            f"vectors cannot be written back into the struct {quoted(name)}",
            "Give them a column of their own, or pass --no-keep-columns.",
        )
    return name, schema.field(name).type.field(inner)


def _inner_lists(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each struct, the fields that --vector-column can name."""
    structs = (field for field in schema if pa.types.is_struct(field.type))
    return {
        outer.name: [each.name for each in outer.flatten() if kind_of(each.type) == "list"]
        for outer in structs
    }


def refuse_repeated_names(source: object, schema: pa.Schema) -> None:
    if len(set(schema.names)) < len(schema):
        raise InputError(f"{source} has two columns of one name", "Rename one.")


def refuse_packed(source: object, field: pa.Field) -> None:
    if (values := marked_type(field)) and values.is_packed:
        raise InputError(
            f"{source} holds packed bits in {quoted(field.name)}, not numbers",
            "Give the table that it was made from. "
            f"To score such rows, pass evaluate --dtype {values.name}.",
        )


def _may_be_bits(field: pa.Field, vectors: VectorColumns, sample: pa.Array) -> bool:
    if marked_type(field):
        return False
    is_bytes = not holds_floats(field.type) and element_of(field.type) == np.uint8
    return is_bytes or looks_packed(vectors.read(pa.record_batch({field.name: sample}))[0])


def decoder_for(
    source: object,
    schema: pa.Schema,
    sample: FirstValues,
    request: Request,
    partitions: list[pa.Field],
) -> tuple[Decoder, tuple[str, ...]]:
    """With the warnings about its choice."""
    refuse_repeated_names(source, schema)
    names, sample, member = schema.names, cache(sample), _member(schema, request)
    if member:
        schema = schema.set(names.index(member[0]), member[1].with_name(member[0]))
        request = replace(request, vector_column=member[0])

    def cells(index: int) -> list[bytes]:
        is_text = kind_of(schema.field(index).type) == "text"
        return sample(names[index]).cast(pa.large_binary()).to_pylist() if is_text else []

    def keys(index: int) -> list[bytes]:
        dtype = schema.field(index).type
        is_id = _is_uuid(dtype) or pa.types.is_decimal(dtype) or isinstance(dtype, pa.JsonType)
        is_id = is_id or (_is_wrapped_id(dtype) and _can_be_keys(dtype))
        is_key = is_id or kind_of(dtype) in ("text", "integer")
        return _as_keys(sample(names[index])).to_pylist() if is_key else []

    kinds = _kinds(schema, sample, request.vector_column)
    for each in schema:  # Delta holds our bits as bytes, which would be passed over
        is_wanted = not request.vector_column and "list" not in kinds
        if is_wanted or each.name == request.vector_column:
            refuse_packed(source, each)
    table = Candidates(source, names, kinds, cells, keys, _inner_lists(schema))
    table = with_unfilled_vectors(table, request, lambda index: not len(sample(names[index])))
    chosen, kinds = choose_columns(table, request), table.kinds
    if chosen.word is not None and not _can_be_keys(schema.field(chosen.word).type):
        raise InputError(
            f"the column {quoted(names[chosen.word])} of {source} holds lists or objects, not keys",
            "Name a column of text or numbers with --word-column.",
        )
    if odd := [i for i in chosen.vector if kinds[i] not in ("list", "integer", "real")]:
        raise InputError(
            f"the column {quoted(names[odd[0]])} of {source} does not hold numbers",
            "Convert it to floats and save the table again.",
        )
    own, field = tuple(names[i] for i in chosen.vector), schema.field(chosen.vector[0])
    refuse_packed(source, field)
    vectors, warnings = VectorColumns(own, chosen.is_list, len(own)), tuple[str, ...]()
    if chosen.is_list and not len(sample(own[0])):
        vectors = replace(vectors, dim=request.known_dim or 0)
    elif chosen.is_list:
        first = pc.struct_field(sample(own[0]), [member[1].name]) if member else sample(own[0])
        lengths = lengths_in(first)
        seen, times = np.unique(lengths[lengths > 0], return_counts=True)
        vectors = replace(vectors, dim=int(seen[times.argmax()]) if len(seen) else 0)
        if vectors.dim in range(1, MAX_DIMENSION + 1) and _may_be_bits(field, vectors, first):
            warnings += (bytes_warning(source),)
    check_shape(source, None, vectors.dim)
    # Kept columns go back as they were read, with all their digits.
    vectors = replace(vectors, keeps_digits=request.keeps_digits and not request.keeps_columns)
    key_type = pa.null() if chosen.word is None else schema.field(chosen.word).type
    decoder = Decoder(
        None if chosen.word is None else names[chosen.word],
        replace(vectors, member=member[1].name) if member else vectors,
        request.allows_nulls,
        tuple(each for each in partitions if each.name not in names),
        request.keeps_columns,
        request.keeps_vectors,
        holds_words(table, chosen, request.word_column),
        key_type if pa.types.is_integer(key_type) else None,
    )
    return decoder, warnings
