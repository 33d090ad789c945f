"""A value type is one record: the sinks and readers need no other word of a new one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.maths.value_types import VALUE_TYPES, ValueType

ROWS = np.random.default_rng(0).normal(size=(50, 11)).astype(np.float32)
TENTHS = np.rint(ROWS * 10).astype(np.int16)


@pytest.fixture
def source(tmp_path, monkeypatch):
    def tenths(rows):
        return np.rint(rows * 10).astype(np.int16)

    record = ValueType("tenth", 16, "int16", quantise=tenths, mark=b"abtt.tenths")
    monkeypatch.setitem(VALUE_TYPES, record.name, record)
    columns = {"word": [f"w{row}" for row in range(50)], "vector": list(ROWS)}
    pq.write_table(pa.table(columns), tmp_path / "source.parquet")
    return tmp_path / "source.parquet"


@pytest.mark.parametrize("name", ["out.zarr", "out.npy", "out.parquet", "out/"])
def test_a_new_record_is_written_and_reads_back_as_numbers(source, name):
    dest = f"{source.parent}/{name}"
    abtt.save(abtt.open(source), dest, dtype="tenth")
    assert np.array_equal(np.asarray(abtt.open(dest).vectors), TENTHS)


@pytest.mark.parametrize("name", ["out.bin", "out.txt", "out.safetensors"])
def test_a_sink_that_cannot_hold_a_new_record_refuses_it(source, name):
    with pytest.raises(abtt.UsageError, match="has no tenth"):
        abtt.save(abtt.open(source), source.parent / name, dtype="tenth")


def test_a_column_is_marked_until_it_holds_floats_again(source):
    small, again = source.parent / "small.parquet", source.parent / "again.parquet"
    abtt.run(source, small, components=0, dtype="tenth", keep_columns=True)
    field = pq.read_schema(small).field("vector")
    assert (field.type.value_type, field.metadata) == (pa.int16(), {b"abtt.tenths": b"11"})
    abtt.run(small, again, components=1, keep_columns=True)
    field = pq.read_schema(again).field("vector")
    assert field.type.value_type == pa.float32() and not field.metadata


@pytest.mark.parametrize(
    ("name", "expected"),
    [("float32", ROWS), ("float16", ROWS.astype(np.float16)), ("bit", np.sign(ROWS))],
)
def test_rows_decode_to_what_was_stored(name, expected):
    value_type = VALUE_TYPES[name]
    stored = value_type.encode(ROWS)
    assert (stored.shape[1], stored[0].nbytes) == (value_type.width(11), value_type.row_bytes(11))
    decoded = value_type.decode(stored, 11)
    assert decoded.dtype == np.float32 and np.array_equal(decoded, expected)
