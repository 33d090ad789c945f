"""`tune --for`, and the search of bit2, against NumPy and `Transform.scores`."""

import numpy as np
import pytest

import abtt
from abtt.evaluation.tune import stores
from abtt.maths import maps
from support.cli import cli, result_of
from support.planted import unit
from support.postgres import postgres


def vectors(rows, dim=64, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, dim)) / np.arange(1, dim + 1) ** 0.5
    return (values + 0.3).astype("f4")


def first(scores, count):
    """In a tie the last column wins."""
    return np.argsort(scores, kind="stable")[:, -count:]


def reordered(hits, scores, count):
    hits = np.sort(hits)
    return np.take_along_axis(hits, first(np.take_along_axis(scores, hits, 1), count), 1)


@pytest.mark.parametrize(
    ("dtype", "key", "rescore", "has_queries"),
    [
        ("bit2", "after", None, True),
        ("bit2", "after", None, False),
        ("bit2", "after", 15, True),
        ("bit", "ordered_shortlist", None, True),
    ],
)
def test_a_shortlist_is_ordered_by_the_rows_own_bytes(dtype, key, rescore, has_queries):
    docs = vectors(900) * np.linspace(0.5, 2, 900, dtype="f4")[:, None]
    queries = vectors(40, seed=1) if has_queries else docs
    transform = abtt.fit(docs, method="rotate", dim=12, dtype=dtype)
    stored = transform.apply(docs)
    asked, planes = (
        np.unpackbits(rows[:, :2], axis=1) * 2.0 - 1 for rows in (transform.apply(queries), stored)
    )
    exact, hamming = unit(queries) @ unit(docs).T, asked @ planes.T
    if not has_queries:
        np.fill_diagonal(exact, -99), np.fill_diagonal(hamming, -99)
    finer = exact if rescore else transform.scores(queries, stored)
    found = np.take_along_axis(exact, reordered(first(hamming, rescore or 100), finer, 10), 1)
    expected = 100 * (found >= np.sort(exact)[:, -10, None]).mean()
    given = {"queries": queries} if has_queries else {}
    result = abtt.evaluate(docs, transform=transform, rescore=rescore, chunk_rows=64, **given)
    assert result["summary"][0][key] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("store", "types"),
    [("pgvector", {"bit", "bit2"}), ("lancedb", {"bit"}), ("faiss", {"bit", "bit2"})],
)
def test_only_what_the_store_can_search(store, types):
    result = abtt.tune(vectors(40), bytes=64, **{"for": store})
    assert {e["settings"]["dtype"] for e in result["sizes"]} == {"float32", "float16", *types}
    with pytest.raises(abtt.UsageError, match=f"{store} cannot search int8"):
        abtt.tune(vectors(40), dtype="int8", for_=store)


@pytest.mark.parametrize("budget", [None, 10**6])
def test_rows_too_wide_for_the_index_are_not_chosen(monkeypatch, budget):
    monkeypatch.setitem(stores.PGVECTOR.widest, "float32", 20)
    monkeypatch.setitem(stores.PGVECTOR.widest, "float16", 40)
    result = abtt.tune(vectors(40), bytes=budget, for_="pgvector")
    assert result["choice"]["dtype"] == "bit2" or result["choice"]["dim"] <= 40
    assert "halfvec" not in [way["name"] for way in result["own_ways"]]


def test_pgvectors_own_ways_are_shown_and_the_sql_comes_last(tmp_path):
    np.save(tmp_path / "d.npy", docs := vectors(60))
    command = ("tune", "d.npy", "--for", "pgvector", "--overwrite")
    result = result_of(*command, "--bytes", 24, cwd=tmp_path)
    assert [(way["bytes"], way["is_as_good"]) for way in result["own_ways"]] == [
        (128, False),
        (8, False),
        (8, False),
    ]
    assert result["choice"] == {"method": "rotate", "dim": 64, "dtype": "bit2"}
    assert "CREATE INDEX" in result["sql"]
    cli(*result["sql_command"].split(" && ")[0].split()[1:], cwd=tmp_path)
    assert "FUNCTION" in (tmp_path / "tuned.sql").read_text()

    said = cli(*command, "--bytes", 8, "--rescore", len(docs), cwd=tmp_path).stdout
    assert "own binary_quantize(embedding) is as good" in said and "row grows to 2" in said


@pytest.mark.exhaustive
@pytest.mark.parametrize(("budget", "ndcg", "overlap"), [(56, 0.965, 87), (104, 0.985, 91)])
def test_what_it_finds_with_no_labels_and_no_floats(data, monkeypatch, budget, ndcg, overlap):
    """One rotation moves nDCG@10 by a point or two, so it is a mean over three."""
    folder, kept = data / "retrieval/cranfield", []
    for model in ("minilm", "e5"):
        docs, queries = (folder / f"{name}-{model}.parquet" for name in ("docs", "queries"))
        choice = abtt.tune(docs, bytes=budget)["choice"]
        files = {"queries": queries, "qrels": folder / "qrels.tsv"}
        for seed in (2, 1, 0):
            monkeypatch.setattr(maps, "_ROTATION_SEED", seed)
            [score] = abtt.evaluate(docs, word_column="id", **files, **choice)["summary"]
            kept.append(score["after"] / score["before"])
    assert np.mean(kept) >= ndcg
    docs, queries = (data / f"retrieval/banking77/{n}-e5.parquet" for n in ("docs", "queries"))
    choice = abtt.tune(docs, bytes=budget)["choice"]
    assert abtt.evaluate(docs, queries=queries, **choice)["summary"][0]["after"] >= overlap


@pytest.mark.exhaustive
def test_a_database_gets_sql_for_its_table_and_no_password_is_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs = vectors(90)
    with postgres() as psql:
        rows = ",".join(f"({n}, ARRAY{row.tolist()})" for n, row in enumerate(docs))
        psql(f"CREATE TABLE docs (n int PRIMARY KEY, v vector(64)); INSERT INTO docs VALUES {rows}")
        source = (psql.url.replace("postgres@", "postgres:hunter2@"), "--table", "DOCS")
        said = cli("tune", *source, "--bytes", 24).stdout
        assert "hunter2" in source[0] and "binary_quantize(embedding - mean)" in said
        said += cli("report", source[0], "r.html", *source[1:]).stdout
        said += (tmp_path / "tuned.toml").read_text() + (tmp_path / "r.html").read_text()
        assert "hunter2" not in said
        assert "int8" not in said
        cli("run", "--config", "tuned.toml")
        cli("export", "tuned.npz", "tuned.sql")
        sql = abtt.tune(source[0], table="DOCS", bytes=24, output="tuned", overwrite=True)["sql"]
        found = psql("\\i tuned.sql\n" + sql.replace("$1", f"'{docs[5].tolist()}'::vector"))
    transform = abtt.Transform.load("tuned.npz")
    [best] = first(transform.scores(docs[5:6], transform.apply(docs)), 10)
    assert set(found) == set(map(str, best))


def test_words_are_scored_and_inspected_as_bit2(planted, tmp_path):
    settings = {"method": "rotate", "dim": 64, "dtype": "bit2"}
    files = {"similarity": tmp_path / "pairs.tsv"}
    [score] = abtt.evaluate(tmp_path / "table.zarr", files=files, **settings)["summary"]
    assert score["after"] == pytest.approx(score["before"], abs=10)
    after = abtt.inspect(tmp_path / "table.zarr", **settings)["after"]
    assert len(after["variance_ratios"]) == 64
