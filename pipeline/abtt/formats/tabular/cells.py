"""Arrow columns as text: as JSON, and as the cells of CSV that PostgreSQL's COPY takes.

Each function gives a string for each value, and a null for a null. A type or a value that has no
such form raises a `ValueError`.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from abtt.formats.csv.formulas import without_formulas

_TEXT = pa.large_string()


def joined(*pieces: pa.Array | str, between: str = "") -> pa.Array:
    texts = (pa.scalar(each, _TEXT) if isinstance(each, str) else each for each in pieces)
    return pc.binary_join_element_wise(*texts, pa.scalar(between, _TEXT))


def _each(column: pa.Array, as_text: Callable[[Any], str | bytes]) -> pa.Array:
    return pa.array([v if v is None else as_text(v) for v in column.to_pylist()], _TEXT)


def _plain(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.UuidArray):
        return _each(column, str)
    if types.is_dictionary(column.type):
        return _plain(column.dictionary_decode())
    if types.is_map(column.type):
        return column.cast(pa.large_list(column.type.field(0).type))
    # pgvector reads each number as a float32, for a halfvec too.
    is_half = types.is_float16(column.type)
    return column.cast(pa.float32()) if is_half else getattr(column, "storage", column)


def _scalars(column: pa.Array) -> pa.Array:
    dtype = column.type
    if "binary" in str(dtype):
        return _each(column, lambda data: f"\\x{data.hex()}")
    if types.is_duration(dtype):  # with no unit, it would be read as seconds
        return joined(column.cast(pa.duration("us")).cast(_TEXT), " microseconds")
    if types.is_timestamp(dtype) and dtype.tz:
        return joined(_scalars(column.cast(pa.timestamp(dtype.unit))), "Z")
    text = column.cast(_TEXT)
    if types.is_temporal(dtype) and pc.any(pc.starts_with(text, "<")).as_py():
        raise ValueError("a date is out of range")  # Arrow prints a note in its place
    return text


def _array(lists: pa.Array, as_text: Callable[[pa.Array], pa.Array]) -> pa.Array:
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    items = as_text(lists.flatten()).fill_null("null")
    rows = pa.LargeListArray.from_arrays(np.append(0, ends), items, mask=lists.is_null())
    return joined("[", pc.binary_join(rows, pa.scalar(",", _TEXT)), "]")


def json_objects(names: list[str], values: list[pa.Array]) -> pa.Array:
    keys = (msgspec.json.encode(name).decode() for name in names)
    members = (joined(k, ":", v.fill_null("null")) for k, v in zip(keys, values, strict=True))
    return joined("{", joined(*members, between=","), "}")


def as_json(column: pa.Array) -> pa.Array:
    column = _plain(column)
    dtype = column.type
    if types.is_struct(dtype):
        objects = json_objects(dtype.names, list(map(as_json, column.flatten())))
        return pc.if_else(column.is_valid(), objects, None)
    if types.is_nested(dtype):
        return _array(column, as_json)
    text = _scalars(column)
    if types.is_floating(dtype):
        if not pc.all(pc.is_finite(column), min_count=0).as_py():
            raise ValueError("JSON has no NaN or infinity")
        has_whole = pc.any(pc.equal(column, pc.floor(column))).as_py()  # which must stay floats
        return pc.replace_substring_regex(text, r"^-?\d+$", r"\0.0") if has_whole else text
    is_bare = types.is_integer(dtype) or types.is_decimal(dtype) or types.is_boolean(dtype)
    return text if is_bare else _each(text, msgspec.json.encode)


def as_csv(column: pa.Array, name: str, formulas: str | None) -> pa.Array:
    """Quoted only where COPY would, so that its own dump comes back byte for byte."""
    column = _plain(column)
    if not types.is_nested(column.type):
        text = _scalars(column)
        if formulas != "keep" and "string" in str(column.type):
            text = without_formulas(text, name, escapes=formulas == "escape")
    elif not types.is_struct(column.type) and types.is_floating(column.type.value_type):
        text = _array(column, lambda items: _scalars(_plain(items)))
    else:
        text = as_json(column)
    in_quotes = joined('"', pc.replace_substring(text, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(text, r'[,"\r\n]|^$'), in_quotes, text)
