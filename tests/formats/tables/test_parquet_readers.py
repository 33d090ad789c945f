"""We write float pages and footers ourselves, so each reader must agree on the result."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli

REQUIRED = pa.field("item", pa.float32(), nullable=False)
FORMS = {
    "list": lambda dim: pa.field("v.1", pa.list_(pa.float32())),
    "large": lambda dim: pa.field("v.1", pa.large_list(pa.float32())),
    "fixed": lambda dim: pa.field("v.1", pa.list_(pa.float32(), dim)),
    "required": lambda dim: pa.field("v.1", pa.list_(REQUIRED), nullable=False),
}


def convert(folder, form, rows, dim, place, dest):
    vectors = np.random.default_rng(0).standard_normal((rows, dim), np.float32)
    field = FORMS[form](dim)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim).cast(field.type)
    who = pa.array([{"a": row, "b": "xy"[row % 2]} for row in range(rows)])
    others = pa.table({"who": who, "id": np.arange(rows)})
    table = (
        pa.table([column], pa.schema([field]))
        if place is None
        else others.add_column(place, field, column)
    )
    pq.write_table(table, folder / "in.parquet")
    cli(
        "convert",
        folder / "in.parquet",
        f"{folder}/{dest}",
        "--keep-columns",
        "--vector-column",
        "v.1",
    )
    return table, vectors


@pytest.mark.parametrize(
    ("form", "rows", "dim", "place", "dest"),
    [
        ("list", 9000, 200, 1, "out.parquet"),
        ("fixed", 9000, 200, 0, "out/"),
        ("large", 50, 64, 2, "out.parquet"),
        ("required", 3000, 129, None, "out/"),
        ("list", 50, 1, 1, "out.parquet"),
    ],
)
def test_every_reader_gets_the_values(tmp_path, form, rows, dim, place, dest):
    table, vectors = convert(tmp_path, form, rows, dim, place, dest)
    [file] = [tmp_path / dest] if dest != "out/" else (tmp_path / dest).glob("*.parquet")
    assert pq.read_table(file, page_checksum_verification=True).equals(table)
    assert np.array_equal(np.stack(pl.read_parquet(file)["v.1"].to_numpy()), vectors)
    by_duckdb = duckdb.read_parquet(str(file)).fetchnumpy()["v.1"]
    assert np.array_equal(np.stack(by_duckdb), vectors)

    metadata, position = pq.read_metadata(file), 4
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        chunks = [group.column(index) for index in range(group.num_columns)]
        assert [c.path_in_schema for c in chunks] == [leaf.path for leaf in metadata.schema]
        assert group.total_byte_size == sum(chunk.total_uncompressed_size for chunk in chunks)
        for chunk in chunks:
            assert (chunk.dictionary_page_offset or chunk.data_page_offset) == position
            position += chunk.total_compressed_size


def test_a_flipped_bit_is_caught(tmp_path):
    convert(tmp_path, "fixed", 500, 64, 1, "out.parquet")
    data = bytearray((tmp_path / "out.parquet").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "flipped.parquet").write_bytes(data)
    with pytest.raises(abtt.InputError, match="checksum"):
        abtt.fit(tmp_path / "flipped.parquet")
