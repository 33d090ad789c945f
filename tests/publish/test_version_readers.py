"""Reading a folder of versions: without abtt, after going back, and from an earlier release."""

import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import result_of
from support.lakes import documents, plain_rows
from support.tables import all_but_the_top, make_table, read

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/fixtures/versions-1"
VECTORS = make_table(400, 12)[1]


@pytest.fixture
def two_nights(tmp_path):
    """Gives the job, and the folders of its two versions."""
    (tmp_path / "lake").mkdir()

    def job():
        record = abtt.run(tmp_path / "lake", f"{tmp_path}/clean/", 1, keep_versions=3)
        return tmp_path / "clean" / record["version"]

    versions = []
    for first in (0, 200):
        part = documents(VECTORS[first : first + 200], first)
        pq.write_table(part, tmp_path / f"lake/{first}.parquet")
        versions.append(job())
    return job, *versions


def test_the_docs_reader_finds_the_newest(two_nights, tmp_path, monkeypatch):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/scheduling.md").read_text(), re.S
    )
    [snippet] = [block for block in blocks if "current.json" in block]
    monkeypatch.chdir(tmp_path)
    exec(snippet, names := {})
    expected = all_but_the_top(VECTORS, 1)
    np.testing.assert_allclose(plain_rows(names["table"]["embedding"]), expected, atol=1e-5)
    assert list(names["frame"]["id"].compute(scheduler="sync")) == names["table"]["id"].to_pylist()


def test_a_versions_own_folder_is_a_source(two_nights):
    assert [len(read(folder)[1]) for folder in two_nights[1:]] == [200, 400]


def test_a_version_that_was_gone_back_from_is_never_written_again(two_nights, tmp_path):
    job, first, second = two_nights
    shutil.copy(first / "current.json", tmp_path / "clean")
    assert job().name > second.name
    assert len(read(tmp_path / "clean")[1]) == 400


def test_stored_versions_and_a_stored_profile_still_open(tmp_path):
    rows = np.load(STORED / "rows.npy")
    np.testing.assert_allclose(read(STORED / "clean")[1], all_but_the_top(rows, 1), atol=1e-5)
    assert result_of("verify", STORED / "clean")["chunks"] == 2
    [older] = STORED.glob("clean/v000001-*")
    np.testing.assert_allclose(read(older)[1], all_but_the_top(rows[:20], 1), atol=1e-5)

    np.save(tmp_path / "a.npy", rows.mean(axis=0) + 2 * (rows - rows.mean(axis=0)))
    record = abtt.run(tmp_path / "a.npy", tmp_path / "b.npy", transform=STORED / "transform.npz")
    expected = {"rows": 40, "mean_shift": 0, "scale": 2, "removed_variance": 1, "score": np.log(2)}
    assert record["drift"] == pytest.approx(expected, abs=1e-5)
