"""The short cuts of `tune` give what the long way gives, and hold to the memory limit."""

import re

import numpy as np
import pytest
from sklearn.cluster import KMeans

import abtt
from abtt.evaluation.bench import open_bench
from abtt.evaluation.data.datasets import own
from abtt.evaluation.tasks.kmeans import clusterings
from abtt.evaluation.tune import contest, race, recommend
from abtt.options import Options
from support.cli import cli
from support.planted import unit


@pytest.fixture
def rows(tmp_path):
    values = np.random.default_rng(0).normal(size=(1500, 32)) / np.arange(1, 33) ** 0.5
    np.save(tmp_path / "d.npy", (values + 0.3).astype("f4"))
    np.save(tmp_path / "q.npy", (values[:80] * 1.3 + 0.3).astype("f4"))
    return tmp_path / "d.npy"


@pytest.mark.parametrize("options", [{"bytes": 16}, {"for_": "pgvector"}])
def test_a_race_advises_the_same_with_exact_figures(rows, monkeypatch, options):
    options = options | {"queries": rows.with_name("q.npy")}
    whole = abtt.tune(rows, **options)
    monkeypatch.setattr(race, "SAMPLE_ROWS", 300)
    raced = abtt.tune(rows, **options)
    for key in ("choice", "best", "smallest", "own_ways"):
        assert raced[key] == whole[key]
    assert {entry["sampled_rows"] for entry in whole["sizes"]} == {None}
    assert {entry["sampled_rows"] for entry in raced["sizes"]} == {None, 300}


def test_a_sampled_figure_says_so(rows, monkeypatch):
    monkeypatch.setattr(race, "SAMPLE_ROWS", 300)
    said = cli("tune", "d.npy", "--queries", "q.npy", "--bytes", 16, cwd=rows.parent).stdout
    assert "(sampled)" in said and "a sample of 300 rows" in " ".join(said.split())


def test_harm_among_the_first_rows_settles_a_tie_as_all_rows_would(planted, tmp_path, monkeypatch):
    words, vectors = planted[0], unit(planted[1])
    lines = []
    for n in range(0, 120, 3):  # the raw vectors answer every question
        scores = vectors @ (vectors[n + 1] - vectors[n] + vectors[n + 2])
        scores[n : n + 3] = -np.inf
        lines.append(" ".join([*words[n : n + 3], words[scores.argmax()]]))
    (tmp_path / "questions").write_text("\n".join(lines))
    datasets = own("similarity", tmp_path / "pairs.tsv") + own("analogy", tmp_path / "questions")
    with open_bench(tmp_path / "table.zarr", Options(), datasets) as bench:
        whole, _ = recommend.recommend(bench, {"similarity"}, lambda _: True)
        monkeypatch.setattr(contest, "HEAD_ROWS", 10)
        early, _ = recommend.recommend(bench, {"similarity"}, lambda _: True)
    assert early["held_out"] == whole["held_out"] and early["choice"] == whole["choice"]
    harms = [[c["harms"] for c in found["candidates"]] for found in (early, whole)]
    assert harms[0] == harms[1] and harms[0][0] == ["analogy"]


def needed(command, source, **options):
    with pytest.raises(abtt.UsageError, match="dimensions need") as refusal:
        command(source, memory_limit="1MB", **options)
    return int(re.search(r"at least (\d+)MB", refusal.value.remedy)[1])


def test_an_analysis_plans_for_what_it_holds_of_wide_rows(tmp_path):
    np.save(few := tmp_path / "few.npy", np.ones((200, 1536), "f4"))
    np.save(many := tmp_path / "many.npy", np.ones((3100, 1536), "f2"))
    of_a_fit = needed(abtt.fit, few, method="pca")
    assert of_a_fit < needed(abtt.tune, few, bytes=96) <= 450
    assert needed(abtt.tune, few, bytes=96, queries=few) <= 450
    assert of_a_fit < needed(abtt.inspect, few)
    assert needed(abtt.check, few) < of_a_fit < needed(abtt.check, many)


def test_clusters_are_scikit_learns():
    points = np.random.default_rng(0).normal(size=(120, 8))
    theirs = [KMeans(6, n_init=10, random_state=seed).fit_predict(points) for seed in range(3)]
    assert clusterings(points, 6, 3).tolist() == np.array(theirs).tolist()
