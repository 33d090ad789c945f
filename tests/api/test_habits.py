"""What users of Dask and Zarr expect of any library that builds on them."""

import io
import pickle
import threading

import dask
import dask.array as da
import numcodecs
import numpy as np
import pytest
import xarray
import zarr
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
        mean = abtt.fit(lazy, 1, scheduler=asked).mean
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


class Watched(zarr.storage.WrapperStore):
    """Notes the chunks that are read."""

    chunks_read = []  # noqa: RUF012  (Zarr makes copies of a store)

    async def get(self, key, *args, **keywords):
        if "c" in key.split("/"):
            self.chunks_read.append(key)
        return await super().get(key, *args, **keywords)


@pytest.mark.parametrize("layout", [{}, {"shards": (100, 8)}])
def test_zarr_objects_stay_lazy(layout, tmp_path):
    held = zarr.storage.MemoryStore()
    zarr.create_array(held, data=VECTORS, chunks=(50, 4), **layout)
    array = zarr.open_array(Watched(held))
    Watched.chunks_read.clear()
    tables = [abtt.Embeddings(WORDS, array), abtt.open(array), abtt.open(Watched(held))]
    assert not Watched.chunks_read
    for table in tables:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(table.vectors)), VECTORS)
    assert Watched.chunks_read
    np.testing.assert_array_equal(tables[1]["7"], VECTORS[7])
    np.testing.assert_allclose(abtt.fit(array, 1).mean, VECTORS.mean(0), atol=1e-6)
    abtt.save(tables[0], tmp_path / "a.bin")
    np.testing.assert_array_equal(abtt.open(tmp_path / "a.bin")["w299"], VECTORS[299])


@pytest.mark.parametrize("layout", [{}, {"shards": (100, 8)}])
def test_a_zarr_object_with_a_hole_is_not_read_as_zeros(layout, tmp_path):
    array = zarr.create_array(tmp_path / "a", data=VECTORS, chunks=(100, 8), **layout)
    for spoil in (lambda chunk: chunk.write_bytes(b""), lambda chunk: chunk.unlink()):
        spoil(tmp_path / "a/c/1/0")
        for table in (abtt.Embeddings(WORDS, array), abtt.open(array)):
            with pytest.raises(abtt.InputError, match="'c/1/0' is missing or empty"):
                abtt.fit(table, 1)
    assert not abtt.open(array, keep_zero_rows=True)["150"].any()


def test_a_zarr_object_that_unpickles_is_refused(tmp_path):
    layout = {"shape": (300, 8), "dtype": "f4", "zarr_format": 2, "filters": [numcodecs.Pickle()]}
    array = zarr.create_array(tmp_path, **layout)
    for take in (abtt.open, lambda array: abtt.Embeddings(WORDS, array)):
        with pytest.raises(abtt.InputError, match="pickles"):
            take(array)


def test_our_store_as_an_object_keeps_its_words_and_checks(store):
    files = [path for path in store.rglob("*") if path.is_file()]
    buffer = zarr.core.buffer.cpu.Buffer.from_bytes
    keys = {path.relative_to(store).as_posix(): buffer(path.read_bytes()) for path in files}
    group = zarr.open_group(store.parent, mode="a")[store.name]
    for held in (zarr.storage.MemoryStore(keys), zarr.storage.LocalStore(store), group):
        opened = abtt.open(held, limit=250)
        assert opened.words.to_pylist() == WORDS[:250]
        np.testing.assert_array_equal(opened.vectors, VECTORS[:250])
        np.testing.assert_allclose(abtt.fit(opened).mean, VECTORS[:250].mean(0), atol=1e-6)
    with pytest.raises(abtt.DestinationExistsError, match="source"):
        abtt.save(abtt.open(zarr.storage.LocalStore(store)), store, overwrite=True)
    keys["vectors/c/0/0"] = keys["vectors/c/1/0"]
    with pytest.raises(abtt.InputError, match="swapped"):
        abtt.open(zarr.storage.MemoryStore(keys)).vectors.compute()
    del keys["manifest.json"]
    with pytest.raises(abtt.InputError, match="incomplete"):
        abtt.open(zarr.storage.MemoryStore(keys))


@pytest.mark.filterwarnings("ignore")
def test_a_store_object_from_xarray_keeps_its_coordinate():
    held = zarr.storage.MemoryStore()
    xarray.Dataset({"v": (("word", "dim"), VECTORS)}, {"word": WORDS}).to_zarr(held)
    np.testing.assert_array_equal(abtt.open(held)["w42"], VECTORS[42])
    with pytest.raises(abtt.InputError, match="cannot be read as Zarr"):
        abtt.open(zarr.storage.MemoryStore())
