import json
import shutil
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray
import zarr

import abtt
from support.cli import cli, result_of
from support.tables import assert_reads_as, make_table, word2vec_binary

RELEASED = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def store(table, tmp_path):
    abtt.save(abtt.Embeddings(*table), tmp_path / "a.zarr", chunk_rows=64)
    return tmp_path / "a.zarr"


def test_other_programs_open_it_without_warnings(store, table):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(da.from_zarr(store, component="vectors"), table[1])
        np.testing.assert_array_equal(zarr.open_group(store, mode="r")["vectors"][:], table[1])
        opened = xarray.open_zarr(store)["vectors"]
        assert opened.dims == ("word", "dim")
        np.testing.assert_array_equal(opened, table[1])
    assert pq.read_table(store / "vocab.parquet")["word"].to_pylist() == [
        w.decode() for w in table[0]
    ]


def test_chunks_are_the_bytes_that_zarr_writes(store, table, tmp_path):
    ours = zarr.open_array(store / "vectors", mode="r")
    theirs = zarr.from_array(tmp_path / "b.zarr", data=ours, write_data=False)
    theirs[:] = table[1]
    assert (tmp_path / "b.zarr/c/3/0").read_bytes() == (store / "vectors/c/3/0").read_bytes()


def flip(path, at=100):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "missing": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "flipped": flip,
    "longer": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    "swapped": lambda path: shutil.copy(path.parents[1] / "4/0", path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_read_names_a_bad_chunk(store, table, tmp_path, damage):
    DAMAGE[damage](store / "vectors/c/3/0")
    assert "vectors/c/3/0" in cli("verify", store, code=65).stderr
    for read in (
        lambda: abtt.open(store).vectors.compute(),
        lambda: abtt.open(store)[table[0][200]],
        lambda: abtt.run(store, tmp_path / "out.bin"),
    ):
        with pytest.raises(abtt.InputError, match="vectors/c/3/0"):
            read()
    assert not (tmp_path / "out.bin").exists()


@pytest.mark.parametrize("name", ["vocab.parquet", "manifest.json", "moments.npz", "zarr.json"])
@pytest.mark.parametrize("damage", ["missing", "flipped"])
def test_verify_names_a_bad_side_file(store, name, damage):
    DAMAGE[damage](store / name)
    assert name in cli("verify", store, code=65).stderr


def test_another_stores_words_are_noticed(store, table, tmp_path):
    abtt.save(abtt.Embeddings(table[0][::-1], table[1]), tmp_path / "b.zarr", chunk_rows=64)
    shutil.copy(tmp_path / "b.zarr/vocab.parquet", store)
    with pytest.raises(abtt.InputError, match=r"vocab\.parquet"):
        abtt.open(store).words.to_pylist()


def test_verify_passes_a_sound_store(store):
    assert result_of("verify", store)["chunks"] == 8


def test_zero_chunks_are_written(table, tmp_path):
    table[1][:128] = 0
    abtt.save(abtt.Embeddings(*table), tmp_path / "a.zarr", chunk_rows=64)
    assert_reads_as(tmp_path / "a.zarr", table)


def test_a_later_format_is_refused(store):
    manifest = json.loads((store / "manifest.json").read_text())
    (store / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(abtt.InputError, match="Upgrade"):
        abtt.open(store)


def test_format_1_still_opens():
    """The fixtures are never written again: they stand for what users have stored."""
    folder = RELEASED / "format-1"
    words = [b"north", b"south", b"two words", b"caf\xe9", b""]
    vectors = np.float32([[4, 1, 0], [-2, 1, 1], [1, 2, 2], [1, 0, 2], [1, 1, 0]])
    assert_reads_as(folder / "table.zarr", (words, vectors))
    assert result_of("verify", folder / "table.zarr")["chunks"] == 3
    np.testing.assert_allclose(abtt.fit(folder / "table.zarr").mean, [1, 1, 1], atol=1e-6)

    centred = vectors - 1.0
    top = np.linalg.svd(centred)[2][:1]
    expected = centred - centred @ top.T @ top
    np.testing.assert_allclose(abtt.open(folder / "processed.zarr").vectors, expected, atol=1e-6)
    kept = abtt.Transform.load(folder / "processed.zarr/transform.npz")
    np.testing.assert_allclose(kept.apply(vectors), expected, atol=1e-6)
    whitened = abtt.Transform.load(folder / "whiten.npz").apply(vectors)
    np.testing.assert_allclose(np.cov(whitened.T, bias=True), np.eye(2), atol=1e-5)


@pytest.mark.parametrize("last_word", ["café".encode(), b"caf\xe9"])
@pytest.mark.parametrize("chunk_rows", [2, 7])
def test_the_vocabulary_is_one_file_however_many_tasks_encode_it(
    tmp_path, monkeypatch, chunk_rows, last_word
):
    monkeypatch.setattr("abtt.formats.zarr.write._FEW_CHUNKS", 50)
    words, vectors = make_table(141, 3)
    words[-1] = last_word
    # The reader cuts this file by bytes, so its blocks straddle the chunks.
    (source := tmp_path / "in.bin").write_bytes(word2vec_binary(words, vectors))
    record = result_of("convert", source, tmp_path / "a.zarr", "--chunk-rows", chunk_rows)
    assert ("words" in record["tasks"]) == (chunk_rows == 2)

    file = pq.ParquetFile(tmp_path / "a.zarr/vocab.parquet", page_checksum_verification=True)
    expected = words if last_word == b"caf\xe9" else [word.decode() for word in words]
    groups = [file.read_row_group(i)["word"].to_pylist() for i in range(file.num_row_groups)]
    assert groups == [expected[i : i + chunk_rows] for i in range(0, 141, chunk_rows)]
    assert file.metadata.num_rows == 141
    assert_reads_as(tmp_path / "a.zarr", (words, vectors))
