"""A Delta table gives the rows that deltalake gives, or is refused."""


import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import abtt
from support.lakes import documents, read_lake
from support.tables import content_of


@pytest.fixture
def delta(tmp_path, table):
    path = tmp_path / "delta"
    for start, shelf in ((0, "old"), (0, "7"), (200, "a b/%é"), (400, None)):
        rows = documents(table[1][start : start + 200], start)
        rows = rows.append_column("shelf", pa.array([shelf] * len(rows), pa.string()))
        rows = rows.append_column("year", pa.array([2020] * len(rows), pa.int32()))
        mode = "append" if start else "overwrite"
        write_deltalake(path, rows, mode=mode, partition_by=["shelf", "year"])
        if start == 200:
            DeltaTable(path).create_checkpoint()
    return path


def test_live_rows_come_oldest_first_with_their_partitions(delta, table, tmp_path):
    np.testing.assert_array_equal(abtt.open(delta).vectors, table[1])
    abtt.run(delta, tmp_path / "out.parquet", keep_columns=True)
    expected = (
        DeltaTable(delta).to_pyarrow_dataset().to_table().sort_by("id").drop_columns("embedding")
    )
    found = pq.read_table(tmp_path / "out.parquet").drop_columns("embedding")
    assert found.to_pydict() == expected.to_pydict()
    assert found["year"].type == pa.int32()


def test_a_result_mirrors_the_live_files_and_follows_a_deletion(delta, tmp_path):
    out = f"{tmp_path}/out/"
    abtt.run(delta, out)
    assert len(read_lake(out)) == 500
    DeltaTable(delta).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert abtt.run(delta, out)["status"] == "already-done"
    DeltaTable(delta).delete("shelf = '7'")
    abtt.run(delta, out, overwrite=True)
    assert len(read_lake(out)) == 300


def test_storage_options_reach_the_log(delta, table, bucket):
    for name, content in content_of(delta).items():
        bucket.put(f"delta/{name}", content)
    given = {
        "key": bucket.env["AWS_ACCESS_KEY_ID"],
        "secret": bucket.env["AWS_SECRET_ACCESS_KEY"],
        "endpoint_url": bucket.env["AWS_ENDPOINT_URL"],
    }
    opened = abtt.open(bucket.url("delta"), storage_options=given)
    np.testing.assert_array_equal(opened.vectors, table[1])


def test_a_missing_live_file_is_refused(delta):
    next(delta.glob("shelf=7/*/*.parquet")).unlink()
    with pytest.raises(abtt.InputError, match="not in that folder"):
        abtt.open(delta)


def test_column_mapping_is_refused(tmp_path, table):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path / "mapped", documents(table[1]), configuration=mapped)
    with pytest.raises(abtt.InputError, match=r"uses column mapping.*Export"):
        abtt.open(tmp_path / "mapped")
