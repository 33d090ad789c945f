"""Retrieval and overlap, against trec_eval and plain NumPy."""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval

import abtt
from abtt.evaluation import search
from support.cli import cli, result_of
from support.planted import unit
from support.tables import all_but_the_top


def save(path, ids, vectors, id_column="id"):
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    pq.write_table(pa.table({id_column: ids, "text": ["a b"] * len(ids), "embedding": lists}), path)


def signs(vectors):
    return np.where(vectors > 0, 1.0, -1.0)


class Collection:
    """Graded judgements, of documents that lie near their query and of some that do not."""

    def __init__(self, folder, rows=1500):
        rng = np.random.default_rng(1)
        self.folder, self.ids = folder, rng.permutation(rows).tolist()
        self.docs = (rng.normal(size=(rows, 16)) + 1).astype("f4")
        self.queries = self.docs[:40] + rng.normal(size=(40, 16)).astype("f4")
        near = np.argsort(-unit(self.queries) @ unit(self.docs).T)
        self.qrels = {
            str(q): {
                str(self.ids[row]): int(rng.integers(0, 4))
                for row in near[q, rng.geometric(0.03, 25) - 1]
            }
            for q in range(40)
        }

    def write(self, line="{}\t{}\t{}\n", header="query-id\tcorpus-id\tscore\n"):
        save(self.folder / "docs.parquet", self.ids, self.docs)
        save(self.folder / "queries.parquet", list(range(len(self.queries))), self.queries)
        lines = [line.format(q, *each) for q, row in self.qrels.items() for each in row.items()]
        (self.folder / "qrels").write_text(header + "".join(lines), newline="")
        return self

    def evaluate(self, **options):
        files = {"queries": self.folder / "queries.parquet", "qrels": self.folder / "qrels"}
        options = files | {"word_column": "id", "components": 0} | options
        return abtt.evaluate(self.folder / "docs.parquet", **options)

    def trec_eval(self, queries, docs):
        rows = enumerate((queries @ docs.T).tolist())
        run = {str(q): dict(zip(map(str, self.ids), row, strict=True)) for q, row in rows}
        found = pytrec_eval.RelevanceEvaluator(self.qrels, {"ndcg_cut.10", "recall.100"})
        values = found.evaluate(run).values()
        return [100 * np.mean([v[name] for v in values]) for name in ("ndcg_cut_10", "recall_100")]

    def centred(self):
        mean = self.docs.mean(axis=0, dtype="f8")
        return self.queries - mean, self.docs - mean


@pytest.fixture
def collection(tmp_path):
    return Collection(tmp_path).write()


def column(result, key):
    return pytest.approx([score[key] for score in result["scores"]], abs=1e-6)


@pytest.mark.parametrize("chunk_rows", [None, 7, 130])
def test_it_agrees_with_trec_eval(collection, chunk_rows):
    result = collection.evaluate(chunk_rows=chunk_rows)
    assert [score["dataset"] for score in result["scores"]] == ["ndcg@10", "recall@100"]
    assert column(result, "before") == collection.trec_eval(
        collection.queries, unit(collection.docs)
    )
    assert column(result, "after") == collection.trec_eval(*map(unit, collection.centred()))
    assert result["summary"] == result["scores"][:1] and not result["warnings"]
    assert all(s["low"] < s["after"] - s["before"] < s["high"] for s in result["scores"])


@pytest.mark.parametrize("options", [{}, {"chunk_rows": 32}, {"chunk_rows": 64, "workers": 1}])
def test_bits_tie_as_in_trec_eval(collection, options, warm_workers):
    result = collection.evaluate(dtype="bit", **options)
    names = [score["dataset"] for score in result["scores"]]
    assert names[:2] == ["ndcg@10, bit queries", "recall@100, bit queries"]
    raw = collection.queries, collection.docs
    for key, (queries, docs) in (("after", collection.centred()), ("unprocessed_bits", raw)):
        expected = [collection.trec_eval(each, signs(docs)) for each in (signs(queries), queries)]
        assert column(result, key) == expected[0] + expected[1]
    assert result["summary"] == result["scores"][:1]


def rescored(found, exact, depth):
    """Scores that rank the first hits by `exact`, above the rest. In a tie the last column wins."""
    order = np.argsort(found, kind="stable")
    ranks = np.argsort(order).astype(float)
    return np.where(ranks >= found.shape[1] - depth, exact + 2 + found.shape[1], ranks)


@pytest.mark.parametrize(("depth", "options"), [(5, {}), (30, {"chunk_rows": 32}), (150, {})])
def test_rescoring_agrees_with_trec_eval(collection, depth, options):
    result = collection.evaluate(dtype="bit", rescore=depth, **options)
    plain = collection.evaluate(dtype="bit")
    assert column(result, "without_rescoring") == [score["after"] for score in plain["scores"]]
    by_id = np.argsort(list(map(str, collection.ids)))
    queries, docs = collection.centred()
    exact, expected = unit(collection.queries) @ unit(collection.docs[by_id]).T, []
    collection.ids = [collection.ids[row] for row in by_id]
    for asked in (signs(queries), queries):
        scores = rescored(asked @ signs(docs[by_id]).T, exact.astype("f8"), depth)
        places = np.argsort(np.argsort(scores))  # trec_eval keeps few digits
        expected += collection.trec_eval(places.astype(float), np.eye(len(docs)))
    assert column(result, "after") == expected
    assert result["summary"] == result["scores"][:1]


@pytest.mark.parametrize("has_queries", [True, False])
def test_overlap_of_a_rescored_hamming_search(collection, tmp_path, has_queries):
    docs = collection.docs[:600]
    save(tmp_path / "docs.parquet", range(600), docs)
    queries, flags = docs, ("-D", 0, "--dtype", "bit", "--rescore", 25, "--chunk-rows", 32)
    if has_queries:
        queries, flags = collection.queries, (*flags, "--queries", tmp_path / "queries.parquet")
    exact, mean = unit(queries) @ unit(docs).T, docs.mean(axis=0)
    hamming = signs(queries - mean) @ signs(docs - mean).T
    if not has_queries:
        np.fill_diagonal(exact, -99), np.fill_diagonal(hamming, -99)
    best, *found = (
        np.argsort(scores, kind="stable")[:, -10:]
        for scores in (exact, hamming, rescored(hamming, exact.astype("f8"), 25))
    )
    expected = [100 * (each[:, :, None] == best[:, None]).any(axis=2).mean() for each in found]
    [score] = result_of("evaluate", tmp_path / "docs.parquet", *flags)["summary"]
    assert (score["dataset"], score["covered"]) == ("overlap@10, bit queries", len(queries))
    assert [score["without_rescoring"], score["after"]] == pytest.approx(expected, abs=0.05)
    said = cli("evaluate", tmp_path / "docs.parquet", *flags).stdout
    assert "Hamming search" in said and f"{expected[1]:.0f}% of the nearest" in said


def test_nulls_are_never_found_and_any_duplicate_will_do(collection, tmp_path):
    vectors = [*np.repeat(collection.docs[:20], 15, axis=0).tolist(), *[None] * 50]
    texts = [f"text {n}" for n in range(350)]
    pq.write_table(pa.table({"title": texts, "body": texts, "v": vectors}), tmp_path / "d.parquet")
    # Centred, a null row would get bits of its own. Each row's 14 copies tie for the top ten.
    result = abtt.evaluate(tmp_path / "d.parquet", method="whiten", dtype="bit", chunk_rows=64)
    assert result["scores"][0]["covered"] == 300
    assert column(result, "after") == [100, 100]


def test_only_a_search_is_rescored(planted, tmp_path):
    with pytest.raises(abtt.UsageError, match="rescore= is for searches"):
        abtt.evaluate("table.zarr", files={"similarity": tmp_path / "pairs.tsv"}, rescore=40)


def test_more_queries_than_one_pass_holds(collection, monkeypatch):
    whole = collection.evaluate()
    monkeypatch.setattr(search, "HITS_PER_PASS", 3000)
    monkeypatch.setattr(search, "_TILE_QUERIES", 4)
    assert collection.evaluate()["scores"] == whole["scores"]


def test_fewer_documents_than_the_depth(tmp_path):
    small = Collection(tmp_path)
    small.ids, small.docs = small.ids[:60], small.docs[:60]
    small.qrels = {str(q): {str(small.ids[q]): 2, str(small.ids[-q]): 1} for q in range(1, 40)}
    found = small.write().evaluate(chunk_rows=2)
    assert column(found, "before") == small.trec_eval(small.queries, unit(small.docs))


@pytest.mark.parametrize(
    ("line", "header"),
    [("{} 0 {} {}\n", ""), ("{}\tQ0\t{}\t{}\r\n", "\ufeff"), ("{},{},{}.0\n", "qid,docno,label\n")],
)
def test_layouts_of_judgements(collection, line, header):
    expected = collection.evaluate()["scores"]
    assert collection.write(line, header).evaluate()["scores"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 Q0 7 1 0.9 my-run\n", "line 1"),
        ("1\t7\t1\n1\t8\n", "line 2"),
        ("1\t7\t0.5\n", "whole grade"),
        ("a\tb\tscore\n7\t1\t1\n", "unclear which columns"),
        ("qid,docid,x,y\n0,1,7,1\n", "unclear which columns"),
        ("1\t7\t1\n1\t7\t2\n", "another grade"),
        ("1\t7\t0\n", "no document relevant"),
        ("", "no judgements|empty"),
    ],
)
def test_bad_judgements(collection, tmp_path, text, message):
    (tmp_path / "qrels").write_text(text)
    with pytest.raises(abtt.InputError, match=message):
        collection.evaluate()


def test_queries_in_other_tables(collection, tmp_path):
    expected = collection.evaluate()["scores"]
    np.save(tmp_path / "queries.npy", collection.queries)
    lists = pa.array(collection.queries.tolist())
    pq.write_table(pa.table({"qid": range(40), "v": lists}), tmp_path / "q.parquet")
    in_memory = abtt.Embeddings([str(q) for q in range(40)], collection.queries)
    for queries in (tmp_path / "queries.npy", tmp_path / "q.parquet", in_memory):
        assert collection.evaluate(queries=queries, vector_column="embedding")["scores"] == expected
    with pytest.raises(abtt.InputError, match="has 3 dimensions"):
        collection.evaluate(queries=abtt.Embeddings(["1"], np.ones((1, 3))))
    with pytest.raises(abtt.UsageError, match="both queries= and qrels="):
        collection.evaluate(queries=None)


def test_what_is_missing_is_told_and_scored_as_trec_eval_does(collection):
    collection.qrels["absent"] = {"1": 1}
    collection.qrels["0"] |= {"gone": 3, "lost": 1}
    collection.qrels["1"] = {"5": 0, "6": -1}
    del collection.qrels["2"]
    result = collection.write().evaluate()
    assert column(result, "before") == collection.trec_eval(
        collection.queries, unit(collection.docs)
    )
    assert (result["scores"][0]["covered"], result["scores"][0]["total"]) == (39, 40)
    told = "\n".join(result["warnings"])
    for part in ("1 of 40 judged queries", "no relevant document", "'gone'"):
        assert part in told


def test_a_repeated_document_gains_once(tmp_path):
    (tmp_path / "qrels").write_text("q 0 a 1\n")
    docs = abtt.Embeddings(["a", "a", "b"], np.array([[1, 0], [1, 0.1], [0, 1]]))
    queries = abtt.Embeddings(["q", "q"], np.array([[1.0, 0], [1, 0]]))
    result = abtt.evaluate(docs, queries=queries, qrels=tmp_path / "qrels", components=0)
    assert column(result, "before") == [100, 100]
    assert "several rows" in "\n".join(result["warnings"])
    with pytest.raises(abtt.InputError, match="different vectors for the query 'q'"):
        abtt.evaluate(docs, queries=abtt.Embeddings(["q", "q"], np.eye(2)), qrels={"q": {"a": 1}})


def test_ids_that_do_not_match_give_no_verdict(collection, tmp_path):
    files = ("--queries", tmp_path / "queries.parquet", "--qrels", tmp_path / "qrels")
    done = cli("evaluate", tmp_path / "docs.parquet", *files, "--word-column", "text")
    assert "No verdict" in done.stdout
    assert "retrieval cannot be scored" in done.stderr and "--word-column" in done.stderr


def test_numeric_ids_give_no_verdict_on_sentences(collection, data):
    result = abtt.evaluate(collection.folder / "docs.parquet", "sts", word_column="id")
    assert max(score["covered"] for score in result["scores"]) >= 20
    assert not result["summary"] and not any(
        s["verdict"] for s in result["scores"] + result["means"]
    )
    assert "--queries and --qrels" in result["unscored"][0]["reason"]


def test_overlap(planted, tmp_path):
    def nearest(vectors):
        cosines = unit(vectors) @ unit(vectors).T
        np.fill_diagonal(cosines, -2)
        return np.argsort(-cosines)[:, :10]

    pairs = zip(nearest(planted[1]), nearest(all_but_the_top(planted[1], 2)), strict=True)
    expected = np.mean([10 * len(set(before) & set(after)) for before, after in pairs])
    [score] = result_of("evaluate", tmp_path / "table.zarr", "--tasks", "overlap", "-D", 2)[
        "scores"
    ]
    assert (score["before"], score["after"]) == pytest.approx((100, expected))
    assert score["verdict"] == "changed"


@pytest.mark.parametrize(
    ("model", "raw", "centred", "default", "whitened", "pca", "uncentred", "raw_bits", "bits"),
    [
        ("minilm", 39.5, 37.8, 36.2, 34.3, 37.7, 39.5, [36.3, 32.4], [35.2, 33.7]),
        ("e5", 39.0, 38.4, 35.7, 32.7, 37.9, 37.5, [24.5, 17.7], [35.5, 32.5]),
    ],
)
def test_cranfield(data, model, raw, centred, default, whitened, pca, uncentred, raw_bits, bits):
    folder = data / "retrieval/cranfield"
    docs, queries = (
        abtt.open(folder / f"{name}-{model}.parquet", word_column="id")
        for name in ("docs", "queries")
    )

    def ndcg(key="after", **options):
        result = abtt.evaluate(docs, queries=queries, qrels=folder / "qrels.tsv", **options)
        return [score[key] for score in result["scores"][::2]]

    found = ndcg("before") + ndcg(components=0) + ndcg()
    for method in ("whiten", "pca", "pca-uncentred"):
        found += ndcg(method=method, dim=128)
    assert found == pytest.approx([raw, centred, default, whitened, pca, uncentred], abs=0.06)
    found = ndcg("unprocessed_bits", dtype="bit") + ndcg(components=0, dtype="bit")
    assert found[1::2] == pytest.approx([raw_bits[0], bits[0]], abs=0.06)
    # Bit queries tie often, and the order of ties moves these figures by up to half a point.
    assert found[::2] == pytest.approx([raw_bits[1], bits[1]], abs=0.5)
    judge = Collection(folder)
    judge.ids, judge.qrels = docs.words.to_pylist(), {}
    for line in (folder / "qrels.tsv").read_text().splitlines()[1:]:
        query, document, grade = line.split()
        judge.qrels.setdefault(str(int(query) - 1), {})[document] = int(grade)
    exact, _ = judge.trec_eval(signs(queries.vectors.compute()), signs(docs.vectors.compute()))
    assert found[0] == pytest.approx(exact)


def test_tune_finds_the_size_that_holds_the_vectors(tmp_path):
    found, rng = Collection(tmp_path, 400), np.random.default_rng(2)
    basis = np.linalg.qr(rng.normal(size=(16, 4)))[0].T
    found.docs, found.queries = (
        (rng.normal(1, 1, (rows, 4)) @ basis).astype("f4") for rows in (400, 40)
    )
    near = np.argsort(-found.queries @ unit(found.docs).T)[:, :10]
    found.qrels = {str(q): {str(found.ids[row]): 1 for row in near[q]} for q in range(40)}
    found.write()
    command = "tune docs.parquet --word-column id --queries queries.parquet --qrels qrels"
    result = result_of(*command.split(), "--dtype", "float16", cwd=tmp_path)
    assert result["choice"] is None and result["sizes"][0]["bytes"] == 64
    smallest = result["smallest"]
    assert smallest["settings"] == {"method": "pca-uncentred", "dim": 4, "dtype": "float16"}
    assert smallest["bytes"] == 8 and result["sizes"][-1]["verdict"] == "worse"
    said = cli(*command.split(), "--dtype", "float16", cwd=tmp_path).stdout
    assert "8 bytes a row, or 12.5% of float32" in said and "Leave them" not in said
    cli(*shlex.split(said.splitlines()[-1])[1:], cwd=tmp_path)
    small = pq.read_table(tmp_path / "tuned.parquet")["embedding"]
    assert (len(small), len(small[0]), small.type.value_type) == (400, 4, pa.float16())


def test_a_word_task_is_scored_as_stored(planted, tmp_path):
    files = {"similarity": tmp_path / "pairs.tsv"}
    floats, halves, bits = (
        abtt.evaluate(tmp_path / "table.zarr", files=files, components=2, dtype=dtype)["scores"][0]
        for dtype in (None, "float16", "bit")
    )
    assert halves["after"] == pytest.approx(floats["after"], abs=0.05)
    assert bits["after"] < floats["after"] - 10
