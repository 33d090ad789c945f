"""A statistic that the engine has never heard of, in a first pass and in a pass of its own."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.engine.statistics import Statistic
from abtt.jobs import gates

VECTORS = np.random.default_rng(0).standard_normal((900, 8), np.float32)
KEYS = [f"word{row}" for row in range(900)]


@dataclass(frozen=True)
class LongRows(Statistic):
    """The number, key and file of each row that is longer than `least`."""

    least: float

    name = key = "long"
    summary_type = list[tuple[int, bytes, str]]
    by_file = True

    def chunk(self, block):
        rows = np.flatnonzero(np.linalg.norm(block.vectors, axis=1) > self.least).tolist()
        return [(block.first_row + row, block.word(row), block.file) for row in rows]

    def combine(self, summaries):
        return [found for summary in summaries for found in summary]

    def shifted(self, summary, rows):
        return [(row + rows, key, file) for row, key, file in summary]


class LargeLongRows(LongRows):
    is_large = True


@pytest.mark.parametrize("statistic", [LongRows(4), LargeLongRows(4)])
@pytest.mark.parametrize("kind", ["parts", "store"])
def test_a_listed_statistic_finds_the_rows_that_numpy_does(statistic, kind, tmp_path, monkeypatch):
    (source := tmp_path / "parts").mkdir()
    table = pa.table({"word": KEYS, "vector": list(VECTORS)})
    for number in range(9):
        pq.write_table(table.slice(100 * number, 100), source / f"{number}.parquet")
    columns = {"word_column": "word"} if kind == "parts" else {}
    if kind == "store":
        abtt.convert(source, source := tmp_path / "in.zarr", chunk_rows=32)
    found = []

    def gate(session, sources, *_):
        assert (sources[0].known(statistic) is None) == (kind == "store")
        found.extend(sources[0].summary(statistic))

    monkeypatch.setattr(gates, "statistics_against", lambda *_: [statistic])
    monkeypatch.setattr(gates, "check_drift_of_files", gate)
    abtt.run(source, f"{tmp_path}/out/", 1, to_format="parquet", chunk_rows=32, **columns)
    rows = np.flatnonzero(np.linalg.norm(VECTORS, axis=1) > 4).tolist()
    files = [f"{row // 100}.parquet" if kind == "parts" else "" for row in rows]
    assert found == [(row, KEYS[row].encode(), file) for row, file in zip(rows, files, strict=True)]
