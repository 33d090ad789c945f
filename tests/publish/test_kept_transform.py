"""Every result keeps the transform that made it, and stands for it."""

import signal

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.forked import fork, run_killed
from support.servers import storage_options
from support.systems import needs_signals
from support.tables import all_but_the_top, read

KINDS = ["out.bin", "out.npy", "out.zarr", "out/", "out --to delta", "out.bin --keep-versions 2"]


def assert_removes(count, file, table):
    mapped = abtt.Transform.load(file).apply(table[1])
    np.testing.assert_allclose(mapped, all_but_the_top(table[1], count), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_keeps_its_transform_and_stands_for_it(kind, source, table, tmp_path):
    name, *flags = kind.split()
    for count in (1, 2):
        command = ("run", source, name, *flags, "-D", count, "--overwrite")
        named = result_of(*command, cwd=tmp_path)["transform"]
        assert named["path"] == named["kept"]
        assert_removes(count, named["kept"], table)
    cli("apply", name, source, "again.bin", cwd=tmp_path)
    expected = all_but_the_top(table[1], 2)
    np.testing.assert_allclose(read(tmp_path / "again.bin")[1], expected, atol=1e-4)
    assert_removes(2, tmp_path / ".again.bin.abtt-kept/transform.npz", table)


def test_the_summary_says_where_and_a_copy_leaves_no_transform_behind(source, tmp_path):
    done = cli("run", source, out := tmp_path / "out.bin")
    assert ".out.bin.abtt-kept/transform.npz" in done.stdout + done.stderr
    cli("convert", source, out, "--overwrite")
    assert not list(tmp_path.rglob("*.npz"))
    assert "no transform is kept" in cli("apply", out, source, tmp_path / "b.bin", code=65).stderr


def test_readers_of_the_folder_around_it_pass_over_it(source, table, tmp_path):
    abtt.run(source, tmp_path / "all/0.parquet")
    assert len(pq.read_table(tmp_path / "all")) == len(table[1])
    assert abtt.convert(tmp_path / "all", tmp_path / "out.npy")["warnings"] == []


def test_on_s3_the_transform_has_the_same_address_every_night(source, table, bucket, tmp_path):
    options = {"storage_options": storage_options(bucket.env)}
    for count in (1, 2):
        abtt.run(source, bucket.url("out.bin"), count, overwrite=True, **options)
    (copy := tmp_path / "t.npz").write_bytes(bucket.get(".out.bin.abtt-kept/transform.npz"))
    assert_removes(2, copy, table)
    record = abtt.run(source, tmp_path / "b.bin", transform=bucket.url("out.bin"), **options)
    assert_removes(2, record["transform"]["kept"], table)


@needs_signals
@pytest.mark.parametrize(
    ("moment", "count"),
    [
        ("abtt.publish.workspace:Workspace.set_receipt_aside", 1),
        ("abtt.publish.kept:KeptTransforms.settle", 2),
    ],
)
def test_a_killed_run_leaves_no_result_beside_another_transform(moment, count, source, table):
    cli("run", source, out := source.with_name("out.bin"))
    command, current = ("run", source, out, "-D", 2, "--overwrite"), ".out.bin.abtt-kept"
    (killed := fork(run_killed, moment, source, out, 2, overwrite=True)).join(120)
    assert killed.exitcode == -signal.SIGKILL
    np.testing.assert_allclose(read(out)[1], all_but_the_top(table[1], count), atol=1e-4)
    assert not (out.parent / current / "transform.npz").exists()
    assert_removes(count, out, table)
    cli(*command)
    assert (out.parent / current / "transform.npz").exists()
    for kept in (out.parent / current).iterdir():
        assert_removes(2, kept, table)
