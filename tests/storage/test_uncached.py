"""Going around the page cache changes no byte, whether or not the file system allows it."""

import errno
import gzip
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abtt
from abtt.engine import ingest
from abtt.storage import system, uncached
from abtt.storage.location import Location
from support.tables import content_of, glove_text, word2vec_binary

SIZES = st.sampled_from([0, 1, 511, 4095, 4096, 4097, 8192, 3 << 20, (4 << 20) + 1])


def refusing_direct(call):
    import fcntl

    def refusing(descriptor, *arguments):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & getattr(os, "O_DIRECT", 0):
            raise OSError(errno.EINVAL, "Invalid argument")
        return call(descriptor, *arguments)

    return refusing


def in_small_steps(call):
    return lambda descriptor, buffers, offset: call(descriptor, [buffers[0][:40_000]], offset)


HINDRANCES = [refusing_direct, in_small_steps] if system.has_direct_io() else []


@pytest.mark.parametrize("hindered", [None, *HINDRANCES])
@given(writes=st.lists(SIZES, max_size=4), offset=SIZES, length=SIZES)
def test_the_bytes_are_those_of_a_plain_file(tmp_path, hindered, writes, offset, length):
    pieces = [np.random.default_rng(n).bytes(size) for n, size in enumerate(writes)]
    file = Location.parse(tmp_path / "file")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("preadv", "pwritev") if hindered else ():
            patch.setattr(os, name, hindered(getattr(os, name)))
        with file.create(cached=False) as out:
            for piece in pieces:
                out.write(piece)
        found = file.read_range(offset, length, cached=False).tobytes()
    assert file.path.read_bytes() == b"".join(pieces)
    assert found == b"".join(pieces)[offset : offset + length]


@pytest.mark.parametrize("encode", [word2vec_binary, glove_text])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_source_taken_for_huge_gives_the_same_result(table, tmp_path, monkeypatch, encode, pack):
    (source := tmp_path / "source").write_bytes(pack(encode(*table)))
    monkeypatch.setattr(uncached, "_STEP", 4096)
    abtt.run(source, tmp_path / "usual.zarr", chunk_rows=48)
    monkeypatch.setattr(ingest, "_LARGEST_CACHED_COPY", 0)
    monkeypatch.setattr(uncached, "outgrows_cache", lambda file: True)
    abtt.run(source, tmp_path / "huge.zarr", chunk_rows=48)
    assert content_of(tmp_path / "huge.zarr") == content_of(tmp_path / "usual.zarr")
