import hashlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from dask.diagnostics import Profiler
from scipy import stats

import abtt
from abtt.evaluation.data import downloads
from abtt.evaluation.data.datasets import own
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.tasks import TASKS
from abtt.evaluation.tasks.task import Covered, SearchTask
from abtt.maths.affine import viewed
from support.cli import cli, result_of
from support.needs import gensim_models
from support.planted import unit
from support.tables import all_but_the_top, make_table


def keyed(words, vectors):

    result = gensim_models().KeyedVectors(vectors.shape[1])
    result.add_vectors(words, vectors)
    return result


def test_similarity_agrees_with_gensim_and_scipy(planted, tmp_path):
    words, vectors = planted
    pairs = tmp_path / "pairs.tsv"
    items = [line.split() for line in pairs.read_text().splitlines()]
    pairs.write_text(pairs.read_text() + "w1\tunknown\t0.5\n")
    result = result_of("evaluate", tmp_path / "table.zarr", "--similarity-file", pairs, "-D", 2)
    [score] = result["scores"]
    assert (score["task"], score["covered"], score["total"]) == ("similarity", 300, 301)
    tables = keyed(words, vectors), keyed(words, all_but_the_top(vectors, 2))
    for when, table in zip(("before", "after"), tables, strict=True):
        assert score[when] == pytest.approx(100 * table.evaluate_word_pairs(pairs)[1][0], abs=1e-3)

    def gain(before, after, gold):
        return 100 * (stats.spearmanr(after, gold)[0] - stats.spearmanr(before, gold)[0])

    cosines = [[table.similarity(a, b) for a, b, _ in items] for table in tables]
    columns = (*cosines, [float(gold) for *_, gold in items])
    interval = stats.bootstrap(
        columns, gain, paired=True, method="percentile", n_resamples=2000, rng=0
    )
    assert (score["low"], score["high"]) == pytest.approx(interval.confidence_interval, abs=1.5)
    assert score["verdict"] == "better"


def test_noise_is_not_sold_as_gain(planted, tmp_path):
    rng = np.random.default_rng(1)
    lines = (f"w{i} w{i + 1} {rng.random()}\n" for i in range(300))
    (tmp_path / "noise").write_text("".join(lines))
    said = cli("evaluate", tmp_path / "table.zarr", "--similarity-file", tmp_path / "noise").stdout
    assert "no clear difference" in said


def test_analogy_agrees_with_gensim(tmp_path):
    rng = np.random.default_rng(0)
    stems = rng.normal(size=(15, 10))
    related = np.vstack([stems, stems + rng.normal(size=10) + 0.4 * rng.normal(size=(15, 10))])
    order = rng.permutation(3030)
    vectors = (np.vstack([related, rng.normal(size=(3000, 10))]) + 0.5)[order].astype("f4")
    words = [f"w{row}" for row in order]
    questions = [f"w{a} w{a + 15} w{c} w{c + 15}" for a in range(15) for c in range(15) if a != c]
    (path := tmp_path / "q.txt").write_text("\n".join([": one", *questions, "w1 w2 w3 absent"]))
    result = abtt.evaluate(abtt.Embeddings(words, vectors), files={"analogy": path}, chunk_rows=100)
    score = result["scores"][0]
    assert (score["covered"], score["total"]) == (210, 211)
    for when, table in (("before", vectors), ("after", all_but_the_top(vectors, 1))):
        expected = keyed(words, table).evaluate_word_analogies(path)[0]
        assert 0.05 < expected < 0.95
        assert score[when] == pytest.approx(100 * expected)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ", ", ";"])
def test_analogies_are_read_with_any_separator(tmp_path, separator):
    (tmp_path / "q").write_text(f"{separator.join('abcd')}\nnew york\tusa\tparis\tfrance\n")
    [found] = own("analogy", tmp_path / "q")
    assert found.items == [tuple("abcd"), ("new york", "usa", "paris", "france")]


def test_sts_and_categorization(tmp_path):
    rng = np.random.default_rng(0)
    vectors = np.repeat(5 * np.eye(3, 6), 10, axis=0) + rng.normal(0, 0.3, (30, 6))
    embeddings = abtt.Embeddings([f"w{row}" for row in range(30)], vectors)
    bags, gold = rng.integers(0, 30, (40, 2, 4)), rng.random(40)
    sentences = [
        ['"' + ", ".join(f"W{i}" for i in side) + " unknown!" for side in pair] for pair in bags
    ]
    (tmp_path / "sts").write_text(
        "".join(f"{a}\t{b}\t{g}\n" for (a, b), g in zip(sentences, gold, strict=True))
    )
    classes = [row // 10 for row in range(27)] + [0, 0, 0]
    (tmp_path / "classes").write_text("".join(f"w{row},c{c}\n" for row, c in enumerate(classes)))
    files = {"sts": tmp_path / "sts", "categorization": tmp_path / "classes"}
    purity, sts = abtt.evaluate(embeddings, files=files)["scores"]
    assert (purity["before"], purity["before_spread"]) == pytest.approx((90, 0))
    means = unit(vectors[bags].mean(axis=2))
    expected = stats.pearsonr((means[:, 0] * means[:, 1]).sum(axis=1), gold)[0]
    assert sts["before"] == pytest.approx(100 * expected, abs=1e-3)


@pytest.mark.parametrize(("spell", "piece"), [("Ġ{}", "{}"), ("▁{}", "{}"), ("{}", "##{}")])
def test_sub_word_tables_are_scored_on_whole_words(planted, tmp_path, spell, piece):
    words, vectors = planted
    tokens = [piece.format(word) for word in words] + [spell.format(word) for word in words]
    table = abtt.Embeddings(tokens, np.vstack([vectors[::-1], vectors]))
    files = {"similarity": tmp_path / "pairs.tsv"}
    plain = abtt.evaluate(tmp_path / "table.zarr", files=files)["scores"][0]
    assert abtt.evaluate(table, files=files)["scores"][0]["before"] == plain["before"]


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\t1.5\nc\td\t2\n",
        "\ufeffWord 1,Word 2,Human (mean)\r\na,b,1.5\r\n\r\nc,d,2\r\n",
        "# a comment\na;b;1,5\nc;d;2",
        "word1 word2 concreteness score\na b 7 1.5\nc d 9 2\n",
        ",x,y,score\n0,a,b,1.5\n1,c,d,2\n",
        ",0,1,2\n0,a,b,1.5\n1,c,d,2\n",
        "word1\tword2\tPOS\tSimLex999\tSD\na\tb\tN\t1.5\t9\nc\td\tV\t2\t8\n",
        "genre,id,score,sentence_A,sentence_B\nnews,7,1.5,a,b\nfilm,8,2,c,d\n",
        "word1,word2,score_std,score\na,b,9,1.5\nc,d,8,2\n",
        "word1,word2,score\n1,a,b,1.5\n2,c,d,2\n",
        "a:b:1.5:n:v\nc:d:2:n:v\n",
    ],
)
def test_own_files_as_people_save_them(tmp_path, text):
    (tmp_path / "f").write_text(text, encoding="utf-8")
    assert own("similarity", tmp_path / "f")[0].items == [("a", "b", 1.5), ("c", "d", 2)]


def test_a_bad_line_in_an_own_file(tmp_path):
    (tmp_path / "f").write_text("a b 1\nc d 2\ne f high\n")
    with pytest.raises(abtt.InputError, match="line 3"):
        own("similarity", tmp_path / "f")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,N,1.5\nc,d,V,2\n",
        "0,1,2,3\na,b,N,1.5\nc,d,V,2\n",
        "x,a,b,1.5\ny,c,d,2\n",
        "news,web,2015,1.5,a,b\nnews,web,2016,2,c,d\n",
    ],
)
def test_a_third_text_column_needs_a_header(tmp_path, text):
    (tmp_path / "f").write_text(text)
    with pytest.raises(abtt.InputError, match="header that names them"):
        own("similarity", tmp_path / "f")


def test_doubtful_own_files(planted, tmp_path):
    (file := tmp_path / "f").write_text("well, one,two,1.5\nso, three,four,2\n")
    with pytest.raises(abtt.InputError, match="line 1"):
        own("sts", file)
    file.write_text("name,group\na,x\nb,x\nc,y\nd,y\n")
    assert len(own("categorization", file)[0].items) == 4
    file.write_text("x,a\nx,b\ny,c\ny,d\n")
    with pytest.raises(abtt.InputError, match="word first"):
        own("categorization", file)
    file.write_text("w1 w2 w3 w4\n")
    assert "No verdict" in cli("evaluate", tmp_path / "table.zarr", "--analogy-file", file).stdout


def test_a_saved_transform_is_scored_as_the_fitted_one(planted, tmp_path):
    abtt.fit(planted[1], 2).save(tmp_path / "t.npz")
    source, files = tmp_path / "table.zarr", {"similarity": tmp_path / "pairs.tsv"}
    given = abtt.evaluate(source, files=files, transform=tmp_path / "t.npz")["scores"][0]
    assert given == pytest.approx(abtt.evaluate(source, files=files, components=2)["scores"][0])


def test_a_table_that_covers_nothing(data):
    result = abtt.evaluate(abtt.Embeddings(*make_table(50, 4)), "similarity,analogy,sts")
    assert {score["before"] for score in result["scores"]} == {None}
    assert "too few" in result["warnings"][0]


def test_downloads_are_checked_and_cached(web, tmp_path, monkeypatch, clock):
    monkeypatch.delenv("ABTT_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pin = (hashlib.sha256(b"right").hexdigest(), web.url("set"))
    monkeypatch.setattr(downloads, "pinned", lambda: {"a/set": pin})
    web.faults = [503] * 6
    with pytest.raises(abtt.TemporaryError, match=f"save {pin[1]} as {tmp_path}.*ABTT_DATA"):
        downloads.fetch("a/set")
    web.files["set"] = b"wrong"
    with pytest.raises(abtt.TemporaryError, match="sha256"):
        downloads.fetch("a/set")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    web.files["set"] = b"right"
    assert downloads.fetch("a/set").read_bytes() == b"right"
    web.files.clear()
    assert downloads.fetch("a/set").read_bytes() == b"right"


def test_the_pins_are_those_of_the_data(data):
    for name, (sha256, _) in downloads.pinned().items():
        if "imdb" not in name:
            assert hashlib.sha256((data / name).read_bytes()).hexdigest() == sha256


def test_a_task_that_searches_and_reads_no_files_needs_only_its_module_and_line(
    planted, tmp_path, monkeypatch
):
    class Signs(SearchTask):
        name = title = "signs"

        def published(self):
            return [Dataset(self.name, "first value", [], ("all",))]

        def cover(self, dataset, lexicon, session):
            rows = session.table.rows
            return Covered(self, dataset, rows, np.ones(rows), None)

        def search(self, sets, maps, lexicon, session):
            rows = np.vstack([block.vectors for block in session.table.blocks()])
            return np.array([viewed(affine, rows)[:, 0] > 0 for affine in maps])

    monkeypatch.setitem(sys.modules, "abtt.evaluation.tasks.signs", SimpleNamespace(TASK=Signs()))
    with pytest.raises(abtt.UsageError, match="there is no task 'signs'"):
        abtt.evaluate(tmp_path / "table.zarr", "signs")
    monkeypatch.setitem(TASKS, "signs", None)
    with Profiler() as profiler:
        [score] = abtt.evaluate(tmp_path / "table.zarr", "signs", components=2)["summary"]
    assert not [task.key for task in profiler.results if "look-up" in str(task.key)]
    _, vectors = planted
    for when, table in (("before", vectors), ("after", all_but_the_top(vectors, 2))):
        assert score[when] == pytest.approx(100 * (table[:, 0] > 0).mean())
    with pytest.raises(abtt.UsageError, match="reads no files"):
        abtt.evaluate(tmp_path / "table.zarr", files={"signs": tmp_path / "pairs.tsv"})
