"""Rows that wait in the work folder, or are decoded in pieces, come back as they were."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import abtt
from abtt.engine import staging


def test_short_values_are_staged_in_half_the_bytes(tmp_path, monkeypatch):
    vectors = np.random.default_rng(0).standard_normal((256, 8), np.float32)
    vectors[0, :2] = -0.0, 1e-39
    vectors.view(np.uint32)[:] &= 0xFFFF0000
    vectors.view(np.uint32)[-1, -1] += 1
    records = (b"w%d %s" % (row, each.tobytes()) for row, each in enumerate(vectors))
    (tmp_path / "in.bin.gz").write_bytes(gzip.compress(b"256 8\n" + b"".join(records)))
    staged, packed = [], staging._packed
    monkeypatch.setattr(staging, "_packed", lambda x: staged.append(y := packed(x)) or y)
    abtt.convert(tmp_path / "in.bin.gz", tmp_path / "out.npy", chunk_rows=64)
    assert np.load(tmp_path / "out.npy").tobytes() == vectors.tobytes()
    assert {each.itemsize for each in staged} == {2, 4}


def test_categories_keep_their_values_across_the_pieces_of_a_block(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((1000, 8), np.float32)
    labels = pa.array([None if n % 7 == 0 else f"label {n % 600}" for n in range(1000)])
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    table = pa.table({"id": range(1000), "label": labels.dictionary_encode(), "v": lists})
    # With so small a dictionary page, each piece that is read has a dictionary of its own.
    pages = {"dictionary_pagesize_limit": 64, "data_page_size": 64, "write_batch_size": 16}
    pq.write_table(table, tmp_path / "in.parquet", **pages)
    options = {"keep_columns": True, "components": 0, "chunk_rows": 256}
    abtt.run(tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
    result = pq.read_table(tmp_path / "out.parquet")
    assert result["label"].to_pylist() == labels.to_pylist()
    assert result.schema.field("label").type == table.schema.field("label").type
    np.testing.assert_allclose(result["v"].to_pylist(), vectors - vectors.mean(axis=0), atol=1e-6)
