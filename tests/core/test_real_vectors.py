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


@pytest.fixture(scope="module")
def expected(glove):
    original = gensim_models().KeyedVectors.load_word2vec_format(glove / "glove.bin", binary=True)
    centred = original.vectors - original.vectors.mean(axis=0, dtype=np.float64)
    top = np.linalg.eigh(centred.T @ centred)[1][:, -3:]
    centred -= centred @ top @ top.T
    return original.index_to_key, centred


def assert_close(vectors, expected):
    error = np.linalg.norm(vectors - expected, axis=1).max()
    assert error < 1e-5 * np.linalg.norm(expected, axis=1).mean()


@pytest.mark.parametrize("name", ["glove.bin", "glove.txt"])
def test_the_glove_slice_is_exact_and_gensim_loads_it(glove, expected, tmp_path, name):
    abtt.run(glove / name, tmp_path / "out.bin")
    loaded = gensim_models().KeyedVectors.load_word2vec_format(tmp_path / "out.bin", binary=True)
    (tmp_path / "out.bin").unlink()
    assert loaded.index_to_key == expected[0]
    assert_close(loaded.vectors, expected[1])


def test_dask_and_xarray_open_the_glove_store(glove, expected, tmp_path):
    abtt.run(glove / "glove.bin", tmp_path / "out.zarr")
    assert_close(da.from_zarr(tmp_path / "out.zarr", component="vectors").compute(), expected[1])
    assert_close(xarray.open_zarr(tmp_path / "out.zarr")["vectors"].values, expected[1])


def test_a_hub_table(hub, tmp_path):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    abtt.run(hub(model), tmp_path / "out.zarr")
    words, vectors = read(tmp_path / "out.zarr")
    with open(hf_hub_download(model, "vocab.txt"), "rb") as file:
        assert words == file.read().split(b"\n")[:-1]
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    assert_close(vectors, all_but_the_top(weights["embeddings.word_embeddings.weight"], 4))
    assert abtt.run(hub(model), tmp_path / "out.zarr")["status"] == "already-done"
