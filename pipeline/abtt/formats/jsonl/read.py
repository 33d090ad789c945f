"""JSON Lines: an object on each line, whose keys are the columns."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json, types

from abtt.errors import InputError, printable
from abtt.formats.tabular.batches import Batches, one_schema, read_batches
from abtt.formats.tabular.one_schema import with_leaves
from abtt.formats.text.lines import LINE_TOO_LONG, limiting_blank_lines, line_runs
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES
from abtt.table.reading import Reading
from abtt.table.request import Request

_RUN_BYTES = 2 << 20
_RUNS_FOR_TYPES = 32  # while some column has had only nulls


def _parsed(text: bytes, schema: pa.Schema | None, other_keys: str) -> pa.Table:
    parsing = json.ParseOptions(schema, unexpected_field_behavior=other_keys)
    table = json.read_json(pa.BufferReader(text), json.ReadOptions(False, len(text) + 1), parsing)
    table.validate(full=True)
    return table


def _tables(origin: Origin, schema: pa.Schema | None, other_keys: str) -> Iterator[pa.Table]:
    before = 0
    with origin.open() as stream:
        for run in line_runs(limiting_blank_lines(stream, origin), _RUN_BYTES):
            try:
                if len(run) > _RUN_BYTES + MAX_LINE_BYTES:
                    raise pa.ArrowInvalid(LINE_TOO_LONG)
                yield _parsed(run, schema, other_keys)
            except (pa.ArrowException, UnicodeDecodeError) as error:
                problem, _, row = str(error).partition(" in row ")
                place = (
                    f"row {before + int(row) + 1:,}" if row.isdigit() else f"after row {before:,}"
                )
                raise InputError(
                    f"{origin}, {place}: {printable(problem)[:200]}",
                    f"Each line needs the keys and types of the first ones. {CHECK_THE_FILE}",
                ) from None
            before += run.count(b"\n")


def _as_written(dtype: pa.DataType) -> pa.DataType:
    """Arrow would turn text that looks like a date into a timestamp."""
    return pa.string() if types.is_timestamp(dtype) else dtype


def _field(name: str, column: pa.ChunkedArray) -> pa.Field:
    """Arrow would round 64-bit ids that have no sign to floats."""
    is_huge = types.is_floating(column.type) and 2**63 <= (pc.max(column).as_py() or 0) <= 2**64
    return with_leaves(pa.field(name, pa.uint64() if is_huge else column.type), _as_written)


def batches_in(origin: Origin, spool: Location | None) -> Batches:
    origin.treat_as_text()
    schema = pa.schema([])
    for table in islice(_tables(origin, None, "infer"), _RUNS_FOR_TYPES):
        own = pa.schema(map(_field, table.column_names, table.columns))
        schema = one_schema(origin, [schema, own])
        if not any(map(types.is_null, schema.types)):
            break
    origin.head = b""  # a folder may have thousands

    def batches(names: list[str] | None) -> Iterator[pa.RecordBatch]:
        own = schema if names is None else pa.schema(map(schema.field, names))
        for table in _tables(origin, own, "error" if names is None else "ignore"):
            yield from table.to_batches()

    return Batches(str(origin), schema, batches, origin.estimated_size // 3)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    return read_batches(str(origin), "jsonl", [batches_in(origin, spool)], request)
