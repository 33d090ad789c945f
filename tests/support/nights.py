"""A folder of parts that changes from night to night, and the job that follows it."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import abtt
from support.lakes import documents, plain_rows
from support.models import contents
from support.tables import make_table

VECTORS = make_table(4000, 8)[1]
COUNTS = ("words", "dropped_rows", "null_vectors", "dimensions", "output_dimensions")
# Each makes a part from rows and the first of their ids.
PARTS = {
    "plain": documents,
    "one null": lambda rows, first: documents(rows, first, nulls={2}),
    "one NaN": lambda rows, first: documents(np.vstack([rows[:1] * np.nan, rows[1:]]), first),
    "all null": lambda rows, first: documents(rows, first, nulls=range(len(rows))),
    "all NaN": lambda rows, first: documents(rows * np.nan, first),
    "empty": lambda rows, first: documents(rows[:0], first),
    "empty, untyped": lambda rows, first: pa.table({"id": [], "text": [], "embedding": []}),
    "one more column": lambda rows, first: documents(rows, first).append_column(
        "more", pa.array(range(len(rows)))
    ),
    "large text": lambda rows, first: _with_text(documents(rows, first), pa.large_string()),
    "numbers for text": lambda rows, first: _with_text(documents(rows, first), pa.int64()),
    "narrower": lambda rows, first: documents(rows[:, 1:], first),
    "wider": lambda rows, first: documents(np.hstack([rows, rows[:, :1]]), first),
}


def _with_text(table, kind):
    return table.set_column(1, "text", table["id"].cast(kind))


def outcome(*arguments, **options):
    """The exit code of a run, and its record or its error."""
    try:
        return 0, abtt.run(*arguments, **options)
    except abtt.AbttError as error:
        return error.exit_code, error


def rows_in(folder):
    """For each part that has rows: its other columns, which vectors are null, and the values."""
    if (folder / "_delta_log").exists():
        import polars

        tables = {"whole": polars.read_delta(str(folder)).sort("id").to_arrow()}
    else:
        tables = {file.name: pq.read_table(file) for file in folder.glob("*.parquet")}
    cells = {name: plain_rows(table["embedding"]) for name, table in sorted(tables.items())}
    layout = {
        name: (
            tables[name].schema,
            tables[name].drop_columns("embedding").to_pylist(),
            [row is None for row in rows],
        )
        for name, rows in cells.items()
        if rows
    }
    return layout, [row for rows in cells.values() for row in rows if row]


class Nights:
    """`raw` starts with three parts. The `way` is "frozen", "refitted" or "first fit"."""

    def __init__(self, folder, way="frozen", keep_versions=None, **options):
        self.folder, self.raw, self.dest = folder, folder / "raw", folder / "clean"
        self._keep_versions, self._options, self._ids = keep_versions, options, itertools.count()
        self.raw.mkdir()
        for name in "abc":
            self.put(name)
        abtt.fit(VECTORS[:90] if way == "first fit" else VECTORS, 1).save(folder / "t.npz")
        frozen, fitted = {"transform": folder / "t.npz"}, {"method": "abtt"}
        self._nightly, self._from_scratch = {
            "frozen": (frozen, frozen),
            "refitted": (fitted | {"refit": True}, fitted),
            "first fit": (fitted, frozen),
        }[way]

    def put(self, name, kind="plain", vectors=VECTORS, rows=30):
        number = next(self._ids)
        table = PARTS[kind](vectors[number * rows :][:rows], 1000 * number)
        pq.write_table(table, self.raw / f"{name}.parquet")

    def run(self, **options):
        nightly = {"incremental": True, "keep_versions": self._keep_versions, **self._options}
        return outcome(self.raw, f"{self.dest}/", **nightly | self._nightly | options)

    def run_as_from_scratch(self):
        """Runs the night's job, and checks it against a plain run into a new folder."""
        before, fresh = contents(self.dest), self.folder / f"fresh-{next(self._ids)}"
        code, record = self.run()
        expected_code, expected = outcome(
            self.raw, f"{fresh}/", **self._options | self._from_scratch
        )
        assert code == expected_code, (record, expected)
        if code:
            assert contents(self.dest) == before
            return code, record
        assert {key: record[key] for key in COUNTS} == {key: expected[key] for key in COUNTS}
        result = self.dest / record["version"] / "result" if self._keep_versions else self.dest
        (layout, values), (expected_layout, expected_values) = rows_in(result), rows_in(fresh)
        assert layout == expected_layout
        np.testing.assert_allclose(values, expected_values, atol=1e-4)
        return code, record
