"""The forms that a vector takes in an Arrow column, read and written back in the same form."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from abtt.formats.tabular.columns import Kind
from abtt.formats.text.numbers import parse_rows
from abtt.formats.text.printing import format_rows
from abtt.maths.value_types import VALUE_TYPES, ValueType
from abtt.table import word_arrays
from abtt.table.block import as_float32

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_BRACKETS = "[]{}() \t\r\n"


def _is_list(dtype: pa.DataType) -> bool:
    return types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype)


def _is_text(dtype: pa.DataType) -> bool:
    return not types.is_nested(dtype) and any(kind in str(dtype) for kind in ("string", "binary"))


def _is_spark(dtype: pa.DataType) -> bool:
    return types.is_struct(dtype) and [field.name for field in dtype] == _SPARK_FIELDS


def _is_wrapper(dtype: pa.DataType) -> bool:
    """BigQuery puts a struct of one field around a list, and another around each number."""
    return types.is_struct(dtype) and dtype.num_fields == 1


def holds_floats(dtype: pa.DataType) -> bool:
    dtype = getattr(dtype, "storage_type", dtype)
    inner = (dtype.field(index).type for index in range(dtype.num_fields))
    return types.is_floating(dtype) or any(map(holds_floats, inner))


def _holds_lists(dtype: pa.DataType) -> bool:
    dtype = getattr(dtype, "storage_type", dtype)
    return _is_list(dtype) or (types.is_struct(dtype) and any(_holds_lists(f.type) for f in dtype))


def kind_of(dtype: pa.DataType) -> Kind:
    """Text and nested lists may still prove to hold vectors: see `holds_vectors`."""
    if types.is_dictionary(dtype):
        return kind_of(dtype.value_type)
    if types.is_integer(dtype) or (types.is_decimal(dtype) and not dtype.scale):
        return "integer"
    if types.is_floating(dtype) or types.is_decimal(dtype):
        return "real"
    if isinstance(dtype, pa.FixedShapeTensorType):
        return "list" if sum(size > 1 for size in dtype.shape) <= 1 else "unreadable"
    inner = dtype.field(0).type if _is_wrapper(dtype) else dtype
    if _is_list(inner):
        item = inner.value_type
        if kind_of(item.field(0).type if _is_wrapper(item) else item) in ("integer", "real"):
            return "list"
    if _is_spark(dtype):
        return "list"
    if _holds_lists(dtype) and holds_floats(dtype):
        return "sparse" if "indices" in getattr(dtype, "names", ()) else "unreadable"
    return "text" if _is_text(dtype) else "other"


def _is_list_of_lists(dtype: pa.DataType) -> bool:
    return _is_list(dtype) and _is_list(dtype.value_type) and kind_of(dtype.value_type) == "list"


def holds_vectors(sample: pa.Array) -> bool:
    """Whether text is numbers in brackets, or nested lists are a model's batches of one."""
    if _is_list_of_lists(sample.type):
        return set(_lengths(sample)) == {1}
    if kind_of(sample.type) != "text":
        return False
    cells = sample.cast(pa.large_binary())
    pattern = r"^\s*[\[{(]\s*[-+]?\.?\d[-+\d.eE]*([\s,]+[-+]?[\d.][-+\d.eE]*)+[\s,]*[\]})]\s*$"
    return 2 * (pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0) > len(cells)


def _numbers(array: pa.Array, keeps_digits: bool = False) -> np.ndarray:
    """Nulls become NaN."""
    if not types.is_floating(array.type):
        array = array.cast(pa.float64(), safe=False)
    dtype = np.dtype(f"f{array.type.bit_width // 8}")
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    values = as_float32(values[array.offset :], keeps_digits)
    return np.where(nulls_of(array), np.nan, values) if array.null_count else values


def nulls_of(array: pa.Array) -> np.ndarray:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return array.is_null().to_numpy(zero_copy_only=False)


def _lengths(lists: pa.Array) -> np.ndarray:
    """0 for a null. From the offsets, since Arrow's kernels cost more than a small part's rows."""
    if types.is_fixed_size_list(lists.type):
        lengths = np.full(len(lists), lists.type.list_size, np.int64)
    elif not len(lists):
        lengths = np.empty(0, np.int64)
    else:
        dtype = np.int64 if types.is_large_list(lists.type) else np.int32
        offsets = np.frombuffer(lists.buffers()[1], dtype, lists.offset + len(lists) + 1)
        lengths = np.subtract(offsets[lists.offset + 1 :], offsets[lists.offset : -1], dtype="i8")
    return np.where(nulls_of(lists), 0, lengths) if lists.null_count else lengths


def _as_text(column: pa.Array) -> pa.Array:
    """Each row's numbers, with one comma between them."""
    text = pc.ascii_trim(column.cast(pa.large_binary()).view(pa.large_string()), _BRACKETS + ",")
    return pc.replace_substring_regex(text.fill_null(""), r"\s*,\s+|\s+,?\s*", ",")


def _plain_lists(column: pa.Array) -> pa.Array:
    if _is_list_of_lists(column.type):
        inner = column.flatten()
        ends = np.append(0, np.cumsum(_lengths(inner)))[np.append(0, np.cumsum(_lengths(column)))]
        return pa.LargeListArray.from_arrays(ends, inner.flatten())
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column.flatten()[-1] if types.is_struct(column.type) else column


def lengths_in(column: pa.Array) -> np.ndarray:
    """The number of values in each row, and 0 for a null."""
    if kind_of(column.type) == "text":
        commas = _numbers(pc.count_substring(_as_text(column), ",")).astype(np.int64)
        return np.where(nulls_of(column), 0, commas + 1)
    lengths = _lengths(_plain_lists(column))
    if _is_spark(column.type):  # only a sparse vector gives its size
        sizes = _numbers(column.flatten()[1])
        return np.where(np.isnan(sizes), lengths, np.nan_to_num(sizes)).astype(np.int64)
    return lengths


def _read_lists(column: pa.Array, dim: int, keeps_digits: bool) -> np.ndarray:
    """Rows of another length are left zero."""
    lists = _plain_lists(column)
    items, lengths = lists.flatten(), _lengths(lists)
    values = _numbers(items.flatten()[0] if _is_wrapper(items.type) else items, keeps_digits)
    is_sparse = ~nulls_of(column.flatten()[1]) if _is_spark(column.type) else False
    if (right := (lengths == dim) & ~np.asarray(is_sparse)).all():
        return values.reshape(-1, dim)
    vectors = np.zeros((len(column), dim), np.float32)
    vectors[right] = values[np.repeat(right, lengths)].reshape(-1, dim)
    starts = np.cumsum(lengths) - lengths
    for row in np.flatnonzero(is_sparse):
        places = column[int(row)]["indices"].as_py() or []
        if len(places) == lengths[row] and set(places) <= set(range(dim)):
            vectors[row, places] = values[starts[row] : starts[row] + lengths[row]]
        else:
            vectors[row] = np.nan
    return vectors


def _read_text(column: pa.Array, dim: int) -> np.ndarray:
    """A row that is not numbers becomes NaN."""
    rows = word_arrays.concatenate([_as_text(column).view(pa.large_binary())])
    _, values, is_plain = parse_rows(rows, b",", dim, False)
    vectors = np.full((len(column), dim), np.nan, np.float32)
    vectors[is_plain], vectors[nulls_of(column)] = values, 0
    return vectors


def _floats(values: np.ndarray, nulls: np.ndarray | None = None) -> pa.Array:
    values = np.ascontiguousarray(values)
    buffers = [_validity(nulls), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, buffers)


def _validity(nulls: np.ndarray | None) -> pa.Buffer | None:
    return None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))


def _nested(dtype: pa.DataType, rows: int, nulls: Any, children: list, *more: Any) -> pa.Array:
    return pa.Array.from_buffers(dtype, rows, [_validity(nulls), *more], children=children)


def _items(dtype: pa.DataType, dim: int) -> int:
    return 1 if _is_list_of_lists(dtype) else dim


def retyped(dtype: pa.DataType, dim: int, element: str | None) -> pa.DataType:
    """The same form for `dim` values. They keep their type if it is a float and none is given."""
    if isinstance(dtype, pa.FixedShapeTensorType):
        shape = dtype.shape if np.prod(dtype.shape) == dim else [dim]
        names = dtype.dim_names if len(shape) == len(dtype.shape) else None
        return pa.fixed_shape_tensor(retyped(dtype.value_type, dim, element), shape, names)
    if types.is_struct(dtype):
        *others, last = dtype
        return pa.struct([*others, last.with_type(retyped(last.type, dim, element))])
    if _is_list(dtype):
        item = dtype.value_field.with_type(retyped(dtype.value_type, dim, element))
        if types.is_large_list(dtype):
            return pa.large_list(item)
        return pa.list_(item, _items(dtype, dim) if types.is_fixed_size_list(dtype) else -1)
    if kind_of(dtype) == "text":
        return dtype
    keeps = element is None and types.is_floating(dtype)
    return dtype if keeps else pa.from_numpy_dtype(np.dtype(element or "float32"))


def _comment(field: pa.Field) -> dict[bytes, Any]:
    """Of a column's metadata, only this is sure to stay true when its values get another type."""
    return {key: text for key, text in (field.metadata or {}).items() if key == b"comment"}


def _quantised(schema: pa.Schema, name: str, dim: int, values: ValueType) -> pa.Schema:
    """A marked list takes the place of any form. It is of fixed size if that form was."""
    field = schema.field(name)
    is_fixed = types.is_fixed_size_list(getattr(field.type, "storage_type", field.type))
    dtype = pa.list_(pa.from_numpy_dtype(values.element), values.width(dim) if is_fixed else -1)
    marked = pa.field(name, dtype, field.nullable, _comment(field) | {values.mark: str(dim)})
    # Spark would trust its own copy of the old schema.
    metadata = {k: v for k, v in (schema.metadata or {}).items() if k != _SPARK_SCHEMA_KEY}
    return schema.set(schema.get_field_index(name), marked).with_metadata(metadata)


def marked_type(field: pa.Field) -> ValueType | None:
    return next((t for t in VALUE_TYPES.values() if t.mark in (field.metadata or {})), None)


def element_of(dtype: pa.DataType) -> np.dtype:
    """What the values of a form that `retyped` gave are stored as."""
    dtype = getattr(dtype, "storage_type", dtype)
    if dtype.num_fields:
        return element_of(dtype.field(dtype.num_fields - 1).type)
    if types.is_integer(dtype):
        return np.dtype(str(dtype))
    return np.dtype(f"f{dtype.bit_width // 8}" if types.is_floating(dtype) else "f4")


def _written(dtype: pa.DataType, vectors: np.ndarray, nulls: np.ndarray | None) -> pa.Array:
    rows, dim = vectors.shape
    if isinstance(dtype, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(dtype, _written(dtype.storage_type, vectors, nulls))
    if types.is_struct(dtype):
        fields = [_written(dtype.field(dtype.num_fields - 1).type, vectors, nulls)]
        if _is_spark(dtype):  # always dense, which is type 1
            dense = pa.repeat(pa.scalar(1, dtype.field(0).type), rows)
            fields = [dense, *(pa.nulls(rows, dtype.field(i).type) for i in (1, 2)), *fields]
        return _nested(dtype, rows, nulls, fields)
    items = _items(dtype, dim)
    if types.is_fixed_size_list(dtype):
        values = _written(dtype.value_type, vectors.reshape(-1, dim // items), None)
        return _nested(dtype, rows, nulls, [values])
    if _is_list(dtype):
        present = np.ones(rows, bool) if nulls is None else ~nulls
        offsets = np.append(0, np.cumsum(present) * items)
        offsets = offsets.astype(np.int64 if types.is_large_list(dtype) else np.int32)
        values = (vectors if nulls is None else vectors[present]).reshape(-1, dim // items)
        inner = _written(dtype.value_type, values, None)
        return _nested(dtype, rows, nulls, [inner], pa.py_buffer(offsets))
    if kind_of(dtype) == "text":
        tiles = (format_rows(tile, ",") for tile in np.array_split(vectors, 1 + rows // 512))
        lines = [b"[%s]" % row[1:] for tile in tiles for row in tile.to_pylist()]
        return pa.array(lines, pa.binary(), mask=nulls).cast(pa.string()).cast(dtype)
    return _floats(vectors, nulls)


@dataclass(frozen=True)
class VectorColumns:
    """One column of whole vectors, or a column for each dimension."""

    names: tuple[str, ...]
    is_list: bool
    dim: int
    member: str | None = None  # of a struct of named vectors
    keeps_digits: bool = False  # or refuses to read them

    def read(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (n, d) vectors, each row's true length, and whether it is null and so zero."""
        if not self.is_list:
            vectors = np.stack(
                [_numbers(batch[name], self.keeps_digits) for name in self.names], axis=1
            )
            nulls = np.logical_and.reduce([nulls_of(batch[name]) for name in self.names])
            vectors[nulls] = 0
            return vectors, np.where(nulls, 0, self.dim), nulls
        column = batch[self.names[0]]
        if column.null_count == len(column):  # pandas then gives it any type
            rows = len(column)
            return np.zeros((rows, self.dim), np.float32), np.zeros(rows, int), np.ones(rows, bool)
        column = column if self.member is None else pc.struct_field(column, [self.member])
        if kind_of(column.type) == "text":
            vectors = _read_text(column, self.dim)
        else:
            vectors = _read_lists(column, self.dim, self.keeps_digits)
        return vectors, lengths_in(column), nulls_of(column)

    def can_hold(self, dim: int, values: ValueType) -> bool:
        return self.is_list or (dim <= self.dim and values.is_float)

    def schema_for(self, schema: pa.Schema, dim: int, values: ValueType | None) -> pa.Schema:
        """The schema once the vectors have `dim` values. Spare numbered columns go."""
        if values and not values.is_float:
            return _quantised(schema, self.names[0], dim, values)
        for place, name in enumerate(self.names):
            index = schema.get_field_index(name)
            field = schema.field(index)
            if self.is_list and (types.is_null(field.type) or types.is_floating(field.type)):
                field = field.with_type(pa.list_(pa.float32()))  # it has had only nulls
            new = field.with_type(retyped(field.type, dim, values.element if values else None))
            new = new.with_metadata(_comment(field)) if marked_type(field) else new
            schema = schema.set(index, new) if place < dim else schema.remove(index)
        return schema

    def written(self, schema: pa.Schema, vectors: np.ndarray, nulls: Any) -> dict[str, pa.Array]:
        """The vectors as these columns of a schema that `schema_for` gave."""
        slabs = [vectors] if self.is_list else np.hsplit(vectors, vectors.shape[1])
        columns = {}
        for name, slab in zip(self.names, slabs, strict=False):
            dtype = schema.field(name).type
            if types.is_binary(dtype) and slab.dtype == np.uint8:
                cells = np.ascontiguousarray(slab).view(f"S{slab.shape[1]}").ravel()
                columns[name] = pa.array(cells, pa.binary(slab.shape[1]), mask=nulls).cast(dtype)
            else:
                columns[name] = _written(dtype, slab.astype(element_of(dtype), copy=False), nulls)
        return columns
