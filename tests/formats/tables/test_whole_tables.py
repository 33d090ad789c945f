"""With --keep-columns or to a data set, only the vectors change."""

import datetime
import decimal
import os
import signal
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abtt
from abtt.jobs.verify import verify
from abtt.options.records import ResourceOptions
from abtt.storage.location import Location
from support.cli import cli, finish, interrupted, result_of
from support.lakes import FORMS, SPARK, documents, plain_rows, read_lake, vector_column, write_lake
from support.systems import needs_signals
from support.tables import all_but_the_top, content_of, make_table, read

OTHER_COLUMNS = {
    "count": (pa.uint64(), lambda n: 2**64 - 1 - n),
    "score": (pa.float64(), lambda n: n / 7),
    "title": (pa.large_string(), lambda n: f"é {n}"),
    "blob": (pa.binary(), lambda n: b"\xff%d" % n),
    "label": (pa.dictionary(pa.int8(), pa.string()), lambda n: "abc"[n % 3]),
    "flag": (pa.bool_(), lambda n: n % 2 == 0),
    "price": (pa.decimal128(12, 2), lambda n: decimal.Decimal(n) / 4),
    "seen": (pa.timestamp("us", "Asia/Tokyo"), lambda n: datetime.datetime(2020, 1, 1 + n % 28)),
    "tags": (pa.list_(pa.string()), lambda n: ["a", None][: n % 3]),
    "who.is": (pa.struct([("a", pa.int16()), ("b", pa.string())]), lambda n: {"a": n, "b": None}),
    "extra": (pa.map_(pa.string(), pa.int32()), lambda n: [("k", n)]),
}


def assert_close(column, expected, nulls=(), atol=1e-5):
    rows = plain_rows(column)
    assert [row for row, values in enumerate(rows) if values is None] == sorted(nulls)
    np.testing.assert_allclose([v for v in rows if v is not None], expected, atol=atol)


@pytest.fixture
def lake(tmp_path, table):
    return write_lake(tmp_path / "lake", documents(table[1]))


@pytest.mark.exhaustive
@settings(max_examples=30)
@given(
    others=st.lists(st.sampled_from(sorted(OTHER_COLUMNS)), unique=True),
    form=st.sampled_from(sorted(FORMS)),
    nulls=st.sets(st.integers(0, 59), max_size=4),
    cuts=st.lists(st.integers(0, 60), max_size=4),
    keys=st.lists(st.sampled_from(["day", "lang"]), unique=True),
    place=st.integers(0, 11),
    chunk_rows=st.integers(2, 12),
    dest=st.sampled_from(["out/", "out.parquet"]),
)
def test_any_schema_and_partitioning(
    tmp_path_factory, others, form, nulls, cuts, keys, place, chunk_rows, dest
):
    folder, vectors = tmp_path_factory.mktemp("any"), make_table(60, 5)[1]
    table = pa.table({"id": np.arange(60) + 2**62}, metadata={"made by": "a test"})
    for name in others:
        kind, value = OTHER_COLUMNS[name]
        values = [value(n) if n % 5 else None for n in range(60)]
        table = table.append_column(name, pa.array(values, kind))
    place = min(place, table.num_columns)
    table = table.add_column(place, "embedding", vector_column(vectors, form, nulls))
    bounds, names = [0, *sorted(cuts), 60], []
    for number, (start, stop) in enumerate(pairwise(bounds)):
        names.append("".join(f"{key}={number}/" for key in keys) + f"part-{number}.parquet")
        (folder / "lake" / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table[start:stop], folder / "lake" / names[-1], row_group_size=11)

    options = {"keep_columns": True, "chunk_rows": chunk_rows}
    record = abtt.run(folder / "lake", f"{folder}/{dest}", 1, **options)
    assert (record["words"], record["null_vectors"]) == (60, len(nulls))
    before = [pq.ParquetFile(folder / "lake" / name).read() for name in names]
    if dest == "out/":
        assert sorted(content_of(folder / "out")) == sorted([*names, "_SUCCESS"])
        after = pa.concat_tables(pq.ParquetFile(folder / "out" / name).read() for name in names)
    else:
        after = pq.read_table(folder / dest)
        for key in keys:
            assert after[key].to_pylist() == [
                n for n, part in enumerate(before) for _ in range(len(part))
            ]
        after = after.drop_columns(keys)
    assert after.schema.equals(before[0].schema, check_metadata=True)
    assert (
        after.drop_columns("embedding").to_pylist() == table.drop_columns("embedding").to_pylist()
    )
    assert_close(after["embedding"], all_but_the_top(np.delete(vectors, list(nulls), 0), 1), nulls)


@pytest.mark.parametrize("dest", ["out/", "out.parquet"])
def test_every_reader_reads_it(lake, table, tmp_path, dest):
    abtt.run(lake, out := f"{tmp_path}/{dest}", 1, chunk_rows=64)
    pattern = f"{out}**/*.parquet" if dest == "out/" else out
    frames = {
        "pyarrow": pq.read_table(out).to_pandas(),
        "pandas": pd.read_parquet(out),
        "polars": pl.read_parquet(out).to_pandas(),
        "duckdb": duckdb.execute("from read_parquet(?)", [pattern]).df(),
        "dask": dd.read_parquet(out, dtype_backend="pyarrow").compute(),
    }
    for reader, frame in frames.items():
        frame = frame.sort_values("id")
        assert list(frame.columns) == ["id", "text", "embedding", "day"], reader
        assert frame["id"].tolist() == [2**60 + n for n in range(500)]
        assert frame["day"].astype(int).tolist() == [1] * 167 + [2] * 167 + [3] * 166
        found = np.stack(frame["embedding"].tolist())
        np.testing.assert_allclose(found, all_but_the_top(table[1], 1), atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_dim_dtype_and_bad_rows(table, tmp_path, form):
    vectors = table[1].copy()
    vectors[7, 2] = np.nan
    pq.write_table(documents(vectors, form=form, nulls={3}), source := tmp_path / "in.parquet")
    options = {"method": "whiten", "dim": 4, "keep_columns": True}
    with pytest.raises(abtt.InputError, match="row 8: the vector holds NaN"):
        abtt.run(source, tmp_path / "out.parquet", **options)
    abtt.run(source, tmp_path / "out.parquet", dtype="float16", skip_bad_rows=True, **options)
    found = pq.read_table(tmp_path / "out.parquet")
    assert found["id"].to_pylist() == [2**60 + n for n in range(500) if n != 7]
    assert form == "text" or "halffloat" in str(found["embedding"].type)
    good = np.delete(vectors, [3, 7], 0)
    assert_close(found["embedding"], abtt.fit(good, method="whiten", dim=4).apply(good), {3}, 3e-3)


def test_a_column_for_each_dimension(table, tmp_path):
    frame = pd.DataFrame(table[1].astype(float)).add_prefix("d").assign(note="x")
    frame.to_parquet(source := tmp_path / "in.parquet")
    abtt.run(source, tmp_path / "all.parquet", 1)
    found = pd.read_parquet(tmp_path / "all.parquet")
    assert found.dtypes.equals(frame.dtypes)
    np.testing.assert_allclose(found.iloc[:, :12], all_but_the_top(table[1], 1), atol=1e-5)
    abtt.run(source, tmp_path / "few.parquet", keep_columns=True, method="whiten", dim=2)
    assert list(pd.read_parquet(tmp_path / "few.parquet")) == ["d0", "d1", "note"]


def test_sparse_vectors_of_spark(tmp_path):
    cells = [
        {"type": 0, "size": 3, "indices": [2], "values": [5.0]},
        {"type": 1, "values": [1.0, 2.0, 3.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    pq.write_table(
        pa.table({"word": list("abc"), "v": pa.array(cells, SPARK)}), tmp_path / "a.parquet"
    )
    assert read(tmp_path / "a.parquet")[1].tolist() == [[0, 0, 5], [1, 2, 3], [0, 0, 0]]


def test_converting_changes_no_digit(tmp_path):
    original = documents(np.random.default_rng(0).normal(size=(9, 3)), form="doubles")
    pq.write_table(original, tmp_path / "in.parquet")
    cli("convert", "in.parquet", "out/", cwd=tmp_path)
    assert pq.read_table(tmp_path / "out").equals(original)


def test_whole_numbers_become_floats(tmp_path):
    rows = np.random.default_rng(0).integers(-99, 99, (30, 4))
    pq.write_table(
        pa.table({"v": pa.array(rows.tolist(), pa.list_(pa.int8()))}), tmp_path / "a.parquet"
    )
    abtt.run(tmp_path / "a.parquet", tmp_path / "b.parquet", 1)
    assert_close(pq.read_table(tmp_path / "b.parquet")["v"], all_but_the_top(rows, 1), atol=1e-4)


def test_parts_that_differ_in_other_columns(lake, tmp_path):
    second = lake / "day=2/part-0.parquet"
    part = pq.ParquetFile(second).read()
    pq.write_table(part.append_column("new", pa.array(range(167))), second)
    abtt.run(lake, tmp_path / "one.parquet", 1)
    found = pq.read_table(tmp_path / "one.parquet")["new"].to_pylist()
    assert found == [None] * 167 + list(range(167)) + [None] * 166

    pq.write_table(part.set_column(1, "text", pa.array(range(167))), second)
    with pytest.raises(abtt.InputError, match="cannot go into one file"):
        abtt.run(lake, tmp_path / "two.parquet", 1)
    abtt.run(lake, f"{tmp_path}/out/", 1)
    assert pq.read_schema(tmp_path / "out/day=2/part-0.parquet").field("text").type == pa.int64()


def test_columns_left_out_are_named(lake, tmp_path):
    record = abtt.run(lake, tmp_path / "out.zarr", 1)
    [warning] = record["warnings"]
    assert "'text', 'day'" in warning and ".parquet" in warning
    assert record["sources"][0]["columns"] == {
        "word": "id",
        "vector": ["embedding"],
        "left_out": ["text", "day"],
    }


def test_columns_that_cannot_be_kept_are_refused(lake, tmp_path):
    with pytest.raises(abtt.UsageError, match="no place for other columns"):
        abtt.run(lake, tmp_path / "out.zarr", keep_columns=True)
    with pytest.raises(abtt.UsageError, match="opened without its columns"):
        abtt.save(abtt.open(lake), f"{tmp_path}/out/")


def test_the_fit_reads_only_the_vector_column(table, tmp_path):
    pq.write_table(documents(table[1], nulls={0}), source := tmp_path / "in.parquet")
    text, data = pq.read_metadata(source).row_group(0).column(1), bytearray(source.read_bytes())
    data[4 : text.dictionary_page_offset + text.total_compressed_size] = bytes(
        text.dictionary_page_offset + text.total_compressed_size - 4
    )
    source.write_bytes(data)
    np.testing.assert_allclose(abtt.fit(source, 1).mean, table[1][1:].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("options", [{"limit": 200}, {"fit_rows": 200}, {"weights": "rank"}])
def test_options_that_go_by_row(table, tmp_path, options):
    words = documents(table[1]).append_column("word", [[f"w{n}" for n in range(500)]])
    lake = write_lake(tmp_path / "lake", words)
    abtt.run(lake, f"{tmp_path}/out/", chunk_rows=8, **options)
    expected = abtt.fit(table[1], 1, **options).apply(table[1][: options.get("limit")])
    assert_close(read_lake(tmp_path / "out")["embedding"], expected)


def test_a_fault_is_placed_in_its_file(lake):
    pq.write_table(documents(np.full((2, 12), np.inf)), lake / "day=2/part-1.parquet")
    with pytest.raises(abtt.InputError, match=r"day=2.part-1.parquet, row 1: "):
        abtt.fit(lake, 1)


def test_a_huge_row_is_refused_from_the_footer(tmp_path):
    rows = pa.ListArray.from_arrays([0, 4, 1_000_004], pa.array(np.zeros(1_000_004, "f4")))
    pq.write_table(pa.table({"word": ["a", "b"], "vector": rows}), tmp_path / "a.parquet")
    with pytest.raises(abtt.InputError, match="1,000,004 values in 2 row"):
        abtt.open(tmp_path / "a.parquet")


def test_any_source_becomes_a_data_set(source, table, tmp_path):
    abtt.run(source, tmp_path / "out", to_format="parquet-dataset", chunk_rows=16)
    assert len(list((tmp_path / "out").glob("part-*.parquet"))) == 4
    words, vectors = read(tmp_path / "out")
    assert words == table[0]
    np.testing.assert_allclose(vectors, all_but_the_top(table[1], 1), atol=1e-5)
    assert abtt.run(source, f"{tmp_path}/a.zarr/")["dest_format"] == "zarr"


def test_a_data_set_is_done_once_verified_and_replaced_whole(lake, tmp_path):
    out, part = f"{tmp_path}/out/", tmp_path / "out/day=1/part-0.parquet"
    assert [abtt.run(lake, out, 1)["status"] for _ in range(2)] == ["done", "already-done"]
    assert result_of("verify", out)["words"] == 500
    part.write_bytes(part.read_bytes().replace(b"passage", b"Passage"))
    (tmp_path / "out/day=2/part-0.parquet").unlink()
    said = cli("verify", out, code=65).stderr
    assert "is damaged" in said and "is missing" in said
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(lake, out, 1)
    (lake / "day=3/part-0.parquet").unlink()
    abtt.run(lake, out, 1, overwrite=True)
    assert sorted(os.listdir(out)) == ["_SUCCESS", "day=1", "day=2"]


def test_overwrite_spares_a_folder_of_other_peoples_parts(lake, source):
    with pytest.raises(abtt.DestinationExistsError, match="not a data set that abtt wrote"):
        abtt.run(source, f"{lake}/", overwrite=True)


@needs_signals
def test_a_killed_job_resumes(lake, tmp_path):
    command = ("run", lake, f"{tmp_path}/out/", "-D", 1, "--chunk-rows", 8)
    kill = ("abtt.engine.steps:checkpointed", 3, signal.SIGKILL)
    finish(interrupted(*kill, *command, env={"DASK_NUM_WORKERS": "1"}), -signal.SIGKILL)
    assert not (tmp_path / "out").exists()
    assert result_of(*command)["tasks"]["write"] == {"done": 1, "reused": 2}
    abtt.run(lake, f"{tmp_path}/whole/", 1, chunk_rows=8)
    assert content_of(tmp_path / "out") == content_of(tmp_path / "whole")


@pytest.mark.parametrize("dest", ["out.parquet", "out/"])
def test_one_long_row_group(table, tmp_path, dest):
    pq.write_table(documents(table[1]), tmp_path / "in.parquet")
    abtt.run(
        tmp_path / "in.parquet", f"{tmp_path}/{dest}", keep_columns=True, chunk_rows=4, components=2
    )
    rows = plain_rows(pq.read_table(tmp_path / dest)["embedding"])
    np.testing.assert_allclose(rows, all_but_the_top(table[1], 2), atol=1e-4)


@pytest.mark.parametrize("as_column", [None, True])
@pytest.mark.parametrize(
    ("dest", "options"),
    [("o.parquet", {}), ("o.parquet", {"limit": 100}), ("o/", {}), ("o/", {"chunk_rows": 8})],
)
def test_a_pandas_index_is_kept_or_warned_of(table, tmp_path, dest, options, as_column):
    index = pd.RangeIndex(100, 600)
    frame = pd.DataFrame({"embedding": list(table[1])}, index)
    frame.to_parquet(source := tmp_path / "in.parquet", index=as_column, row_group_size=100)
    record = abtt.run(source, f"{tmp_path}/{dest}", 1, **options)
    found = pd.read_parquet(tmp_path / dest).index
    is_kept = found.equals(index[: len(found)])
    assert is_kept == (not any("pandas index" in text for text in record["warnings"]))
    assert is_kept or not as_column


def test_small_parts_share_a_task(table, tmp_path):
    write_lake(tmp_path / "lake", documents(table[1]), days=50)
    tasks = abtt.run(tmp_path / "lake", f"{tmp_path}/out/", 1)["tasks"]
    assert (tasks["ingest"]["done"], tasks["write"]["done"]) == (1, 1)
    assert len(list((tmp_path / "out").rglob("*.parquet"))) == 50


def test_a_download_keeps_its_columns(table, tmp_path, web, warm_workers):
    pq.write_table(original := documents(table[1], nulls={1}), tmp_path / "a.parquet")
    web.files["a.parquet"] = (tmp_path / "a.parquet").read_bytes()
    abtt.run(web.url("a.parquet"), f"{tmp_path}/out/", 1, workers=1, chunk_rows=32)
    found = read_lake(tmp_path / "out")
    assert found.drop_columns("embedding").equals(original.drop_columns("embedding"))
    assert_close(found["embedding"], all_but_the_top(np.delete(table[1], 1, 0), 1), {1})


def test_format_1_of_a_data_set_still_opens():
    folder = Path(__file__).parents[2] / "fixtures/dataset-1/clean"
    assert verify(Location.parse(folder), ResourceOptions())["chunks"] == 2
    np.testing.assert_allclose(read(folder)[1], [[3, -1], [-3, -1], [0, 2]], atol=1e-6)
