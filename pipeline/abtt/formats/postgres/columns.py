"""How a column of each type is selected, and what it becomes in Arrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

_PLAIN = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "varchar": pa.string(),
    "bytea": pa.binary(),
}
_TIMES = {
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
PGVECTOR = {"vector": ">f4", "halfvec": ">f2"}
_FLOAT_ARRAYS = {"_float4": ">f4", "_float8": ">f8"}  # an array's type is _ and its element's
_FLAT_WITHOUT_NULLS = bytes([0, 0, 0, 1, 0, 0, 0, 0])  # how such an array starts
_MOST_DIGITS = 38


def identifier(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # the type's name in pg_type
    dtype: pa.DataType
    selected: str  # SQL
    misfit: str | None = None  # SQL that is true of a value which `dtype` cannot hold

    @classmethod
    def of(cls, name: str, kind: str, precision: int | None, scale: int | None) -> "Column":
        own = identifier(name)
        if kind in _PLAIN:
            return cls(name, kind, _PLAIN[kind], own)
        if kind in PGVECTOR:
            return cls(name, kind, pa.list_(pa.float32()), own)
        if kind in _TIMES:
            misfit = f"{own} NOT BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
            return cls(name, kind, _TIMES[kind], own, misfit)
        if kind == "numeric" and precision and 0 <= (scale or 0) <= precision <= _MOST_DIGITS:
            return cls(name, kind, pa.decimal128(precision, scale or 0), own, f"{own} = 'NaN'")
        if kind.startswith("_") and kind[1:] in (*_PLAIN, "uuid"):
            forms = dict.fromkeys(_FLOAT_ARRAYS, f"array_send({own})") | {"_uuid": f"{own}::text[]"}
            dtype = pa.list_(_PLAIN.get(kind[1:], pa.string()))
            misfit = f"array_ndims({own}) > 1 OR array_lower({own}, 1) <> 1"
            return cls(name, kind, dtype, forms.get(kind, own), misfit)
        return cls.as_text(name)

    @classmethod
    def as_text(cls, name: str) -> "Column":
        """As psql shows it. A cast to text would trim a char(n), and add to an inet."""
        own = identifier(name)
        return cls(
            name, "text", pa.string(), f"CASE num_nulls({own}) WHEN 0 THEN concat({own}) END"
        )

    def decode(self, cells: Sequence[Any]) -> pa.Array:
        if self.kind in PGVECTOR:
            return self._lists(cells, 4, [("value", PGVECTOR[self.kind])])
        if self.kind in _FLOAT_ARRAYS:
            if all(cell is None or cell.startswith(_FLAT_WITHOUT_NULLS) for cell in cells):
                return self._lists(
                    cells, 20, [("size", ">i4"), ("value", _FLOAT_ARRAYS[self.kind])]
                )
            cells = self._one_by_one(cells)
        return pa.array(cells, self.dtype)

    def _lists(self, cells: Sequence[bytes | None], header: int, fields: list[Any]) -> pa.Array:
        """Each cell holds `header` bytes, and then a record of `fields` for each value."""
        record = np.dtype(fields)
        bodies = [cell[header:] if cell else b"" for cell in cells]
        values = np.frombuffer(b"".join(bodies), record)["value"]
        offsets = np.cumsum([0, *map(len, bodies)]) // record.itemsize
        return pa.ListArray.from_arrays(
            offsets.astype(np.int32),
            values.astype(f"f{self.dtype.value_type.byte_width}"),
            mask=pa.array([cell is None for cell in cells]),
        )

    def _one_by_one(self, cells: Sequence[bytes | None]) -> list[Any]:
        from psycopg import adapt, postgres, pq

        oid = postgres.types[self.kind[1:]].array_oid
        loader = adapt.Transformer().get_loader(oid, pq.Format.BINARY)
        return [cell and loader.load(cell) for cell in cells]
