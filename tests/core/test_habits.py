"""What users of Dask and Zarr expect of any library that builds on them."""

import io
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import xarray
from dask.callbacks import Callback
from dask.diagnostics import Profiler, ProgressBar

import abtt

WORDS = [f"w{row}" for row in range(300)]
VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


@pytest.fixture
def store(tmp_path):
    abtt.save(abtt.Embeddings(WORDS, VECTORS), tmp_path / "ours.zarr", chunk_rows=100)
    return tmp_path / "ours.zarr"


def test_callbacks_see_our_tasks(source, tmp_path):
    with Profiler() as profiler, ProgressBar(out=(bar := io.StringIO())):
        abtt.run(source, tmp_path / "out.zarr")
    assert len({dask.utils.key_split(task.key) for task in profiler.results}) > 1
    assert "100% Completed" in bar.getvalue()
    assert not Callback.active


@pytest.mark.parametrize(("asked", "is_here"), [(None, True), ("threads", False)])
def test_the_synchronous_scheduler_is_obeyed_unless_the_call_names_another(asked, is_here):
    threads = set()

    def noted(block):
        threads.add(threading.get_ident())
        return block

    lazy = da.from_array(VECTORS, (50, -1)).map_blocks(noted, meta=VECTORS[:0])
    with dask.config.set(scheduler="synchronous"):
        mean = abtt.fit(lazy, scheduler=asked).mean
    assert (threads == {threading.get_ident()}) == is_here
    np.testing.assert_allclose(mean, VECTORS.mean(0), atol=1e-6)


def test_arrays_are_named_by_their_content(store):
    def names():
        opened = abtt.open(store)
        one, two = abtt.fit(store, 1), abtt.fit(store, 2)
        arrays = [opened.vectors, abtt.open(store, limit=150).vectors]
        arrays += [one.apply(opened).vectors, two.apply(opened).vectors]
        arrays += [one.apply(opened.vectors), two.apply(opened.vectors)]
        return [array.name for array in arrays]

    first = names()
    assert names() == first
    abtt.save(abtt.Embeddings(WORDS, VECTORS + 1), store, chunk_rows=100, overwrite=True)
    assert len({*first, *names()}) == 12


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_rechunked_copy_is_an_ordinary_array(store, tmp_path):
    xarray.open_zarr(store).drop_encoding().chunk(word=70, dim=4).to_zarr(tmp_path / "copy.zarr")
    assert "abtt-store" in (tmp_path / "copy.zarr/zarr.json").read_text()
    np.testing.assert_array_equal(abtt.open(tmp_path / "copy.zarr").vectors, VECTORS)


def test_a_store_without_its_manifest_is_still_refused(store):
    (store / "manifest.json").unlink()
    with pytest.raises(abtt.InputError, match="incomplete"):
        abtt.open(store)
