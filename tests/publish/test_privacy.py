"""A new result is no more open than its source."""

import os
import signal
import stat

import pytest

import abtt
from support.cli import cli, finish, interrupted
from support.lakes import documents, write_lake
from support.systems import needs_signals

pytestmark = needs_signals  # Windows has no such modes either

KINDS = ["out.npy", "out.zarr", "out/", "out --to delta", "out/ --keep-versions 2"]


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def results(tmp_path):
    (folder := tmp_path / "results").mkdir()
    return folder


def modes_in(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_a_private_source_gives_is_private(kind, source, results):
    source.chmod(0o600)
    for count in (1, 2):
        flags = ("-D", count, "--overwrite", "--save-transform", "t.npz")
        cli("run", source, *kind.split(), *flags, cwd=results)
        assert modes_in(results) == {0o600, 0o700}


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("", 0o700, {0o600, 0o700}),
        ("day=2", 0o750, {0o640, 0o750}),
        ("day=2/part-0.parquet", 0o400, {0o600, 0o700}),
        ("day=2/part-0.parquet", 0o444, {0o644, 0o755}),
    ],
)
def test_a_folder_is_as_private_as_anything_in_it(name, mode, expected, table, tmp_path, results):
    ((lake := write_lake(tmp_path / "lake", documents(table[1]))) / name).chmod(mode)
    cli("run", lake, f"{results}/out/", "--method", "abtt")
    assert modes_in(results) == expected


def test_a_result_that_was_opened_up_stays_open(source, results):
    source.chmod(0o600)
    cli("run", source, out := results / "out.bin")
    out.chmod(0o644)
    cli("run", source, out, "-D", 2, "--overwrite")
    assert stat.S_IMODE(out.stat().st_mode) == 0o644


def test_the_work_is_private_meanwhile(source, results):
    source.chmod(0o600)
    command = ("run", source, results / "out.bin")
    finish(interrupted("abtt.publish.commit:publish", 1, signal.SIGKILL, *command), -signal.SIGKILL)
    assert [stat.S_IMODE(path.stat().st_mode) for path in results.iterdir()] == [0o700]


def test_so_are_a_saved_table_a_fit_and_a_report(source, results):
    source.chmod(0o600)
    abtt.save(abtt.fit(opened := abtt.open(source)).apply(opened), results / "out.npy")
    cli("fit", source, results / "t.npz")
    cli("report", source, results / "report.html", "--tasks", "overlap")
    assert modes_in(results) == {0o600}
