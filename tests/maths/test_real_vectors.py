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

LIMITS = [20_000, pytest.param(None, marks=pytest.mark.exhaustive)]
STEP = 2048  # rows at a time, since the whole slice in float64 takes a gigabyte


def original(glove, limit):
    """The words and vectors, read without the product."""
    with (glove / "glove.bin").open("rb") as file:
        count, dim = map(int, file.readline().split())
        words, vectors = [], np.empty((limit or count, dim), "<f4")
        for row in vectors:
            words.append(b"".join(iter(lambda: file.read(1), b" ")).decode())
            file.readinto(row)
    return words, vectors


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


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("name", ["glove.bin", "glove.txt"])
def test_the_glove_slice_is_exact_and_gensim_loads_it(glove, tmp_path, name, limit):
    words, vectors = original(glove, limit)
    abtt.run(glove / name, tmp_path / "out.bin", limit=limit)
    loaded = gensim_models().KeyedVectors.load_word2vec_format(tmp_path / "out.bin", binary=True)
    (tmp_path / "out.bin").unlink()
    assert loaded.index_to_key == words
    assert_all_but_the_top(vectors, loaded.vectors)


@pytest.mark.parametrize("limit", LIMITS)
def test_dask_and_xarray_open_the_glove_store(glove, tmp_path, limit):
    abtt.run(glove / "glove.bin", store := tmp_path / "out.zarr", limit=limit)
    by_dask = da.from_zarr(store, component="vectors").compute()
    by_xarray = xarray.open_zarr(store)["vectors"].values
    assert_all_but_the_top(original(glove, limit)[1], by_dask, by_xarray)
    shutil.rmtree(store)


@pytest.mark.exhaustive
def test_a_hub_table(hub, tmp_path):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    abtt.run(hub(model), tmp_path / "out.zarr")
    words, vectors = read(tmp_path / "out.zarr")
    with open(hf_hub_download(model, "vocab.txt"), "rb") as file:
        assert words == file.read().split(b"\n")[:-1]
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    assert_close(vectors, all_but_the_top(weights["embeddings.word_embeddings.weight"], 4))
    assert abtt.run(hub(model), tmp_path / "out.zarr")["status"] == "already-done"
