import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import abtt
from support.needs import gensim_models
from support.tables import assert_reads_as

RECORDS = [".bin", ".vec", ".txt", ".bin.gz", ".vec.gz", ".txt.gz"]
ARRAYS = [".npy", ".safetensors"]
FINITE = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.mark.parametrize("suffix", [*RECORDS, *ARRAYS, ".zarr", ".parquet"])
@settings(max_examples=12)
@given(data=st.data(), rows=st.integers(1, 12), dim=st.integers(2, 9), chunk=st.integers(1, 15))
def test_round_trip(suffix, data, rows, dim, chunk):
    banned = b" \n" if suffix in RECORDS else b"\r\n" if suffix in ARRAYS else b""
    word = st.binary(max_size=6).map(lambda token: token.translate(None, banned))
    words = [b"first", *data.draw(st.lists(word, min_size=rows, max_size=rows))]
    # In word2vec binary, wild values beside stray bytes are how damage is told.
    values = st.integers(-9999, 9999).map(lambda n: n / 64) if ".bin" in suffix else FINITE
    vectors = data.draw(arrays(np.float32, (rows + 1, dim), elements=values.map(np.float32)))
    with tempfile.TemporaryDirectory() as folder:
        dest = Path(folder, f"out{suffix}")
        abtt.save(abtt.Embeddings(words, vectors), dest, chunk_rows=chunk)
        assert_reads_as(dest, (words, vectors), chunk_rows=chunk + 1)


def test_text_keeps_every_bit(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, (2000, 100), np.uint32)
    vectors = np.nan_to_num(bits.view(np.float32))
    abtt.save(abtt.Embeddings([f"w{i}" for i in range(2000)], vectors), tmp_path / "a.vec")
    assert abtt.open(tmp_path / "a.vec").vectors.compute().tobytes() == vectors.tobytes()
    assert (
        gensim_models().KeyedVectors.load_word2vec_format(tmp_path / "a.vec").vectors.tobytes()
        == vectors.tobytes()
    )


@pytest.mark.parametrize("suffix", RECORDS)
def test_gensim_reads_it(table, tmp_path, suffix):
    abtt.save(abtt.Embeddings(*table), tmp_path / f"a{suffix}", chunk_rows=16)
    loaded = gensim_models().KeyedVectors.load_word2vec_format(
        str(tmp_path / f"a{suffix}"), binary=".bin" in suffix, no_header=".txt" in suffix
    )
    assert loaded.index_to_key == [word.decode() for word in table[0]]
    np.testing.assert_array_equal(loaded.vectors, table[1])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_pandas_numpy_and_safetensors_read_it(table, tmp_path, dtype):
    for suffix in (".parquet", ".zarr", *ARRAYS):
        abtt.save(abtt.Embeddings(*table), tmp_path / f"a{suffix}", dtype=dtype, chunk_rows=16)
        assert_reads_as(tmp_path / f"a{suffix}", (table[0], table[1].astype(dtype)))
    frame = pd.read_parquet(tmp_path / "a.parquet")
    assert frame["word"].tolist() == [word.decode() for word in table[0]]
    schema = pq.read_schema(tmp_path / "a.parquet")
    assert schema.types == [pa.string(), pa.list_(pa.from_numpy_dtype(dtype), 12)]
    tensor = safetensors.numpy.load_file(tmp_path / "a.safetensors")["vectors"]
    for vectors in (np.stack(frame["vector"]), np.load(tmp_path / "a.npy"), tensor):
        np.testing.assert_array_equal(vectors, table[1].astype(dtype), strict=True)
    assert (tmp_path / "a.npy.vocab.txt").read_bytes().split(b"\n")[:-1] == table[0]


def test_float16_overflow_is_an_error(table, tmp_path):
    table[1][40, 1] = 70000
    with pytest.raises(abtt.InputError, match=r"row 41\) overflows float16"):
        abtt.save(abtt.Embeddings(*table), tmp_path / "a.npy", dtype="float16")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".bin", ".vec", ".txt", ".npy"])
@pytest.mark.parametrize("replacement", ["_", "▁"])
def test_whitespace_is_refused_or_replaced(table, tmp_path, suffix, replacement):
    words, vectors = table
    words[300] = b"New York\nCity"
    embeddings, dest = abtt.Embeddings(words, vectors), tmp_path / f"a{suffix}"
    with pytest.raises(abtt.InputError, match=r"New York.*row 301.*parquet.*replace_whitespace="):
        abtt.save(embeddings, dest)
    abtt.save(embeddings, dest, replace_whitespace=replacement, chunk_rows=16)
    words[300] = replacement.join(["New", "York", "City"]).encode()
    assert_reads_as(dest, (words, vectors))


@pytest.mark.parametrize(("suffix", "word"), [(".vec", b"\0"), (".txt", b"")])
def test_text_that_resembles_another_format(tmp_path, suffix, word):
    """Here a row's numbers take as many bytes as binary would, or seem to have no token."""
    table = [b"first", *[word] * 20], np.zeros((21, 2), np.float32)
    abtt.save(abtt.Embeddings(*table), tmp_path / f"a{suffix}")
    assert_reads_as(tmp_path / f"a{suffix}", table)
