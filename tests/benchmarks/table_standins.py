"""Generated Parquet tables, shaped as those of a data lake are."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def embeddings(rows, dim, seed=0):
    values = np.random.default_rng(seed).standard_normal(rows * dim, np.float32) + 1
    return pa.FixedSizeListArray.from_arrays(values, dim).cast(pa.list_(pa.float32()))


def table(rows, dim, first=0):
    ids = np.arange(first, first + rows)
    words = pa.array(ids).cast(pa.string())
    return pa.table({"id": ids, "word": words, "embedding": embeddings(rows, dim, first)})


def passages(path, rows=70_000, dim=64, length=2000):
    letters = np.random.default_rng(0).integers(97, 123, (rows, length), np.uint8)
    text = pa.array(letters.view(f"S{length}").ravel()).cast(pa.string())
    pq.write_table(pa.table({"text": text, "embedding": embeddings(rows, dim)}), path)


def by_duckdb(path, rows=130_000, dim=768):
    duckdb.from_arrow(table(rows, dim)).write_parquet(str(path))


def add_part(folder, number, rows, dim):
    pq.write_table(table(rows, dim, number * rows), folder / f"part-{number:05}.parquet")


def parts(folder, count, rows, dim):
    folder.mkdir()
    for number in range(count):
        add_part(folder, number, rows, dim)


def joined(folder, path):
    pq.write_table(pq.read_table(folder), path)


def documents(rows, dim, first=0):
    """With an id, 40 letters of text, and vectors of a fixed size."""
    letters = np.random.default_rng(first).integers(97, 123, (rows, 40), np.uint8)
    text = pa.array(letters.view("S40").ravel()).cast(pa.string())
    vectors = embeddings(rows, dim, first).cast(pa.list_(pa.float32(), dim))
    return pa.table({"id": np.arange(first, first + rows), "text": text, "embedding": vectors})


def document_parts(folder, count, rows, dim):
    folder.mkdir()
    for number in range(count):
        pq.write_table(documents(rows, dim, number * rows), folder / f"part-{number:05}.parquet")


def row_groups_of(folder, path):
    """One file with a row group for each part."""
    files = sorted(folder.iterdir())
    with pq.ParquetWriter(path, pq.read_schema(files[0])) as writer:
        for file in files:
            writer.write_table(pq.read_table(file))
