"""A transform applied to a data frame, which keeps its kind and all its other columns."""

import sys
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from abtt.engine.monitor import log
from abtt.engine.plan import default_block_rows
from abtt.engine.strangers import refuse_strangers
from abtt.errors import InputError, UsageError, quoted
from abtt.formats.tabular.arrow_vectors import VectorColumns, element_of, kind_of
from abtt.formats.tabular.decoding import Decoder
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import FLOAT16
from abtt.options.records import WritingOptions
from abtt.sources.arrays import map_array
from abtt.sources.memory import (
    as_arrow,
    batches_of,
    chosen_by_name,
    is_a,
    is_dask_frame,
    read_frame,
)
from abtt.table.request import Request
from abtt.table.table import check_dimension


@dataclass(frozen=True)
class _Mapping:
    affine: AffineMap
    vectors: VectorColumns
    result: VectorColumns  # the same, unless a column is added
    schema: pa.Schema  # of the new columns
    writing: WritingOptions

    def _new_columns(self, table: pa.Table) -> pa.Table:
        decoder, batches, start = Decoder(None, self.vectors, True, (), False), [], 0
        for batch in filter(len, table.to_batches(default_block_rows(self.vectors.dim))):
            parsed = decoder.decode(batch).checked()
            for fault in parsed.remarks:
                place = f"the table, row {start + fault.position + 1:,}"
                raise InputError(f"{place}: {fault.text}", "Remove or repair such rows.")
            refuse_strangers(self.affine.signature, parsed.block.vectors, "the table")
            values = FLOAT16 if element_of(self.schema.types[0]) == FLOAT16.element else None
            values = self.writing.value_type if self.writing.dtype else values
            rows = map_array(self.affine, parsed.block.vectors, values)
            columns = self.result.written(self.schema, rows, parsed.block.nulls)
            batches.append(pa.record_batch(columns, self.schema))
            start += len(batch)
        return pa.Table.from_batches(batches, self.schema)

    def __call__(self, frame: Any) -> Any:
        """Only the vectors pass through Arrow, so no other column can change its type."""
        names = list(self.vectors.names)
        spare = list(self.result.names[len(self.schema) :])
        if is_a("polars", frame):
            new = sys.modules["polars"].from_arrow(self._new_columns(as_arrow(frame[names])))
            return frame.drop(spare).with_columns(new)
        if is_a("pandas", frame):
            labels, arrow_dtype = {str(n): n for n in frame}, sys.modules["pandas"].ArrowDtype
            own = frame[[labels[name] for name in names]].reset_index(drop=True)
            is_arrow = any(isinstance(dtype, arrow_dtype) for dtype in own.dtypes[:1])
            mapper = arrow_dtype if is_arrow else None
            frame = frame.drop(columns=[labels[name] for name in spare])
            for name, new in (
                self._new_columns(as_arrow(own)).to_pandas(types_mapper=mapper).items()
            ):
                frame[labels.get(name, name)] = new.array
            return frame
        for field, new in zip(self.schema, self._new_columns(frame).columns, strict=True):
            if field.name in frame.column_names:
                frame = frame.set_column(frame.column_names.index(field.name), field, new)
            else:
                frame = frame.append_column(field, new)
        return frame.drop_columns(spare)


def _vectors_in(frame: Any, dim: int, request: Request) -> tuple[VectorColumns, pa.Schema]:
    """The columns that hold the vectors, and the schema of all."""
    batches = batches_of(frame, only_vectors=True)
    if next(batches.read(None), None) is None:
        return _vectors_without_rows(batches.schema, dim, request), batches.schema
    reading = read_frame(batches, request)
    for warning in reading.warnings:
        log.warning("%s", warning)
    assert reading.whole_rows
    return reading.whole_rows.vectors, reading.whole_rows.schemas[0]


def _vectors_without_rows(schema: pa.Schema, dim: int, request: Request) -> VectorColumns:
    """An empty column of objects or text does not show what it is for, and stays as it is."""
    chosen = chosen_by_name(schema.names, list(map(kind_of, schema.types)), request)
    if not chosen:
        return VectorColumns((), True, dim)
    names = tuple(schema.names[i] for i in chosen.vector)
    return VectorColumns(names, chosen.is_list, dim if chosen.is_list else len(names))


def _added_field(name: str, vectors: VectorColumns, schema: pa.Schema) -> pa.Field:
    if name in schema.names:
        raise UsageError(
            f"the table already has a column {quoted(name)}",
            "Give --output-column another name. Without it, the vectors are replaced.",
        )
    # Some readers refuse a null in a list of fixed size, so only such a source gets one.
    is_fixed = any(pa.types.is_fixed_size_list(schema.field(n).type) for n in vectors.names)
    return pa.field(name, pa.list_(pa.float32(), vectors.dim if is_fixed else -1))


def mapped_frame(frame: Any, affine: AffineMap, request: Request, writing: WritingOptions) -> Any:
    """Of a Dask data frame, only the start is computed here, to choose the columns."""
    if is_a("datasets", frame, "Dataset"):
        table = mapped_frame(as_arrow(frame), affine, request, writing)
        return sys.modules["datasets"].Dataset(table)
    if not (is_a("pandas", frame) or is_a("polars", frame) or is_dask_frame(frame)):
        frame = as_arrow(frame)
    vectors, whole = _vectors_in(frame, affine.dim, request)
    check_dimension(affine, vectors.dim)
    if name := writing.output_column:
        result = VectorColumns((name,), True, affine.output_dim)
        schema = pa.schema([_added_field(name, vectors, whole)])
    elif vectors.names:
        result, schema = vectors, pa.schema(map(whole.field, vectors.names))
    else:
        return frame
    dim, values = affine.output_dim, writing.value_type
    if not result.can_hold(dim, values):
        raise UsageError(
            f"{dim:,} {values.name} values cannot be kept in a column for each dimension",
            "Name a new column for them with --output-column, or give them as an array.",
        )
    schema = result.schema_for(schema, dim, values if writing.dtype else None)
    mapping = _Mapping(affine, vectors, result, schema, writing)
    if is_dask_frame(frame):
        return frame.map_partitions(mapping, meta=mapping(frame._meta))
    return mapping(frame)
