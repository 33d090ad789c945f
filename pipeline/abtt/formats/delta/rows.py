"""Rows in Delta's types, which are fewer than Arrow's. No value changes, or the run is refused."""

from contextlib import suppress

import pyarrow as pa
from pyarrow import types

from abtt.errors import InputError, quoted
from abtt.formats.folders.part_file import PartFile
from abtt.formats.parquet.rows import ParquetRows
from abtt.formats.parquet.types import is_noted
from abtt.maths.value_types import VALUE_TYPES

_REMEDY = "Convert it in the source, or leave out --to delta for a Parquet data set."
_KEPT_NOTES = {b"comment", *(each.mark for each in VALUE_TYPES.values())}
_UNCHANGED = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.date32())
_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    **dict.fromkeys([pa.large_string(), pa.string_view(), pa.null()], pa.string()),
    **dict.fromkeys([pa.large_binary(), pa.binary_view()], pa.binary()),
}


def _delta_type(dtype: pa.DataType) -> pa.DataType:
    dtype = getattr(dtype, "storage_type", dtype)
    if types.is_signed_integer(dtype) or dtype in _UNCHANGED:
        return dtype
    if types.is_dictionary(dtype):
        return _delta_type(dtype.value_type)
    if types.is_timestamp(dtype):
        return pa.timestamp("us", dtype.tz and "UTC")
    if types.is_decimal(dtype) and dtype.precision <= 38:
        return pa.decimal128(dtype.precision, dtype.scale)
    if types.is_struct(dtype):
        return pa.struct(_delta_fields(list(dtype)))
    if types.is_map(dtype):
        return pa.map_(_delta_field(dtype.key_field), _delta_field(dtype.item_field))
    if dtype.num_fields == 1:  # some kind of list
        return pa.list_(_delta_field(dtype.field(0)).with_name("element"))
    return pa.binary() if types.is_fixed_size_binary(dtype) else _TYPES[dtype]


def _delta_field(field: pa.Field) -> pa.Field:
    """Other metadata could turn on features of the source's table, such as generated columns."""
    notes = {key: text for key, text in (field.metadata or {}).items() if key in _KEPT_NOTES}
    # Of the types that only Parquet names, such as VARIANT, INT96 alone has its like in Delta.
    if not is_noted(field) or "timestamp" in str(field.type):
        with suppress(KeyError):
            return pa.field(field.name, _delta_type(field.type), field.nullable, notes)
    raise InputError(f"Delta has no type for the column {quoted(field.name)}", _REMEDY)


def _delta_fields(fields: list[pa.Field]) -> list[pa.Field]:
    seen: dict[str, pa.Field] = {}
    for field in fields:
        if (first := seen.setdefault(field.name.lower(), field)) is not field:
            names = f"{quoted(first.name)} and {quoted(field.name)}"
            raise InputError(f"{names} differ only in case, which Delta ignores", "Rename one.")
    return list(map(_delta_field, fields))


def partition_values(file: PartFile, schema: pa.Schema, keys: list[str]) -> dict[str, str | None]:
    """As the log has them."""
    values = {key: file.partition.get(key) for key in keys}
    for key, text in values.items():
        if text == "":
            raise InputError(
                f"{file.location} has an empty {quoted(key)}, which Delta reads as null", _REMEDY
            )
        if text and getattr(schema.field(key).type, "tz", None):
            # With no Z, Spark would read it in its session's zone.
            values[key] = f"{text.removesuffix('Z').replace(' ', 'T')}Z"
    return values


class DeltaRows(ParquetRows):
    def schema_for(self, schema: pa.Schema) -> pa.Schema:
        schema = super().schema_for(schema)
        if self.value_type and self.value_type.is_packed:  # Delta has no unsigned bytes to list
            index = schema.get_field_index(self.whole.result.names[0])
            schema = schema.set(index, schema.field(index).with_type(pa.binary()))
        place = {name: index for index, name in enumerate(self.whole.log_order)}
        fields = sorted(schema, key=lambda field: place.get(field.name, len(place)))
        return pa.schema(_delta_fields(fields))
