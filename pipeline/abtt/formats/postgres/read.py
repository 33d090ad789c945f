"""A table or a view as Arrow batches.

Choosing the columns takes a few short looks. The rows themselves then come from one cursor, and so
from one snapshot. Each look has its own connection, so no lock outlasts it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from abtt.errors import InputError, UsageError, printable, quoted
from abtt.formats.detect import completed
from abtt.formats.postgres.columns import PGVECTOR, Column, identifier
from abtt.formats.postgres.server import Server
from abtt.formats.tabular.batches import Batches, read_batches
from abtt.table.reading import Reading
from abtt.table.request import Request

_FIRST_ROWS, _MOST_ROWS, _BATCH_BYTES = 64, 4096, 2 << 20
_NAME = r'(?:"(?:[^"]|"")+"|\w+)'
_RELATION = """SELECT c.oid, nspname, relname, reltuples FROM pg_class c
    JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(%s)"""
_PRIMARY_KEY = """SELECT attname FROM pg_constraint
    JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
    WHERE conrelid = %s AND contype = 'p' ORDER BY array_position(conkey, attnum)"""
_TYPE_NAMES = "SELECT oid, typname FROM pg_type WHERE oid = ANY(%s::oid[])"


def _find(connection: Any, server: Server, table: str) -> tuple[Any, ...]:
    """By the name as it is spelled, or else as SQL would read it."""
    spellings = [identifier(*table.split(".", 1)), identifier(table)]
    spellings = spellings if all(table.split(".", 1)) else spellings[1:]
    if re.fullmatch(rf"{_NAME}(\.{_NAME})?", table):
        spellings.append(table)
    for spelling in spellings:
        if found := connection.execute(_RELATION, [spelling]).fetchone():
            return found
    raise InputError(
        f"{server.name} has no table or view {quoted(table)}",
        "Check --table. Outside the search path, write it as SCHEMA.TABLE.",
    )


def schema_and_name(server: Server, table: str) -> tuple[str, ...]:
    with server.connected() as connection:
        return tuple(_find(connection, server, table)[1:3])


def _columns_of(connection: Any, relation: str) -> list[Column]:
    described = connection.execute(f"SELECT * FROM {relation} LIMIT 0").description or []
    kinds = dict(connection.execute(_TYPE_NAMES, [[each.type_code for each in described]]))
    return [Column.of(c.name, kinds[c.type_code], c.precision, c.scale) for c in described]


def _without_misfits(connection: Any, columns: list[Column], rows: str) -> list[Column]:
    """A column is read as text if a value in these rows, such as infinity, needs that."""
    tests = {each.name: f"bool_or({each.misfit})" for each in columns if each.misfit}
    if not tests:
        return columns
    query = f"SELECT {', '.join(tests.values())} FROM (SELECT * FROM {rows}) AS tested"
    has_misfit = dict(zip(tests, connection.execute(query).fetchone(), strict=True))
    return [Column.as_text(each.name) if has_misfit.get(each.name) else each for each in columns]


class _Relation:
    def __init__(self, server: Server, table: str, request: Request) -> None:
        self._server, self.name = server, f"the table {quoted(table)} of {server.name}"
        with server.connected() as connection:
            oid, schema, name, estimate = _find(connection, server, table)
            relation = identifier(schema, name)
            self.key = [column for (column,) in connection.execute(_PRIMARY_KEY, [oid])]
            order = ", ".join(f"{relation}.{identifier(column)}" for column in self.key)
            self._ordered = f"{relation} ORDER BY {order}" if order else relation
            first_rows = f"{self._ordered} LIMIT {_FIRST_ROWS}"
            tested = relation if request.keeps_columns else first_rows
            self.columns = _without_misfits(connection, _columns_of(connection, relation), tested)
            if estimate <= 0:  # a view, or a table that was never analysed
                rows = f"SELECT FROM {relation} LIMIT {request.limit or 'ALL'}"
                (estimate,) = connection.execute(f"SELECT count(*) FROM ({rows}) AS r").fetchone()
        self.rows = int(estimate)

    def read(self, names: list[str] | None) -> Iterator[pa.RecordBatch]:
        columns = [each for each in self.columns if names is None or each.name in names]
        selected = ", ".join(each.selected for each in columns)
        with self._server.connected() as connection, connection.cursor("abtt") as cursor:
            cursor.execute(f"SELECT {selected} FROM {self._ordered}", binary=True)
            count = _FIRST_ROWS
            while rows := cursor.fetchmany(count):
                batch = self._decoded(columns, rows)
                yield batch
                fitting = _BATCH_BYTES * len(batch) // max(1, batch.nbytes)
                count = max(1, min(fitting, 2 * count, _MOST_ROWS))

    def _decoded(self, columns: list[Column], rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
        arrays = {}
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
            try:
                arrays[column.name] = column.decode(cells)
            except (pa.ArrowInvalid, TypeError) as error:
                raise InputError(
                    f"the column {quoted(column.name)} of {self.name} has a value that is no "
                    f"{column.dtype} ({printable(str(error))[:200]})",
                    "Mend that row, or read a view that leaves it out.",
                ) from None
        return pa.record_batch(arrays)


def read_table(server: Server, request: Request) -> Reading:
    if not request.table:
        raise UsageError(
            f"{server.name} is a database, and no table of it is named",
            "Name the source's with --table NAME. Give any other input as a file.",
        )
    table = _Relation(server, request.table, request)
    vectors = [each.name for each in table.columns if each.kind in PGVECTOR]
    if len(vectors) == 1 and request.vector_column is None:
        request = replace(request, vector_column=vectors[0])
    if len(table.key) == 1:
        request = replace(request, primary_key=table.key[0])
    first = next(table.read(None), None)
    size = first.nbytes * table.rows // len(first) if first else 0
    schema = pa.schema((each.name, each.dtype) for each in table.columns)
    batches = Batches(table.name, schema, table.read, size)
    reading = read_batches(table.name, "postgresql", [batches], request)
    return completed(reading, ("table", "word_column", "vector_column"), None, request)
