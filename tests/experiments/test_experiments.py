"""Each experiment has to learn or recover something that was planted."""

import importlib.util
import json
import signal
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.optimize import minimize
from scipy.special import logsumexp

import abtt
from abtt.experiments import corpora
from support.cli import cli, finish, interrupted, result_of
from support.needs import need
from support.planted import unit
from support.systems import needs_signals
from support.tables import read

need(importlib.util.find_spec("torch"), "install the torch extra")
pytestmark = pytest.mark.xdist_group("torch")  # the import alone takes seconds
WORDS = [f"w{row}" for row in range(60)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds table.zarr, whose words fall in two classes that a loud direction drowns out."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(60, 12)) + 3
    vectors[:, 0] = 300 * rng.normal(size=60)
    vectors[:, 1] += np.repeat([-1.5, 1.5], 30)
    abtt.save(abtt.Embeddings(WORDS, vectors), tmp_path / "table.zarr")
    lines = (
        f"c{i % 2}\t{' '.join(rng.choice(WORDS[30 * (i % 2) :][:30], 5))}\n" for i in range(600)
    )
    (tmp_path / "texts.tsv").write_text("".join(lines))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def experiment(*arguments):
    return result_of("experiment", *arguments)


@pytest.mark.exhaustive
def test_every_classifier_learns_once_the_loud_direction_is_gone():
    result = experiment("classify", "table.zarr", "--file", "texts.tsv", "--runs", 2)
    assert [found["model"] for found in result["models"]] == ["cnn", "rnn", "gru", "lstm"]
    for found in result["models"]:
        assert found["processed"]["mean"] > max(85, found["raw"]["mean"])
        for run, count in enumerate(found["chosen_components"]):
            by_validation = max(found["by_components"], key=lambda d: d["validation"][run])
            assert count == by_validation["components"] > 0
            assert found["processed"]["runs"][run] == by_validation["test"][run]


@pytest.mark.exhaustive
def test_learned_mean_is_seeded_and_shows_its_baseline():
    command = ("learned-mean", "table.zarr", "--file", "texts.tsv", "--model", "gru", "--runs", 1)
    [found] = experiment(*command)["models"]
    assert [found] == experiment(*command)["models"]
    assert found["cosine"]["mean"] != found["cosine_before_training"]["mean"]
    plain = experiment(*command, "--optimizer", "SGD", "--epochs", 1)["training"]
    assert (plain["optimizer"], plain["learning_rate"]) == ("SGD", 0.1)


@pytest.mark.exhaustive
def test_the_bias_learns_a_planted_shift():
    """With the rest of a trained network frozen, b is the only way to undo a shift."""
    import torch

    from abtt.experiments import presets
    from abtt.experiments.classifiers import Classification
    from abtt.jobs.session import open_session
    from abtt.options import Options

    preset = presets.Classify(16, 25, 1, 0.02, None, None, 64, dropout=0)
    with open_session("table.zarr", Options().but(components=1)) as session:
        task = Classification(corpora.labelled(None, "texts.tsv"), preset, 0, session)
        vectors, [split] = session.affine(task.lexicon.vectors), task.splits
    model = task.model("gru", vectors, split, learns_bias=True)
    task.fit(model, split, lambda _: None)
    before = model.bias.detach().clone()
    model.requires_grad_(False).bias.requires_grad_(True)
    model.vectors[:, 1] += 2.5
    task.fit(model, split, lambda _: None)
    moved = (model.bias - before).detach()
    assert torch.argmax(moved.abs()) == 1
    assert moved[1] > 0.5


@pytest.fixture
def corpus(folder):
    """Each word has one successor, so the best perplexity is near 1 and chance is 60."""
    rng = np.random.default_rng(0)
    for part, repeats in (("train", 300), ("valid", 30), ("test", 30)):
        # Lines start anywhere, so that counting steps does not help.
        lines = (" ".join(WORDS[start:]) for start in rng.integers(0, 60, repeats))
        (folder / f"{part}.txt").write_text("".join(f"{line} absent\n" for line in lines))
    return ("lm", "table.zarr", "--corpus", folder)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["input", "output", "tied"])
def test_the_language_model_learns(corpus, folder, mode):
    (folder / "train.txt").write_text((folder / "train.txt").read_text() * 6)
    result = experiment(*corpus, "--mode", mode, "--method", "whiten")
    assert result["vocabulary"] == 62
    assert result["processed"]["perplexity"] < 15


@needs_signals
@pytest.mark.exhaustive
def test_a_killed_language_model_resumes_and_exports(corpus, folder):
    whole = experiment(*corpus, "--export", "whole")
    command = (*corpus, "--export", "resumed", "--checkpoints", "saved")
    kill = ("abtt.experiments.training:write_whole", 2, signal.SIGKILL)
    finish(interrupted(*kill, "experiment", *command), -signal.SIGKILL)
    assert len(json.loads(str(np.load("saved/input-raw.npz")["about"]))["history"]) == 1
    resumed = experiment(*command)
    assert (resumed["raw"], resumed["processed"]) == (whole["raw"], whole["processed"])
    words, vectors = read(folder / "resumed")
    assert set(words) == {b"<eos>", b"<unk>", *(word.encode() for word in WORDS)}
    np.testing.assert_array_equal(vectors, load_file("whole/model.safetensors")["lm_head.weight"])
    cli("experiment", *corpus, "--checkpoints", "saved", "--seed", 1, code=73)


@pytest.fixture
def layer(folder):
    """A model whose bias is log frequency plus noise, and whose first weight is its bias."""
    rng = np.random.default_rng(0)
    counts = np.round(1e6 / np.arange(1, 61))
    bias = (np.log(counts) + rng.normal(0, 0.5, 60)).astype("f4")
    weights = np.column_stack([bias - bias.mean(), rng.normal(size=(60, 5))]).astype("f4")
    (folder / "model").mkdir()
    save_file({"lm_head.weight": weights, "lm_head.bias": bias}, "model/model.safetensors")
    (folder / "model/vocab.json").write_text(json.dumps(WORDS))
    (folder / "counts").write_text(
        "".join(f"{w} {c}\n" for w, c in zip(WORDS, counts, strict=True))
    )
    return weights, bias, counts


@pytest.mark.exhaustive
def test_am_finds_each_words_optimum(layer, folder):
    weights, bias, _ = layer
    experiment("am", "model", "am.zarr", "--epochs", 900, "--baseline", "output.zarr")
    words, vectors = read(folder / "am.zarr")
    assert words == [word.encode() for word in WORDS]
    np.testing.assert_array_equal(read(folder / "output.zarr")[1], weights)
    for row in (0, 17, 59):

        def objective(x, row=row):
            logits = weights @ x + bias
            return logsumexp(logits) - logits[row] + 0.2 * x @ x

        np.testing.assert_allclose(vectors[row], minimize(objective, np.zeros(6)).x, atol=0.02)


@pytest.mark.exhaustive
def test_output_bias(layer, folder):
    _, bias, counts = layer
    result = experiment("output-bias", "model", "--counts", "counts", "--plot", "bias.png")
    assert result["pearson"] == pytest.approx(np.corrcoef(bias, np.log(counts))[0, 1])
    errors = result["regressions"]
    assert max(errors["output"]["test"], errors["both"]["test"]) < 1e-6 < errors["am"]["test"]
    assert (folder / "bias.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_output_bias_of_bert(hub, data):
    model = hub("google-bert/bert-base-uncased")
    experiment("am", model, "am.zarr", "--top", 2000, "--epochs", 1)
    counts = data / "lm/enwiki_vocab_min200.txt"
    result = experiment("output-bias", model, "--counts", counts, "--am", "am.zarr")
    assert (round(result["pearson"], 3), result["words"]) == (0.616, 20_000)


def test_tsne_keeps_planted_clusters(folder):
    rng = np.random.default_rng(0)
    vectors = np.repeat(np.eye(2, 8), 15, axis=0) + rng.normal(0, 0.05, (30, 8))
    words = ["$x$", "<script>", *WORDS[2:30]]
    for name in ("a.zarr", "b.zarr"):
        abtt.save(abtt.Embeddings(words, unit(vectors) + rng.normal(0, 0.01, (30, 8))), name)
    asked = ",".join([*words, "absent"])
    result = experiment("tsne", "a.zarr", "map.svg", "--against", "b.zarr", "--words", asked)
    points = np.array([point["to"] for point in result["points"]])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert distances[:15, :15].mean() < distances[:15, 15:].min()
    assert result["missing"] == ["absent"]
    assert {"$x$", "<script>"} <= set(ElementTree.parse("map.svg").getroot().itertext())


@pytest.mark.exhaustive
def test_the_published_texts_have_their_published_sizes(data):
    sizes = {"mr": (10662, 0), "subj": (10000, 0), "trec": (5452, 500), "sst5": (8544, 2210)}
    for name, size in (sizes | {"imdb": (25000, 25000)}).items():
        found = corpora.labelled(name, None)
        assert (len(found.train), len(found.test or [])) == size
    assert [len(part) for part in corpora.running_text(None).values()] == [929589, 73760, 82430]


def test_own_texts_as_csv(folder):
    (folder / "a.csv").write_text("text,label\n" + '"one, and\ntwo",a\nthree,b\n' * 20)
    assert corpora.labelled(None, "a.csv").train[:2] == [("a", "one, and\ntwo"), ("b", "three")]
    (folder / "a.csv").write_text("a\tone\nno label here\n")
    with pytest.raises(abtt.InputError, match="line 2"):
        corpora.labelled(None, "a.csv")


def test_the_core_does_not_need_torch():
    program = [
        sys.executable,
        "-c",
        "import sys; sys.modules['torch'] = None; import abtt.__main__ as m; m.main()",
    ]
    cli("run", "table.zarr", "out.zarr", program=program)
    assert "[torch]" in cli("experiment", "lm", "table.zarr", program=program, code=2).stderr
