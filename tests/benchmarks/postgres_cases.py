"""A search table in PostgreSQL: floats, pgvector's own two ways to shrink it, and ours."""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psycopg
import pyarrow.parquet as pq

import abtt
from abtt.export.sql_search import statements

sys.path.append(str(Path(__file__).parents[1]))
from support.postgres import postgres

DIM, QUERIES, INSERTS = 384, 200, 200
HEAD = ("Search", "Table", "Index", "Smaller", "A query", "An insert", "Overlap")
SETTINGS = {
    "shared_buffers": "2GB",
    "maintenance_work_mem": "1GB",
    "max_parallel_maintenance_workers": 0,
    "max_parallel_workers_per_gather": 0,
    "max_wal_size": "4GB",
    "autovacuum": "off",
}


def _banking77(folder):
    tables = (pq.read_table(folder / f"{name}-e5.parquet") for name in ("docs", "queries"))
    return [np.float32(table["embedding"].to_pylist()) for table in tables]


def _topics(rows):
    """Unit rows around a common mean, in topics of 50, with a spectrum that falls as e5's does."""
    random = np.random.default_rng(0)
    spread = np.float32((np.arange(DIM) + 3) ** -0.6)
    topics = random.standard_normal((rows // 50, DIM), np.float32)
    made = topics[random.integers(len(topics), size=rows + QUERIES + INSERTS)]
    made = (made + random.standard_normal(made.shape, np.float32)) * spread
    made[:, -1] += 4
    made = made @ np.float32(np.linalg.qr(random.standard_normal((DIM, DIM)))[0])
    made /= np.linalg.norm(made, axis=1, keepdims=True)
    return made[:rows], made[rows:]


def _copy_in(db, rows):
    layout = ">i2, >i4, >i4, >i4, >i2, >i2, (384,)>f4"  # of a row of COPY's binary format
    records = np.zeros(len(rows), layout)
    for field, value in enumerate((2, 4, np.arange(len(rows)), 4 + 4 * DIM, DIM, 0, rows)):
        records[f"f{field}"] = value
    db.execute(f"CREATE UNLOGGED TABLE source (id int, embedding vector({DIM}))")
    with db.cursor().copy("COPY source FROM STDIN (FORMAT binary)") as copy:
        copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8) + records.tobytes() + b"\xff\xff")


def _contenders(transform):
    """Each one's columns, what goes in them, its index, its m, and its searches by name."""
    floats, signs = f"embedding vector({DIM})", f"binary_quantize(embedding)::bit({DIM})"
    nearest = "SELECT id FROM {} ORDER BY embedding <=> $1::vector LIMIT 10".format
    yield floats, "{}", "embedding vector_cosine_ops", 16, {"Floats": nearest("docs")}

    def ours(rescore):
        sql = statements(transform._affine, "small", "docs", "embedding", "id", rescore)
        return sql.search.rpartition(";\n")[2]

    def dropped(links):
        searches = {
            f"`bit2`, floats dropped, m = {links}, {count} scored": ours(None).replace(
                "LIMIT 100", f"LIMIT {count}"
            )
            for count in (100, 40)
        }
        return "small bit(448)", "small({})", first_plane, links, searches

    first_plane = "(small::bit(192)) bit_hamming_ops"
    yield dropped(8)
    both = f"{floats}, small bit(448) GENERATED ALWAYS AS (small(embedding)) STORED"
    yield both, "{}", first_plane, 16, {"`bit2`, floats kept, 40 rescored": ours(40)}
    near = f"(SELECT * FROM docs ORDER BY {signs} <~> binary_quantize($1::vector) LIMIT 40) AS near"
    search = {"`binary_quantize`, 40 rescored": nearest(near)}
    yield floats, "{}", f"({signs}) bit_hamming_ops", 16, search
    search = {"`halfvec`": nearest("docs").replace("::vector", "::halfvec")}
    yield f"embedding halfvec({DIM})", "{}", "embedding halfvec_cosine_ops", 16, search
    yield dropped(16)


def _timed(cursor, sql, each_values):
    seconds, results = [], []
    for values in each_values:
        started = time.perf_counter()
        cursor.execute(sql, values, prepare=True)
        results.append(cursor.description and {row[0] for row in cursor.fetchall()})
        seconds.append(time.perf_counter() - started)
    return f"{1000 * median(seconds):.2f} ms", results


def compare(rows, others, ef_construction):
    queries, later = others[:QUERIES], others[-INSERTS:]
    exact = [set(np.argpartition(-(rows @ query), 10)[:10]) for query in queries]
    transform = abtt.fit(rows, method="rotate", dim=192, dtype="bit2")
    asked = [[str(query.tolist())] for query in queries]
    inserted = [[len(rows) + n, str(row.tolist())] for n, row in enumerate(later)]

    def searched(db, search):
        db.execute(f"SET hnsw.ef_search = {100 if 'LIMIT 100' in search else 40}")
        assert "Scan using near" in str(db.execute(f"EXPLAIN {search}", asked[0]).fetchall())
        _timed(db.cursor(), search, asked)  # to warm the buffers
        took, found = _timed(db.cursor(), search, asked)
        overlap = 10 * np.mean([len(a & b) for a, b in zip(exact, found, strict=True)])
        return took, f"{overlap:.1f}%"

    with (
        postgres(" ".join(f"-c {name}={value}" for name, value in SETTINGS.items())) as psql,
        psycopg.connect(psql.url, autocommit=True, cursor_factory=psycopg.RawCursor) as db,
        tempfile.TemporaryDirectory() as folder,
    ):
        abtt.export(transform, file := Path(folder, "small.sql"))
        psql(file.read_text())
        _copy_in(db, rows)
        of_floats = None
        for columns, value, index, links, searches in _contenders(transform):
            db.execute(f"""CREATE TABLE docs (id int, {columns});
                INSERT INTO docs SELECT id, {value.format("embedding")} FROM source;
                CREATE INDEX near ON docs USING hnsw ({index})
                    WITH (m = {links}, ef_construction = {ef_construction});
                ANALYZE docs""")
            sizes = db.execute("SELECT pg_table_size('docs'), pg_table_size('near')").fetchone()
            of_floats = of_floats or sum(sizes)
            shown = *(f"{size / 1e6:.1f} MB" for size in sizes), f"{of_floats / sum(sizes):.1f}×"
            measured = {name: searched(db, search) for name, search in searches.items()}
            insert = f"INSERT INTO docs VALUES ($1, {value.format('$2::vector')})"
            insert_time, _ = _timed(db.cursor(), insert, inserted)
            db.execute("DROP TABLE docs")
            for name, (query_time, overlap) in measured.items():
                yield name, *shown, query_time, insert_time, overlap


def pgvector_banking77(bench):
    folder = Path(os.environ["ABTT_DATA"], "retrieval/banking77")
    yield from compare(*_banking77(folder), ef_construction=64)


def pgvector_standin(bench):
    """Of at most 200,000 rows, with indexes that are quick to build."""
    yield from compare(*_topics(min(bench.rows, 200_000)), ef_construction=32)
