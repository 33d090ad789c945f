import gc
import pickle

import dask.array as da
import numpy as np
import pytest

import abtt
from support.needs import gensim_models
from support.tables import all_but_the_top, assert_reads_as, glove_text, read


def test_the_four_steps_equal_run(source, table, tmp_path):
    opened = abtt.open(source)
    transform = abtt.fit(opened, components=3)
    abtt.save(transform.apply(opened), tmp_path / "steps.parquet")
    record = abtt.run(source, tmp_path / "run.parquet", components=3)
    assert (record["words"], record["components"]) == (500, 3)
    for name in ("steps.parquet", "run.parquet"):
        words, vectors = read(tmp_path / name)
        assert words == table[0]
        np.testing.assert_allclose(vectors, all_but_the_top(table[1], 3), atol=1e-5)


def test_look_up(source, table):
    words, vectors = table
    for opened in (abtt.open(source, chunk_rows=64), abtt.Embeddings(words, vectors)):
        assert (len(opened), opened.shape) == (500, (500, 12))
        np.testing.assert_array_equal(opened[words[321].decode()], vectors[321])
        assert words[7] in opened
        assert "absent" not in opened
        with pytest.raises(KeyError):
            opened["absent"]


def test_apply_on_a_store_reads_nothing(table, tmp_path):
    abtt.save(abtt.Embeddings(*table), tmp_path / "a.zarr")
    opened = abtt.open(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/vectors/c/0/0").unlink()
    vectors = abtt.fit(table[1], 1).apply(opened).vectors
    with pytest.raises(abtt.InputError, match="vectors/c/0/0"):
        vectors.compute()


def test_a_dask_array_is_saved_whatever_its_chunks(table, tmp_path):
    lazy = da.from_array(table[1], ((3, 400, 97), (5, 7)))
    abtt.save(abtt.Embeddings(table[0], lazy + 0), tmp_path / "a.zarr", chunk_rows=64)
    assert_reads_as(tmp_path / "a.zarr", table)


def test_scratch_files_last_as_long_as_the_vectors(table, tmp_path):
    (tmp_path / "a.txt").write_bytes(glove_text(*table))
    vectors = abtt.open(tmp_path / "a.txt", scratch=tmp_path / "scratch").vectors
    gc.collect()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(vectors)).compute(), table[1])
    gc.collect()
    np.testing.assert_array_equal(vectors.compute(), table[1])
    del vectors
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_source_that_changes_after_opening_is_noticed(source):
    opened = abtt.open(source)
    source.write_bytes(source.read_bytes()[:-1] + b"\x01")
    with pytest.raises(abtt.TemporaryError, match="changed"):
        opened.vectors.compute()


def test_transform_round_trip(table, tmp_path):
    transform = abtt.fit(table[1], 2)
    transform.save(tmp_path / "t.npz")
    loaded = abtt.Transform.load(tmp_path / "t.npz")
    np.testing.assert_array_equal(loaded.apply(table[1]), transform.apply(table[1]))
    np.testing.assert_allclose(loaded.apply(table[1][5]), transform.apply(table[1])[5], atol=1e-6)
    with pytest.raises(abtt.DestinationExistsError):
        transform.save(tmp_path / "t.npz")


def test_a_transform_is_never_unpickled(table, tmp_path):
    abtt.fit(table[1], 1).save(tmp_path / "t.npz")
    arrays = dict(np.load(tmp_path / "t.npz"))
    for change, cause in (
        ({"mean": np.array([{}], object)}, "not a transform"),
        ({"shrink": np.ones(5)}, "wrong shape"),
        ({"format_version": 99}, "newer"),
    ):
        np.savez(tmp_path / "bad.npz", **arrays | change)
        with pytest.raises(abtt.InputError, match=cause):
            abtt.Transform.load(tmp_path / "bad.npz")


def test_keyed_vectors_both_ways(table):
    original = gensim_models().KeyedVectors(12)
    original.add_vectors([word.decode() for word in table[0]], table[1])
    embeddings = abtt.Embeddings.from_keyed_vectors(original)
    result = abtt.fit(embeddings, 2).apply(embeddings).to_keyed_vectors()
    assert result.index_to_key == original.index_to_key
    np.testing.assert_allclose(result.vectors, all_but_the_top(table[1], 2), atol=1e-5)
    assert result.most_similar(result.index_to_key[0])


def test_wrong_arguments_are_named(source, table, tmp_path):
    with pytest.raises(abtt.UsageError, match="Did you mean 'memory_limit'"):
        abtt.run(source, tmp_path / "a.zarr", memory_limt="1GB")
    with pytest.raises(abtt.UsageError, match="499 words and 500 vectors"):
        abtt.Embeddings(table[0][1:], table[1])
    with pytest.raises(abtt.InputError, match="12 dimensions, and these have 5"):
        abtt.fit(table[1], 1).apply(np.zeros((2, 5)))
    with pytest.raises(abtt.DestinationExistsError, match="source"):
        abtt.save(abtt.open(source), source, overwrite=True)
    with pytest.raises(abtt.UsageError, match="row order"):
        abtt.Embeddings({word: row for row, word in enumerate(table[0])}, table[1])
    table[1][17, 3] = np.nan
    with pytest.raises(abtt.InputError, match=f"17 .'{table[0][17].decode()}"):
        abtt.fit(abtt.Embeddings(*table))


def test_the_public_names():
    assert all(hasattr(abtt, name) for name in abtt.__all__)
    assert {"open", "fit", "Transform", "save", "run"} <= set(abtt.__all__)


def test_parquet_in_small_chunks_can_be_looked_up(table, tmp_path):
    words, vectors = table
    abtt.save(abtt.Embeddings(words, vectors), tmp_path / "t.parquet")
    opened = abtt.open(tmp_path / "t.parquet", chunk_rows=7)
    np.testing.assert_array_equal(opened.vectors.compute(), vectors)
    np.testing.assert_array_equal(opened[words[300]], vectors[300])
