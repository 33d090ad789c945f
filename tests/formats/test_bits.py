"""--dtype bit, against NumPy and faiss."""

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt


@pytest.fixture
def vectors():
    return (np.random.default_rng(0).normal(size=(300, 20)) + 0.5).astype("f4")


@pytest.fixture
def docs(tmp_path, vectors):
    table = pa.table({"id": [f"d{n}" for n in range(300)], "year": range(300)})
    lists = pa.array(vectors.tolist(), pa.list_(pa.float32()))
    pq.write_table(table.append_column("embedding", lists), tmp_path / "docs.parquet")
    return tmp_path / "docs.parquet"


def centred_bits(vectors):
    return np.packbits(vectors > vectors.mean(axis=0, dtype="f8"), axis=1)


def test_faiss_searches_the_npy(docs, vectors, tmp_path):
    abtt.run(docs, tmp_path / "bits.npy", 0, dtype="bit", chunk_rows=16)
    codes = np.load(tmp_path / "bits.npy")
    np.testing.assert_array_equal(codes, centred_bits(vectors), strict=True)
    index = faiss.IndexBinaryFlat(24)
    index.add(codes)
    distances, rows = index.search(codes[:9], 10)
    signs = np.sign(vectors - vectors.mean(axis=0))
    products = signs[:9] @ signs.T
    np.testing.assert_array_equal(20 - 2 * distances, -np.sort(-products)[:, :10])
    np.testing.assert_array_equal(20 - 2 * distances, np.take_along_axis(products, rows, 1))


@pytest.mark.parametrize(
    ("dest", "keeps"), [("bits.parquet", False), ("bits.parquet", True), ("bits/", True)]
)
def test_parquet_holds_the_same_bytes_and_is_not_read_back(docs, vectors, tmp_path, dest, keeps):
    dest = f"{tmp_path}/{dest}"
    abtt.run(docs, dest, 0, dtype="bit", keep_columns=keeps, chunk_rows=16)
    table = pq.read_table(dest)
    assert table.column_names == (["id", "year", "embedding"] if keeps else ["word", "vector"])
    codes = np.stack(table.columns[-1].to_numpy())
    np.testing.assert_array_equal(codes, centred_bits(vectors), strict=True)
    with pytest.raises(abtt.InputError, match="packed bits"):
        abtt.open(dest)


@pytest.mark.parametrize("form", [pa.list_(pa.float16(), 3), pa.large_list(pa.int8()), pa.string()])
def test_kept_forms_and_nulls(tmp_path, form):
    rows = [[1, 0, 2], None, [-1, 3, 0]]
    if form == pa.string():
        column = pa.array([row and str(row) for row in rows])
    else:
        column = pa.array(rows, pa.list_(pa.float32())).cast(form)
    pq.write_table(pa.table({"embedding": column}), tmp_path / "in.parquet")
    abtt.fit(np.array([[1.0, 1, 1], [-1, -1, -1]]), 0).save(tmp_path / "same.npz")
    options = {"transform": tmp_path / "same.npz", "keep_columns": True, "dtype": "bit"}
    abtt.run(tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
    assert pq.read_table(tmp_path / "out.parquet")[0].to_pylist() == [[160], None, [64]]


def test_bytes_without_a_mark_are_read_with_a_warning(docs, tmp_path):
    abtt.run(docs, tmp_path / "ours.npy", 0, dtype="bit")
    np.save(tmp_path / "bits.npy", np.load(tmp_path / "ours.npy"))
    lists = pa.array(np.load(tmp_path / "bits.npy").tolist(), pa.list_(pa.uint8()))
    pq.write_table(pa.table({"v": lists}), tmp_path / "bits.parquet")
    for name in ("bits.npy", "bits.parquet"):
        record = abtt.run(tmp_path / name, tmp_path / f"{name}.zarr", 0)
        assert any("packed bits" in warning for warning in record["warnings"])


def test_destinations_that_have_no_bits(docs, tmp_path):
    for name in ("x.zarr", "x.bin", "x.safetensors"):
        with pytest.raises(abtt.UsageError, match=r"has no bit(.|\n)*\.npy or \.parquet"):
            abtt.run(docs, tmp_path / name, dtype="bit")
