"""Real PostgreSQL and pgvector: the guide as it is written, and COPY in both directions."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.postgres import postgres
from support.tables import AWKWARD_TEXTS

pytestmark = [pytest.mark.exhaustive, pytest.mark.xdist_group("postgres")]
GUIDE = Path(__file__).parents[3] / "docs/guides/shrink.md"
IN_A_DATABASE, WITHOUT_ONE = GUIDE.read_text("utf-8").split("## Without a database")


@pytest.fixture(scope="module")
def server():
    with postgres() as psql:
        yield psql


@pytest.fixture
def psql(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield server
    server("DROP TABLE IF EXISTS docs, back")


def literal(text):
    return "NULL" if text is None else f"convert_from('\\x{text.encode().hex()}', 'UTF8')"


def test_the_guide_shrinks_a_file_too(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "retrieval/cranfield/docs-e5.parquet", "docs.parquet")
    for arguments in re.findall(r"^abtt (.*)", WITHOUT_ONE, re.M):
        cli(*shlex.split(arguments))
    docs, small = pq.read_table("docs.parquet"), pq.read_table("small.parquet")
    vectors, stored = np.float32(docs["embedding"].to_pylist()), small["embedding"].to_pylist()
    assert small["id"] == docs["id"]
    assert max(map(len, stored)) <= 56
    scores = abtt.Transform.load("tuned.npz").scores(vectors[:100], np.uint8(stored))
    assert np.mean(scores.argmax(axis=1) == np.arange(100)) > 0.95


def test_the_guide_finds_what_evaluate_promised(psql, data):
    cranfield = data / "retrieval/cranfield"
    shutil.copy(cranfield / "queries-e5.parquet", "queries.parquet")
    queries = pq.read_table("queries.parquet")["embedding"].to_pylist()
    docs = pq.read_table(cranfield / "docs-e5.parquet").to_pylist()
    rows = (f"({row['id']}, 'A, \"{row['id']}\"', '{row['embedding']}')" for row in docs)
    psql("CREATE USER owner; CREATE DATABASE shop OWNER owner;\n\\c shop\nCREATE EXTENSION vector")
    url = psql.url.replace("postgres@", "owner@").removesuffix("postgres") + "shop"

    def shop(script):
        return psql(f"\\c shop owner\n{script}")

    shop(f"""CREATE TABLE docs (id int PRIMARY KEY, title text, embedding vector(384));
        INSERT INTO docs VALUES (0, NULL, NULL), {",".join(rows)}""")
    guide = IN_A_DATABASE.replace("postgresql:///shop", url)
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.S)).splitlines():
        program, *arguments = shlex.split(line)
        cli(*arguments) if program == "abtt" else psql.run(program, *arguments)
    prepare, search, rescored, drop, insert = re.findall(r"```sql\n(.*?)```", guide, re.S)
    shop(prepare)

    def promised(*flags):
        flags += ("--table", "docs", "--queries", "queries.parquet", "--transform", "tuned.npz")
        scores = result_of("evaluate", url, *flags)["scores"]
        return next(score["after"] for score in scores if score["dataset"] == "overlap@10")

    def found(sql, setting="", queries=queries):
        first, _, sql = sql.rpartition(";")
        each = (f"SELECT array_agg(id) FROM ({sql}) s \\bind '{query}' \\g\n" for query in queries)
        lines = shop(f"{first}; {setting}; {''.join(each)}")
        return [line.strip("{}").split(",") for line in lines]

    def overlap(results):
        return 10 * np.mean([len({*a} & {*b}) for a, b in zip(exact, results, strict=True)])

    exact = found("SELECT id FROM docs ORDER BY embedding <=> $1 LIMIT 10")
    scan, index = "SET enable_indexscan = off", "SET enable_seqscan = off"
    for sql, expected in ((search, promised()), (rescored, promised("--rescore", 100))):
        assert overlap(found(sql, scan)) == pytest.approx(expected, abs=1)  # the 100th often ties
        assert overlap(found(sql, index)) > expected - 3
        explain = sql.replace("SELECT id", "EXPLAIN SELECT id")
        assert "Order By:" in "".join(shop(f"{index}; {explain} \\bind '{queries[0]}' \\g"))

    codes = shop("SELECT small FROM docs WHERE id > 0 ORDER BY id")
    vectors = [row["embedding"] for row in sorted(docs, key=lambda row: int(row["id"]))]
    in_python = np.unpackbits(abtt.Transform.load("tuned.npz").apply(np.float32(vectors)), axis=1)
    assert (np.uint8([list(code) for code in codes]) != in_python)[:, :384].mean() < 1e-4

    shop(f"INSERT INTO docs VALUES (9000, 'later', '{queries[0]}')")
    size = "SELECT pg_table_size('docs')"
    [before] = shop(size)
    shop(drop)
    assert 10 * int(*shop(size)) < int(before)
    psql.run("pg_dump", "--create", "-f", "shop.sql", "shop")
    psql("DROP DATABASE shop;\n\\i shop.sql")
    shop(f"{insert} \\bind 9001 '{queries[1]}' \\g")
    assert [ids[0] for ids in found(search, index, queries[:2])] == ["9000", "9001"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column", ["embedding", "half"])
def test_a_dump_comes_back_byte_for_byte(psql, column, seed):
    choose = random.Random(seed)
    pieces = [*filter(None, AWKWARD_TEXTS), "\n", "\t0.5", ";1.5", "|", " 0.25 1.5"]
    texts = [*AWKWARD_TEXTS, *("".join(choose.choices(pieces, k=4)) for _ in range(200))]
    rows = ",".join(map("({})".format, map(literal, choose.sample(texts, len(texts)))))
    psql(f"""SELECT setseed(0.{seed});
        CREATE TABLE docs AS SELECT t AS "a, b", row_number() OVER () AS id,
            v::vector(3) AS embedding, v::halfvec(3) AS half, v AS floats,
            jsonb_build_object('t', t) AS meta, ARRAY[t, NULL] AS tags, ARRAY[1, 2] AS pages,
            timestamptz '2024-01-02 03:04:05.678+09' AS seen, '\\x00ff'::bytea AS raw,
            1.50 AS price, true AS live, reverse(t) AS last
        FROM (SELECT t, CASE WHEN random() > 0.3 THEN ARRAY[random(), 1, random() / -1e5] END AS v
            FROM (VALUES {rows}) AS texts(t)) AS s;
        \\copy docs TO docs.csv CSV HEADER""")
    cli(
        "convert",
        "docs.csv",
        "out.csv",
        "--vector-column",
        column,
        "--output-column",
        "small",
        "--formulas",
        "keep",
    )
    psql("""CREATE TABLE back (LIKE docs, small vector(3));
        \\copy back FROM out.csv WITH (FORMAT csv, HEADER MATCH)""")
    assert psql(f"SELECT count(*) FROM back WHERE small IS DISTINCT FROM {column}::vector") == ["0"]
    psql("ALTER TABLE back DROP small;\n\\copy back TO back.csv CSV HEADER")
    assert Path("back.csv").read_bytes() == Path("docs.csv").read_bytes()


@pytest.mark.parametrize(
    ("dtype", "column", "expected"),
    [
        ("float32", "vector(3)", "[0.1,-2,1e-07]"),
        ("float16", "halfvec(3)", "[0.099975586,-2,1.1920929e-07]"),
        ("int8", "halfvec(3)", "[6,-127,0]"),
        ("bit", "bit(3)", "101"),
    ],
)
def test_copy_takes_the_types_of_parquet(psql, dtype, column, expected):
    columns = {
        "embedding": pa.array([[0.1, -2, 1e-7], None], pa.list_(pa.float32())),
        "raw": [b"\0\xff", None],
        "seen": pa.array([1500, None], pa.timestamp("ms", "Asia/Tokyo")),
        "took": pa.array([1500, None], pa.duration("ms")),
        "meta": [{"tags": ['"a"', None]}, None],
        "score": [-np.inf, None],
    }
    pq.write_table(pa.table(columns), "in.parquet")
    cli("convert", "in.parquet", "out.csv", "--dtype", dtype)
    lines = psql(f"""SET timezone = 'UTC';
        CREATE TABLE back (v {column}, raw bytea, seen timestamptz, took interval, m jsonb, s real);
        \\copy back FROM out.csv CSV HEADER
        SELECT json_build_array(v::text, raw, seen, took, m, s) FROM back""")
    others = [
        r"\x00ff",
        "1970-01-01T00:00:01.5+00:00",
        "00:00:01.5",
        columns["meta"][0],
        "-Infinity",
    ]
    assert list(map(json.loads, lines)) == [[expected, *others], [None] * 6]


def test_real_arrays_that_start_late_go_back_into_their_table(psql):
    psql("""CREATE TABLE docs AS SELECT n AS id, repeat('so it goes ', 80) AS body,
            CASE WHEN n > 1500 THEN ARRAY[n / 7.0, -1e-7, 2]::real[] END AS embedding
        FROM generate_series(1, 1600) AS n;
        \\copy docs TO docs.csv CSV HEADER""")
    cli("convert", "docs.csv", "out.csv")
    psql("CREATE TABLE back (LIKE docs);\n\\copy back FROM out.csv CSV HEADER")
    assert psql("SELECT count(*) FROM (TABLE docs INTERSECT TABLE back) AS same") == ["1600"]
