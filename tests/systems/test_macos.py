"""The branches for macOS, with the calls that it lacks removed and those it needs recorded."""

import errno
import os
import resource
import ssl
import subprocess
import sys
import threading
import urllib.request
from types import SimpleNamespace

import numpy as np
import pytest
import truststore

import abtt
from abtt.maths import blas
from abtt.storage import system, uncached
from abtt.storage.location import Location
from support.tables import all_but_the_top, content_of, glove_text, read

F_FULLFSYNC = 51
MACOS = SimpleNamespace(platform="darwin", modules=sys.modules)


@pytest.fixture
def macos(monkeypatch):
    """Gives the syncs and renames in their order, each with its file's inode."""
    calls, plain_replace = [], os.replace

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        calls.append(("full", os.fstat(descriptor).st_ino))

    def replace(source, target):
        calls.append(("rename", os.stat(source).st_ino))
        plain_replace(source, target)

    for name in ("preadv", "pwritev", "O_DIRECT", "posix_fadvise"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(system, "sys", MACOS)
    monkeypatch.setattr(system, "fcntl", SimpleNamespace(F_FULLFSYNC=F_FULLFSYNC, fcntl=control))
    monkeypatch.setattr(os, "fsync", lambda file: calls.append(("sync", os.fstat(file).st_ino)))
    monkeypatch.setattr(os, "replace", replace)
    return calls


@pytest.mark.parametrize("name", ["out.zarr", "out.bin", "out/"])
def test_a_result_is_through_the_drives_cache_before_it_appears(macos, source, tmp_path, name):
    abtt.run(source, f"{tmp_path}/{name}", chunk_rows=64)
    dest = tmp_path / name
    flushed = macos.index(("full", dest.stat().st_ino))
    renamed = macos.index(("rename", dest.stat().st_ino))
    assert flushed < renamed
    assert {("sync", path.stat().st_ino) for path in dest.rglob("*")} <= set(macos[:flushed])
    assert ("full", tmp_path.stat().st_ino) in macos[renamed:]


def test_pointers_and_transforms_are_too(macos, source, tmp_path):
    abtt.run(source, tmp_path / "out.bin", keep_versions=1, save_transform=tmp_path / "t.npz")
    for name in ("out.bin/current.json", "t.npz"):
        inode = (tmp_path / name).stat().st_ino
        assert macos[macos.index(("full", inode)) + 1] == ("rename", inode)


def test_a_volume_without_full_syncs_gets_plain_ones(macos, source):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    system.fcntl.fcntl = refuse
    system.sync(source)
    assert macos == [("sync", source.stat().st_ino)]


def test_without_direct_io_the_bytes_are_the_same(table, tmp_path, monkeypatch, request):
    (source := tmp_path / "a.txt").write_bytes(glove_text(*table))
    monkeypatch.setattr(uncached, "outgrows_cache", lambda file: True)
    abtt.run(source, tmp_path / "usual.zarr", chunk_rows=48)
    request.getfixturevalue("macos")
    abtt.run(source, tmp_path / "out.zarr", chunk_rows=48)
    assert content_of(tmp_path / "out.zarr") == content_of(tmp_path / "usual.zarr")
    found = read(tmp_path / "out.zarr")[1]
    np.testing.assert_allclose(found, all_but_the_top(table[1], 1), atol=1e-5)


def test_peak_memory_is_counted_in_bytes(macos, monkeypatch):
    monkeypatch.setattr(resource, "getrusage", lambda _: SimpleNamespace(ru_maxrss=123_456))
    assert system.peak_memory() == 123_456


def test_downloads_trust_the_systems_certificates(macos, web, monkeypatch):
    contexts, plain_open = [], urllib.request.urlopen

    def urlopen(request, context, timeout):
        contexts.append(context)
        return plain_open(request, timeout=timeout)

    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    web.files = {"a": b"content"}
    assert Location.parse(web.url("a")).read_bytes() == b"content"
    [context] = contexts
    assert isinstance(context, truststore.SSLContext)
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_accelerate_is_held_to_one_thread_in_every_task(source, tmp_path, monkeypatch):
    modes, limited = threading.local(), set()

    def set_threading(mode):
        modes.now = mode
        limited.update([threading.get_ident()] * mode)

    library = SimpleNamespace(
        BLASSetThreading=set_threading, BLASGetThreading=lambda: getattr(modes, "now", 0)
    )
    monkeypatch.setattr(blas, "sys", MACOS)
    monkeypatch.setattr(blas, "ctypes", SimpleNamespace(CDLL={blas._ACCELERATE: library}.get))
    monkeypatch.setattr(blas, "_accelerate", blas._accelerate.__wrapped__)
    abtt.run(source, tmp_path / "out.bin", chunk_rows=8)
    assert limited > {threading.get_ident()}
    assert modes.now == 0


def test_the_command_limits_accelerate_before_numpy_loads():
    code = """if True:
        import os, sys
        from abtt.cli.main import main
        os.environ.pop("VECLIB_MAXIMUM_THREADS", None)
        main()
        print(os.environ["VECLIB_MAXIMUM_THREADS"], "numpy" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code, "--version"]).endswith(b"1 False\n")
