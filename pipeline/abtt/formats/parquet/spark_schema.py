"""Spark's copy of a file's schema, which it trusts over the file's own.

It is the only place that tells some of Spark's types, such as intervals and ML vectors, so it is
made true where that can be done, and dropped otherwise.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_NAMES = {"int8": "byte", "int32": "integer", "int64": "long", "date32[day]": "date"}
_NAMES |= {name: name for name in ("float", "double", "string")}


def _spark_type(dtype: pa.DataType) -> Any:
    """Of a partition or of vectors."""
    if pa.types.is_list(dtype):
        items = _spark_type(dtype.value_type)
        return {"type": "array", "elementType": items, "containsNull": True}
    return _NAMES[str(dtype)]


def _spark_field(field: pa.Field, sources: Sequence[pa.Schema]) -> dict[str, Any]:
    for source in sources:
        has_it = field.name in source.names and source.field(field.name).type == field.type
        if has_it and (text := (source.metadata or {}).get(_KEY)):
            for own in json.loads(text)["fields"]:
                if own["name"] == field.name:
                    return own | {"nullable": field.nullable}
    kind = _spark_type(field.type)
    return {"name": field.name, "type": kind, "nullable": field.nullable, "metadata": {}}


def true_for_spark(schema: pa.Schema, sources: Sequence[pa.Schema]) -> pa.Schema:
    metadata = dict(schema.metadata or {})
    if not any(_KEY in (source.metadata or {}) for source in sources):
        return schema
    try:
        fields = [_spark_field(field, sources) for field in schema]
        metadata[_KEY] = json.dumps({"type": "struct", "fields": fields}, separators=(",", ":"))
    except (LookupError, TypeError, ValueError):
        metadata.pop(_KEY, None)
    return schema.with_metadata(metadata)
