"""The statements that index and search a user's table with the functions of a SQL export."""

from collections.abc import Sequence
from typing import NamedTuple

from abtt.export.sql import column_type, sql_name
from abtt.maths.affine import AffineMap

SHORTLIST = 100


class Statements(NamedTuple):
    prepare: str  # to run once, after the exported file
    search: str  # for the ten nearest rows to the raw query $1

    def __str__(self) -> str:
        return f"{self.prepare}\n{self.search}"


def statements(
    affine: AffineMap,
    name: str,
    table: str | Sequence[str],
    vector_column: str,
    key: str,
    rescore: int | None = None,
) -> Statements:
    """`table` is a name, or a schema and a name. The new column is named as the function is.

    With `rescore`, that many rows are ranked by the original vectors. Without, the search does not
    read those, so the user may drop them. Dropping is never among the statements.
    """
    table = ".".join(map(sql_name, [table] if isinstance(table, str) else table))
    small, vectors, key = sql_name(name), sql_name(vector_column), sql_name(key)
    stored = column_type(affine)
    kind = stored.partition("(")[0]
    if kind == "bit":
        signs = f"{small}::bit({affine.output_dim})"  # a cast keeps the first bits
        index, distance = f"({signs}) bit_hamming_ops", f"t.{signs} <~> query.mapped[1]"
        mapping = sql_name(f"{name}_query")
        order = f"{sql_name(f'{name}_score')}(near.{small}, query.mapped) DESC NULLS LAST"
    else:
        index, distance, mapping = (
            f"{small} {kind}_cosine_ops",
            f"t.{small} <=> query.mapped",
            small,
        )
        order = f"near.{small} <=> query.mapped"
    if rescore:
        order = f"near.{vectors}::vector <=> $1"
    count = rescore or (SHORTLIST if kind == "bit" else 10)
    # An index on the function itself would serve too, but would map every row found once more.
    prepare = (
        f"ALTER TABLE {table} ADD {small} {stored} "
        f"GENERATED ALWAYS AS ({small}({vectors}::vector)) STORED;\n"
        f"CREATE INDEX ON {table} USING hnsw ({index});"
    )
    search = (
        f"SELECT near.{key} FROM {mapping}($1) AS query(mapped),\n"
        f"  LATERAL (SELECT * FROM {table} AS t ORDER BY {distance} LIMIT {count}) AS near\n"
        f"ORDER BY {order} LIMIT 10;"
    )
    if count > 40:  # the default, and the most rows that the index gives
        search = f"SET hnsw.ef_search = {min(count, 1000)};\n{search}"
    return Statements(prepare, search)
