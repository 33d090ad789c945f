"""A kind of source that has no files needs only its class and its line in `KINDS`."""

import numpy as np
import pytest

import abtt
from abtt.errors import ChangedInputError
from abtt.sources.arrays import array_reading
from abtt.sources.input import KINDS, Input
from abtt.sources.source import ParsedSource
from abtt.table import word_arrays

ADDRESS = "toy://user:hunter2@shelf"
ROWS = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
WORDS = [f"w{n}" for n in range(len(ROWS))]


class Toy(Input):
    version, changes = "first", False

    def __init__(self, address):
        self.name = "toy://" + address.rpartition("@")[2]

    @property
    def fingerprint(self):
        return {"version": self.version}

    def has_changed(self):
        return self.changes

    def open(self, request, spool):
        words = word_arrays.from_list([word.encode() for word in WORDS])
        return ParsedSource(array_reading(words, ROWS), request, name=self.name)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(KINDS, "toy", f"{__name__}:Toy")


def test_a_job_is_done_once_for_each_version(tmp_path, monkeypatch):
    dest = tmp_path / "out.npy"
    record = abtt.run(ADDRESS, dest, components=0)
    np.testing.assert_allclose(np.load(dest), ROWS - ROWS.mean(axis=0), atol=1e-6)
    assert record["sources"][0]["path"] == "toy://shelf"
    assert "hunter2" not in str(record)
    assert abtt.run(ADDRESS, dest, components=0)["status"] == "already-done"
    monkeypatch.setattr(Toy, "version", "second")
    assert abtt.run(ADDRESS, dest, components=0, overwrite=True)["status"] == "done"


def test_nothing_is_published_if_it_changes_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr(Toy, "changes", True)
    with pytest.raises(ChangedInputError, match="toy://shelf changed"):
        abtt.convert(ADDRESS, tmp_path / "out.npy")
    assert not (tmp_path / "out.npy").exists()


def test_it_is_opened_and_analysed():
    assert abtt.open(ADDRESS).words.to_pylist() == WORDS
    assert abtt.inspect(ADDRESS)["words"] == len(WORDS)
