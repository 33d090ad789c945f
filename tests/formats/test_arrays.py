"""Tables that keep their words elsewhere, and models."""

import csv
import json
import struct

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from safetensors.numpy import save_file

import abtt
from support.needs import gensim_models
from support.tables import assert_reads_as

NUMBERS = [b"%d" % row for row in range(500)]


@pytest.fixture
def vocab(table, tmp_path):
    (tmp_path / "words.txt").write_bytes(b"\r\n".join(table[0]))
    return tmp_path / "words.txt"


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "<i2"])
@pytest.mark.parametrize("order", "CF")
def test_npy(table, tmp_path, vocab, dtype, order):
    stored = table[1].astype(dtype, order)
    np.save(tmp_path / "a.npy", stored)
    assert_reads_as(tmp_path / "a.npy", (table[0], stored), vocab=vocab, chunk_rows=32)


def test_npz_and_no_words(table, tmp_path, caplog):
    np.savez_compressed(tmp_path / "a.npz", table=table[1], other=np.ones(3))
    assert_reads_as(tmp_path / "a.npz", (NUMBERS, table[1]), member="table.npy")
    assert "--vocab" in caplog.text


@pytest.mark.parametrize("dtype", ["S", "U", ">U40"])
def test_words_saved_by_numpy(table, tmp_path, dtype):
    words = np.array(table[0] if dtype == "S" else [word.decode() for word in table[0]], dtype)
    np.savez(both := tmp_path / "a.npz", vectors=table[1], words=words, counts=np.arange(500))
    np.save(alone := tmp_path / "words.npy", words)
    for vocab in (None, both, alone):
        assert_reads_as(both, table, member="vectors", vocab=vocab)
    alone.write_bytes(alone.read_bytes()[:-1])
    with pytest.raises(abtt.InputError, match="truncated"):
        abtt.open(both, member="vectors", vocab=alone)
    np.save(alone, words.astype(object))
    with pytest.raises(abtt.InputError, match="plain array of strings"):
        abtt.open(both, member="vectors", vocab=alone)


def test_bad_npy(table, tmp_path, vocab):
    path = tmp_path / "a.npy"
    for array, cause in (
        (np.array([[{}]], object), "pickled"),
        (table[1][0], "shape"),
        (table[1].astype(complex), "complex"),
        (table[1][1:], "500 words, but .* 499 rows"),
    ):
        np.save(path, array)
        with pytest.raises(abtt.InputError, match=cause):
            abtt.open(path, vocab=vocab)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(abtt.InputError, match="truncated"):
        abtt.open(path)


def test_vocabulary_formats(table, tmp_path):
    np.save(tmp_path / "a.npy", table[1])
    words = [word.decode() for word in table[0]]
    for text in (
        json.dumps(words),
        json.dumps({word: row for row, word in reversed(list(enumerate(words)))}),
        "".join(f"{word} {900 - row}\n" for row, word in enumerate(words)),
        "".join(f"{word} {500 - row}\n" for row, word in enumerate(words)),
        "".join(f"{word}\t{row}\n" for row, word in enumerate(words)),
        "".join(f"{row}\t{word}\n" for row, word in enumerate(words)),
        pd.Series(words).to_csv(header=False, quoting=csv.QUOTE_NONNUMERIC),
    ):
        (tmp_path / "vocab").write_text(text, encoding="utf-8-sig")
        assert_reads_as(tmp_path / "a.npy", table, vocab=tmp_path / "vocab")


@pytest.mark.parametrize("text", ["b\t1\nc\t2\na\t0\n", "c 2\nb 1\na 0\n", "2,b\n1,a\n3,c\n"])
def test_a_vocabulary_out_of_its_own_order_is_refused(tmp_path, text):
    np.save(tmp_path / "a.npy", np.eye(3))
    (tmp_path / "vocab").write_text(text)
    with pytest.raises(abtt.InputError, match="not in their order"):
        abtt.open(tmp_path / "a.npy", vocab=tmp_path / "vocab")


def test_bfloat16(table, tmp_path):
    top_halves = (table[1].view("<u4") >> 16).astype("<u2")
    entry = {"dtype": "BF16", "shape": [500, 12], "data_offsets": [0, top_halves.nbytes]}
    header = json.dumps({"t": entry}).encode()
    (tmp_path / "a").write_bytes(struct.pack("<Q", len(header)) + header + top_halves.tobytes())
    assert_reads_as(tmp_path / "a", (NUMBERS, (table[1].view("<u4") & 0xFFFF0000).view("<f4")))


def test_choosing_a_tensor(table, tmp_path):
    save_file({"a": -table[1], "b": table[1].astype("f2"), "bias": np.ones(3)}, tmp_path / "m")
    with pytest.raises(abtt.InputError, match="tensor=: 'a', 'b'"):
        abtt.open(tmp_path / "m")
    assert_reads_as(tmp_path / "m", (NUMBERS, table[1].astype("f2")), tensor="b")


def test_a_sharded_model_with_padding_rows(table, tmp_path):
    words, vectors = table
    name = "model.embed_tokens.weight"
    save_file({name: vectors}, tmp_path / "model-2.safetensors")
    shards = {"lm_head.weight": "model-1.safetensors", name: "model-2.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    tokenizer = {
        "model": {"vocab": [[word.decode(), -1.0] for word in words[:497]]},
        "added_tokens": [{"id": 497, "content": "<eos>"}],
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_reads_as(tmp_path, ([*words[:497], b"<eos>", b"<unused-498>", b"<unused-499>"], vectors))


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (128, 12)}], ids=str)
def test_foreign_zarr(table, tmp_path, vocab, layout):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, name="x", data=table[1], chunks=(64, 6), **layout)
    assert_reads_as(path, table, vocab=vocab)
    chunk = max(file for file in path.rglob("[0-9]*") if file.is_file())
    chunk.write_bytes(b"")
    with pytest.raises(abtt.InputError, match="empty"):
        abtt.open(path)
    chunk.unlink()
    with pytest.raises(abtt.InputError, match="missing"):
        abtt.open(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", [str, object])
def test_xarray(table, tmp_path, version, dtype):
    words = np.array([word.decode() for word in table[0]], dtype)
    dataset = xarray.Dataset({"x": (("word", "dim"), table[1])}, {"word": words})
    dataset.to_zarr(tmp_path / "a", zarr_format=version)
    assert_reads_as(tmp_path / "a", table)
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}
    dataset.to_zarr(tmp_path / "b", zarr_format=version, encoding={"x": packing})
    with pytest.raises(abtt.InputError, match="scale_factor"):
        abtt.open(tmp_path / "b")


def test_a_zarr_codec_that_unpickles_is_refused(table, tmp_path):
    zarr.create_array(tmp_path / "a", data=table[1], zarr_format=2)
    metadata = json.loads((tmp_path / "a/.zarray").read_text())
    (tmp_path / "a/.zarray").write_text(json.dumps(metadata | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(abtt.InputError, match="pickles"):
        abtt.open(tmp_path / "a")


@pytest.mark.parametrize(("shortest", "longest"), [(3, 6), (1, 2), (5, 5), (3, 0)])
def test_fasttext_agrees_with_gensim(table, tmp_path, shortest, longest):
    words = ["a", "🦜", *(word.decode() for word in table[0][:200])]
    model = gensim_models().FastText(
        [words], vector_size=6, min_count=1, min_n=shortest, max_n=longest, bucket=97
    )
    gensim_models().fasttext.save_facebook_model(model, str(tmp_path / "a.bin"))
    expected = gensim_models().fasttext.load_facebook_vectors(str(tmp_path / "a.bin"))
    opened = abtt.open(tmp_path / "a.bin", chunk_rows=64)
    assert opened.words.to_pylist() == expected.index_to_key
    np.testing.assert_allclose(opened.vectors, expected.vectors, atol=1e-6)

    data = bytearray((tmp_path / "a.bin").read_bytes())
    data[92 + sum(len(word.encode()) + 10 for word in words)] = 1
    (tmp_path / "a.ftz").write_bytes(data)
    with pytest.raises(abtt.InputError, match="quantised"):
        abtt.open(tmp_path / "a.ftz")
