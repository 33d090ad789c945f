"""The record's `changes`, as the scheduling guide uses them to update a search index."""

import re
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.forked import fork, run_killed
from support.lakes import documents
from support.servers import storage_options
from support.systems import needs_signals
from support.tables import make_table

GUIDE = Path(__file__).parents[2] / "docs/guides/scheduling.md"
VECTORS = make_table(100, 8)[1]
KINDS = {"data set": {}, "versions": {"keep_versions": 1}, "delta": {"to_format": "delta"}}


def put(folder, number, shift=0):
    (folder / "lake").mkdir(exist_ok=True)
    part = documents(VECTORS[10 * number + shift :][:10], 10 * number)
    pq.write_table(part, folder / f"lake/{number}.parquet")


@pytest.mark.parametrize("kind", KINDS)
def test_the_guide_keeps_an_index_fresh(tmp_path, kind):
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.S)
    [snippet] = [block for block in blocks if '"changes"' in block]
    exec(snippet, names := {})
    (transform := abtt.fit(VECTORS, 1)).save(tmp_path / "t.npz")
    options = KINDS[kind] | {"transform": tmp_path / "t.npz", "incremental": True}
    index = names["open_index"](":memory:")

    def night(added, removed):
        record = abtt.run(tmp_path / "lake", f"{tmp_path}/clean/", **options)
        assert [len(record["changes"][key]) for key in ("added", "removed")] == [added, removed]
        names["update_index"](index, record)
        source = pq.read_table(tmp_path / "lake").to_pydict()
        ids, vectors = zip(*index.execute("SELECT id, vector FROM rows ORDER BY id"), strict=True)
        assert list(ids) == source["id"]
        expected = transform.apply(np.float32(source["embedding"]))
        np.testing.assert_allclose([np.frombuffer(v, "f4") for v in vectors], expected, atol=1e-5)

    for number in range(3):
        put(tmp_path, number)
    night(3, 0)
    night(0, 0)
    put(tmp_path, 1, shift=50)
    put(tmp_path, 3)
    night(2, 1)
    (tmp_path / "lake/0.parquet").unlink()
    night(0, 1)


@needs_signals
@pytest.mark.parametrize(
    ("place", "refits", "moment"),
    [
        ("disk", False, "dataset:DatasetDestination.seal"),
        ("disk", False, "workspace:Workspace._leave"),
        ("disk", True, "workspace:Workspace._leave"),
        ("s3", True, "dataset:DatasetDestination.seal"),
    ],
)
def test_the_run_after_a_killed_one_reports_its_changes(tmp_path, request, place, refits, moment):
    abtt.fit(VECTORS, 1).save(tmp_path / "t.npz")
    options = {"method": "abtt", "refit": True} if refits else {"transform": tmp_path / "t.npz"}
    options["incremental"] = True
    dest = f"{tmp_path}/clean/"
    if place == "s3":
        bucket = request.getfixturevalue("bucket")
        dest, options["storage_options"] = bucket.url("clean/"), storage_options(bucket.env)
        options["in_place"] = True
    put(tmp_path, 0)
    put(tmp_path, 1)
    abtt.run(tmp_path / "lake", dest, **options)
    (tmp_path / "lake/0.parquet").unlink()
    put(tmp_path, 2)
    killed = fork(run_killed, f"abtt.publish.{moment}", tmp_path / "lake", dest, **options)
    killed.join(120)
    assert killed.exitcode == -signal.SIGKILL
    again = ["1.parquet"] * refits
    expected = {"added": [*again, "2.parquet"], "removed": ["0.parquet", *again]}
    assert abtt.run(tmp_path / "lake", dest, **options)["changes"] == expected
    assert abtt.run(tmp_path / "lake", dest, **options)["changes"] == {"added": [], "removed": []}
