"""Look-ups, slices, conversions and pickles of `Embeddings`, and the shapes that `apply` takes."""

import copy
import gc
import pickle

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import abtt
from abtt.table import word_arrays
from support.needs import gensim_models
from support.tables import all_but_the_top


@pytest.fixture
def words(table):
    return [word.decode() for word in table[0]]


@pytest.fixture(params=["file", "store", "numpy", "dask"])
def emb(request, source, table, tmp_path):
    if request.param == "file":
        return abtt.open(source, chunk_rows=64)
    if request.param == "store":
        abtt.save(abtt.Embeddings(*table), tmp_path / "a.zarr", chunk_rows=64)
        return abtt.open(tmp_path / "a.zarr")
    vectors = da.from_array(table[1], (70, 5)) if request.param == "dask" else table[1]
    return abtt.Embeddings(table[0], vectors)


def test_many_words_at_once(emb, words, table):
    rows = [499, 0, 64, 63, 321, 0]
    wanted = [words[row] for row in rows]
    for given in (wanted, tuple(wanted), np.array(wanted), pd.Series(wanted), pa.array(wanted)):
        assert_array_equal(emb[given], table[1][rows])
    mapped = abtt.fit(table[1], 2).apply(emb)
    assert_allclose(mapped[wanted], all_but_the_top(table[1], 2)[rows], atol=1e-5)
    assert emb[[]].shape == (0, 12)
    with pytest.raises(KeyError, match="absent"):
        emb[[words[1], "absent"]]
    for wrong in (3, [3], {words[1]}, slice("a", "b")):
        with pytest.raises(abtt.UsageError):
            emb[wrong]
    assert_array_equal(emb.get(words[9]), table[1][9])
    assert (emb.get("absent"), emb.get("absent", 0)) == (None, 0)


def test_equal_hashes_give_no_wrong_row(monkeypatch):
    monkeypatch.setattr(word_arrays, "hashes", lambda words: np.full(len(words), 2**63, np.uint64))
    emb = abtt.Embeddings(["b", "a", "", b"\xff", "a"], np.arange(5.0)[:, None])
    assert emb[["a", b"\xff", "", "b"]].ravel().tolist() == [1, 3, 2, 0]
    assert "c" not in emb


def test_slices(emb, words, table):
    for rows in np.s_[:10, 60:130, -3:, 5:400:7, ::-1, 300:20:-9, 490:900, 7:7]:
        part = emb[rows]
        assert part.words.to_pylist() == words[rows]
        assert_array_equal(np.asarray(part), table[1][rows])
    assert_array_equal(emb[60:130][words[100]], table[1][100])
    assert words[59] not in emb[60:130]
    assert words[7] not in emb[7:7]


def test_slices_and_conversions_read_only_what_they_need(table, words, tmp_path):
    abtt.save(abtt.Embeddings(*table), store := tmp_path / "a.zarr", chunk_rows=64)
    (store / "vectors/c/2/0").unlink()
    emb = abtt.open(store)
    assert_array_equal(emb[:128].to_xarray().values, table[1][:128])
    assert_array_equal(emb.to_xarray().sel(word=words[400]), table[1][400])
    assert len(pa.RecordBatchReader.from_stream(emb).read_next_batch()) == 64
    with pytest.raises(abtt.InputError, match="vectors/c/2/0"):
        emb[[words[0], words[130]]]
    with pytest.raises(abtt.DestinationExistsError, match="source"):
        abtt.save(abtt.fit(table[1], 1).apply(emb[:10]), store, overwrite=True)


def test_most_similar_is_gensims(emb, words, table):
    theirs = gensim_models().KeyedVectors(12)
    theirs.add_vectors(words, table[1])
    for query in (
        {"positive": words[3]},
        {"positive": [words[3], words[400]], "negative": [words[77]], "topn": 4},
        {"positive": table[1][8], "topn": 3},
    ):
        found, expected = emb.most_similar(**query), theirs.most_similar(**query)
        assert [word for word, _ in found] == [word for word, _ in expected]
        assert_allclose([c for _, c in found], [c for _, c in expected], atol=1e-5)
    assert len(emb.most_similar(words[3], topn=1000)) == 499
    for wrong in ((), np.zeros(12), np.ones(5), 3):
        with pytest.raises(abtt.UsageError):
            emb.most_similar(wrong)


def test_conversions(emb, words, table):
    assert_array_equal(np.asarray(emb), table[1])
    assert np.asarray(emb, np.float64).dtype == np.float64
    arrow = emb.to_arrow()
    assert arrow.to_pydict() == {"word": words, "vector": table[1].tolist()}
    assert duckdb.sql("select word, vector[2] from emb").fetchall()[70] == (
        words[70],
        table[1][70, 1],
    )
    frame = emb.to_pandas()
    assert frame.index.tolist() == words
    assert_array_equal(frame, table[1])
    assert not np.shares_memory(frame.to_numpy(), table[1])
    array = emb.to_xarray()
    assert isinstance(array.data, da.Array)
    assert_array_equal(array.sel(word=[words[7], words[2]]), table[1][[7, 2]])


def test_apply_takes_any_leading_shape(table):
    transform, expected = abtt.fit(table[1], 2), all_but_the_top(table[1], 2)
    for shape in ((12,), (0, 12), (5, 20, 12), (2, 0, 3, 12), (2, 3, 4, 12)):
        rows = table[1].ravel()[: np.prod(shape)].reshape(shape)
        wanted = expected.ravel()[: rows.size].reshape(shape)
        assert_allclose(transform.apply(rows), wanted, atol=1e-5)
        lazy = transform.apply(da.from_array(rows, 5))
        assert lazy.shape == shape
        assert_allclose(lazy.compute(), wanted, atol=1e-5)
    with pytest.raises(abtt.InputError, match="these have 6"):
        transform.apply(np.zeros((2, 4, 6)))
    with pytest.raises(abtt.UsageError, match="last axis"):
        transform.apply(1.0)


def test_apply_gives_a_data_frame_back(table, words):
    frame = pd.DataFrame(table[1], words, [f"v{column}" for column in range(12)])
    expected = pd.DataFrame(all_but_the_top(table[1], 2), words, frame.columns, np.float32)
    pd.testing.assert_frame_equal(abtt.fit(frame, 2).apply(frame), expected, atol=1e-5)
    reduced = abtt.fit(frame, method="pca", dim=3).apply(frame)
    assert (reduced.index.tolist(), reduced.columns.tolist()) == (words, [0, 1, 2])


def test_a_pickle_outlives_the_temporary_files(source, table, words, tmp_path):
    opened = abtt.open(source, scratch=tmp_path / "scratch", chunk_rows=64)
    made = [opened, opened[:], abtt.Embeddings(words, opened.vectors + 0)]
    pickles = list(map(pickle.dumps, made))
    del opened, made
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())
    for later in map(pickle.loads, pickles):
        assert_array_equal(later[words], table[1])


def test_a_big_table_on_temporary_files_is_not_pickled(source, table, tmp_path, monkeypatch):
    monkeypatch.setattr("abtt.api.embeddings._MOST_PICKLED_BYTES", table[1].nbytes - 1)
    opened = abtt.open(source)
    with pytest.raises(abtt.UsageError, match=r"temporary files.*abtt\.save"):
        pickle.dumps(opened)
    assert_array_equal(pickle.loads(pickle.dumps(opened.vectors)), table[1])
    abtt.save(opened, tmp_path / "a.zarr")
    copied = copy.deepcopy(copy.copy(opened))
    del opened
    gc.collect()
    assert_array_equal(copied, table[1])
    stored = pickle.dumps(abtt.open(tmp_path / "a.zarr"))
    assert len(stored) < table[1].nbytes
    assert_array_equal(pickle.loads(stored), table[1])


def test_an_item_of_words_finds_its_row(emb, words, table):
    word = emb.words[7]
    assert word in emb
    assert_array_equal(emb[word], table[1][7])
    assert_array_equal(emb.get(word), table[1][7])
    assert_array_equal(emb[list(emb.words[:3])], table[1][:3])
    assert emb.most_similar(word) == emb.most_similar([word]) == emb.most_similar(words[7])


def test_most_similar_takes_a_row_of_pandas_xarray_or_dask(emb, words, table):
    expected = emb.most_similar(table[1][7])
    for row in (emb.to_pandas().loc[words[7]], emb.to_xarray().sel(word=words[7]), emb.vectors[7]):
        assert emb.most_similar(row) == expected
    assert emb.most_similar(pd.Series(words[:2], dtype=object)) == emb.most_similar(words[:2])
    with pytest.raises(abtt.UsageError, match="topn is None"):
        emb.most_similar(words[7], topn=None)
