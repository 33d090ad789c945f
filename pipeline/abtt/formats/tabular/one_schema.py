"""One schema for parts that were written with several, and rows brought into it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa
from pyarrow import types

from abtt.errors import InputError, printable, quoted
from abtt.formats.tabular.arrow_vectors import holds_floats
from abtt.storage.digest import digest

OWN_TYPES = b"abtt.parquet"  # in a field's metadata: see `parquet_types`
_WITHOUT_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


def with_leaves(field: pa.Field, change: Callable[[pa.DataType], pa.DataType]) -> pa.Field:
    """`change` meets the types in the order of Parquet's columns."""
    dtype = getattr(field.type, "storage_type", field.type)
    old = [dtype.field(index) for index in range(dtype.num_fields)]
    new = [with_leaves(each, change) for each in old]
    if not old:
        return field if (leaf := change(dtype)) == dtype else field.with_type(leaf)
    if new == old:
        return field
    if types.is_struct(dtype):
        return field.with_type(pa.struct(new))
    if types.is_map(dtype):
        return field.with_type(pa.map_(*new[0].type))
    if types.is_large_list(dtype):
        return field.with_type(pa.large_list(new[0]))
    return field.with_type(pa.list_(new[0], getattr(dtype, "list_size", -1)))


def _plain(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if types.is_dictionary(dtype) else _WITHOUT_VIEWS.get(dtype, dtype)


def _widest(fields: list[pa.Field]) -> pa.Field | None:
    """None if no type holds the values of them all as they are."""
    typed = [field for field in fields if not types.is_null(field.type)] or fields
    if len({(holds_floats(f.type), (f.metadata or {}).get(OWN_TYPES)) for f in typed}) > 1:
        return None
    if any(field.type != typed[0].type for field in typed):
        typed = [with_leaves(field, _plain) for field in typed]
    with suppress(pa.ArrowException):
        schemas = [pa.schema([field]) for field in typed]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    return None


def is_widened(own: pa.DataType, wanted: pa.DataType) -> bool:
    if own == wanted:
        return True
    widest = _widest([pa.field("", own), pa.field("", wanted)])
    return widest is not None and widest.type == wanted


def schema_id(schema: pa.Schema) -> str:
    """The same for all that have these columns, whatever else their writers noted."""
    columns = [(f.name, str(f.type), f.nullable, (f.metadata or {}).get(OWN_TYPES)) for f in schema]
    return digest(ascii(columns).encode())


def unified(schemas: Sequence[pa.Schema], vectors: Sequence[str]) -> tuple[pa.Schema, list[str]]:
    """With the names of the columns that have no one type. Any vectors fit the first's form."""
    found: dict[str, list[pa.Field]] = {}
    for field in (field for schema in schemas for field in schema):
        found.setdefault(field.name, []).append(field)
    fields, clashes = [], []
    for name, each in found.items():
        if (widest := _widest(each)) is None and name not in vectors:
            clashes.append(name)
        has_nulls = len(each) < len(schemas) or any(field.nullable for field in each)
        fields.append((each[0] if widest is None else widest).with_nullable(has_nulls))
    return pa.schema(fields, schemas[0].metadata), clashes


def _is_empty(column: pa.Array) -> bool:
    return bool(column.null_count == len(column) or column.type == pa.struct([]))


def conformed(rows: Rows, schema: pa.Schema) -> Rows:
    """A column that the rows lack is null, as is one of only nulls, whatever its type."""
    if rows.schema.equals(schema, check_metadata=True):
        return rows
    own, columns = dict(zip(rows.column_names, rows.columns, strict=True)), []
    for field in schema:
        column = own.get(field.name)
        if column is None or (column.type != field.type and _is_empty(column)):
            column = pa.nulls(len(rows), field.type)
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowException as error:
            raise InputError(
                f"a part's {quoted(field.name)} does not fit the type that the column has in the "
                f"whole table ({printable(str(error))[:200]})",
                "Save the parts with one type for that column.",
            ) from None
    return type(rows).from_arrays(columns, schema=schema)
