"""Hugging Face's data sets and Lance's tables, given as objects."""

from importlib import import_module

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import abtt
from support.tables import all_but_the_top

ROWS = np.random.default_rng(0).normal(2, size=(5000, 8)).astype(np.float32)
IDS = [f"doc-{n}" for n in range(len(ROWS))]
DOCS = pa.table({"id": IDS, "vector": pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 8)})
WITH_ONE_MORE = pa.concat_tables([DOCS, DOCS[:1].set_column(0, "id", [["gone"]])])


def hugging_face(folder):
    backwards = import_module("datasets").Dataset(WITH_ONE_MORE[::-1])
    return backwards.select(range(len(ROWS), 0, -1)).with_format("numpy")


def lance(folder):
    (table := import_module("lance").write_dataset(WITH_ONE_MORE, folder)).delete("id = 'gone'")
    return table


def lancedb(folder):
    table = import_module("lancedb").connect(folder).create_table("docs", WITH_ONE_MORE)
    table.delete("id = 'gone'")
    return table


@pytest.mark.exhaustive  # each library takes seconds to import
@pytest.mark.parametrize("kind", [hugging_face, lance, lancedb])
def test_only_the_rows_that_it_shows_are_read(kind, tmp_path):
    table, expected = kind(tmp_path / "table"), all_but_the_top(ROWS, 2)
    assert_array_equal(abtt.open(table)[IDS], ROWS)
    abtt.run(table, tmp_path / "a.parquet", 2)
    applied = abtt.fit(table, 2).apply(table)
    applied = applied.data.table if kind is hugging_face else applied
    for result in (pq.read_table(tmp_path / "a.parquet"), applied):
        assert result["id"].to_pylist() == IDS
        assert_allclose(result["vector"].to_pylist(), expected, atol=1e-4)
