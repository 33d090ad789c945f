"""What readers and later jobs meet while a folder of parts is changed."""

import os
import signal

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.storage import system
from support.cli import cli, finish, interrupted, result_of
from support.forked import fork, run_killed
from support.lakes import documents, read_lake, write_lake
from support.servers import storage_options
from support.systems import linux_only, needs_signals
from support.tables import make_table

VECTORS = make_table(80, 6)[1]
NIGHT = {"method": "abtt", "incremental": True}


class Nights:
    """The first night has the ids 0 to 59. Each later one drops a day, and adds another."""

    def __init__(self, folder):
        self.lake, self.clean = write_lake(folder / "lake", documents(VECTORS[:60])), folder / "out"
        self.command = ("run", self.lake, f"{self.clean}/", "--method", "abtt", "--incremental")
        cli(*self.command)

    def turn(self, day=1):
        (self.lake / f"day={day}/part-0.parquet").unlink()
        (new := self.lake / f"day={day + 3}").mkdir()
        pq.write_table(documents(VECTORS[60:], 20 * (day + 2)), new / "part-0.parquet")

    def ids(self):
        found = read_lake(self.clean)["id"].to_numpy() - 2**60
        np.testing.assert_array_equal(found, found[0] + np.arange(60))
        return found[0]

    def downstream(self):
        record = abtt.run(self.clean, f"{self.clean}-next/", method="none", incremental=True)
        return 0 if record["status"] == "already-done" else record["parts"]["written"]


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


AROUND_THE_SWAP = [("abtt.storage.system:exchange", 1), ("shutil:rmtree", 1)]
AT_EACH_RENAME = [("abtt.storage.system:replace", call) for call in range(1, 99)]


@linux_only
@pytest.mark.parametrize(
    "moments", [AROUND_THE_SWAP, pytest.param(AT_EACH_RENAME, marks=pytest.mark.exhaustive)]
)
def test_a_killed_update_leaves_one_whole_night(moments, tmp_path):
    seen = set()
    for number, moment in enumerate(moments):
        nights = Nights(tmp_path / str(number))
        assert nights.downstream() == 3
        nights.turn()
        run = interrupted(*moment, signal.SIGKILL, *nights.command)
        has_finished = finish(run, None).returncode == 0
        seen.add(first := nights.ids())
        assert abtt.verify(nights.clean)["status"] == "ok"
        assert abtt.Transform.load(nights.clean).method == "abtt"
        assert nights.downstream() == (1 if first else 0)
        changes = result_of(*nights.command)["changes"]
        assert (nights.ids(), nights.downstream()) == (20, 0 if first else 1)
        if has_finished:
            break
        assert changes == {"added": ["day=4/part-0.parquet"], "removed": ["day=1/part-0.parquet"]}
    assert seen == {0, 20}


def test_with_two_renames_the_next_run_brings_the_old_folder_back(nights, monkeypatch):
    def replace(source, target):
        if target == nights.clean.as_posix():
            raise KeyboardInterrupt
        os.replace(source, target)

    nights.turn()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(system, "exchange", lambda *_: False)
        patch.setattr(system, "replace", replace)
        abtt.run(nights.lake, f"{nights.clean}/", **NIGHT)
    assert not nights.clean.exists()
    cli(*nights.command, "--min-rows", 1000, code=65)
    assert (nights.ids(), abtt.verify(nights.clean)["status"]) == (0, "ok")
    monkeypatch.setattr(system, "exchange", lambda *_: False)
    cli(*nights.command)
    assert nights.ids() == 20


@linux_only
@pytest.mark.parametrize("name", ["out.zarr", "out/"])
def test_an_overwritten_folder_is_never_absent(name, source, tmp_path, monkeypatch):
    def replace(old, new):
        os.replace(old, new)
        assert abtt.verify(dest)["status"] == "ok"

    abtt.run(source, dest := f"{tmp_path}/{name}")
    monkeypatch.setattr(system, "replace", replace)
    assert abtt.run(source, dest, 2, overwrite=True)["status"] == "done"


def test_a_job_downstream_sees_only_real_changes(nights, tmp_path):
    part = nights.clean / "day=3/part-0.parquet"
    alone, inode = (part, tmp_path / "one.parquet"), part.stat().st_ino
    assert (nights.downstream(), abtt.convert(*alone)["status"]) == (3, "done")
    for day in (1, 2):
        nights.turn(day)
        cli(*nights.command)
        assert (nights.downstream(), abtt.convert(*alone)["status"]) == (1, "already-done")
    before = part.stat()
    assert before.st_ino == inode
    part.write_bytes(part.read_bytes().replace(b"cpp-arrow", b"cpp-other"))
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert nights.downstream() == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_without_hard_links_parts_are_copied_or_left_in_place(in_place, nights, monkeypatch):
    def refuse(*_):
        raise PermissionError

    nights.downstream()
    nights.turn()
    monkeypatch.setattr(os, "link", refuse)
    inode = nights.clean.stat().st_ino
    abtt.run(nights.lake, f"{nights.clean}/", in_place=in_place, **NIGHT)
    assert (nights.ids(), nights.downstream()) == (20, 1)
    assert (nights.clean.stat().st_ino == inode) == in_place


@needs_signals
def test_on_s3_a_live_folder_of_parts_is_changed_only_when_asked(nights, bucket):
    job, options = (nights.lake, bucket.url("out/")), storage_options(bucket.env)
    options = {"storage_options": options, **NIGHT}
    (killed := fork(run_killed, "abtt.publish.changes:Fence.delete", *job, **options)).join(120)
    assert killed.exitcode == -signal.SIGKILL
    bucket.put("out/day=1/part-0.parquet", b"as far as it came")
    assert [abtt.run(*job, **options)["status"] for _ in "12"] == ["done", "already-done"]
    nights.turn()
    before = bucket.names(), bucket.content_of("out")
    for way in ({}, {"incremental": False, "overwrite": True}):
        with pytest.raises(abtt.DestinationExistsError, match=r"delta.*keep_versions.*in_place"):
            abtt.run(*job, **options | way)
    assert (bucket.names(), bucket.content_of("out")) == before
    assert abtt.run(*job, in_place=True, **options)["parts"]["written"] == 1
