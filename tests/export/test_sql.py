"""The SQL export, in real PostgreSQL with pgvector."""

import json
from pathlib import Path

import numpy as np
import pytest

import abtt
from abtt.export.sql_search import statements
from support.cli import result_of
from support.postgres import postgres

ROWS = np.float32(np.random.default_rng(0).normal(size=(300, 24)) * np.linspace(2, 1, 24) + 1)
BIT2 = {"method": "rotate", "dim": 16, "dtype": "bit2"}


@pytest.fixture(scope="module")
def server():
    with postgres() as psql:
        yield psql


@pytest.fixture
def psql(server, tmp_path, monkeypatch):
    """As a user with no privilege but a schema, in a database with pgvector in another."""
    monkeypatch.chdir(tmp_path)
    server("""CREATE DATABASE own; CREATE USER owner;
        \\c own
        CREATE SCHEMA "Ext ras"; CREATE EXTENSION vector SCHEMA "Ext ras";
        GRANT USAGE ON SCHEMA "Ext ras" TO owner; CREATE SCHEMA "My app" AUTHORIZATION owner""")
    yield lambda script: server(f'\\c own owner\nSET search_path = "My app", "Ext ras";\n{script}')
    server("DROP DATABASE own; DROP USER owner")


def in_postgres(test):
    return pytest.mark.exhaustive(pytest.mark.xdist_group("sql")(test))


def load(psql, transform, file="small.sql"):
    abtt.export(transform, file, overwrite=True)
    psql(f'SET search_path = "My app";\n\\i {file}')


def fill(psql, rows, table="docs", key="id", column="embedding"):
    values = ",".join(f"({n}, '{row}')" for n, row in enumerate(rows.tolist()))
    psql(f"""CREATE TABLE {table} ({key} int PRIMARY KEY, {column} vector({rows.shape[1]}));
        INSERT INTO {table} VALUES {values}, (-1, NULL)""")


@in_postgres
@pytest.mark.parametrize("dtype", [None, "float16", "bit", "bit2"])
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "rotate", "dim": 29},
        {"method": "pca", "dim": 8, "normalize": True, "keep_zero_rows": True},
        {"method": "abtt", "components": 2},
        {"method": "conceptor"},
    ],
    ids=lambda settings: settings["method"],
)
def test_sql_gives_what_apply_gives_and_scores_alike(psql, settings, dtype):
    transform = abtt.fit(ROWS, **settings, dtype=dtype)
    rows = np.vstack([ROWS, 0 * ROWS[:1], 1000 * ROWS[:1]])
    load(psql, transform)
    fill(psql, rows)
    null, *lines = psql("SELECT small(embedding) FROM docs ORDER BY id")
    expected = transform.apply(rows)
    assert null == ""
    with pytest.raises(AssertionError, match="small takes vectors of 24 dimensions, not 2"):
        psql("SELECT small('[1,2]')")
    if dtype in (None, "float16"):
        found = list(map(json.loads, lines))
        np.testing.assert_allclose(found, expected, rtol=1e-3 if dtype else 1e-4, atol=1e-5)
        return
    found = np.packbits([list(map(int, line)) for line in lines], axis=1)
    planes = slice(-8 if dtype == "bit2" else None)
    assert np.unpackbits(found ^ expected, axis=1).reshape(len(rows), -1, 8)[:, planes].sum() <= 1
    if dtype == "bit2":
        tails = (each[:, -8:].copy().view(">f4") for each in (found, expected))
        np.testing.assert_allclose(*tails, atol=1e-6)
    scores = psql("""SET debug_parallel_query = on;
        SELECT small_score(small(d.embedding), small_query(q.embedding))
        FROM docs d, docs q WHERE d.id >= 0 AND q.id IN (0, 1) ORDER BY q.id, d.id""")
    np.testing.assert_allclose(
        np.float32(scores), transform.scores(rows[:2], found).ravel(), atol=1e-3
    )


@in_postgres
@pytest.mark.parametrize(
    ("dtype", "rescore"), [("bit2", None), ("bit", None), ("bit", 40), ("float16", 20), (None, 0)]
)
def test_the_statements_reach_the_index_after_a_restore(psql, server, dtype, rescore):
    transform = abtt.fit(ROWS, **BIT2 | {"dtype": dtype})
    load(psql, transform, "Select.sql")
    fill(psql, ROWS[1:], '"A ""b"""', "mapped", '"t; v"')
    sql = statements(transform._affine, "select", ("My app", 'A "b"'), "t; v", "mapped", rescore)
    psql(sql.prepare)
    server.run("pg_dump", "-Fc", "-f", "dump", "own")
    server("DROP DATABASE own; CREATE DATABASE own")
    server.run("pg_restore", "--exit-on-error", "-d", "own", "dump")

    query = f"'{ROWS[0].tolist()}'"
    psql(f'INSERT INTO "A ""b""" VALUES (1000, {query})')
    setting, _, search = sql.search.rpartition(";\n")
    prepared = f"{setting}; SET enable_seqscan = off; PREPARE search AS {search}"
    for plan in ("custom", "generic"):
        start = f"{prepared} SET plan_cache_mode = force_{plan}_plan;"
        assert psql(f"{start} EXECUTE search({query})")[0] == "1000"
        assert "Order By:" in "".join(psql(f"{start} EXPLAIN EXECUTE search({query})"))


@in_postgres
def test_an_index_on_the_function_is_used_and_restored(psql, server):
    load(psql, abtt.fit(ROWS, **BIT2))
    fill(psql, ROWS)
    psql("CREATE INDEX ON docs USING hnsw ((small(embedding)::bit(16)) bit_hamming_ops)")
    # A restore builds indexes as the table's owner, and only afterwards grants the use of schemas.
    server('\\c own\nALTER SCHEMA "Ext ras" OWNER TO owner')
    server.run("pg_dump", "-f", "dump.sql", "own")
    server("DROP DATABASE own; CREATE DATABASE own;\n\\c own\n\\i dump.sql")
    plan = psql(f"""SET enable_seqscan = off; EXPLAIN SELECT id FROM docs
        ORDER BY small(embedding)::bit(16) <~> small('{ROWS[0].tolist()}')::bit(16) LIMIT 9""")
    assert "Order By:" in "".join(plan)


@in_postgres
@pytest.mark.parametrize("other", [{"dim": 8}, {"dtype": "bit"}, {"dtype": None}])
def test_another_transform_changes_nothing(psql, other):
    transform = abtt.fit(ROWS, **BIT2)
    load(psql, transform)
    functions = "SELECT oid, md5(prosrc) FROM pg_proc WHERE proname LIKE 'small%' ORDER BY 1"
    before = psql(functions)
    load(psql, transform)
    with pytest.raises(AssertionError, match="taken by another transform"):
        load(psql, abtt.fit(ROWS, **BIT2 | other))
    psql("\\set ON_ERROR_STOP off\n\\set ON_ERROR_ROLLBACK on\nBEGIN;\n\\i small.sql\nCOMMIT;")
    assert psql(functions) == before
    with pytest.raises(AssertionError, match="taken by another transform or function"):
        load(psql, transform, "l2_normalize.sql")


@pytest.mark.parametrize(
    ("file", "function"), [("small.sql", "small"), ("My docs-v1.2.SQL", "my_docs_v1_2")]
)
def test_the_function_is_named_after_the_file(tmp_path, file, function):
    abtt.fit(ROWS, **BIT2).save(tmp_path / "t.npz")
    result = result_of("export", tmp_path / "t.npz", tmp_path / file)
    assert (result["function"], result["column_type"]) == (function, "bit(96)")
    assert f'FUNCTION "{function}"(x vector)' in Path(tmp_path, file).read_text()


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        *((f"{stem}.sql", {}, "cannot be its name") for stem in ("a'b", "$body$", "1", "a" * 57)),
        ("small.sql", {"dtype": "int8"}, "pgvector has no type"),
    ],
)
def test_refusals_write_nothing(tmp_path, file, settings, message):
    with pytest.raises(abtt.UsageError, match=message):
        abtt.export(abtt.fit(ROWS, **BIT2 | settings), tmp_path / file)
    assert not list(tmp_path.iterdir())


def test_lengths_are_refused(table, tmp_path):
    transform = abtt.fit(abtt.Embeddings(*table), lengths="sif")
    with pytest.raises(abtt.UsageError, match="a SQL function cannot give each word its length"):
        abtt.export(transform, tmp_path / "small.sql")
