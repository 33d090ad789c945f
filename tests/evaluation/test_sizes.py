"""`tune` on a search table: what it writes is what it promised, with no judgements."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.evaluation.tune import sizes
from support.cli import cli, result_of
from support.planted import unit

MODELS = ("minilm", "e5")


def vectors(rows, dim=64, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, dim)) / np.arange(1, dim + 1) ** 0.5
    return (values + 0.3).astype("f4")


@pytest.fixture
def docs(tmp_path):
    """As a database dumps it: two columns of text, and a null."""
    rows, texts = vectors(300), [f"text {n}" for n in range(301)]
    column = pa.array([*rows.tolist(), None], pa.list_(pa.float32()))
    pq.write_table(pa.table({"title": texts, "body": texts, "v": column}), tmp_path / "d.parquet")
    return rows


def test_the_last_line_writes_rows_that_score_as_promised(docs, tmp_path, monkeypatch):
    np.save(tmp_path / "q.npy", queries := vectors(60, seed=1))
    halves, original = [], sizes.held_out_half
    monkeypatch.setattr(sizes, "held_out_half", lambda c: halves.append(original(c)) or halves[-1])
    command = ("tune", "d.parquet", "--queries", "q.npy", "--bytes", 7, "--rescore", 20)
    best = result_of(*command, cwd=tmp_path)["best"]
    assert (best["bytes"], best["table_bytes"], best["query_dtype"]) == (7, 263 * 301, "bit")
    said = cli(*command, "--overwrite", cwd=tmp_path).stdout
    cli(*shlex.split(said.splitlines()[-1])[1:], cwd=tmp_path)

    *written, null = pq.read_table(tmp_path / "tuned.parquet").to_pylist()
    assert null["small"] is None and written[0]["v"] == docs[0].tolist()
    bits = np.unpackbits(np.array([row["small"] for row in written], np.uint8), axis=1)
    asked = np.unpackbits(abtt.Transform.load(tmp_path / "tuned.npz").apply(queries), axis=1)
    first = np.argsort((asked[:, None] == bits).sum(axis=2), kind="stable")[:, -20:]
    exact = np.argsort(unit(queries) @ unit(docs).T)[:, -10:]
    for key, found in (("without_rescoring", first[:, -10:]), ("after", first)):
        kept = (exact[:, :, None] == found[:, None]).any(axis=2)
        assert best[key] == pytest.approx(100 * kept[halves[0]].mean())


@pytest.mark.parametrize("dtype", ["bit", "bit2", "int8"])
def test_the_file_is_about_as_small_as_was_printed(tmp_path, dtype):
    pq.write_table(pa.table({"v": list(vectors(2000))}), tmp_path / "d.parquet")
    flags = ("--bytes", 40, "--dtype", dtype, "--limit", 50)
    size = result_of("tune", "d.parquet", *flags, cwd=tmp_path)["best"]["bytes"]
    cli("run", "--config", "tuned.toml", cwd=tmp_path)
    assert (tmp_path / "tuned.parquet").stat().st_size < 1.5 * 2000 * size


def test_a_job_tuned_on_a_sample_maps_every_night_as_the_queries_are(tmp_path):
    (tmp_path / "lake").mkdir()
    rows = np.concatenate([vectors(60), vectors(60, seed=1), -5 * vectors(60)])

    def add_part(n):
        part = pa.table({"v": list(rows[60 * n : 60 * n + 60])})
        pq.write_table(part, tmp_path / f"lake/{n}.parquet")

    add_part(0)
    cli("tune", "lake", "--limit", 40, "--bytes", 16, "--dtype", "float16", cwd=tmp_path)
    nightly = ("run", "--config", "tuned.toml", "lake", "clean/", "--incremental", "--max-drift=.5")
    cli(*nightly, cwd=tmp_path)
    add_part(1)
    assert len(result_of(*nightly, cwd=tmp_path)["changes"]["added"]) == 1
    written = pq.read_table(tmp_path / "clean")["v"].to_pylist()
    expected = abtt.Transform.load(tmp_path / "tuned.npz").apply(rows[:120])
    np.testing.assert_allclose(np.float32(written), expected, atol=5e-3)
    add_part(2)
    assert "drift score" in cli(*nightly, cwd=tmp_path, code=65).stderr


def test_one_table_of_every_type_and_advice_that_runs(docs, tmp_path):
    result = result_of("tune", "d.parquet", cwd=tmp_path)
    kinds = {(entry["settings"]["dtype"], "dim" in entry["settings"]) for entry in result["sizes"]}
    whole, cut = ("float32", "float16", "int8"), ("int8", "bit2", "bit")
    assert kinds == {(t, False) for t in whole} | {(t, True) for t in cut}
    plain = [entry for entry in result["sizes"] if not entry["shortlist"]]
    assert all(entry["with_rescoring"] >= entry["without_rescoring"] for entry in plain)
    assert result["smallest"]["bytes"] == 64 and not result["written"]
    cli(*shlex.split(result["command"])[1:], cwd=tmp_path)
    assert pq.read_schema(tmp_path / "tuned.parquet").field("v").type.value_type == pa.int8()
    said = cli("tune", "d.parquet", "--dtype", "bit", "--output", "b", cwd=tmp_path).stdout
    assert "Every smaller row loses" in said


@pytest.mark.exhaustive
def test_a_report_needs_no_keys(docs, tmp_path):
    assert "4 times smaller" in cli("report", "d.parquet", "r.html", cwd=tmp_path).stdout


def test_vectors_in_a_column_for_each_dimension_stay(tmp_path):
    columns = {f"dim_{n}": column for n, column in enumerate(vectors(30, 16).T)}
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    command = result_of("tune", "d.parquet", "--bytes", 2, cwd=tmp_path)["command"]
    cli(*shlex.split(command)[1:], cwd=tmp_path)
    assert pq.read_schema(tmp_path / "tuned.parquet").names == [*columns, "small"]


def test_the_last_line_takes_no_name_that_the_source_has(tmp_path):
    pq.write_table(pa.table({"small": ["x"] * 30, "v": list(vectors(30))}), tmp_path / "d.parquet")
    flags = ("--bytes", 2, "--dtype", "bit", "--rescore", 20, "--output", "d")
    command = result_of("tune", "d.parquet", *flags, cwd=tmp_path)["command"]
    cli(*shlex.split(command)[1:], cwd=tmp_path)
    assert pq.read_schema(tmp_path / "d-small.parquet").names == ["small", "v", "small_2"]


@pytest.mark.parametrize(("scale", "why"), [(1e6, "overflows float16"), (1e-9, "too small")])
def test_a_type_that_run_would_refuse_is_left_out_unless_it_was_asked_for(scale, why):
    result = abtt.tune(rows := vectors(30) * scale)
    assert {e["settings"]["dtype"] for e in result["sizes"]} == {"float32", "int8", "bit2", "bit"}
    assert any(why in text and "left out" in text for text in result["warnings"])
    with pytest.raises(abtt.InputError, match=why):
        abtt.tune(rows, dtype="float16")


def test_held_out_queries_do_not_sway_the_choice(monkeypatch):
    table, queries = abtt.Embeddings(list(map(str, range(200))), vectors(200)), vectors(40, seed=1)
    halves, original = [], sizes.held_out_half
    monkeypatch.setattr(sizes, "held_out_half", lambda c: halves.append(original(c)) or halves[-1])

    def tuned():
        result = abtt.tune(table, queries=abtt.Embeddings(["q"] * 40, queries), bytes=16)
        return result["choice"], [e["tuning"] for e in result["sizes"]], result["best"]["after"]

    first = tuned()
    queries[halves[0]] = np.random.default_rng(3).normal(size=(20, 64))
    second = tuned()
    assert first[:2] == second[:2] and first[2] != second[2]


@pytest.mark.parametrize(
    ("rows", "dim", "limit"),
    [
        (25, 2, 1),
        (30, 50, 10**6),
        pytest.param(200, 768, 100, marks=pytest.mark.exhaustive),
    ],
)
def test_odd_shapes(tmp_path, rows, dim, limit):
    np.save(tmp_path / "d.npy", vectors(rows, dim))
    result = result_of("tune", "d.npy", "--bytes", limit, cwd=tmp_path)
    cli(*shlex.split(result["command"])[1:], cwd=tmp_path)
    [row] = pq.read_table(tmp_path / "tuned.parquet").columns[-1][:1]
    assert len(row) * row.type.value_type.byte_width == result["best"]["bytes"] <= limit


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [(15, (), "fewer than 20"), (30, ("--bytes", 1, "--dtype", "float16"), "no row fits")],
)
def test_what_cannot_be_tuned(tmp_path, rows, flags, message):
    np.save(tmp_path / "d.npy", vectors(rows))
    assert message in cli("tune", "d.npy", *flags, cwd=tmp_path, code=None).stderr
    assert not list(tmp_path.glob("tuned*"))


def on_cranfield(data, model, **settings):
    """nDCG@10 on all the queries, as a database would search."""
    folder = data / "retrieval/cranfield"
    files = {"queries": folder / f"queries-{model}.parquet", "qrels": folder / "qrels.tsv"}
    result = abtt.evaluate(folder / f"docs-{model}.parquet", word_column="id", **files, **settings)
    return result["summary"][0]


def test_a_64th_of_the_size_keeps_97_percent_with_rescoring(data):
    settings = {"method": "rotate", "dim": 192, "dtype": "bit", "rescore": 40}
    scores = [on_cranfield(data, model, **settings) for model in MODELS]
    assert scores[0]["dataset"] == "ndcg@10, bit queries"
    assert np.mean([score["after"] / score["before"] for score in scores]) >= 0.97


@pytest.mark.exhaustive
def test_rows_flatter_as_queries(data):
    folder, settings = data / "retrieval/cranfield", {"method": "rotate", "dtype": "bit"}
    found = [
        abtt.evaluate(folder / "docs-e5.parquet", queries=queries, **settings)["summary"][0][
            "after"
        ]
        for queries in (None, folder / "queries-e5.parquet")
    ]
    assert found == pytest.approx([60, 52], abs=0.5)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("limit", "rescore"), [(24, 40), *((n, None) for n in (24, 48, 96, 192))])
@pytest.mark.parametrize("model", MODELS)
def test_with_no_judgements_it_picks_nearly_the_best(data, model, limit, rescore):
    source = data / f"retrieval/cranfield/docs-{model}.parquet"
    choice = abtt.tune(source, bytes=limit, rescore=rescore)["choice"]
    rivals = [
        {"method": "rotate", "dim": min(768, 8 * limit), "dtype": "bit"},
        *({"method": m, "dim": limit, "dtype": "int8"} for m in ("pca", "pca-uncentred", "rotate")),
    ]
    picked, *others = (
        on_cranfield(data, model, rescore=rescore, **each)["after"] for each in (choice, *rivals)
    )
    assert picked >= max(others) - 1.5


def test_a_bare_command_plans_for_the_search_that_it_finds_it_needs(docs, tmp_path):
    def refusal(*arguments):
        limits = ("--memory-limit", "1MB", "--chunk-rows", 64)
        return cli(*arguments, *limits, cwd=tmp_path, code=2).stderr

    bare = refusal("tune", "d.parquet")
    assert "Allow at least" in bare and bare == refusal("tune", "d.parquet", "--tasks", "overlap")
    assert bare != refusal("tune", "d.parquet", "--tasks", "overlap", "--limit", 100)


@pytest.mark.parametrize("name", ["d", "q"])
def test_it_never_writes_over_an_input(tmp_path, name):
    docs, queries = tmp_path / "d.npz", tmp_path / "q.npz"
    np.savez(docs, vectors=vectors(30))
    np.savez(queries, vectors=vectors(30, seed=1))
    with pytest.raises(abtt.UsageError, match="is an input"):
        abtt.tune(docs, queries=queries, bytes=8, output=tmp_path / name, overwrite=True)
    assert list(np.load(tmp_path / f"{name}.npz")) == ["vectors"]


def test_a_tuned_job_is_evaluated_with_its_rescoring(docs, tmp_path):
    cli("tune", "d.parquet", "--bytes", 8, "--dtype", "bit", "--rescore", 20, cwd=tmp_path)
    flags = ("d.parquet", "--transform", "tuned.npz", "--dtype", "bit", "--rescore", 20)
    by_file = result_of("evaluate", "--config", "tuned.toml", cwd=tmp_path)
    assert by_file["scores"] == result_of("evaluate", *flags, cwd=tmp_path)["scores"]
    assert result_of("evaluate", "--config=tuned.toml", "--rescore=5", cwd=tmp_path)["rescore"] == 5
