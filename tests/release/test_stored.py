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
from support.tables import read

STORED = Path(__file__).parents[1] / "fixtures/release-2"
ROWS = np.load(STORED / "rows.npy")
IN_LAKE = np.delete(ROWS, 1, axis=0)  # that row's vector is null
PLAIN = all_but_the_top(ROWS, 1)
NEW_ROWS = ROWS[:5] + 0.25
# They ran on S3, where a file's version outlasts a checkout. @ stands for the bucket.
NIGHTLY = [
    "run @/lake @/clean/ --transform @/plain.npz --incremental --in-place",
    "run @/lake @/refitted/ --incremental --method abtt --refit --in-place",
    "run @/lake @/versions/ --transform @/plain.npz --incremental --keep-versions 2",
]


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


def test_nightly_jobs_go_on_from_where_they_were(bucket, proxy):
    put_stored(bucket)
    pq.write_table(documents(NEW_ROWS, 12), part := pa.BufferOutputStream())
    bucket.put("lake/day=3/part.parquet", part.getvalue().to_pybytes())
    rows = np.vstack([IN_LAKE, NEW_ROWS])

    def rows_in(folder):
        files = (bucket.get(f"{folder}/day={day}/part.parquet") for day in (1, 2, 3))
        table = pa.concat_tables(pq.read_table(pa.BufferReader(data)) for data in files)
        return [row for row in plain_rows(table["embedding"]) if row]

    frozen, refitted, version = (run(job, bucket, proxy.env) for job in NIGHTLY)
    for record, folder in ((frozen, "clean"), (version, f"versions/{version['version']}/result")):
        assert record["parts"] == {"read": 3, "written": 3, "kept": 0, "removed": 0}
        assert (record["words"], record["null_vectors"]) == (17, 1)
        assert_close(rows_in(folder), PLAIN(rows))
    assert version["version"].startswith("v000003")
    assert refitted["drift"]["rows"] == 5
    assert_close(rows_in("refitted"), all_but_the_top(rows, 1)(rows))
