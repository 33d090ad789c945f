"""Folders, globs and shards as users have them: every row is read, or the run says why not."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

import abtt
from support.lakes import documents, read_lake, write_lake
from support.systems import needs_links
from support.tables import content_of


@pytest.fixture
def lake(tmp_path, table):
    return write_lake(tmp_path / "lake", documents(table[1]))


def put(folder, name, content=b"text"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


def vectors_of(source, **options):
    return np.asarray(abtt.open(source, **options).vectors)


def run(source, dest, **options):
    return abtt.run(str(source), f"{dest}/", components=1, **options)


def test_files_without_rows_change_nothing(lake, tmp_path, table):
    run(lake, tmp_path / "out")
    for name in (
        *("README.md", "LICENSE", "dataset_infos.json", "_SUCCESS", "metadata/part-00000"),
        *("day=1/.part-0.parquet.crc", "day=1/._part-0.parquet", "day=1_$folder$"),
    ):
        put(lake, name)
    assert run(lake, tmp_path / "out")["status"] == "already-done"
    record = run(lake, tmp_path / "again")
    assert (record["words"], record["warnings"]) == (500, [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("day=2/more.csv", b"a,1", "more.csv.* might hold rows"),
        ("day=2/part-1.parquet", b"", "part-1.parquet is empty"),
        ("day=1/000000_0", b"damaged", "000000_0 is truncated or damaged"),
        ("_temporary/0/part-1.parquet", b"PAR1", "unfinished"),
        ("metadata/v1.metadata.json", b"{}", "Iceberg.*Export"),
        (".hoodie/hoodie.properties", b"a=b", "Hudi.*Export"),
    ],
)
def test_what_might_change_the_rows_is_refused(lake, name, content, cause):
    put(lake, name, content)
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(lake)


@pytest.mark.parametrize("inside", ["day=1", "day=*/*.parquet", "../la*/day=1/*"])
@pytest.mark.parametrize("mark", ["metadata/v1.metadata.json", f"_delta_log/{0:020}.json"])
def test_a_place_inside_a_managed_table_is_refused(lake, inside, mark):
    put(lake, mark)
    with pytest.raises(abtt.InputError, match=r"(Iceberg|Delta) table"):
        abtt.open(lake / inside)


def test_a_hidden_part_is_named_and_an_underscored_partition_is_read(lake, tmp_path):
    for day in (1, 2, 3):
        (lake / f"day={day}").rename(lake / f"_day={day}")
    put(lake, "_old/part-0.parquet")
    record = run(lake, tmp_path / "out")
    assert record["words"] == 500
    assert "_old/part-0.parquet" in record["warnings"][0]


@needs_links
def test_links_are_followed_once_and_guarded(lake, tmp_path, table):
    away = (lake / "day=2").rename(tmp_path / "away")
    for name, target in {"day=2": away, "a": lake / "day=3", "day=1/up": tmp_path}.items():
        (lake / name).symlink_to(target)
    np.testing.assert_array_equal(vectors_of(lake), table[1])
    run(lake, tmp_path / "out")
    for dest in (away / "out.parquet", away / "part-0.parquet"):
        with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
            abtt.run(lake, dest, overwrite=True)
    pq.write_table(documents(table[1][:7]), away / "part-1.parquet")
    assert run(lake, tmp_path / "out", overwrite=True)["words"] == 507
    away.rename(tmp_path / "gone")
    with pytest.raises(abtt.InputError, match="day=2 cannot be read"):
        abtt.open(lake)


def test_a_partition_that_may_not_be_listed_is_refused(lake, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions do not stop root
        if str(path).endswith("day=2"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(abtt.InputError, match=r"day=2 cannot be read \(Permission denied"):
        abtt.open(lake)


def test_a_glob_is_mirrored_fingerprinted_and_guarded(lake, tmp_path):
    lake = lake.rename(tmp_path / "lake[1]")
    glob = lake / "day=[12]/*.parquet"
    assert run(glob, tmp_path / "out")["words"] == 334
    names = ["_SUCCESS", "day=1/part-0.parquet", "day=2/part-0.parquet"]
    assert sorted(content_of(tmp_path / "out")) == names
    put(lake, "day=3/part-0.parquet")
    assert run(glob, tmp_path / "out")["status"] == "already-done"
    for dest in ("day=1/part-0.parquet", "day=2/new.parquet", "day=1/", ""):
        with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
            abtt.run(glob, f"{lake}/{dest}", overwrite=True)
    assert abtt.run(glob, lake / "out.parquet", 1)["words"] == 334
    file = (lake / "out.parquet").rename(lake / "out[1].parquet")
    assert len(vectors_of(file)) == 334
    with pytest.raises(abtt.InputError, match="matches no Parquet"):
        run(lake / "*.pq", tmp_path / "none")


def test_s3_markers_and_globs(lake, bucket, tmp_path, monkeypatch):
    for key, value in bucket.env.items():
        monkeypatch.setenv(key, value)
    for name, content in content_of(lake).items():
        bucket.put(f"lake/{name}", content)
    for marker in ("", "day=1/", "day=9/", "day=2_$folder$"):
        bucket.put(f"lake/{marker}", b"")
    assert run(bucket.url("lake"), tmp_path / "all")["warnings"] == []
    assert read_lake(tmp_path / "all")["id"] == read_lake(lake)["id"]
    glob = bucket.url("lake/day=[12]/*.parquet")
    assert run(glob, tmp_path / "some")["words"] == 334
    with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
        abtt.run(glob, bucket.url("lake/day=1/new.parquet"))


@pytest.fixture
def shards(tmp_path, table):
    (folder := tmp_path / "shards").mkdir()
    for number, rows in enumerate(np.array_split(table[1], 12)):
        np.save(folder / f"emb_{number}.npy", rows)
    return folder


def test_shards_are_joined_in_numeric_order(shards, table):
    put(shards, "words.txt", b"".join(b"w%d\n" % row for row in range(500)))
    for source in (shards, shards / "emb_*.npy"):
        opened = abtt.open(source, vocab=shards / "words.txt", chunk_rows=100)
        np.testing.assert_array_equal(opened.vectors, table[1])
        np.testing.assert_array_equal(opened["w499"], table[1][499])


@pytest.mark.parametrize(
    ("name", "width", "cause"),
    [
        ("emb_13", 12, "lacks the shard numbered 12"),
        ("emb_12", 5, "has 5 dimensions"),
        ("text_0", 12, "not of one numbered series"),
    ],
)
def test_shards_that_do_not_fit_together_are_refused(shards, name, width, cause):
    np.save(shards / name, np.ones((3, width)))
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(shards)


@pytest.mark.parametrize("index", ["start", "end"])
@pytest.mark.parametrize("gap", [(0, 0), (250, 500), (0, 400), (400, 500), (20, 40)])
def test_a_sharded_zarr_array_must_be_whole(tmp_path, table, gap, index):
    shards = {"shape": (400, 12), "index_location": index}
    path, vectors = tmp_path / "a.zarr", table[1]
    array = zarr.create_array(path, shape=(500, 12), dtype="f4", chunks=(10, 6), shards=shards)
    array[: gap[0]], array[gap[1] :] = vectors[: gap[0]], vectors[gap[1] :]
    for source in (path, array):
        if gap == (0, 0):
            np.testing.assert_array_equal(vectors_of(source), vectors)
        else:
            with pytest.raises(abtt.InputError, match="missing"):
                vectors_of(source)


def test_a_fault_is_placed_in_its_shard(tmp_path):
    for number, value in enumerate((1, np.nan)):
        np.save(tmp_path / f"emb_{number}.npy", np.full((3, 4), value))
    with pytest.raises(abtt.InputError, match=r"emb_1.npy, row 1: "):
        abtt.open(tmp_path)
