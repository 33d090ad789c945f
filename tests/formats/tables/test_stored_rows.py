"""Small rows reach each destination, and what its own library reads back can be scored."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import abtt

RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(60, 20)) + 0.5).astype("f4")
NULL, ZERO = 3, 5
ROWS[[NULL, ZERO]] = 0
QUERIES = ROWS[10:14]


def documents(start=0, stop=60):
    lists = [None if n == NULL else ROWS[n] for n in range(start, stop)]
    ids = [f"d{n:02}" for n in range(start, stop)]
    return pa.table({"id": ids, "embedding": pa.array(lists, pa.list_(pa.float32()))})


def fitted(dtype):
    return abtt.fit(ROWS, method="rotate", dim=13, dtype=dtype)


def assert_scores(transform, column, has_nulls=True):
    expected = transform.scores(QUERIES, transform.apply(ROWS))
    if has_nulls:
        expected[:, NULL] = -np.inf
    np.testing.assert_allclose(transform.scores(QUERIES, column), expected, atol=1e-5)


@pytest.fixture
def docs(tmp_path):
    pq.write_table(documents(), tmp_path / "docs.parquet")
    return tmp_path / "docs.parquet"


READERS = {
    "o.parquet": pq.read_table,
    "parts/": pd.read_parquet,
    "o.csv": lambda path: pd.read_csv(path, dtype=str),
    "o.jsonl": pl.read_ndjson,
    "delta/": lambda path: DeltaTable(path).to_pyarrow_table().sort_by("id"),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("dtype", "added"), [("bit2", None), ("bit2", "small"), ("bit", None), ("int8", None)]
)
def test_each_table_gives_rows_to_score(docs, tmp_path, name, dtype, added):
    dest, transform = f"{tmp_path}/{name}", fitted(dtype)
    to = "delta" if name == "delta/" else None
    abtt.run(docs, dest, transform=transform, output_column=added, to_format=to, chunk_rows=16)
    assert_scores(transform, READERS[name](dest)[added or "embedding"])
    abtt.verify(dest)
    if dtype != "int8":
        with pytest.raises(abtt.InputError, match="bits"):
            abtt.open(dest, vector_column=added)


@pytest.mark.parametrize("dtype", ["bit", "bit2"])
def test_delta_holds_bytes_from_night_to_night(tmp_path, dtype):
    (lake := tmp_path / "lake").mkdir()
    job = {"dtype": dtype, "dim": 13, "to_format": "delta", "incremental": True}
    for start in (0, 30):
        pq.write_table(documents(start, start + 30), lake / f"{start}.parquet")
        assert abtt.run(lake, tmp_path / "o", **job)["parts"]["written"] == 1
    codes = abtt.Transform.load(tmp_path / "o").apply(ROWS)
    cells = READERS["delta/"](tmp_path / "o")["embedding"].to_pylist()
    assert [cell and cell[:4] for cell in cells] == [
        None if n == NULL else row.tobytes()[:4] for n, row in enumerate(codes)
    ]
    assert_scores(abtt.Transform.load(tmp_path / "o"), cells)


@pytest.mark.parametrize("frame", [pa.Table.to_pandas, pl.from_arrow, pa.table])
def test_frames_give_rows_to_score(frame):
    transform = fitted("bit2")
    assert_scores(transform, transform.apply(frame(documents()), output_column="small")["small"])


def test_workers_write_the_npy_that_the_plan_counts(cluster, tmp_path):
    np.save(source := tmp_path / "x.npy", ROWS)
    job = {"dtype": "bit2", "dim": 13, "chunk_rows": 16, "scheduler": cluster.address}
    abtt.run(source, tmp_path / "o.npy", **job)
    stored = np.load(tmp_path / "o.npy")
    assert (stored.shape, stored.dtype, stored[ZERO].any()) == ((60, 12), np.uint8, False)
    assert_scores(fitted("bit2"), stored, has_nulls=False)
    with pytest.raises(abtt.InputError, match="packed bits"):
        abtt.open(tmp_path / "o.npy")
    plans = [
        abtt.run(source, tmp_path / "p.npy", dim=13, dtype=dtype, dry_run=True)["plan"]
        for dtype in ("bit2", "bit")
    ]
    assert plans[0]["disk_bytes"] - plans[1]["disk_bytes"] == 60 * (12 - 2)


def test_a_copy_as_bit2_has_no_part_along_the_mean(docs, tmp_path):
    abtt.convert(docs, tmp_path / "o.parquet", dtype="bit2")
    assert_scores(
        abtt.fit(ROWS, method="none", dtype="bit2"), pq.read_table(tmp_path / "o.parquet")[1]
    )


@pytest.mark.parametrize("name", ["x.zarr", "x.bin", "x.vec", "x.txt", "x.safetensors"])
def test_other_destinations_refuse_bit2(docs, tmp_path, name):
    with pytest.raises(abtt.UsageError, match="has no bit2"):
        abtt.run(docs, tmp_path / name, transform=fitted("bit2"))
    assert list(tmp_path.iterdir()) == [docs]


def test_a_map_of_ones_own_goes_through_jobs_and_exports(tmp_path):
    import faiss

    matrix, offset = RNG.normal(size=(20, 7)), RNG.normal(size=7)
    abtt.Transform.from_affine(matrix, offset).save(saved := tmp_path / "t.npz")
    (lake := tmp_path / "lake").mkdir()
    for start in (4, 32):
        pq.write_table(documents(start, start + 28), lake / f"{start:02}.parquet")
        abtt.run(lake, f"{tmp_path}/o/", transform=saved, incremental=True)
    expected = ROWS[4:] @ matrix + offset
    found = pq.read_table(tmp_path / "o").sort_by("id")["embedding"].to_pylist()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    abtt.export(saved, tmp_path / "t.faiss")
    exported = faiss.read_VectorTransform(str(tmp_path / "t.faiss"))
    np.testing.assert_allclose(exported.apply(ROWS[4:]), expected, atol=1e-4)
    with pytest.raises(abtt.UsageError, match="drift is unknown"):
        abtt.run(lake, tmp_path / "o.npy", transform=saved, max_drift=0.5)
