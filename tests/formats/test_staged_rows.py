"""Rows that wait in the work folder, or are decoded in pieces, come back as they were."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt


def staged_bytes(vectors, folder, monkeypatch):
    """What a job that is stopped before its commit leaves. It is then finished, and checked."""

    def stop(*_):
        raise KeyboardInterrupt

    folder.mkdir()
    source, dest = folder / "in.bin.gz", folder / "out.npy"
    records = (b"w%d %s" % (row, each.tobytes()) for row, each in enumerate(vectors))
    source.write_bytes(gzip.compress(b"256 8\n" + b"".join(records)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("abtt.jobs.run.publish", stop)
        abtt.convert(source, dest, chunk_rows=64)
    size = sum(file.stat().st_size for file in folder.rglob("*.rows"))
    abtt.convert(source, dest, chunk_rows=64)
    assert np.load(dest).tobytes() == vectors.tobytes()
    return size


def test_short_values_are_staged_in_half_the_bytes(tmp_path, monkeypatch):
    vectors = np.random.default_rng(0).standard_normal((256, 8), np.float32)
    whole = staged_bytes(vectors, tmp_path / "whole", monkeypatch)
    vectors[0, :2] = -0.0, 1e-39
    vectors.view(np.uint32)[:] &= 0xFFFF0000
    vectors.view(np.uint32)[-1, -1] += 1  # so the last block stays whole
    saved = whole - staged_bytes(vectors, tmp_path / "short", monkeypatch)
    assert vectors[:128].nbytes / 2 < saved < vectors.nbytes / 2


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
