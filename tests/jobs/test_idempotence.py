import errno
import os
import shutil

import numpy as np
import pytest

import abtt
from support.cli import cli, result_of
from support.systems import needs_links, posix_only
from support.tables import all_but_the_top, content_of, make_table, read, word2vec_binary


@pytest.mark.parametrize("name", ["out.zarr", "out.bin", "out.npy"])
def test_done_once_and_never_stale(source, tmp_path, name):
    dest = tmp_path / name
    assert abtt.run(source, dest)["status"] == "done"
    written, first = dest.stat().st_mtime_ns, content_of(dest)
    assert abtt.run(source, dest, memory_limit="1GB", overwrite=True)["status"] == "already-done"
    assert dest.stat().st_mtime_ns == written

    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(source, dest, components=2)
    # The same size and, as after cp -p, the same modification time.
    status, other = source.stat(), (read(source)[0], make_table(500, 12, seed=1)[1])
    source.write_bytes(word2vec_binary(*other))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(source, dest)
    assert content_of(dest) == first
    assert abtt.run(source, dest, overwrite=True)["status"] == "done"
    np.testing.assert_allclose(read(dest)[1], all_but_the_top(other[1], 1), atol=1e-5)


@pytest.mark.parametrize(("name", "part"), [("a.bin", "a.bin"), ("a.zarr", "a.zarr/vectors/c/0/0")])
def test_a_damaged_result_is_not_done(source, tmp_path, name, part):
    abtt.run(source, tmp_path / name)
    (tmp_path / part).write_bytes(b"")
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(source, tmp_path / name)
    assert abtt.run(source, tmp_path / name, overwrite=True)["status"] == "done"


def test_a_changed_vocabulary_is_a_changed_source(table, tmp_path):
    abtt.save(abtt.Embeddings(*table), tmp_path / "a.npy")
    abtt.run(tmp_path / "a.npy", tmp_path / "b.bin")
    (tmp_path / "a.npy.vocab.txt").write_bytes(b"\n".join(table[0][::-1]))
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(tmp_path / "a.npy", tmp_path / "b.bin")


def test_a_failed_overwrite_keeps_the_old_result(source, tmp_path):
    abtt.run(source, tmp_path / "out.zarr")
    before = content_of(tmp_path / "out.zarr")
    source.write_bytes(source.read_bytes()[:-3])
    with pytest.raises(abtt.InputError):
        abtt.run(source, tmp_path / "out.zarr", overwrite=True)
    assert content_of(tmp_path / "out.zarr") == before
    assert sorted(os.listdir(tmp_path)) == ["out.zarr", "source.bin"]


@needs_links
def test_overwrite_spares_sources_and_other_folders(source, tmp_path):
    abtt.run(source, tmp_path / "a.zarr")
    shutil.copy(source, tmp_path / "a.zarr/inside.bin")
    (tmp_path / "soft.bin").symlink_to(source)
    os.link(source, tmp_path / "hard.bin")
    (tmp_path / "papers.zarr").mkdir()
    (tmp_path / "papers.zarr/thesis.tex").touch()
    for origin, dest in (
        ("source.bin", "soft.bin"),
        ("soft.bin", "source.bin"),
        ("source.bin", "hard.bin"),
        ("a.zarr", "a.zarr"),
        ("a.zarr", "a.zarr/b.zarr"),
        ("a.zarr/inside.bin", "a.zarr"),
        ("source.bin", "papers.zarr"),
    ):
        with pytest.raises(abtt.DestinationExistsError, match=r"source|not a Zarr store"):
            abtt.run(tmp_path / origin, tmp_path / dest, overwrite=True)


def test_a_dry_run_plans_and_writes_nothing(source, tmp_path):
    said = cli("run", source, tmp_path / "new/out.zarr", "--dry-run", "--chunk-rows", 64).stdout
    assert all(label in said for label in ("8 of 64 rows", "memory", "disk"))
    assert (
        result_of("run", source, tmp_path / "out.bin", "--dry-run")["plan"]["disk_bytes"] > 24_000
    )
    assert os.listdir(tmp_path) == ["source.bin"]


def test_fit_does_not_take_a_table_for_its_destination(source, table, tmp_path):
    np.savez(tmp_path / "part.npz", table[1])
    assert (
        "not a transform"
        in cli("fit", source, tmp_path / "part.npz", "--overwrite", code=73).stderr
    )


@needs_links
@pytest.mark.parametrize("name", ["out.bin", "out.zarr", "out/"])
def test_an_overwrite_keeps_permissions_and_links(source, tmp_path, name):
    real, link = tmp_path / "elsewhere" / name, tmp_path / name
    abtt.run(source, f"{real.parent}/{name}")
    for path in (real, *real.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    link.symlink_to(real)
    for status in ("done", "already-done"):
        assert abtt.run(source, f"{tmp_path}/{name}", 2, overwrite=True)["status"] == status
    assert link.is_symlink()
    assert not any(
        path.stat().st_mode & 0o077
        for path in (real, *real.rglob("*"))
        if path == real or path.is_file()
    )
    np.testing.assert_allclose(read(real)[1], all_but_the_top(read(source)[1], 2), atol=1e-5)


@posix_only("flock")
def test_a_file_system_with_no_locks_is_not_worth_a_retry(source, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(abtt.UsageError, match="has no file locks"):
        abtt.run(source, tmp_path / "out.bin")


def test_standard_output_is_no_destination(source, tmp_path):
    assert (
        "standard output" in cli("run", source, "-", "--to", "glove", cwd=tmp_path, code=2).stderr
    )
    assert os.listdir(tmp_path) == ["source.bin"]
