"""What only Windows does. conftest.py leaves this file out elsewhere."""

import os
import threading

import numpy as np
import pytest

import abtt
from abtt.jobs.config import read_job
from abtt.storage.location import Location
from abtt.storage.tree import Tree
from support.tables import all_but_the_top, content_of, read


@pytest.mark.parametrize(
    ("given", "url"),
    [
        (r"C:\data\a.bin", "C:/data/a.bin"),
        ("C://data/a.bin", "C:/data/a.bin"),
        ("file:///C:/data/a.bin", "C:/data/a.bin"),
        (r"\\?\C:\data\a.bin", "C:/data/a.bin"),
        (r"\\server\share\data\a.bin", "//server/share/data/a.bin"),
        (r"\\?\UNC\server\share\data\a.bin", "//server/share/data/a.bin"),
    ],
)
def test_drives_and_shares_are_local(given, url):
    place = Location.parse(given)
    assert (place.url, place.is_local, place.name) == (url, True, "a.bin")
    assert place.parent / "a.bin" == place


def test_a_glob_with_backslashes(tmp_path):
    tree = Tree.of_glob(Location.parse(rf"{tmp_path}\day=*\*.parquet"))
    assert (tree.root.path, tree.pattern) == (tmp_path, ("day=*", "*.parquet"))


def test_a_name_that_windows_forbids_is_not_worth_a_retry(source, tmp_path):
    with pytest.raises(abtt.UsageError, match="Check the path"):
        abtt.run(source, tmp_path / "a|b.bin")


def test_backslashes_that_toml_reads_as_escapes(tmp_path):
    (tmp_path / "job.toml").write_text(r'source = "C:\new\table.bin"')
    with pytest.raises(abtt.UsageError, match="single quotes"):
        read_job(tmp_path / "job.toml", {})


@pytest.mark.parametrize(
    ("name", "held", "options"),
    [
        ("out.bin", "out.bin", {}),
        ("out.npy", "out.npy.vocab.txt", {}),
        ("out.zarr", "out.zarr/vectors/c/0/0", {}),
        ("out/", "out/*.parquet", {}),
        ("out.bin", "out.bin/current.json", {"keep_versions": 1}),
    ],
)
def test_a_destination_held_open_loses_nothing(source, table, tmp_path, name, held, options):
    dest = f"{tmp_path}/{name}"
    abtt.run(source, dest, 1, **options)
    before, file = read(dest)[1], next(tmp_path.glob(held))
    with file.open("rb"), pytest.raises(abtt.TemporaryError) as refusal:
        abtt.run(source, dest, 2, overwrite=True, **options)
    assert refusal.value.exit_code == 75
    assert refusal.value.cause == f"{file.as_posix()} is in use by another program"
    np.testing.assert_array_equal(read(dest)[1], before)
    assert abtt.run(source, dest, 1, **options)["status"] == "already-done"


@pytest.mark.parametrize("options", [{"overwrite": True}, {"keep_versions": 1}])
def test_the_work_outlasts_a_destination_held_open(source, table, tmp_path, options):
    dest = tmp_path / "out.bin"
    abtt.run(source, dest, 1, **options)
    held = dest if dest.is_file() else dest / "current.json"
    with held.open("rb"), pytest.raises(abtt.TemporaryError):
        abtt.run(source, dest, 2, **options)
    tasks = abtt.run(source, dest, 2, **options)["tasks"]
    assert tasks["ingest"]["done"] == tasks["write"]["done"] == 0
    np.testing.assert_allclose(read(dest)[1], all_but_the_top(table[1], 2), atol=1e-5)


def test_an_old_version_that_is_being_read_stays_whole(source, tmp_path):
    abtt.run(source, tmp_path / "out.zarr", 1, keep_versions=1)
    [old] = (tmp_path / "out.zarr").glob("v*")
    before = content_of(old)
    with next(old.rglob("vocab.parquet")).open("rb"):
        assert abtt.run(source, tmp_path / "out.zarr", 2, keep_versions=1)["status"] == "done"
    assert content_of(old) == before


def test_a_file_that_a_scanner_opens_for_a_moment_is_waited_for(tmp_path):
    place = Location.parse(tmp_path / "file")
    place.write_bytes(b"old")
    threading.Timer(0.2, place.open().close).start()
    place.write_bytes(b"new")
    assert (place.read_bytes(), os.listdir(tmp_path)) == (b"new", ["file"])
