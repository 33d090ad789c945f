"""A Delta table gives the rows that deltalake gives, or is refused."""

import json
import struct
import uuid
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, QueryBuilder, WriterProperties, write_deltalake

import abtt
from support.lakes import documents, plain_rows, read_lake
from support.servers import storage_options
from support.tables import all_but_the_top, content_of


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
    abtt.run(delta, tmp_path / "out.parquet", 1)
    expected = (
        DeltaTable(delta).to_pyarrow_dataset().to_table().sort_by("id").drop_columns("embedding")
    )
    found = pq.read_table(tmp_path / "out.parquet").drop_columns("embedding")
    assert found.to_pydict() == expected.to_pydict()
    assert found["year"].type == pa.int32()


def test_a_result_mirrors_the_live_files_and_follows_a_deletion(delta, tmp_path):
    out = f"{tmp_path}/out/"
    abtt.run(delta, out, 1)
    assert len(read_lake(out)) == 500
    DeltaTable(delta).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert abtt.run(delta, out, 1)["status"] == "already-done"
    DeltaTable(delta).delete("shelf = '7'")
    abtt.run(delta, out, 1, overwrite=True)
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


def schemas_in(folder):
    return {str(pq.read_schema(file).remove_metadata()) for file in folder.rglob("*.parquet")}


def test_the_schema_is_the_logs_after_an_update_and_a_new_column(tmp_path, table):
    path, out = tmp_path / "delta", tmp_path / "out"
    abtt.fit(table[1], 1).save(tmp_path / "t.npz")
    nightly = {"transform": tmp_path / "t.npz", "incremental": True}
    for start in (0, 100):
        write_deltalake(path, documents(table[1][start : start + 100], start), mode="append")
    abtt.run(path, f"{out}/", **nightly)
    DeltaTable(path).update({"text": "'changed'"}, predicate=f"id = {2**60}")
    assert abtt.run(path, f"{out}/", **nightly)["parts"]["kept"] == 1
    abtt.run(path, tmp_path / "one.parquet", 1)

    more = documents(table[1][200:], 200).append_column("more", pa.array(range(300)))
    write_deltalake(path, more, mode="append", schema_mode="merge")
    assert abtt.run(path, f"{out}/", **nightly)["parts"]["kept"] == 0
    assert len(schemas_in(out)) == 1
    assert read_lake(out)["more"].to_pylist() == [None] * 200 + list(range(300))
    assert read_lake(out)["text"][0].as_py() == "changed"

    DeltaTable(path).alter.add_columns(Field("empty", "string"))
    abtt.run(path, f"{out}/", **nightly)
    assert read_lake(out)["empty"].null_count == 500


def test_a_vector_column_that_was_added_later(tmp_path, table):
    path, rows = tmp_path / "delta", documents(table[1])
    write_deltalake(path, rows[:100].drop_columns("embedding"))
    write_deltalake(path, rows[100:], mode="append", schema_mode="merge")
    assert abtt.run(path, f"{tmp_path}/out/", 1)["null_vectors"] == 100
    found = plain_rows(read_lake(tmp_path / "out")["embedding"])
    assert found[:100] == [None] * 100
    np.testing.assert_allclose(found[100:], all_but_the_top(table[1][100:], 1), atol=1e-5)


Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def delete_by_vector(path, rows):
    """Gives the first file a deletion vector by Delta's protocol: deltalake writes none."""
    first = (path / f"_delta_log/{0:020}.json").read_text().splitlines()
    add = next(action["add"] for action in map(json.loads, first) if "add" in action)
    version = DeltaTable(path).version()
    last = (path / f"_delta_log/{version:020}.json").read_text().splitlines()
    before = next(action["add"] for action in map(json.loads, last) if "add" in action)
    actions = [{"remove": before | {"deletionTimestamp": 1}}, {"add": add}]
    if rows:
        header = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16)
        data, name = header + struct.pack(f"<{len(rows)}H", *rows), uuid.UUID(int=version + 1)
        content = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
        (path / f"deletion_vector_{name}.bin").write_bytes(content)
        words = struct.unpack(">4I", name.bytes)
        text = "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
        add["deletionVector"] = {
            "storageType": "u",
            "pathOrInlineDv": text,
            "offset": 1,
            "sizeInBytes": len(data),
            "cardinality": len(rows),
        }
    (path / f"_delta_log/{version + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def deletable(tmp_path, table):
    rows = documents(table[1]).append_column("shelf", pa.array(["a b/%é"] * 500))
    write_deltalake(
        path := tmp_path / "de lta",
        rows,
        partition_by="shelf",
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=101),
    )
    return path


def test_each_deletion_vector_is_obeyed_and_is_a_change(deletable, table, tmp_path):
    (transform := abtt.fit(table[1], 1)).save(tmp_path / "t.npz")
    nightly = {"transform": tmp_path / "t.npz", "incremental": True, "chunk_rows": 16}
    abtt.run(deletable, out := f"{tmp_path}/out/", **nightly)
    for gone in ([0, 7, 499], [1, *range(90, 230), 303], []):
        delete_by_vector(deletable, gone)
        assert abtt.run(deletable, out, **nightly)["words"] == 500 - len(gone)
        query = QueryBuilder().register("t", DeltaTable(deletable))
        ids = pa.table(query.execute("select id from t order by id").read_all())["id"]
        assert read_lake(out)["id"].to_pylist() == ids.to_pylist()
        expected = transform.apply(np.delete(table[1], gone, 0))
        np.testing.assert_allclose(plain_rows(read_lake(out)["embedding"]), expected, atol=1e-5)
    delete_by_vector(deletable, [3])
    next(deletable.glob("deletion_vector_*4.bin")).unlink()
    with pytest.raises(abtt.AbttError, match="deletion_vector"):
        abtt.open(deletable)


def test_deletion_vectors_in_a_bucket(deletable, table, bucket):
    delete_by_vector(deletable, [2, 300])
    for name, content in content_of(deletable).items():
        bucket.put(f"delta/{name}", content)
    opened = abtt.open(bucket.url("delta"), storage_options=storage_options(bucket.env))
    np.testing.assert_array_equal(opened.vectors, np.delete(table[1], [2, 300], 0))


def test_column_mapping_is_refused(tmp_path, table):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path / "mapped", documents(table[1]), configuration=mapped)
    with pytest.raises(abtt.InputError, match=r"uses column mapping.*Export"):
        abtt.open(tmp_path / "mapped")
