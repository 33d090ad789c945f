import base64
import html as entities
import io
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np
import pytest

import abtt
from abtt.cli import console
from abtt.engine.monitor import pace
from abtt.evaluation import glossary, wording
from abtt.evaluation.bench import open_bench
from abtt.evaluation.data.datasets import Benchmark, gather
from abtt.evaluation.report.commands import Call
from abtt.evaluation.report.page import write_report
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TASKS, task_named
from abtt.options import Options
from support.cli import cli, result_of
from support.needs import need
from support.planted import unit
from support.systems import WINDOWS
from support.tables import read

HOSTILE = "<script>$x$"


@pytest.fixture
def page(planted, tmp_path):
    words, vectors = planted
    # The most frequent word is labelled in a figure, and an extreme one is listed.
    words[0], vectors[0, 0] = HOSTILE, 99
    words[1], vectors[1, 0] = b"\x00\xff\xe8\xaa\x9e", -99
    abtt.save(abtt.Embeddings(words, vectors), tmp_path / "<b>.zarr")
    command = ("report", tmp_path / "<b>.zarr", tmp_path / "r.html", "-D", 2)
    assert "It helped" in cli(*command, "--similarity-file", tmp_path / "pairs.tsv").stdout
    cli(*command, code=73)
    return tmp_path / "r.html"


@pytest.mark.exhaustive
def test_the_page_in_a_browser(page, tmp_path):
    html = page.read_text(encoding="utf-8")
    assert not re.search(r"(src|href)=\"(?!data:)", html)
    images = [base64.b64decode(data) for data in re.findall(r"base64,([^\"]+)", html)]
    texts = [[*ElementTree.fromstring(image).itertext()] for image in images]
    assert len(images) == 5
    assert HOSTILE in texts[1]

    browser = shutil.which("chromium")
    need(browser, "chromium is not installed")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (
        not WINDOWS and os.geteuid() == 0
    )
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert re.search(r"<body>\s*<h1>It helped", dom)
    assert "<bdi>&lt;script&gt;$x$</bdi>" in dom
    assert "<td>pairs.tsv</td>" in dom
    assert "<script" not in dom
    assert "<b>.zarr" not in dom


def text_of(html):
    body = html.partition("<body>")[2]
    return " ".join(entities.unescape(re.sub("<[^>]+>", "", body)).split())


def report(folder, source="table.zarr", **settings):
    result = write_report(str(folder / source), str(folder / "r.html"), **settings)
    return result, (folder / "r.html").read_text(encoding="utf-8")


def entry(task, dataset, covered=100, verdict="better", **more):
    scores = {"before": 50.0, "after": 52.0, "low": 1.0, "high": 3.0, "verdict": verdict}
    return {"task": task, "dataset": dataset, **scores, "covered": covered, "total": 100} | more


def test_a_gain_is_told_in_order_and_its_commands_work(planted, tmp_path):
    (tmp_path / "pairs.tsv").rename(pairs := tmp_path / "it's $HOME.tsv")
    result, html = report(tmp_path, components=2, files={"similarity": [str(pairs)]})
    opening, _, folded = html.partition("<details>")
    parts = ("It helped", "removed the 2 directions", "Next step", result["next_step"]["command"])
    parts += ("Nearest neighbours", str(datetime.now(UTC).year), result["command"])
    assert re.search(".*".join(map(re.escape, parts)), text_of(opening))
    assert "<table" not in opening
    assert 'class="mean"' in folded
    assert b"used: D = 2" in base64.b64decode(re.search(r"base64,([^\"]+)", opening)[1])

    cli(*shlex.split(result["next_step"]["command"])[1:], cwd=tmp_path)
    written = read(tmp_path / "table-abtt.zarr")[1]
    words = planted[0]
    assert len(result["neighbours"]) == 4
    for found in result["neighbours"]:
        for when, rows in (("before", unit(planted[1])), ("after", unit(written))):
            nearest = np.argsort(-rows @ rows[words.index(found["word"])])[1:7]
            assert [near["word"] for near in found[when]] == [words[row] for row in nearest]
    expected = ["report", tmp_path / "table.zarr", tmp_path / "r.html", "--method", "abtt", "-D", 2]
    assert shlex.split(result["command"])[1:] == [
        *map(str, [*expected, "--similarity-file", pairs])
    ]


def test_documents_are_not_quoted_whole(planted, tmp_path):
    texts = [f"{word} {'and so on ' * 9}THE END" for word in planted[0]]
    abtt.save(abtt.Embeddings(texts, planted[1]), tmp_path / "docs.zarr")
    _, html = report(tmp_path, "docs.zarr", tasks="overlap")
    assert "No verdict on quality" in html
    assert "and so on" in html
    assert "THE END" not in html


def test_documents_lead_with_their_sizes(planted, tmp_path):
    result, html = report(tmp_path, method="rotate", dtype="bit", rescore=30)
    times = 64 // result["smallest"]["bytes"]
    assert times > 1 and f"<h1>The index can be {times} times smaller, if the floats" in html
    assert b"searched bytes a row" in base64.b64decode(re.search(r"base64,([^\"]+)", html)[1])
    assert "Hamming search" in html and "--dtype bit --rescore 30" in result["command"]
    ran = result_of(*shlex.split(result["next_step"]["command"])[1:], cwd=tmp_path)
    tuned = abtt.tune(tmp_path / "table.zarr", rescore=30)
    assert tuned["smallest"] == result["smallest"]
    assert ran["settings"]["dtype"] == tuned["smallest"]["settings"]["dtype"]


def test_documents_get_the_detail_of_the_advice_and_no_word_diagnostics(planted, tmp_path):
    np.save(tmp_path / "docs.npy", planted[1])
    result, html = report(tmp_path, "docs.npy")
    advised = result["smallest"]["settings"]
    assert advised.items() <= result["settings"].items()
    assert result["summary"] == abtt.evaluate(tmp_path / "docs.npy", **advised)["summary"]
    assert "The advised setting in detail" in html and "--dtype" not in result["command"]
    for said in (text_of(html), cli("inspect", tmp_path / "docs.npy").stdout):
        assert not re.search("Pearson|frequen|any word", said)


def test_no_set_is_scored_twice_under_one_map(planted, tmp_path, monkeypatch):
    task, scored = type(task_named("similarity")), []
    outcomes = task.outcomes

    def counted(self, covered, vectors, seeds):
        scored.append(vectors.tobytes())
        return outcomes(self, covered, vectors, seeds)

    monkeypatch.setattr(task, "outcomes", counted)
    files = {"similarity": tmp_path / "pairs.tsv"}
    result = write_report(tmp_path / "table.zarr", files=files, components=2)
    assert scored.count(scored[0]) == 1
    assert (
        result["scores"]
        == abtt.evaluate(tmp_path / "table.zarr", files=files, components=2)["scores"]
    )


def test_scores_among_the_first_rows_are_not_remembered_for_all(planted):
    def last_outcomes(*row_counts):
        with open_bench(planted[1], Options(), gather("overlap")) as bench:
            for rows in row_counts:
                first = replace(bench.session, table=bench.session.table.head(rows))
                [found] = bench.on(first).outcomes(bench.sets, [Stored(bench.session.affine)])
        return found

    ours, exact = last_outcomes(50, len(planted[1])), last_outcomes(len(planted[1]))
    np.testing.assert_array_equal(*ours.values(), *exact.values())


def test_a_saved_transform_is_named(planted, tmp_path):
    abtt.fit(planted[1], method="whiten", dim=8).save(tmp_path / "t.npz")
    files = {"similarity": [str(tmp_path / "pairs.tsv")]}
    _, html = report(tmp_path, transform=str(tmp_path / "t.npz"), files=files)
    assert re.search("The saved transform t.npz subtracted.*now has 8 numbers", text_of(html))
    assert "its result is not on these lines" in html


def test_the_next_step_is_what_tune_chooses_whatever_was_tried(planted, tmp_path):
    files = {"similarity": tmp_path / "pairs.tsv"}
    result = write_report(tmp_path / "table.zarr", files=files, method="pca", dim=2)
    assert result["dest"] is None and "It hurt" in result["verdict"]
    assert (
        result["recommendation"]["choice"]
        == abtt.tune(tmp_path / "table.zarr", files=files)["choice"]
    )
    assert result["next_step"]["command"].endswith("table-abtt.zarr --method abtt -D 2")
    assert "has 16 dimensions" in result["next_step"]["advice"]


def test_with_too_few_items_it_asks_for_more(planted, tmp_path):
    (tmp_path / "few").write_text("w1 w2 1\nw3 w4 2\nw5 w6 3\n")
    result = write_report(tmp_path / "table.zarr", files={"similarity": tmp_path / "few"})
    assert "until they can be tested" in result["next_step"]["advice"]


def test_the_suggested_tuning_does_not_go_by_overlap():
    assert Call("v.bin", {}, Benchmark("sts,overlap")).tune() == "abtt tune v.bin --tasks sts"


def test_commands_hold_no_secret():
    url = "https://me:hunter2@127.0.0.1/a b.tsv?signature=hunter2"
    call = Call(
        "v.bin",
        Options().but(counts=url).changed(["counts"]),
        Benchmark(None, {"similarity": [url]}, url, url),
    )
    for command in (call.command("report", "r.html"), call.tune(), call.search_report()):
        assert "https://127.0.0.1/a b.tsv" in shlex.split(command)
        assert "hunter2" not in command


def test_everything_published_is_explained(data):
    assert all(task.question and task.scoring and task.unit for task in map(task_named, TASKS))
    names = [found.name for task in SCORED_BY_DEFAULT for found in task_named(task).published()]
    assert [name for name in names if glossary.data_set(name) == glossary.data_set("mine")] == []


@pytest.mark.parametrize(
    ("english", "german", "own", "shown"),
    [
        (90, 40, "english", ["rg65", "mean of English"]),
        (30, 70, "german", ["gur65", "mean of German"]),
        (95, 90, "english", ["rg65", "gur65", "mean of English", "mean of German"]),
    ],
)
def test_other_languages_are_left_out(english, german, own, shown):
    def entries(*names):
        return list(map(entry, ["similarity"] * 2, names, (english, german)))

    result = {"scores": entries("rg65", "gur65"), "means": entries("english", "german")}
    result |= {"summary": [entry("similarity", own)], "unscored": []}
    assert [name for name, _ in wording.shown_scores(result)["similarity"]] == shown


def test_no_figure_rounds_to_a_signed_or_idle_zero():
    tiny = entry("sts", "x", before=-0.001, after=-0.002, low=-0.004, high=0.001)
    assert wording.score_cells(tiny)[1:5] == ("0.00", "0.00", "0.00", "0.00 to 0.00")
    assert [pace(n, 8, "maps") for n in (0, 2, 16)] == ["", "4.0 s each", "2 maps/s"]


def test_a_terminal_of_80_columns_breaks_no_word(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    wide = entry("analogy", "gram6-nationality-adjective", low=-10.5, high=12.5)
    rows = list(console.table([wording.SCORE_COLUMNS, wording.score_cells(wide)]))
    assert max(map(len, rows)) <= 80
    prose, command = "a well-known categorization " * 9, "  abtt run " + "--flag value " * 9
    screen = io.StringIO()
    assert console._fitted([prose], screen) == prose
    screen.isatty = lambda: True
    *lines, last = console._fitted([prose, command], screen).split("\n")
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).split() == prose.split()
    assert last == command


def test_a_fall_back_to_lower_case_is_told(planted, tmp_path):
    [warning] = abtt.neighbours(tmp_path / "table.zarr", ["W7", "w8"])["warnings"]
    assert "'W7', so 'w7' is used" in warning


def test_weighted_figures_are_labelled(planted, tmp_path):
    said = cli("fit", "table.zarr", "t.npz", "--weights", "rank", cwd=tmp_path).stdout
    assert re.search(r"IsoScore .* \(weighted by rank\)", said)
    assert "weighted by" not in cli("fit", "table.zarr", "plain.npz", cwd=tmp_path).stdout


def test_the_commands_name_a_gzipped_source_and_one_in_memory_sensibly(planted, tmp_path):
    abtt.convert(tmp_path / "table.zarr", tmp_path / "v.bin.gz")
    files = {"similarity": str(tmp_path / "pairs.tsv")}
    assert " v-abtt.bin " in abtt.report(tmp_path / "v.bin.gz", files=files)["next_step"]["command"]
    result = abtt.report(abtt.Embeddings(*planted), files=files)
    assert result["next_step"]["command"].startswith("abtt run SOURCE table-abtt.zarr ")
    assert result["command"].startswith("abtt report SOURCE ")
