"""A nightly job from one Delta table to another."""

from pathlib import Path

import numpy as np
import polars
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import abtt
from support.lakes import documents
from support.tables import make_table

VECTORS = make_table(1000, 8)[1]


def rows(first, last, shift=0):
    ids = np.arange(first, last)
    table = documents(VECTORS[ids + shift]).set_column(0, "id", pa.array(ids))
    return table.append_column("day", pa.array([f"d/{n // 200}" for n in ids]))


def read(path, **options):
    """In Python's values, once the two readers agree."""
    found = pa.table(DeltaTable(path, **options).scan()).to_pylist()
    found.sort(key=lambda row: row["id"])
    assert polars.read_delta(str(path), **options).sort("id").to_dicts() == found
    return found


class Nightly:
    def __init__(self, folder):
        self.source, self.dest, frozen = (folder / n for n in ("source", "dest", "t.npz"))
        self.append(rows(0, 300))
        self.transform = abtt.fit(VECTORS[:300], 1)
        self.transform.save(frozen)
        self.options = {"to_format": "delta", "incremental": True, "transform": frozen}

    def append(self, table, to=None, **options):
        write_deltalake(to or self.source, table, mode="append", partition_by="day", **options)

    def run(self, **options):
        return abtt.run(self.source, self.dest, **self.options | options)

    def version(self):
        return DeltaTable(self.dest).version()

    def files(self):
        return {path.name for path in map(Path, DeltaTable(self.dest).file_uris())}

    def assert_is_fresh(self, others=0):
        source, found = read(self.source), read(self.dest)
        assert len(found) == len(source) + others
        before, after = (
            [row.pop("embedding") for row in t[: len(source)]] for t in (source, found)
        )
        assert found[: len(source)] == source
        np.testing.assert_allclose(after, self.transform.apply(np.float32(before)), atol=1e-5)
