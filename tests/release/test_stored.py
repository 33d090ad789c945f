"""What release 2 stored opens whole, and its jobs go on. The fixture is never rewritten."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import result_of
from support.lakes import documents, plain_rows
from support.models import all_but_the_top, contents
from support.stored_by_release_2 import JOBS, parquet_bytes
from support.tables import read

STORED = Path(__file__).parents[1] / "fixtures/release-2"
ROWS = np.load(STORED / "rows.npy")
IN_LAKE = np.delete(ROWS, 1, axis=0)  # that row's vector is null
PLAIN = all_but_the_top(ROWS, 1)
NEW_ROWS = ROWS[:5] + 0.25


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("table.zarr", ROWS),
        ("processed.zarr", PLAIN(ROWS)),
        ("new-model", PLAIN(ROWS)),
        ("clean", PLAIN(IN_LAKE)),
        ("refitted", all_but_the_top(IN_LAKE, 1)(IN_LAKE)),
        ("versions", PLAIN(IN_LAKE)),
    ],
)
def test_a_folder_opens_and_is_whole(name, expected):
    assert_close(read(STORED / name, skip_bad_rows=True)[1], expected)
    assert result_of("verify", STORED / name)["status"] == "ok"


def test_a_file_opens_with_its_words():
    words, vectors = read(STORED / "out.npy")
    assert words == [b"w%d" % row for row in range(12)]
    assert_close(vectors, PLAIN(ROWS))


def test_going_back_to_the_older_version(tmp_path):
    folder = shutil.copytree(STORED / "versions", tmp_path / "versions")
    shutil.copy(next(folder.glob("v000001-*/current.json")), folder)
    assert_close(read(folder, skip_bad_rows=True)[1], PLAIN(IN_LAKE[:5]))


@pytest.mark.parametrize(
    ("name", "frequencies"),
    [
        ("plain.npz", None),
        ("processed.zarr/transform.npz", None),
        ("rank.npz", 1 / np.arange(1, 13)),
        ("counts.npz", np.arange(1, 13)),
    ],
)
def test_a_transform_applies(name, frequencies):
    lengths = 1 if frequencies is None else 0.001 / (0.001 + frequencies / frequencies.sum())
    found = abtt.Transform.load(STORED / name).apply(abtt.open(STORED / "source.bin")).vectors
    assert_close(found / np.c_[lengths], PLAIN(ROWS))


def put_stored(bucket):
    for name, data in contents(STORED).items():
        bucket.put(name, data)


def run(job, bucket, env):
    return result_of(*job.replace("@/", bucket.url("")).split(), env=env)


def test_every_finished_job_is_a_no_op(bucket, proxy):
    put_stored(bucket)
    statuses = {job: run(job, bucket, proxy.env)["status"] for job in JOBS}
    assert statuses == dict.fromkeys(JOBS, "already-done")
    assert [request.target for request in proxy.requests if request.changes] == []


def test_nightly_jobs_go_on_from_where_they_were(bucket, proxy):
    put_stored(bucket)
    bucket.put("lake/day=3/part.parquet", parquet_bytes(documents(NEW_ROWS, 12)))
    rows = np.vstack([IN_LAKE, NEW_ROWS])

    def rows_in(folder):
        files = (bucket.get(f"{folder}/day={day}/part.parquet") for day in (1, 2, 3))
        table = pa.concat_tables(pq.read_table(pa.BufferReader(data)) for data in files)
        return [row for row in plain_rows(table["embedding"]) if row]

    frozen, refitted, version = (run(job, bucket, proxy.env) for job in JOBS[-3:])
    for record, folder in ((frozen, "clean"), (version, f"versions/{version['version']}/result")):
        assert record["parts"] == {"read": 1, "written": 1, "kept": 2, "removed": 0}
        assert (record["words"], record["null_vectors"]) == (17, 1)
        assert_close(rows_in(folder), PLAIN(rows))
    changed = {request.key for request in proxy.requests if request.changes}
    assert {key for key in changed if key.startswith("clean/day")} == {"clean/day=3/part.parquet"}
    assert version["version"].startswith("v000003")
    assert refitted["drift"]["rows"] == 5
    assert_close(rows_in("refitted"), all_but_the_top(rows, 1)(rows))
