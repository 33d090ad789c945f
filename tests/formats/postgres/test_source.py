"""A table in real PostgreSQL as a source."""

import pickle
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.errors import InputError, TemporaryError, UsageError
from abtt.formats.postgres.columns import Column
from abtt.formats.postgres.read import read_table
from abtt.formats.postgres.server import Server
from abtt.table.block import BlockSizes
from abtt.table.request import Request
from support.cli import cli
from support.postgres import postgres
from support.servers import free_port

pytestmark = pytest.mark.xdist_group("postgres-source")
ROWS = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float16).astype(np.float32)
PASSWORD = "hunter2 @/:?#&=%'é"


@pytest.fixture(scope="module")
def psql():
    with postgres() as run:
        port, rules = run("SHOW port; SHOW hba_file")
        run.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        Path(rules).write_text("host all postgres 127.0.0.1/32 trust\nhost all all all password\n")
        run("SELECT pg_reload_conf()")
        rows = [f"({n}, 'Text {n}', ARRAY{row.tolist()})" for n, row in enumerate(ROWS)]
        run(f"""CREATE TABLE docs (n int PRIMARY KEY, body text, embedding vector(16));
            INSERT INTO docs VALUES {",".join(reversed(rows))};
            CREATE USER reader PASSWORD $${PASSWORD}$$; GRANT SELECT ON docs TO reader""")
        yield run


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_reader(psql, password=PASSWORD):
    return psql.url.replace("postgres@", f"reader:{quote(password, safe='')}@")


def test_rows_come_in_the_order_of_their_primary_key(psql):
    table = abtt.open(psql.url, table="docs")
    assert table.words.to_pylist() == list(map(str, range(len(ROWS))))
    np.testing.assert_array_equal(table.vectors, ROWS)
    assert abtt.open(psql.url, table="docs", word_column="body").words[1].as_py() == "Text 1"


@pytest.mark.parametrize("kind", ["vector", "halfvec(16)", "real[]", "real[]::float8[]"])
def test_each_type_of_vector_with_a_null(psql, kind):
    psql(f"""DROP VIEW IF EXISTS typed; CREATE VIEW typed AS
        SELECT n, (CASE WHEN n <> 7 THEN embedding END)::{kind} AS v FROM docs ORDER BY n""")
    abtt.run(psql.url, "out.parquet", table="typed", components=0, method="abtt")
    found = pq.read_table("out.parquet")["v"].to_pylist()
    assert found.pop(7) is None
    rest = np.delete(ROWS, 7, axis=0)
    np.testing.assert_allclose(found, rest - rest.mean(axis=0), atol=1e-6)


def test_rows_without_a_vector_yet_do_not_stop_an_analysis(psql):
    psql("""CREATE VIEW unfilled AS SELECT n AS id, embedding FROM docs
        UNION ALL SELECT -1, NULL ORDER BY id""")
    judged = {"queries": abtt.Embeddings(["q"], ROWS[5:6]), "qrels": {"q": {"5": 1}}}
    scores = abtt.evaluate(psql.url, table="unfilled", dtype="float16", **judged)["scores"]
    assert scores[0]["before"] == 100
    with_null, without = (abtt.inspect(psql.url, table=name) for name in ("unfilled", "docs"))
    assert with_null["before"]["mean_norm"] == pytest.approx(without["before"]["mean_norm"])


def test_kept_columns_keep_their_values(psql):
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    columns = [
        (f"'{uuid}'::uuid", uuid),
        (f"ARRAY['{uuid}'::uuid]", [uuid]),
        ("9007199254740993", 2**53 + 1),
        ("12.50::numeric(6, 2)", Decimal("12.50")),
        ("'NaN'::numeric(6, 2)", "NaN"),
        ("1200::numeric(2, -2)", "1200"),
        (f"0.{'1' * 50}", f"0.{'1' * 50}"),
        ("'2020-01-02 03:00:00.000006+01'::timestamptz", datetime(2020, 1, 2, 2, 0, 0, 6, UTC)),
        ("'infinity'::timestamptz", "infinity"),
        ("'9999-12-31'::date", date.max),
        ("""'{"a": 1.10}'::jsonb""", '{"a": 1.10}'),
        ("ARRAY['é', NULL, '']", ["é", None, ""]),
        ("ARRAY[1, 2]", [1, 2]),
        ("'{1.5,NULL}'::real[]", [1.5, None]),
        ("'{}'::real[]", []),
        ("'{{1,2},{3,4}}'::real[]", "{{1,2},{3,4}}"),
        ("'a'::char(3)", "a  "),
        ("'1 mon'::interval", "1 mon"),
        ("'\\x00ff'::bytea", b"\0\xff"),
        ("true", True),
    ]
    selected = ", ".join(f'{sql} AS "{"x" * n}%s"""' for n, (sql, _) in enumerate(columns))
    psql(f"""CREATE TABLE kept AS SELECT '[1,2]'::vector AS v, {selected};
        INSERT INTO kept (v) VALUES ('[3,4]')""")
    abtt.convert(psql.url, "out.parquet", table="kept")
    full, empty = pq.read_table("out.parquet").drop_columns("v").to_pylist()
    assert list(full.values()) == [value for _, value in columns]
    assert set(empty.values()) == {None}


def test_a_name_is_only_a_name(psql):
    psql("""CREATE SCHEMA "My"; CREATE VIEW "My"."Do""cs" AS SELECT * FROM docs LIMIT 5;
        CREATE VIEW "a.b%s" AS SELECT * FROM docs LIMIT 6""")
    for name, rows in {'My.Do"cs': 5, '"My"."Do""cs"': 5, "a.b%s": 6, "Public.DOCS": 300}.items():
        assert len(abtt.open(psql.url, table=name)) == rows
    for name in ("docs; DROP TABLE docs", 'docs"; DROP TABLE docs; --', "a.b.c.d", ".", "12"):
        with pytest.raises(InputError, match="has no table or view"):
            abtt.open(psql.url, table=name)
    assert psql("SELECT count(*) FROM docs") == ["300"]


def test_a_job_is_never_already_done(psql):
    psql("CREATE TABLE growing AS SELECT * FROM docs")
    for rows in (300, 600):
        abtt.convert(psql.url, "out.parquet", table="growing", overwrite=True)
        assert len(pq.read_table("out.parquet")) == rows
        psql("INSERT INTO growing SELECT * FROM docs")


def meanwhile(monkeypatch, action):
    """Does it once, when the full read is under way: no first look takes a second batch."""
    decode, pending = Column.decode, [action]

    def interrupted(self, cells):
        if len(cells) > 64 and pending:
            pending.pop()()
        return decode(self, cells)

    monkeypatch.setattr(Column, "decode", interrupted)


def test_it_reads_one_snapshot(psql, monkeypatch):
    psql("CREATE TABLE busy AS SELECT * FROM docs ORDER BY n")
    meanwhile(monkeypatch, lambda: psql("DELETE FROM busy"))
    np.testing.assert_array_equal(abtt.open(psql.url, table="busy").vectors, ROWS)
    assert psql("SELECT count(*) FROM busy") == ["0"]


def test_a_lost_connection_is_temporary(psql, monkeypatch):
    end = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'reader'"
    meanwhile(monkeypatch, lambda: psql(end))
    with pytest.raises(TemporaryError):
        abtt.convert(as_reader(psql), "out.parquet", table="docs")
    assert not Path("out.parquet").exists()
    with pytest.raises(TemporaryError):
        abtt.open(f"postgres://127.0.0.1:{free_port()}/db", table="docs")


def test_workers_get_neither_the_driver_nor_the_password(psql):
    reading = read_table(Server(as_reader(psql)), Request(table="docs"))
    sent = pickle.dumps(list(reading.splits(BlockSizes(100, 1))))
    assert ROWS[-1].tobytes() in sent
    assert not any(word in sent for word in (b"hunter2", b"psycopg", b"postgres."))


def test_refusals(psql, monkeypatch):
    psql("""CREATE VIEW plain AS SELECT body FROM docs; CREATE TABLE bare (LIKE docs);
        CREATE SEQUENCE s; CREATE VIEW writing AS SELECT nextval('s'), embedding FROM docs""")
    for url, table, error, words in [
        (as_reader(psql, "hunter2"), "docs", InputError, "password authentication failed"),
        (as_reader(psql), "plain", InputError, "permission denied"),
        (psql.url + "x", "docs", InputError, "does not exist"),
        (psql.url, "plain", InputError, "no column of numbers"),
        (psql.url, "bare", InputError, "'bare'"),
        (psql.url, "writing", InputError, "read-only"),
        (psql.url, None, UsageError, "table="),
    ]:
        with pytest.raises(error, match=words) as caught:
            abtt.open(url, table=table)
        assert "hunter2" not in str(caught.value)
    np.save("rows.npy", ROWS)
    with pytest.raises(UsageError, match="never written"):
        abtt.convert("rows.npy", psql.url)
    with pytest.raises(UsageError, match="no use"):
        abtt.open("rows.npy", table="docs")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match="'postgres' extra"):
        abtt.open(psql.url, table="docs")


@pytest.mark.parametrize(
    "rest",
    [
        "me:hunter2/hunter2@127.0.0.1/db",
        "me:hunter2@hunter2@127.0.0.1/db",
        "me:hunter2%zz@127.0.0.1/db",
        "me:hunter2%ff@127.0.0.1/db",
        "me:hunter2/a?hunter2@127.0.0.1/db",
        "127.0.0.1?password=hunter2@hunter2",
        "127.0.0.1/db?password=a&hunter2",
    ],
)
def test_a_url_that_would_be_misread_is_refused_unseen(rest):
    with pytest.raises(UsageError, match="not valid") as caught:
        abtt.open(f"postgresql://{rest}", table="docs")
    assert "hunter2" not in str(caught.value)


def test_a_dollar_sign_in_a_job_files_password_shows_none_of_it():
    Path("job.toml").write_text('source = "postgres://me:a$hunter2@127.0.0.1/db"\ndest = "o.csv"')
    with pytest.raises(UsageError, match="plain dollar sign") as caught:
        abtt.run(config="job.toml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_parameter", [False, True])
def test_every_command_works_and_keeps_the_password_to_itself(psql, monkeypatch, is_parameter):
    url = as_reader(psql)
    if is_parameter:
        hosts = f"reader@127.0.0.1:{free_port()},"
        url = psql.url.replace("postgres@", hosts) + f"?pass%77ord={quote(PASSWORD)}"
        url += "&sslpassword=hunter2&application_name=nightly"
    for command, *arguments in [
        ["fit", "t.npz", "--dtype", "bit"],
        ["run", "out.zarr", "--method", "abtt", "--log-json"],
        ["run", "parts/", "--transform", "t.npz", "--workers", "2"],
        ["convert", "out.csv", "--json"],
        ["check", "--rows", "odd.csv"],
        ["inspect", "--json"],
        ["evaluate", "--dtype", "int8", "--json"],
        ["report", "page.html", "--json"],
        ["tune", "--bytes", "16", "--output", "best", "--json"],
    ]:
        done = cli(command, url, *arguments, "--table", "docs")
        assert "hunter2" not in done.stdout + done.stderr
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    cli("run", "--config", "best.toml")
    assert pq.read_table("best.parquet")["n"].to_pylist() == list(range(len(ROWS)))
    assert pq.read_table("parts")["body"].to_pylist() == [f"Text {n}" for n in range(len(ROWS))]
    for file in filter(Path.is_file, Path().rglob("*")):
        assert b"hunter2" not in file.read_bytes(), file
