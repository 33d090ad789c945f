"""A kept column comes back the same, in one schema for all parts, or the run is refused."""

import base64
import json
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

import abtt
from support.cli import cli
from support.lakes import documents, read_lake
from support.nights import Nights

SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
DESTS = pytest.mark.parametrize("dest", ["out/", "out.parquet"])


def result_of(source, dest, **options):
    abtt.run(source, f"{source.parent}/{dest}", 1, keep_columns=True, chunk_rows=7, **options)
    out = source.parent / dest
    return next(out.rglob("*.parquet")) if out.is_dir() else out


def with_int96(path, rows, times, **options):
    source = documents(rows[: len(times)]).append_column("at", times)
    pq.write_table(source, path, use_deprecated_int96_timestamps=True, **options)
    return path


@DESTS
@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_of_any_year(table, tmp_path, dest, store_schema):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None] * 5
    times += [datetime(1, 1, 1, 5, 6, 7, 8), datetime(1969, 12, 31, 12)]
    source = with_int96(
        tmp_path / "a.parquet", table[1], pa.array(times), store_schema=store_schema
    )
    out = result_of(source, dest)
    assert pq.read_metadata(out).schema.column(3).physical_type == "INT96"
    assert pq.read_table(out, coerce_int96_timestamp_unit="us")["at"].to_pylist() == times
    assert [
        at for (at,) in duckdb.execute('select "at" from read_parquet(?)', [str(out)]).fetchall()
    ] == times


def test_int96_with_nanoseconds(table, tmp_path):
    times = pa.array(range(20), pa.timestamp("ns"))
    out = result_of(with_int96(tmp_path / "a.parquet", table[1], times), "out.parquet")
    assert pq.read_table(out)["at"].combine_chunks() == times


@DESTS
def test_the_types_that_duckdb_writes(table, tmp_path, dest):
    source = tmp_path / "a.parquet"
    others = """interval (id % 9) month i, uuid() u, '{"a": 1}'::json j, {'a': id}::variant v,
        [interval 3 day] li, timetz '01:02:03+00' t, 1.5::decimal(4, 1) d, id::ubigint big"""
    connection = duckdb.connect()
    connection.register("rows", documents(table[1][:20]))
    connection.execute(f"copy (select *, {others} from rows) to '{source}'")

    def seen(file):
        rows = connection.sql(f"select * exclude embedding from '{file}'")
        return rows.types, rows.select("columns(*)::varchar").fetchall()

    assert seen(result_of(source, dest)) == seen(source)


def test_sparks_schema_is_true_or_absent(table, tmp_path):
    kinds = {"id": "interval day", "text": "string"}
    kinds["embedding"] = {"type": "array", "elementType": "float", "containsNull": True}
    fields = [{"name": n, "type": k, "nullable": True, "metadata": {}} for n, k in kinds.items()]
    key = {SPARK_KEY: json.dumps({"type": "struct", "fields": fields})}
    (tmp_path / "lake/day=1").mkdir(parents=True)
    rows = documents(table[1][:20]).replace_schema_metadata(key)
    pq.write_table(rows, tmp_path / "lake/day=1/a.parquet")
    found = json.loads(
        pq.read_schema(result_of(tmp_path / "lake", "a.parquet")).metadata[SPARK_KEY]
    )
    assert {each["name"]: each["type"] for each in found["fields"]} == kinds | {"day": "long"}
    out = result_of(tmp_path / "lake", "b.parquet", dtype="float16")
    assert SPARK_KEY not in pq.read_metadata(out).metadata


def test_parts_are_given_one_schema(table, tmp_path):
    (lake := tmp_path / "lake").mkdir()
    columns = [
        {"s": pa.array(["a"] * 9), "n": pa.array([1] * 9, pa.int32()), "late": pa.nulls(9)},
        {"s": pa.array(["b"] * 9, pa.string_view()), "n": pa.array([2**40] * 9), "late": [0.5] * 9},
    ]
    for number, (own, form) in enumerate(zip(columns, ["fixed", "doubles"], strict=True)):
        rows = documents(table[1][:9].astype(float) / 3**number, 9 * number, form=form)
        pq.write_table(
            pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | own),
            lake / f"{number}.parquet",
        )
    cli("convert", "lake", "out/", cwd=tmp_path)
    first, second = map(pq.read_schema, (tmp_path / "out").glob("*.parquet"))
    assert first == second
    found = read_lake(tmp_path / "out")
    assert found["s"].to_pylist() == ["a"] * 9 + ["b"] * 9
    assert found["n"].to_pylist() == [1] * 9 + [2**40] * 9
    assert found["late"].to_pylist() == [None] * 9 + [0.5] * 9
    np.testing.assert_array_equal(
        found["embedding"][9:].to_pylist(), table[1][:9].astype(float) / 3
    )


def test_old_parts_are_written_again_only_when_the_schema_changes(tmp_path):
    nights = Nights(tmp_path)
    nights.run()
    for name, kind, kept in [
        ("d", "plain", 3),
        ("e", "one more column", 0),
        ("f", "plain", 5),
        ("e", "plain", 0),
        ("g", "numbers for text", 6),
    ]:
        nights.put(name, kind)
        assert nights.run_as_from_scratch()[1]["parts"]["kept"] == kept


@pytest.mark.parametrize("kind", ["plain", "one more column"])
def test_a_manifest_that_names_no_schemas(tmp_path, kind):
    """As release 2 wrote it."""
    nights = Nights(tmp_path)
    nights.run()
    content = json.loads((manifest := tmp_path / ".clean.abtt.json").read_text())
    for part in content["parts"].values():
        del part["own_schema"], part["given_schema"]
    manifest.write_text(json.dumps(content))
    nights.put("d", kind)
    assert nights.run_as_from_scratch()[1]["parts"]["kept"] == 0
    assert all(part["own_schema"] for part in json.loads(manifest.read_text())["parts"].values())


@DESTS
@pytest.mark.parametrize(("groups", "chunk_rows", "warns"), [(1, 50, 0), (1, 5, 1), (20, 50, 1)])
def test_too_many_row_groups(table, tmp_path, monkeypatch, dest, groups, chunk_rows, warns):
    monkeypatch.setattr("abtt.formats.parquet.rows._MOST_ROW_GROUPS", 10)
    (lake := tmp_path / "lake").mkdir()
    pq.write_table(documents(table[1][:100]), lake / "a.parquet", row_group_size=100 // groups)
    record = abtt.run(lake, f"{tmp_path}/{dest}", 1, keep_columns=True, chunk_rows=chunk_rows)
    are_joined = groups > 1 and dest.endswith(".parquet")
    warnings = [warning for warning in record["warnings"] if "over 10 row groups" in warning]
    assert len(warnings) == (0 if are_joined else warns)


@pytest.mark.parametrize("has_categories", [False, True])
def test_small_parts_share_the_row_groups_of_one_file(table, tmp_path, has_categories):
    (lake := tmp_path / "lake").mkdir()
    for part in range(5):
        rows = documents(table[1][60 * part :][:60])
        kinds = pa.array([f"{part}-{row}" for row in range(60)])
        kinds = kinds.cast(pa.dictionary(pa.int8(), pa.string())) if has_categories else kinds
        pq.write_table(rows.append_column("kind", kinds), lake / f"{part}.parquet")
    abtt.convert(lake, tmp_path / "out.parquet")
    found = pq.ParquetFile(tmp_path / "out.parquet")
    assert found.num_row_groups == (5 if has_categories else 1)
    assert found.read().to_pylist() == pq.read_table(lake).to_pylist()


@pytest.mark.exhaustive
def test_more_row_groups_than_an_ordinal_can_number(tmp_path):
    vectors = np.random.default_rng(0).random((33_000, 3), np.float32)
    pq.write_table(documents(vectors), tmp_path / "a.parquet", row_group_size=1)
    np.testing.assert_array_equal(abtt.open(tmp_path / "a.parquet").vectors, vectors)


class Keys(encryption.KmsClient):
    def wrap_key(self, key, name):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
@pytest.mark.parametrize("column", ["text", "embedding.list.element"])
@pytest.mark.parametrize("path", ["lake", "lake/a.parquet"])
def test_encrypted_files_are_named_as_such(table, tmp_path, plaintext_footer, column, path):
    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": [column]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    (tmp_path / "lake").mkdir()
    pq.write_table(documents(table[1]), tmp_path / "lake/a.parquet", encryption_properties=keys)
    with pytest.raises(abtt.InputError, match=r"a\.parquet is encrypted"):
        abtt.run(tmp_path / path, f"{tmp_path}/out/")
