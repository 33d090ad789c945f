"""A Delta destination that others also delete from, restore, compact and annotate."""

import json
import shutil
from datetime import UTC, datetime

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import abtt
from abtt.formats.delta import rows as delta_rows
from abtt.formats.delta.log import DeltaLog
from support import other_writer as other
from support.cli import cli, result_of
from support.delta_nightly import Nightly, read, rows


@pytest.fixture
def job(tmp_path):
    job = Nightly(tmp_path)
    job.run()
    return job


def ids(table):
    return [row["id"] for row in other.rows_of(table)]


def in_partition(job, value):
    """Starts again with a source that has this one partition. Gives a way to add to it."""

    def add(first, last):
        job.append(rows(first, last).set_column(3, "day", pa.array([value] * (last - first))))

    shutil.rmtree(job.source)
    add(0, 20)
    return add


def add_column(job, values):
    job.append(rows(300, 301).append_column("x", [values]), schema_mode="merge")


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def assert_only_overwrite_repairs(job):
    before = files_in(job.dest)
    assert "another writer" in cli("verify", job.dest, code=65).stderr
    with pytest.raises(abtt.DestinationExistsError, match="changed since"):
        job.run()
    assert files_in(job.dest) == before
    assert job.run(overwrite=True)["status"] == "done"
    assert ids(job.dest) == ids(job.source)
    assert result_of("verify", job.dest)["words"] == len(ids(job.source))


@pytest.mark.parametrize("cleans_up", [False, True])
def test_a_file_with_a_deletion_vector_is_really_removed(job, cleans_up):
    other.delete_by_vector(job.dest, [3])
    if cleans_up:
        other.clean_up_log(job.dest)
    assert_only_overwrite_repairs(job)


def test_a_file_is_removed_as_spark_spelled_it(tmp_path):
    add = in_partition(job := Nightly(tmp_path), "Zürich")
    add(20, 30)
    job.run()
    other.compact_as_spark(job.dest)
    add(30, 40)
    job.run()
    job.assert_is_fresh()


def test_deltalake_can_remove_a_file_as_we_spelled_it(tmp_path):
    job, folder = Nightly(tmp_path), tmp_path / "lake" / "day=é +!$&'(),;@~[x]"
    folder.mkdir(parents=True)
    pq.write_table(rows(0, 20).drop_columns("day"), folder / "a.parquet")
    abtt.run(folder.parent, job.dest, **job.options)
    other.delete(job.dest, [0])
    assert ids(job.dest) == list(range(1, 20))


@pytest.mark.parametrize("cleans_up", [False, True])
@pytest.mark.parametrize("compacts", [False, True])
def test_restored_rows_are_not_taken_for_another_writers(job, compacts, cleans_up):
    job.append(rows(300, 310))
    job.run()
    if compacts:
        other.compact(job.dest)
    before = job.version()
    DeltaTable(job.source).delete("day = 'd/1'")
    job.run(max_drift=0.5)
    other.restore(job.source, 1)
    other.restore(job.dest, before)
    if cleans_up:
        other.clean_up_log(job.dest)
    assert_only_overwrite_repairs(job)


def test_a_change_that_was_undone_is_no_change(job):
    other.delete(job.dest, [3])
    other.restore(job.dest, 0)
    job.append(rows(900, 910), to=job.dest)
    other.delete(job.dest, range(900, 910))
    assert job.run()["status"] == "already-done"
    assert result_of("verify", job.dest)["words"] == 300


def test_added_rows_are_no_part_of_a_whole_run(tmp_path):
    job = Nightly(tmp_path)
    job.options["incremental"] = False
    job.run()
    job.append(rows(900, 910), to=job.dest)
    assert_only_overwrite_repairs(job)


def test_a_commit_that_would_leave_other_files_is_refused(job, monkeypatch):
    other.delete(job.source, [3])
    before = files_in(job.dest)
    monkeypatch.setattr(DeltaLog, "removes", lambda *_: [])
    with pytest.raises(abtt.DestinationExistsError, match="would leave other files"):
        job.run()
    assert files_in(job.dest) == before


def test_a_partition_time_with_no_zone_is_put_right_by_the_next_night(tmp_path, monkeypatch):
    in_partition(job := Nightly(tmp_path), datetime(2024, 1, 2, 3, tzinfo=UTC))
    with monkeypatch.context() as patch:  # as 0.3 wrote it
        patch.setattr(delta_rows, "partition_values", lambda *_: {"day": "2024-01-02 03:00:00"})
        job.run()
    assert "time with no zone" in cli("verify", job.dest, code=65).stderr
    job.run()
    [add] = other.live_adds(job.dest)
    assert add["partitionValues"] == {"day": "2024-01-02T03:00:00.000000Z"}
    job.assert_is_fresh()
    assert job.run()["status"] == "already-done"


def test_the_change_feed_of_a_week_replays_to_the_table(tmp_path):
    add = in_partition(job := Nightly(tmp_path), "a")  # deltalake 1.6's feed fails on an escape
    job.run()
    other.set_properties(job.dest, {"delta.enableChangeDataFeed": "true"})
    held = {row["id"]: row for row in read(job.dest)}
    for night in range(7):
        add(20 + 10 * night, 30 + 10 * night)
        other.delete(job.source, [10 * night])
        if night == 3:
            other.compact(job.dest)
        job.run(max_drift=0.9)
    feed = pa.table(DeltaTable(job.dest).load_cdf(starting_version=2).read_all()).to_pylist()
    for change in sorted(feed, key=lambda row: (row["_commit_version"], row["_change_type"])):
        row = {key: value for key, value in change.items() if key[0] != "_"}
        if change["_change_type"] == "delete":
            assert held.pop(row["id"]) == row
        else:
            assert held.setdefault(row["id"], row) is row
    assert [held[key] for key in sorted(held)] == read(job.dest)


@pytest.mark.parametrize("value", [1, datetime(2024, 1, 2)], ids=["number", "time"])
def test_a_new_column_keeps_the_protocol_and_the_order_of_commit_times(job, value):
    other.commit(job.dest, other.with_features(job.dest, "deletionVectors"))
    other.commit(job.dest, other.with_features(job.dest, "inCommitTimestamp", readers_too=False))
    metadata, ahead = other.latest(job.dest, "metaData"), 2**42
    metadata["configuration"]["delta.enableInCommitTimestamps"] = "true"
    actions = [{"commitInfo": {"inCommitTimestamp": ahead}}, {"metaData": metadata}]
    (job.dest / f"_delta_log/{3:020}.json").write_text("\n".join(map(json.dumps, actions)))
    before = DeltaTable(job.dest).protocol()
    add_column(job, [value])
    job.run()
    after, more = DeltaTable(job.dest), set() if value == 1 else {"timestampNtz"}
    assert set(after.protocol().writer_features) == {*before.writer_features, *more}
    assert set(after.protocol().reader_features) == {*before.reader_features, *more}
    assert after.metadata().id == metadata["id"]
    assert next(iter(after.history(1)))["inCommitTimestamp"] == ahead + 1
    assert [row["x"] for row in other.rows_of(job.dest)] == [None] * 300 + [value]


def comments(table):
    fields = DeltaTable(table).schema().fields
    return {f.name: f.metadata["comment"] for f in fields if "comment" in f.metadata}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_comments_on_either_table_survive(tmp_path, dtype):
    job = Nightly(tmp_path)
    job.options["dtype"] = dtype
    other.comment(job.source, "embedding", "by e5")
    other.comment(job.source, "text", "raw")
    job.run()
    other.comment(job.dest, "id", "clé")
    other.comment(job.dest, "text", "checked")
    assert job.run()["status"] == "already-done"
    job.append(rows(310, 320))
    assert job.run()["parts"]["written"] == 1
    assert comments(job.dest) == {"id": "clé", "text": "checked", "embedding": "by e5"}
    other.comment(job.source, "embedding", "by e6")
    add_column(job, [1])
    job.run()
    assert comments(job.dest) == {"id": "clé", "text": "checked", "embedding": "by e6"}


def empty_the_pointer(table):
    other.checkpoint(table)
    (table / "_delta_log/_last_checkpoint").write_bytes(b"")


def checkpoint_with_a_sidecar(table):
    other.commit(table, other.with_features(table, "v2Checkpoint"))
    other.clean_up_log(table)
    [point] = table.glob("_delta_log/*.checkpoint.parquet")
    whole, version = pq.read_table(point), int(point.name[:20])
    (sidecar := point.parent / "_sidecars/a.parquet").parent.mkdir()
    pq.write_table(whole.filter(pc.field("add").is_valid()).select(["add", "remove"]), sidecar)
    about = {"path": sidecar.name, "sizeInBytes": sidecar.stat().st_size, "modificationTime": 1}
    actions = [{"checkpointMetadata": {"version": version}}, {"sidecar": about}]
    actions += (a for a in other.actions_of(table) if a.keys() & {"protocol", "metaData", "txn"})
    name = f"{version:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json"
    point.with_name(name).write_text("\n".join(map(json.dumps, actions)))
    point.with_name("_last_checkpoint").write_text(json.dumps({"version": version, "size": 5}))
    point.unlink()


@pytest.mark.parametrize(
    "upkeep", [other.clean_up_log, empty_the_pointer, checkpoint_with_a_sidecar]
)
def test_the_logs_upkeep_does_not_stop_the_job(job, upkeep):
    job.append(rows(900, 910), to=job.dest)
    other.set_properties(job.dest, {"owner": "search"})
    upkeep(job.dest)
    other.delete(job.source, [3])
    assert job.run()["parts"]["kept"] == 1
    assert ids(job.dest) == [*ids(job.source), *range(900, 910)]


@pytest.mark.parametrize("demand", ["delta.appendOnly", "rowTracking", "icebergCompatV2"])
def test_what_we_cannot_honour_is_refused_before_any_work(job, monkeypatch, demand):
    if "." in demand:
        other.set_properties(job.dest, {demand: "TRUE"})
    else:
        features = other.with_features(job.dest, demand, "domainMetadata", readers_too=False)
        other.commit(job.dest, features)
    other.delete(job.source, [3])
    before = files_in(job.dest)
    monkeypatch.setattr("abtt.sources.files.FileInput.open", None)
    with pytest.raises(abtt.DestinationExistsError, match=demand) as refused:
        job.run(overwrite=True)
    assert refused.value.remedy.startswith("Unset") == (demand == "delta.appendOnly")
    assert files_in(job.dest) == before


def test_a_panic_in_deltalake_is_an_error_of_ours(job, monkeypatch):
    def panic(*_):
        raise type("PanicException", (BaseException,), {})("index out of bounds")

    monkeypatch.setattr(deltalake.DeltaTable, "transaction_version", panic)
    with pytest.raises(abtt.DestinationExistsError, match=r"dest \(index out of bounds\)"):
        job.run()
