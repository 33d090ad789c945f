"""A Delta table as the destination, read back by deltalake and polars."""

import shutil
import signal
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import abtt
from abtt.jobs import run as execute
from support.cli import cli, result_of
from support.delta_nightly import VECTORS, Nightly, read, rows
from support.forked import fork, run_killed
from support.lakes import documents, plain_rows, write_lake
from support.systems import needs_signals
from support.tables import all_but_the_top

STORED = Path(__file__).parents[2] / "fixtures/delta-1"
BEFORE_THE_PARTS = "abtt.publish.changes:Disk.move"
BEFORE_THE_COMMIT = "abtt.formats.delta.log:DeltaLog.put_commit"
AFTER_THE_COMMIT = "abtt.jobs.incremental:Update.keep_for_the_next"


@pytest.fixture
def job(tmp_path):
    job = Nightly(tmp_path)
    job.run()
    return job


@needs_signals
@pytest.mark.exhaustive
def test_a_week_with_a_kill_each_night(tmp_path):
    job = Nightly(tmp_path)

    def merge(source):
        merging = source.merge(rows(380, 420, shift=500), "s.id = t.id", "s", "t")
        merging.when_matched_update_all().when_not_matched_insert_all().execute()

    wider = rows(420, 500).append_column("stars", pa.array(range(80)))
    week = [
        (lambda _: None, BEFORE_THE_COMMIT),
        (lambda _: job.append(rows(300, 400)), AFTER_THE_COMMIT),
        (lambda source: source.update({"text": "'new'"}, predicate="id = 7"), BEFORE_THE_PARTS),
        (lambda source: source.delete("id > 10 and id < 190"), BEFORE_THE_COMMIT),
        (merge, AFTER_THE_COMMIT),
        (lambda _: job.append(wider, schema_mode="merge"), BEFORE_THE_COMMIT),
        (lambda source: source.optimize.compact(), AFTER_THE_COMMIT),
    ]
    files, nights = set(), []
    for night, (change, moment) in enumerate(week):
        change(DeltaTable(job.source))
        (killed := fork(run_killed, moment, job.source, job.dest, **job.options)).join(120)
        assert killed.exitcode == -signal.SIGKILL
        if nights and moment != AFTER_THE_COMMIT:
            assert read(job.dest) == nights[-1]
        record = job.run(max_drift=0.5)
        job.assert_is_fresh()
        nights.append(read(job.dest))

        changes = {key: {Path(p).name for p in paths} for key, paths in record["changes"].items()}
        assert changes == {"added": job.files() - files, "removed": files - job.files()}
        assert night in (0, 5) or files & job.files()
        files = job.files()
        assert job.run()["changes"] == {"added": [], "removed": []}
        [commit] = DeltaTable(job.dest).history(1)
        assert commit["version"] == record["delta_version"] == night
        assert commit["abtt"]["source_version"] == record["sources"][0]["delta_version"] == night
        assert commit["abtt"]["transform"]["id"] == record["transform"]["id"]

    abtt.run(job.source, tmp_path / "scratch", **job.options | {"incremental": False})
    assert read(tmp_path / "scratch") == nights[-1]
    assert read(job.dest, version=2) == nights[2]
    assert DeltaTable(job.dest).metadata().partition_columns == ["day"]
    assert result_of("verify", job.dest)["words"] == len(nights[-1])


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_during_the_run_comes_first_and_its_rows_stay(job, monkeypatch, overwrite):
    def after_another(*arguments, publish=execute.publish):
        job.append(rows(900, 910), to=job.dest)
        publish(*arguments)

    DeltaTable(job.source).delete("id < 5")
    with monkeypatch.context() as patch, pytest.raises(abtt.TemporaryError, match="another writer"):
        patch.setattr(execute, "publish", after_another)
        job.run(overwrite=overwrite)
    job.run(overwrite=overwrite)
    job.assert_is_fresh(others=10)
    DeltaTable(job.source).delete("id < 10")
    job.run()
    job.assert_is_fresh(others=10)


def test_our_rows_are_still_ours_after_a_compaction_and_a_vacuum(job):
    job.append(rows(300, 400))
    job.run()
    DeltaTable(job.dest).optimize.compact()
    DeltaTable(job.dest).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert job.run()["status"] == "already-done"
    assert "was compacted" in cli("verify", job.dest, code=65).stderr
    DeltaTable(job.source).delete("id >= 390")
    assert job.run()["parts"]["kept"] == 1
    job.assert_is_fresh()


@pytest.mark.parametrize("others", [0, 10])
def test_a_night_that_only_drops_a_partition(job, others):
    if others:
        job.append(rows(900, 900 + others), to=job.dest)
    DeltaTable(job.source).delete("day = 'd/0'")
    changes = job.run(max_drift=0.5)["changes"]
    assert (len(changes["added"]), len(changes["removed"])) == (0, 1)
    job.assert_is_fresh(others)
    assert DeltaTable(job.dest).metadata().partition_columns == ["day"]


def mix(job):
    job.append(rows(0, 1), to=job.dest)
    DeltaTable(job.dest).optimize.compact()


@pytest.mark.parametrize(
    "change",
    [
        lambda job: DeltaTable(job.dest).update({"text": "'theirs'"}, predicate="id = 1"),
        lambda job: DeltaTable(job.dest).restore(0),
        lambda job: job.append(
            rows(900, 901).append_column("x", [[1]]), to=job.dest, schema_mode="merge"
        ),
        mix,
    ],
    ids=["update", "restore", "new column", "compacted with their rows"],
)
def test_another_writers_change_to_our_rows_is_replaced_only_when_asked(job, change):
    DeltaTable(job.source).delete("id = 250")
    job.run()
    change(job)
    version = job.version()
    with pytest.raises(abtt.DestinationExistsError, match="changed since"):
        job.run()
    assert "another writer has made or changed" in cli("verify", job.dest, code=65).stderr
    assert job.run(overwrite=True)["delta_version"] == version + 1
    job.assert_is_fresh()


def test_a_new_column_does_not_cost_another_writer_its_rows(job):
    job.append(rows(900, 910), to=job.dest)
    job.append(rows(300, 310).append_column("x", [range(10)]), schema_mode="merge")
    with pytest.raises(abtt.DestinationExistsError, match="columns have changed"):
        job.run()
    assert job.version() == 1


def test_a_foreign_table_is_replaced_only_when_asked_and_keeps_its_past(tmp_path):
    job, properties = Nightly(tmp_path), {"delta.checkpointInterval": "2"}
    write_deltalake(job.dest, pa.table({"id": [1]}), name="theirs", configuration=properties)
    with pytest.raises(abtt.DestinationExistsError, match="something else wrote it"):
        job.run()
    with pytest.raises(abtt.DestinationExistsError, match="to_format=delta"):
        abtt.run(job.source, f"{job.dest}/", overwrite=True)
    job.run(overwrite=True)
    assert read(job.dest, version=0) == [{"id": 1}]
    for first in (300, 310, 320):
        job.append(rows(first, first + 10))
        assert job.run()["parts"]["written"] == 1
    job.assert_is_fresh()
    assert DeltaTable(job.dest).metadata().name == "theirs"
    assert list(job.dest.glob("_delta_log/*3.checkpoint.parquet"))
    assert len(list(job.dest.glob("_abtt/*"))) == 1

    DeltaTable(job.dest).alter.add_constraint({"positive": "id >= 0"})
    job.append(rows(330, 340))
    with pytest.raises(abtt.DestinationExistsError, match=r"delta\.constraints\.positive"):
        job.run()


def test_a_lost_or_damaged_part_is_found(job):
    first, second = sorted(job.dest.glob("day=*/*.parquet"))
    first.write_bytes(first.read_bytes()[::-1])
    assert f"{first} is damaged" in cli("verify", job.dest, code=65).stderr
    first.write_bytes(first.read_bytes()[::-1])
    second.unlink()
    assert job.run()["parts"]["written"] == 1
    job.assert_is_fresh()


def test_a_refit_replaces_every_part_in_one_commit(tmp_path):
    job = Nightly(tmp_path)
    refit = {"transform": None, "method": "abtt", "refit": True}
    job.run(**refit)
    job.append(rows(300, 400))
    assert job.run(**refit)["drift"]["rows"] == 100
    job.transform = abtt.fit(VECTORS[:400], 1)
    job.assert_is_fresh()
    assert job.version() == 1


@pytest.mark.parametrize(
    "values",
    [
        ["a b/c=%41", "é+?#:", None],
        [date(2024, 2, 29), date(1, 1, 1), None],
        [datetime(2024, 1, 2, 3, 4, 5, 6, UTC), datetime(2024, 1, 2, tzinfo=UTC), None],
        [True, False, None],
        pa.array([-1, 2, None], pa.int16()),
    ],
    ids=["text", "date", "time", "boolean", "integer"],
)
def test_partitions_come_back_the_same(tmp_path, values):
    table = rows(0, 3).set_column(3, "day", pa.array(values))
    write_deltalake(tmp_path / "source", table, partition_by="day")
    abtt.run(tmp_path / "source", tmp_path / "dest", 1, to_format="delta")
    source, dest = (DeltaTable(tmp_path / name) for name in ("source", "dest"))
    assert dest.schema() == source.schema()
    assert dest.metadata().partition_columns == ["day"]
    assert [row["day"] for row in read(tmp_path / "dest")] == table["day"].to_pylist()


def test_columns_keep_their_order_around_a_partition(tmp_path):
    job, order = Nightly(tmp_path), ["id", "day", "embedding", "text"]
    shutil.rmtree(job.source)
    job.append(rows(0, 300).select(order))
    job.run(output_column="clean")
    DeltaTable(job.source).delete("day = 'd/0'")
    job.run(output_column="clean")
    assert list(read(job.dest)[0]) == [*order, "clean"]


def convert(folder, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(np.float16([1, 2, 3, 4.5]), 2)
    table = pa.table({"id": [1, 2], "embedding": vectors, **columns})
    pq.write_table(table, folder / "a.parquet")
    abtt.run(folder / "a.parquet", folder / "dest", 0, to_format="delta", vector_column="embedding")
    return table


def test_types_that_delta_lacks_keep_their_values(tmp_path):
    times = [datetime(2024, 1, 1, 0, 0, 0, 1), None]
    table = convert(
        tmp_path,
        tag=pa.array(["a", "b"]).dictionary_encode(),
        byte=pa.array([255, 0], pa.uint8()),
        huge=pa.array([2**64 - 1, 0], pa.uint64()),
        naive=pa.array(times, pa.timestamp("ns")),
        zoned=pa.array(times, pa.timestamp("ns", "Asia/Tokyo")),
        nested=pa.array([{"n": [2**32 - 1]}, None], pa.struct({"n": pa.large_list(pa.uint32())})),
        price=[Decimal("1.50"), None],
        nothing=pa.nulls(2),
    )
    found = read(tmp_path / "dest")
    assert [row.pop("embedding") for row in found] == [[-1, -1.25], [1, 1.25]]
    assert found == table.drop_columns("embedding").to_pylist()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"t": pa.array([1, 2], pa.timestamp("ns"))}, "does not fit"),
        ({"t": pa.array([1, 2], pa.duration("s"))}, "no type for the column 't'"),
        ({"ID": ["a", "b"]}, "differ only in case"),
        ({"s": [{"a": 1, "A": 2}, None]}, "(?i)'a' and 'a' differ only in case"),
    ],
)
def test_what_delta_cannot_hold_is_refused(tmp_path, column, message):
    with pytest.raises(abtt.InputError, match=message):
        convert(tmp_path, **column)
    assert not (tmp_path / "dest").exists()


@pytest.mark.parametrize("flags", ["--dtype float16", "--keep-versions 2"])
def test_options_that_delta_cannot_follow_are_refused(tmp_path, flags):
    done = cli("run", tmp_path / "a", tmp_path / "b", "--to", "delta", *flags.split(), code=2)
    assert flags.split()[0] in done.stderr


def test_workers_write_to_s3_with_credentials_from_the_environment(cluster, bucket, tmp_path):
    lake = write_lake(tmp_path / "lake", documents(VECTORS))
    for part in lake.rglob("*.parquet"):
        bucket.put(part.relative_to(tmp_path).as_posix(), part.read_bytes())
    command = ("run", bucket.url("lake"), bucket.url("dest"), "-D", 1, "--to", "delta")
    cli(*command, "--scheduler", cluster.address, env=bucket.env)
    assert result_of("verify", bucket.url("dest"), env=bucket.env)["chunks"] == 3
    for name in bucket.names("dest/"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bucket.get(name))
    found = pa.Table.from_pylist(read(tmp_path / "dest"))
    assert set(found["day"].to_pylist()) == {1, 2, 3}
    expected = all_but_the_top(VECTORS, 1)
    np.testing.assert_allclose(plain_rows(found["embedding"]), expected, atol=1e-5)


def test_a_stored_table_is_still_known_as_ours(tmp_path):
    shutil.copytree(STORED, tmp_path / "dest")
    assert result_of("verify", tmp_path / "dest")["words"] == 6
