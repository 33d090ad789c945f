"""A Delta table gives the rows that deltalake gives, or is refused."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, WriterProperties, write_deltalake

import abtt
from support import other_writer as other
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


@pytest.fixture
def deletable(tmp_path, table):
    """Of its two files, only the first ever has a deletion vector."""
    rows = documents(table[1]).append_column("shelf", pa.array(["a b/%é"] * 500))
    write_deltalake(
        path := tmp_path / "de lta",
        rows[:400],
        partition_by="shelf",
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=101),
    )
    other.append(path, rows[400:])
    return path


def test_each_deletion_vector_is_obeyed_and_is_a_change(deletable, table, tmp_path):
    (transform := abtt.fit(table[1], 1)).save(tmp_path / "t.npz")
    nightly = {"transform": tmp_path / "t.npz", "incremental": True, "chunk_rows": 16}
    abtt.run(deletable, out := f"{tmp_path}/out/", **nightly)
    for gone in ([0, 7, 399], [0, 7, 398], [1, *range(90, 230), 303], []):
        other.restore_as_spark(deletable, 1)
        other.delete_by_vector(deletable, [2**60 + row for row in gone])
        record = abtt.run(deletable, out, **nightly)
        assert (record["words"], record["parts"]["kept"]) == (500 - len(gone), 1)
        assert read_lake(out)["id"].to_pylist() == [row["id"] for row in other.rows_of(deletable)]
        expected = transform.apply(np.delete(table[1], gone, 0))
        np.testing.assert_allclose(plain_rows(read_lake(out)["embedding"]), expected, atol=1e-5)
    other.delete_by_vector(deletable, [2**60 + 3])
    for file in deletable.glob("deletion_vector_*.bin"):
        file.unlink()
    with pytest.raises(abtt.AbttError, match="deletion_vector"):
        abtt.open(deletable)


def test_deletion_vectors_in_a_bucket(deletable, table, bucket):
    other.delete_by_vector(deletable, [2**60 + 2, 2**60 + 300])
    for name, content in content_of(deletable).items():
        bucket.put(f"delta/{name}", content)
    opened = abtt.open(bucket.url("delta"), storage_options=storage_options(bucket.env))
    np.testing.assert_array_equal(opened.vectors, np.delete(table[1], [2, 300], 0))


def test_column_mapping_is_refused(tmp_path, table):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path / "mapped", documents(table[1]), configuration=mapped)
    with pytest.raises(abtt.InputError, match=r"uses column mapping.*Export"):
        abtt.open(tmp_path / "mapped")


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        ("x", ["Zürich", "a b+c/%41#?", "東京=é", None]),
        (datetime(2024, 1, 1, tzinfo=UTC), ["2024-03-01T15:00:00.000001Z", "2024-03-02 09:00:00"]),
        (datetime(2024, 1, 1), ["2024-03-02 09:00:00", "9999-12-31 00:00:00.000001"]),
    ],
    ids=["text", "timestamp", "timestamp_ntz"],
)
def test_partitions_as_spark_spells_them(tmp_path, table, value, texts):
    path, rows = tmp_path / "é delta", documents(table[1])
    other.append(path, rows[:9].append_column("key", pa.array([value] * 9)), partition_by="key")
    for number, text in enumerate(texts, 1):
        other.append_as_spark(path, rows[9 * number :][:9], {"key": text})
    other.delete_by_vector(path, rows["id"].to_pylist()[9::4])
    abtt.run(path, tmp_path / "out.parquet", 1)
    found = pq.read_table(tmp_path / "out.parquet").sort_by("id").select(["id", "key"])
    assert found.to_pylist() == [{"id": r["id"], "key": r["key"]} for r in other.rows_of(path)]


def test_a_file_that_the_log_moves_to_another_partition_is_a_change(delta, tmp_path):
    abtt.run(delta, out := f"{tmp_path}/out/", 1, incremental=True)
    add = next(a for a in other.live_adds(delta) if a["partitionValues"]["shelf"] == "7")
    moved = {"partitionValues": {"shelf": "moved", "year": "2020"}, "dataChange": True}
    other.commit(delta, {"add": add | moved})
    assert abtt.run(delta, out, 1, incremental=True)["parts"]["written"] == 1
    assert read_lake(out)["shelf"].to_pylist() == [row["shelf"] for row in other.rows_of(delta)]


def test_a_file_that_is_live_under_two_spellings_is_refused(delta):
    add = next(a for a in other.live_adds(delta) if a["partitionValues"]["shelf"] == "7")
    other.commit(delta, {"add": add | {"path": "%73" + add["path"][1:], "dataChange": True}})
    with pytest.raises(abtt.InputError, match="twice"):
        abtt.open(delta)


def add_column(path, kind):
    metadata = other.latest(path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"].append({"name": "more", "type": kind, "nullable": True, "metadata": {}})
    other.commit(path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def test_variants_are_refused_only_where_a_column_has_them(delta):
    other.commit(delta, other.with_features(delta, "variantType"))
    assert len(abtt.open(delta).vectors) == 500
    add_column(delta, "variant")
    with pytest.raises(abtt.InputError, match="variant"):
        abtt.open(delta)


def test_fields_that_differ_only_in_case_are_refused(delta):
    fields = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in "aA"]
    add_column(delta, {"type": "struct", "fields": fields})
    with pytest.raises(abtt.InputError, match="cannot be read"):
        abtt.open(delta)


def test_an_empty_pointer_to_the_checkpoint_is_passed_over(delta, table, bucket):
    (delta / "_delta_log/_last_checkpoint").write_bytes(b"")
    np.testing.assert_array_equal(abtt.open(delta).vectors, table[1])
    for name, content in content_of(delta).items():
        bucket.put(f"delta/{name}", content)
    opened = abtt.open(bucket.url("delta"), storage_options=storage_options(bucket.env))
    np.testing.assert_array_equal(opened.vectors, table[1])


def test_a_panic_in_deltalake_is_an_error_of_the_input(delta, monkeypatch):
    def panic(*_, **__):
        raise type("PanicException", (BaseException,), {})("index out of bounds")

    monkeypatch.setattr(DeltaTable, "get_add_actions", panic)
    with pytest.raises(abtt.InputError, match=r"cannot be read \(index out of bounds"):
        abtt.open(delta)
