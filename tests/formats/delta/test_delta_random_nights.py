"""Random nights from one Delta table to another, while another writer works on both."""

import random
from contextlib import suppress
from datetime import UTC, date, datetime
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pytest
from deltalake.exceptions import DeltaError

import abtt
from support import other_writer as other
from support.delta_nightly import VECTORS
from support.lakes import documents
from support.nights import outcome
from support.tables import content_of

FIRST_OF_THE_OTHERS = 700
# Each value, and its text in Spark's log.
PARTITIONS = [
    {text: text for text in ("Zürich", "a b/%41", "x=y+z:#?", None)},
    {text: text for text in ("東京", "007", "it's [a]")},
    {
        datetime(2024, 1, 2, 3, tzinfo=UTC): "2024-01-02T03:00:00.000000Z",
        datetime(1999, 12, 31, 23, 59, 59, 1, tzinfo=UTC): "1999-12-31T23:59:59.000001Z",
    },
    {date(2024, 2, 29): "2024-02-29", date(9999, 12, 31): "9999-12-31", None: None},
]
PROPERTIES = [
    {"delta.enableChangeDataFeed": "true"},
    {"delta.checkpointInterval": "2"},
    {"delta.logRetentionDuration": "interval 90 days"},
    {"owner": "Zoë"},
]


class Writer:
    """Of one table. deltalake cannot remove a file that Spark spelled, so it is one of the two."""

    def __init__(self, table, chance, partitions, first_id):
        self.table, self._chance, self._partitions = table, chance, partitions
        self._next_id, self._is_spark = first_id, chance.random() < 0.6
        self.has_touched_files = False  # appends and upkeep give no cause to refuse a night

    def append(self):
        count, value = self._chance.randint(2, 6), self._chance.choice([*self._partitions])
        ids = np.arange(count) + self._next_id
        self._next_id += count
        key = pa.array([value] * count, pa.array([*self._partitions]).type)
        rows = documents(VECTORS[ids]).set_column(0, "id", [ids]).append_column("key", key)
        if self._is_spark and self.table.exists():
            other.append_as_spark(self.table, rows, {"key": self._partitions[value]})
        else:
            other.append(self.table, rows, partition_by="key")

    def _some_ids(self):
        rows = other.rows_of(self.table)
        if not rows or self._chance.random() < 0.7:
            return [row["id"] for row in self._chance.sample(rows, min(2, len(rows)))] or [-1]
        key = self._chance.choice(rows)["key"]
        return [row["id"] for row in rows if row["key"] == key]

    def delete(self):
        (other.delete_by_vector if self._is_spark else other.delete)(self.table, self._some_ids())

    def delete_by_vector(self):
        other.delete_by_vector(self.table, self._some_ids())

    def restore(self):
        version = max(0, other.version_of(self.table) - self._chance.randint(1, 4))
        with suppress(FileNotFoundError, DeltaError):  # that version's files are gone
            (other.restore_as_spark if self._is_spark else other.restore)(self.table, version)

    def compact(self):
        (other.compact_as_spark if self._is_spark else other.compact)(self.table)

    def vacuum(self):
        other.vacuum(self.table)

    def clean_up_log(self):
        other.clean_up_log(self.table)

    def comment(self):
        column = self._chance.choice(["id", "embedding", "key"])
        other.comment(self.table, column, f"née {self._chance.random()}")

    def set_properties(self):
        other.set_properties(self.table, self._chance.choice(PROPERTIES))

    def work(self, times):
        upkeep = [self.vacuum, self.clean_up_log, self.comment, self.set_properties]
        changes = [self.delete, self.delete_by_vector, self.restore, self.compact]
        for step in self._chance.choices([*upkeep, *changes, *[self.append] * 3], k=times):
            print(self.table.name, step.__name__)
            step()
            self.has_touched_files |= step in changes


def split(rows):
    """Ours, and the other writer's own."""
    ours = [row for row in rows if row["id"] < FIRST_OF_THE_OTHERS]
    return ours, rows[len(ours) :]


def assert_are_the_result(found, source, transform):
    def beside(rows):
        return [row | {"embedding": None} for row in rows]

    assert beside(found) == beside(source)
    expected = transform.apply(np.float32([row["embedding"] for row in source]))
    np.testing.assert_allclose([row["embedding"] for row in found], expected, atol=1e-5)


def passes_verify(table):
    with suppress(abtt.InputError):
        return abtt.verify(table)["status"] == "ok"
    return False


def is_unusable(table):
    """It has no file, or deltalake's restore has left one in it twice."""
    paths = [unquote(add["path"]) for add in other.live_adds(table)]
    return not paths or len(set(paths)) < len(paths)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 24))]
)
def test_a_night_gives_the_right_rows_or_changes_nothing(tmp_path, seed):
    chance, source, dest = random.Random(seed), tmp_path / "source", tmp_path / "de st"
    partitions = PARTITIONS[seed % len(PARTITIONS)]
    feeder = Writer(source, chance, partitions, 0)
    meddler = Writer(dest, chance, partitions, FIRST_OF_THE_OTHERS)
    for _ in range(4):
        feeder.append()
    (transform := abtt.fit(VECTORS, 1)).save(tmp_path / "t.npz")
    job = {"to_format": "delta", "incremental": True, "transform": tmp_path / "t.npz"}
    abtt.run(source, dest, **job)
    published = other.rows_of(dest)

    for night in range(8):
        feeder.work(chance.randint(0, 3))
        meddler.work(chance.randint(0, 3))
        if is_append_only := chance.random() < 0.1:
            other.set_properties(dest, {"delta.appendOnly": "TRUE"})
        (ours, theirs), before = split(other.rows_of(dest)), content_of(dest)
        assert ours == published or not passes_verify(dest)

        code, record = outcome(source, dest, **job)
        print("night", night, record if code else record["status"])
        may_stay = [theirs]
        if code:
            assert content_of(dest) == before
            if code == 65 and is_unusable(source):
                return
            assert code == 73 and (meddler.has_touched_files or is_append_only)
        if is_append_only:
            other.set_properties(dest, {"delta.appendOnly": "false"})
        if code:
            record = abtt.run(source, dest, **job, overwrite=True)
            may_stay.append([])
        meddler.has_touched_files &= record["status"] == "already-done"
        published, theirs = split(other.rows_of(dest))
        assert_are_the_result(published, other.rows_of(source), transform)
        assert theirs in may_stay
        assert passes_verify(dest) or record["status"] == "already-done"
