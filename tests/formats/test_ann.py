""".fvecs and .fbin, written here with struct as their benchmarks describe them."""

import gzip
import struct
import zipfile

import numpy as np
import pytest

import abtt
from support.tables import all_but_the_top, assert_reads_as, make_table, read


def fvecs(vectors):
    return b"".join(struct.pack(f"<i{len(row)}f", len(row), *row) for row in vectors)


def fbin(vectors):
    return struct.pack(f"<II{vectors.size}f", *vectors.shape, *vectors.flat)


def numbered(vectors):
    return [b"%d" % row for row in range(len(vectors))], vectors


each_format = pytest.mark.parametrize("encode", [fvecs, fbin])


@each_format
def test_told_by_suffix_or_by_name(table, tmp_path, encode):
    name, content, expected = encode.__name__, encode(table[1]), numbered(table[1])
    (tmp_path / f"a.{name}.gz").write_bytes(gzip.compress(content))
    assert_reads_as(tmp_path / f"a.{name}.gz", expected, chunk_rows=64)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(f"sift/base.{name}", content)
    assert_reads_as(tmp_path / "a.zip", expected)
    (tmp_path / "plain").write_bytes(content)
    (tmp_path / "words").write_bytes(b"\n".join(table[0]))
    assert_reads_as(tmp_path / "plain", table, from_format=name, vocab=tmp_path / "words")


@each_format
def test_a_job_matches_numpy(table, tmp_path, encode):
    (source := tmp_path / f"a.{encode.__name__}").write_bytes(encode(table[1]))
    abtt.run(source, tmp_path / "out.zarr", components=2, chunk_rows=64)
    expected = all_but_the_top(table[1], 2)
    np.testing.assert_allclose(read(tmp_path / "out.zarr")[1], expected, atol=1e-4)


@each_format
@pytest.mark.parametrize("shape", [(2, 640), (640, 2), (0x8B1F, 1)])
def test_a_header_that_looks_like_a_pickle_or_gzip(tmp_path, encode, shape):
    vectors = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    (source := tmp_path / f"a.{encode.__name__}").write_bytes(encode(vectors))
    assert_reads_as(source, numbered(vectors))


@each_format
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-4], "truncated"),
        (lambda data: data[:3], "no known format"),
        (lambda data: data + bytes(4), "bytes are left|extra bytes"),
        (lambda data: b"", "empty"),
        (lambda data: b"<html><body>Sign in</body></html>", "HTML"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_damage_is_refused(table, tmp_path, encode, spoil, cause):
    (source := tmp_path / f"a.{encode.__name__}").write_bytes(spoil(encode(table[1])))
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(source)


def test_rows_of_other_lengths_that_fill_the_same_bytes(tmp_path):
    rows = list(make_table(300, 4)[1])
    rows[200:202] = [np.ones(3), np.ones(5)]
    (tmp_path / "a.fvecs").write_bytes(fvecs(rows))
    with pytest.raises(abtt.InputError, match="row 201: its length is given as 3"):
        abtt.open(tmp_path / "a.fvecs", chunk_rows=64)
