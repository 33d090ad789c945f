"""Ids that come beside a matrix name its rows, and never become a dimension."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.tables import assert_reads_as, make_table, read

_, VECTORS = make_table(12, 5)
IDS = np.random.default_rng(0).permutation(12) + 1000
SAVERS = {
    "a.txt": np.savetxt,
    "a.csv": lambda path, matrix: np.savetxt(path, matrix, delimiter=","),
    "a.npy": np.save,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("place", ["first", "last"])
def test_stacked_ids_are_a_dimension_only_if_the_rows_are_named(tmp_path, name, place):
    matrix = np.column_stack([IDS, VECTORS] if place == "first" else [VECTORS, IDS])
    SAVERS[name](file := tmp_path / name, matrix)
    with pytest.raises(abtt.InputError, match=f"{place} column.*whole numbers"):
        abtt.open(file)
    np.savetxt(tmp_path / "words", [f"w{n}" for n in IDS], "%s")
    np.testing.assert_allclose(read(file, vocab=tmp_path / "words")[1], matrix, 1e-6)


def test_sixteen_bytes_are_a_uuid(tmp_path):
    ids = [UUID(int=int(n) << 100) for n in IDS]
    column = pa.array([each.bytes for each in ids], pa.binary(16))
    pq.write_table(pa.table({"id": column, "embedding": list(VECTORS)}), file := tmp_path / "a")
    assert_reads_as(file, ([str(each).encode() for each in ids], VECTORS))


def test_an_array_of_ids_names_the_rows(tmp_path):
    np.savez(file := tmp_path / "a.npz", ids=IDS, labels=IDS % 2, embeddings=VECTORS)
    assert_reads_as(file, ([b"%d" % n for n in IDS], VECTORS))
