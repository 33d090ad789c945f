"""Compression, archives and HTTP, around any format."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import abtt
from support.cli import cli
from support.tables import assert_reads_as, glove_text, make_table, text_lines, word2vec_binary


def zipped(data, **others):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "README.md": b"hi",
            "__MACOSX/._v": b"",
            "d/v": data,
            **others,
        }.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(data, **others):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in {"./LICENSE": b"hi", "./d/v": data, **others}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


WRAPPERS = {
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
    "tar": tarred,
    "tar.gz": lambda data: gzip.compress(tarred(data)),
    "gzip in zip": lambda data: zipped(gzip.compress(data)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_wrapper_whole_and_cut(table, tmp_path, wrapper):
    path, csv = tmp_path / "file", b"\n".join(text_lines(*table, b","))
    for content in (word2vec_binary(*table), glove_text(*table), csv):
        packed = WRAPPERS[wrapper](content)
        path.write_bytes(packed)
        assert_reads_as(path, table, chunk_rows=200)
        path.write_bytes(packed[: len(packed) // 2])
        with pytest.raises(abtt.InputError, match="truncated"):
            abtt.open(path)


def test_a_late_checksum_failure(tmp_path):
    packed = bytearray(gzip.compress(b"word 0.5 0.25\n" * 200_000))
    packed[-6] ^= 1
    (tmp_path / "file").write_bytes(packed)
    with pytest.raises(abtt.InputError, match="damaged"):
        abtt.open(tmp_path / "file")


@pytest.mark.parametrize("archive", [zipped, tarred])
def test_several_members(table, tmp_path, archive):
    path = tmp_path / "file"
    path.write_bytes(archive(b"a 1 2\n", other=glove_text(*table)))
    with pytest.raises(abtt.InputError, match=r"member=: .*d/v', 'other'"):
        abtt.open(path, limit=1)
    assert_reads_as(path, table, member="other")
    assert_reads_as(path, ([b"a"], [[1, 2]]), member="v")


@pytest.mark.parametrize("ranges", [True, False])
def test_http_survives_errors_and_dropped_connections(table, web, clock, ranges):
    web.files["v"], web.ranges = zipped(word2vec_binary(*table)), ranges
    web.faults = [503, "drop", None] * 20
    assert_reads_as(web.url("v"), table)
    assert any("Range" in headers for headers in web.requests)


def test_http_for_a_format_that_needs_seeking(table, web):
    np.save(out := io.BytesIO(), table[1])
    web.files = {"v": out.getvalue(), "words": b"\n".join(table[0])}
    assert_reads_as(web.url("v"), table, vocab=web.url("words"))


def test_http_failures(web, clock):
    with pytest.raises(abtt.InputError, match="404"):
        abtt.open(web.url("absent"))
    web.faults = [503] * 9
    with pytest.raises(abtt.TemporaryError, match="503"):
        abtt.open(web.url("absent"))


def test_secrets_in_a_url_are_neither_shown_nor_stored(table, web, tmp_path):
    web.files["v"] = glove_text(*table)
    url = web.url("v?signature=hush-query").replace("//", "//me:hush-password@")
    runs = [
        cli("run", url, tmp_path / "a.zarr", "--json"),
        cli("run", url, tmp_path / "a.zarr"),
        cli("run", url.replace("/v?", "/absent?"), tmp_path / "b.zarr", code=65),
    ]
    assert "already" in runs[1].stdout
    assert web.requests[0]["Authorization"].startswith("Basic")
    said = "".join(run.stdout + run.stderr for run in runs)
    assert "hush" not in said + (tmp_path / "a.zarr/manifest.json").read_text()


def test_a_stream_of_many_blocks(tmp_path):
    table = make_table(12_000, 300)
    packed = gzip.compress(word2vec_binary(*table), compresslevel=1)
    (tmp_path / "file").write_bytes(packed)
    assert_reads_as(tmp_path / "file", table, chunk_rows=1000)
    (tmp_path / "file").write_bytes(packed[:-99])
    assert_reads_as(tmp_path / "file", (table[0][:9000], table[1][:9000]), limit=9000)
    with pytest.raises(abtt.InputError, match="truncated"):
        abtt.open(tmp_path / "file")
