"""Figures computed without this project, on real vectors."""

import numpy as np
import pytest

import abtt
from abtt.evaluation.bench import Bench
from abtt.evaluation.data.datasets import gather
from abtt.evaluation.scores import headlines, pooled
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import task_named
from abtt.jobs.session import open_session
from abtt.options import Options

pytestmark = pytest.mark.xdist_group("published")
SIMILARITY = {
    "rg65": (76.15, 77.16),
    "ws353": (71.24, 76.45),
    "rw": (47.99, 54.18),
    "men": (80.49, 81.87),
    "mturk287": (69.29, 71.73),
    "simlex": (40.83, 44.31),
    "simverb": (28.33, 32.41),
}


@pytest.mark.exhaustive
def test_the_paper_on_the_glove_slice(glove_store, data):
    result = abtt.evaluate(glove_store, components=2)
    found = {(row["task"], row["dataset"]): row for row in result["scores"] + result["means"]}

    def pair(*key, digits=2):
        return round(found[key]["before"], digits), round(found[key]["after"], digits)

    # Among these, the raw scores of the last four are the paper's own, to the digit.
    assert {name: pair("similarity", name) for name in SIMILARITY} == SIMILARITY
    assert pair("similarity", "english") == (59.19, 62.59)
    assert (pair("sts", "all"), pair("sts", "sick")) == ((56.73, 62.88), (66.89, 67.91))
    assert pair("analogy", "all") == (71.90, 72.69)
    assert (found["similarity", "rw"]["covered"], found["analogy", "all"]["covered"]) == (
        1861,
        18809,
    )
    assert sum(row["task"] == "sts" for row in result["scores"]) == 20
    for name, scores, spread in (
        ("ap", (65.7, 68.2), 1.2),
        ("esslli", (77, 75.9), 3.6),
        ("battig", (95.7, 92.4), 2.6),
    ):
        assert pair("categorization", name) == pytest.approx(scores, abs=spread)


@pytest.mark.exhaustive
def test_the_geometry_of_the_glove_slice(glove_store, data):
    result = abtt.inspect(glove_store, components=2, counts=data / "lm/enwiki_vocab_min200.txt")
    before, after = result["before"], result["after"]
    assert (before["average_norm"], before["mean_norm"]) == pytest.approx((7.450, 2.695), abs=5e-4)
    assert before["variance_ratios"][:3] == pytest.approx([0.0401, 0.0183, 0.0157], abs=5e-5)
    assert (before["isotropy"], after["isotropy"]) == pytest.approx((0.0094, 0.6625), abs=1e-4)
    assert [abs(d["pearson"]) for d in result["directions"]] == pytest.approx(
        [0.640, 0.268], abs=1e-3
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"components": 0}, (54.79, 53.68)),
        ({"components": 3}, (63.28, 63.32)),
        ({"components": 7}, (64.57, 63.59)),
        ({"method": "abtt-uncentred", "components": 2}, (62.13, 61.10)),
        ({"method": "pvn"}, (62.90, 60.55)),
        ({"method": "ppa-pca"}, (64.03, 65.71)),
        ({"method": "whiten"}, (64.52, 60.38)),
        ({"method": "conceptor"}, (64.54, 63.01)),
        ({"method": "zipf-whiten", "counts": "lm/enwiki_vocab_min200.txt"}, (64.36, 69.71)),
        ({"method": "zipf-whiten"}, (65.82, 69.63)),
    ],
    ids=str,
)
def test_each_method_on_the_glove_slice(glove_store, data, options, expected, monkeypatch):
    monkeypatch.chdir(data)
    monkeypatch.setattr("abtt.evaluation.scores.RESAMPLES", 2)
    summary = abtt.evaluate(glove_store, "similarity,sts", **options)["summary"]
    assert [row["after"] for row in summary] == pytest.approx(expected, abs=0.05)


def scores_under(source, tasks, settings):
    """For each setting, the tasks' scores. One look-up and one search serve them all."""
    maps = [Stored(abtt.fit(source, **options)._affine) for options in settings]
    with open_session(source, Options()) as session:
        bench = Bench(session, gather(tasks, None, ()))
        groups = headlines(bench.sets).values()
        found = bench.outcomes([covered for group in groups for covered in group.sets], maps)
    by_set = [{c: c.score(each, np.ones((1, len(c)))) for c, each in f.items()} for f in found]
    return np.array([[pooled(group.sets, scores)[0] for group in groups] for scores in by_set])


COMPARED = [{"method": method, "lengths": "sif"} for method in ("abtt", "zipf-whiten", "cap")]


@pytest.mark.exhaustive
def test_lengths_and_the_cap_on_the_glove_slice(glove_store, data):
    found = scores_under(glove_store, "similarity,sts", [*COMPARED, {"method": "cap"}])
    expected = [(63.28, 68.50), (65.82, 70.03), (65.76, 69.84), (65.76, 64.19)]
    np.testing.assert_allclose(found, expected, atol=0.05)


@pytest.mark.exhaustive
def test_their_analogies_on_the_glove_slice(glove_store, data):
    found = scores_under(glove_store, "analogy", COMPARED)
    np.testing.assert_allclose(found.ravel(), [72.91, 68.47, 72.60], atol=0.05)


@pytest.mark.exhaustive
def test_lengths_and_the_cap_on_a_sub_word_table(hub, data):
    found = scores_under(abtt.open(hub("distilbert/distilgpt2")), "similarity,sts", COMPARED)
    np.testing.assert_allclose(found, [(67.71, 59.55), (64.59, 61.20), (60.85, 55.41)], atol=0.05)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "isotropy", "similarity"),
    [
        ("distilbert/distilgpt2", (0.018, 0.966), (61.31, 67.53)),
        ("sentence-transformers/all-MiniLM-L6-v2", (0.843, 0.994), (65.72, 66.35)),
    ],
)
def test_hub_tables(hub, data, model, isotropy, similarity, tmp_path):
    # These figures were taken with every word in lower case; distilgpt2 tells the difference.
    for dataset in list(task_named("similarity").published())[:7]:
        lines = (f"{a}\t{b}\t{score}\n".lower() for a, b, score in dataset.items)
        (tmp_path / dataset.name).write_text("".join(lines))
    table, files = abtt.open(hub(model)), {"similarity": list(tmp_path.iterdir())}
    geometry, [row] = abtt.inspect(table), abtt.evaluate(table, files=files)["summary"]
    found = geometry["before"]["isotropy"], geometry["after"]["isotropy"]
    assert found == pytest.approx(isotropy, abs=1e-3)
    assert (row["before"], row["after"]) == pytest.approx(similarity, abs=0.05)


def assert_beats_the_default(source):
    candidates = abtt.tune(source)["candidates"]
    [default] = [candidate for candidate in candidates if candidate["is_default"]]
    chosen, usual = (
        [c["held_out"][task] for task in ("similarity", "sts")] for c in (candidates[0], default)
    )
    assert sum(chosen) > sum(usual)


@pytest.mark.exhaustive
def test_tune_beats_the_rule_of_thumb_on_a_hub_table(hub, data):
    assert_beats_the_default(hub("distilbert/distilgpt2"))
