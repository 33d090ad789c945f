"""What the analyses say of a setting is what `run` writes, and they all advise the same."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from model2vec import StaticModel
from tokenizers import Tokenizer, models, pre_tokenizers

import abtt
from abtt.evaluation.data.datasets import own
from abtt.evaluation.report.page import write_report
from abtt.evaluation.tasks import task_named
from abtt.evaluation.wording import flags_of
from abtt.jobs.config import job_text
from abtt.store.npz import transform_id
from support.cli import cli, result_of
from support.planted import unit

OWN = ("--similarity-file", "pairs.tsv", "--sts-file", "sentences.tsv")


@pytest.fixture
def here(planted, tmp_path, monkeypatch):
    """Sentences whose meaning is that of their rare word, beside a frequent one that is noise."""
    monkeypatch.chdir(tmp_path)
    words, rng = planted[0], np.random.default_rng(1)
    pairs = (line.split("\t") for line in Path("pairs.tsv").read_text().splitlines())
    noise = (rng.choice(words[:3], 2) for _ in range(300))
    lines = (f"{a} {x}\t{b} {y}\t{s}\n" for (a, b, s), (x, y) in zip(pairs, noise, strict=True))
    Path("sentences.tsv").write_text("".join(lines))
    Path("counts.txt").write_text("".join(f"{w} {9999 // n}\n" for n, w in enumerate(words, 1)))
    abtt.fit(planted[1], method="pca", dim=6).save("t.npz")
    monkeypatch.setattr("abtt.evaluation.scores.RESAMPLES", 50)
    return planted


def figures(result, when):
    return [entry[when] for entry in result["scores"]]


@pytest.mark.parametrize(
    "job",
    [
        {"method": "rotate", "dim": 24, "dtype": "bit"},
        {"components": 2, "lengths": "sif", "dtype": "int8", "fit_rows": 100},
        {"method": "whiten", "dim": 8, "counts": "counts.txt", "normalize": True},
        {"weights": "rank", "lengths": "sif", "counts": "counts.txt", "dtype": "float16"},
        {"transform": "t.npz", "limit": 390, "keep_zero_rows": True},
    ],
    ids=str,
)
def test_an_analysis_of_a_job_is_one_of_its_result(here, job):
    Path("job.toml").write_text(job_text({"source": "table.zarr", "dest": "o.parquet"} | job))
    cli("run", "--config", "job.toml")
    if job.get("dtype") == "bit":  # packed bits are no source
        bits = np.unpackbits(np.uint8(pq.read_table("o.parquet")["vector"].to_pylist()), axis=1)
        abtt.save(abtt.Embeddings(here[0], 2.0 * bits - 1), "o.parquet", overwrite=True)
    config, as_it_is = ("--config", "job.toml"), ("o.parquet", "--method", "none")
    written = figures(result_of("evaluate", *as_it_is, *OWN), "before")
    assert figures(result_of("evaluate", *config, *OWN), "after") == pytest.approx(
        written, abs=0.02
    )

    ours, theirs = result_of("inspect", *config)["after"], result_of("inspect", *as_it_is)["before"]
    for key in ("mean_norm", "average_norm", "isoscore"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-3, abs=1e-5), key

    [ours] = result_of("neighbours", *config, "table.zarr", here[0][5])["neighbours"]
    [theirs] = result_of("neighbours", *as_it_is, here[0][5])["neighbours"]
    cosines = [[near["cosine"] for near in found] for found in (ours["after"], theirs["before"])]
    assert cosines[0] == pytest.approx(cosines[1], abs=1e-3)


@pytest.mark.exhaustive
def test_a_report_takes_a_job_and_flags_override_it(here):
    job = {"source": "table.zarr", "dest": "o.npy", "components": 9, "counts": "counts.txt"}
    Path("job.toml").write_text(job_text(job | {"dtype": "int8"}))
    cli("run", "--config", "job.toml", "-D", 2)
    found = result_of("report", "--config", "job.toml", "r.html", "-D", 2, *OWN)
    written = abtt.evaluate("o.npy", method="none", files={"similarity": "pairs.tsv"})
    assert figures(found, "after")[0] == pytest.approx(figures(written, "before")[0], abs=0.02)
    assert "no source" in cli("inspect", code=2).stderr


@pytest.mark.exhaustive
def test_two_tables_are_scored_on_what_both_cover(here):
    from scipy.stats import spearmanr

    words, vectors = here
    other = dict(zip(words[:40:-1], vectors[:40:-1, 2:] - 2, strict=True))
    abtt.save(abtt.Embeddings(list(other), list(other.values())), "other.bin")
    items = [line.split() for line in Path("pairs.tsv").read_text().splitlines()]
    items = [item for item in items if item[0] in other and item[1] in other]
    expected = [
        100 * spearmanr([(unit(t[a]) @ unit(t[b]), float(s)) for a, b, s in items])[0]
        for t in (dict(zip(words, vectors, strict=True)), other)
    ]
    for command in (["evaluate", "table.zarr"], ["report", "table.zarr", "r.html"]):
        result = result_of(*command, "--after", "other.bin", *OWN)
        found = result["scores"][0]
        assert [found["before"], found["after"]] == pytest.approx(expected, abs=0.01)
        assert (found["covered"], found["total"]) == (len(items), 300)
    assert result["after"]["mean_norm"] < 1 < result["before"]["mean_norm"]
    assert "<bdi>other.bin</bdi> better than" in Path("r.html").read_text(encoding="utf-8")
    cli(*shlex.split(result["command"])[1:], "--overwrite")
    assert "-D has no use" in cli(*command[:2], "x.html", "--after", "o", "-D", 1, code=2).stderr


def test_two_tables_of_documents(here):
    words, vectors = here
    abtt.save(abtt.Embeddings(words[:50], vectors[:50] + vectors[50:100] / 2), "q.zarr")
    Path("qrels").write_text("".join(f"{w} 0 {w} 1\n" for w in words[:50]))
    for name in ("table", "q"):
        cli("apply", "t.npz", f"{name}.zarr", f"small-{name}.parquet")
    command = ("evaluate", "table.zarr", "--queries", "q.zarr", "--qrels", "qrels")
    two = (*command, "--after", "small-table.parquet")
    expected = result_of(*command, "--transform", "t.npz")["scores"]
    assert result_of(*two, "--after-queries", "small-q.parquet")["scores"] == expected
    assert "--after-queries" in cli(*two, code=2).stderr
    assert "by overlap" in cli(*command[:2], "--tasks", "overlap", *two[-2:], code=2).stderr


def test_a_tie_goes_to_the_setting_that_harms_nothing(here, monkeypatch):
    """By the second task, the raw vectors are perfect, and so any clear change is harm."""
    words, vectors = here
    raw = unit(vectors)
    lines = (f"{words[i]}\t{words[i + 1]}\t{raw[i] @ raw[i + 1]}\n" for i in range(300))
    Path("raw.tsv").write_text("".join(lines))
    Path("few.tsv").write_text("".join(Path("pairs.tsv").read_text().splitlines(True)[:40]))
    sts = type(task_named("sts"))
    monkeypatch.setattr(sts, "published", lambda _: own("sts", "raw.tsv"))
    files = {"similarity": "few.tsv"}
    alone = abtt.tune("table.zarr", files=files)["choice"]
    found = abtt.tune("table.zarr", files=files, also="sts")
    # The raw vectors are far behind, and harmlessness does not make up for that.
    assert found["choice"] == alone and found["candidates"][0]["harms"] == ["sts"]
    monkeypatch.setattr("abtt.evaluation.tune.contest.Contest._ties", lambda *_: True)
    found = abtt.tune("table.zarr", files=files, also="sts")
    assert found["choice"] != alone and found["candidates"][0]["harms"] == []


def test_a_model_is_offered_what_it_can_hold(here):
    words, vectors = here
    tokenizer = Tokenizer(
        models.WordLevel({w: n for n, w in enumerate(words)}, unk_token=words[-1])
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    StaticModel(vectors, tokenizer).save_pretrained("static")
    assert result_of("tune", "static", *OWN, "--to", "zarr")["choice"]["lengths"] == "sif"
    *_, table, _, model = cli("tune", "static", *OWN, "--overwrite").stdout.splitlines()
    advised = write_report("static", files={"similarity": "pairs.tsv", "sts": "sentences.tsv"})
    for command in (table, model, advised["next_step"]["command"]):
        cli(*shlex.split(command)[1:])
    expected = abtt.Transform.load("tuned.npz").apply(vectors[7:9].mean(axis=0))
    for folder in ("tuned-model", "static-abtt"):
        found = StaticModel.from_pretrained(folder).encode(" ".join(words[7:9]))
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (
        "not a model"
        in cli("tune", "table.zarr", *OWN, "--to", "model", "--overwrite", code=2).stderr
    )


@pytest.mark.exhaustive
def test_tune_the_report_and_the_manual_agree_on_the_glove_slice(glove_store, data, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")
    advised = re.search(r"such as GloVe\*\*, use `--method (\S+) --lengths (\w+)`", manual).groups()
    tuned, reported = abtt.tune(glove_store), write_report(glove_store, tmp_path / "r.html")
    assert reported["recommendation"]["choice"] == tuned["choice"]
    assert reported["next_step"]["command"].endswith(shlex.join(flags_of(tuned["choice"])))
    ours, manuals = (
        abtt.fit(glove_store, **settings)._affine
        for settings in (tuned["choice"], dict(zip(("method", "lengths"), advised, strict=True)))
    )
    assert transform_id(ours) == transform_id(manuals)
    chosen, usual = tuned["candidates"][0], next(c for c in tuned["candidates"] if c["is_default"])
    assert all(chosen["held_out"][task] > usual["held_out"][task] for task in tuned["tasks"])
    [analogy] = abtt.evaluate(glove_store, "analogy", **tuned["choice"])["summary"]
    assert analogy["after"] >= analogy["before"]
