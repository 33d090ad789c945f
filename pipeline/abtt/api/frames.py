"""A transform applied to a data frame, which keeps its kind and all its other columns."""

import sys
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from abtt.engine.monitor import log
from abtt.engine.plan import default_block_rows
from abtt.errors import InputError, UsageError
from abtt.formats.tabular.arrow_vectors import VectorColumns, element_of
from abtt.formats.tabular.decoding import Decoder
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import FLOAT16
from abtt.options.records import WritingOptions
from abtt.sources.arrays import map_array
from abtt.sources.memory import as_arrow, is_a, is_dask_frame, read_in_memory
from abtt.table.request import Request
from abtt.table.table import check_dimension


@dataclass(frozen=True)
class _Mapping:
    affine: AffineMap
    vectors: VectorColumns
    schema: pa.Schema  # of the new columns
    writing: WritingOptions

    def _new_columns(self, table: pa.Table) -> pa.Table:
        decoder, batches, start = Decoder(None, self.vectors, True, (), False), [], 0
        for batch in filter(len, table.to_batches(default_block_rows(self.vectors.dim))):
            parsed = decoder.decode(batch, None).checked()
            for fault in parsed.remarks:
                place = f"the table, row {start + fault.position + 1:,}"
                raise InputError(f"{place}: {fault.text}", "Remove or repair such rows.")
            values = FLOAT16 if element_of(self.schema.types[0]) == FLOAT16.element else None
            values = self.writing.value_type if self.writing.dtype else values
            rows = map_array(self.affine, parsed.block.vectors, values)
            columns = self.vectors.written(self.schema, rows, parsed.block.nulls)
            batches.append(pa.record_batch(columns, self.schema))
            start += len(batch)
        return pa.Table.from_batches(batches, self.schema)

    def __call__(self, frame: Any) -> Any:
        """Only the vectors pass through Arrow, so no other column can change its type."""
        names = list(self.vectors.names)
        spare = names[len(self.schema) :]
        if is_a("polars", frame):
            new = sys.modules["polars"].from_arrow(self._new_columns(as_arrow(frame[names])))
            return frame.drop(spare).with_columns(new)
        if is_a("pandas", frame):
            labels, arrow_dtype = {str(n): n for n in frame}, sys.modules["pandas"].ArrowDtype
            own = frame[[labels[name] for name in names]].reset_index(drop=True)
            mapper = arrow_dtype if isinstance(own.dtypes.iloc[0], arrow_dtype) else None
            frame = frame.drop(columns=[labels[name] for name in spare])
            for name, new in (
                self._new_columns(as_arrow(own)).to_pandas(types_mapper=mapper).items()
            ):
                frame[labels[name]] = new.array
            return frame
        for field, new in zip(self.schema, self._new_columns(frame).columns, strict=True):
            frame = frame.set_column(frame.schema.get_field_index(field.name), field, new)
        return frame.drop_columns(spare)


def mapped_frame(frame: Any, affine: AffineMap, request: Request, writing: WritingOptions) -> Any:
    """Of a Dask data frame, only the start is computed here, to choose the columns."""
    if not (is_a("pandas", frame) or is_a("polars", frame) or is_dask_frame(frame)):
        frame = as_arrow(frame)
    reading = read_in_memory(frame, request)
    check_dimension(affine, reading.dim)
    assert reading.whole_rows
    vectors, dim, values = reading.whole_rows.vectors, affine.output_dim, writing.value_type
    if not vectors.can_hold(dim, values):
        raise UsageError(
            f"{dim:,} {values.name} values cannot be kept in a column for each dimension",
            "Put the vectors in one column of lists, or give them as an array.",
        )
    for warning in reading.warnings:
        log.warning("%s", warning)
    schema = pa.schema(map(reading.whole_rows.schemas[0].field, vectors.names))
    schema = vectors.schema_for(schema, dim, values if writing.dtype else None)
    mapping = _Mapping(affine, vectors, schema, writing)
    if is_dask_frame(frame):
        return frame.map_partitions(mapping, meta=mapping(frame._meta))
    return mapping(frame)
