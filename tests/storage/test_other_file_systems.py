"""Destinations on file systems that are not S3, each a local folder under another scheme."""

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs as arrow_fs

import abtt
from abtt.errors import TemporaryError, UsageError
from support.tables import content_of


class Sound(LocalFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("://")[2])


class Arrow(ArrowFSWrapper):
    def __init__(self, **options):
        super().__init__(arrow_fs.LocalFileSystem(), **options)


class NoCopy(Sound):
    cp_file = fsspec.AbstractFileSystem.cp_file


class LateCopy(Sound):
    def cp_file(self, source, target):
        self.touch(target)


class AlwaysCommits(Sound):
    def open(self, path, mode="rb", autocommit=True, **options):
        return super().open(path, mode, **options)


class AlwaysOverwrites(Sound):
    def pipe_file(self, path, value, mode=None):
        super().pipe_file(path, value)


class NoVersions(Sound):
    def info(self, path, **options):
        found = super().info(path, **options)
        return {key: found[key] for key in ("name", "size", "type")}


class ReadOnly(Sound):
    def pipe_file(self, path, value, mode=None):
        raise NotImplementedError


class Unreachable(Sound):
    def cp_file(self, source, target):
        raise ConnectionResetError


def url_on(kind, folder):
    folder.mkdir()
    scheme = f"test{kind.__name__.lower()}"
    fsspec.register_implementation(scheme, kind, clobber=True)
    return f"{scheme}://{folder}"


@pytest.mark.parametrize("kind", [Sound, Arrow])
@pytest.mark.parametrize("name", ["out.zarr", "out.npy", "out.vec.gz"])
def test_a_fit_file_system_gives_the_local_bytes(source, tmp_path, kind, name):
    url = f"{url_on(kind, tmp_path / 'far')}/{name}"
    abtt.run(source, url, components=1, chunk_rows=200)
    abtt.run(source, url, chunk_rows=200, overwrite=True)
    abtt.run(source, tmp_path / name, chunk_rows=200)
    assert content_of(tmp_path / "far" / name) == content_of(tmp_path / name)
    assert abtt.run(source, url, chunk_rows=200)["status"] == "already-done"
    assert abtt.open(url).shape == (500, 12)
    assert not [*(tmp_path / "far").glob("*abtt-work"), *(tmp_path / "far").rglob("*.partial")]


@pytest.mark.parametrize(
    ("kind", "need"),
    [
        (NoCopy, "copy a file"),
        (LateCopy, "wait until the copy is whole"),
        (AlwaysCommits, "keep an unfinished upload unpublished"),
        (AlwaysOverwrites, "create a file only if it is absent"),
        (NoVersions, "list a version"),
        (ReadOnly, "write a file"),
    ],
)
def test_an_unfit_one_is_refused_before_the_rows_are_read(source, tmp_path, kind, need):
    source.write_bytes(source.read_bytes()[:-9])
    with pytest.raises(UsageError, match=f"out.zarr cannot be written safely: .*{need}"):
        abtt.run(source, f"{url_on(kind, tmp_path / 'far')}/out.zarr")
    assert not list((tmp_path / "far").iterdir())


def test_a_network_fault_in_the_probe_is_worth_a_retry(source, tmp_path):
    with pytest.raises(TemporaryError):
        abtt.run(source, f"{url_on(Unreachable, tmp_path / 'far')}/out.zarr")
