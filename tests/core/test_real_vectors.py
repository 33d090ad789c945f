import shutil

import dask.array as da
import numpy as np
import pytest
import xarray
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import abtt
from support.needs import gensim_models
from support.tables import all_but_the_top, read

pytestmark = pytest.mark.xdist_group("glove")
STEP = 2048  # rows at a time, since the whole slice in float64 takes a gigabyte


@pytest.fixture(scope="module")
def original(glove):
    return plain_word2vec((glove / "glove.bin").read_bytes())


def plain_word2vec(data):
    at = data.index(b"\n") + 1
    (count, dim), words, rows = map(int, data[:at].split()), [], []
    for _ in range(count):
        space = data.index(b" ", at)
        words.append(data[at:space].lstrip(b"\n").decode())
        at = space + 1 + 4 * dim
        rows.append(memoryview(data)[space + 1 : at])
    return words, np.frombuffer(b"".join(rows), "<f4").reshape(count, dim)


def assert_close(vectors, expected):
    error = np.linalg.norm(vectors - expected, axis=1).max()
    assert error < 1e-5 * np.linalg.norm(expected, axis=1).mean()


def assert_all_but_the_top(vectors, *results):
    mean = vectors.mean(axis=0, dtype=np.float64)
    steps = [slice(start, start + STEP) for start in range(0, len(vectors), STEP)]
    centred = (vectors[rows] - mean for rows in steps)
    top = np.linalg.eigh(sum(part.T @ part for part in centred))[1][:, -3:]
    assert {result.shape for result in results} == {vectors.shape}
    for rows in steps:
        part = vectors[rows] - mean
        part -= part @ top @ top.T
        for result in results:
            assert_close(result[rows], part)


@pytest.mark.parametrize("limit", [20_000, pytest.param(None, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", ["glove.bin", "glove.txt"])
def test_the_glove_slice_is_exact_and_gensim_loads_it(glove, original, tmp_path, name, limit):
    abtt.run(glove / name, tmp_path / "out.bin", limit=limit)
    loaded = gensim_models().KeyedVectors.load_word2vec_format(tmp_path / "out.bin", binary=True)
    (tmp_path / "out.bin").unlink()
    assert loaded.index_to_key == original[0][:limit]
    assert_all_but_the_top(original[1][:limit], loaded.vectors)


def test_dask_and_xarray_open_the_glove_store(glove, original, tmp_path):
    abtt.run(glove / "glove.bin", store := tmp_path / "out.zarr")
    by_dask = da.from_zarr(store, component="vectors").compute()
    assert_all_but_the_top(original[1], by_dask, xarray.open_zarr(store)["vectors"].values)
    shutil.rmtree(store)


def test_a_hub_table(hub, tmp_path):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    abtt.run(hub(model), tmp_path / "out.zarr")
    words, vectors = read(tmp_path / "out.zarr")
    with open(hf_hub_download(model, "vocab.txt"), "rb") as file:
        assert words == file.read().split(b"\n")[:-1]
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    assert_close(vectors, all_but_the_top(weights["embeddings.word_embeddings.weight"], 4))
    assert abtt.run(hub(model), tmp_path / "out.zarr")["status"] == "already-done"
