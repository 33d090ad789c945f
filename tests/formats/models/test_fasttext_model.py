import signal
import struct

import numpy as np
import pytest

import abtt
from support.cli import finish, interrupted, result_of
from support.models import all_but_the_top
from support.needs import gensim_models

gensim = gensim_models()
WORDS = [f"{a}{b}{c}" for a in ("un", "ré", "in") for b in "bcdfghlm" for c in ("ing", "ed", "s")]
UNSEEN = ["unbings", "naïveté", "x"]


@pytest.fixture
def model(tmp_path):
    trained = gensim.FastText([WORDS], vector_size=8, min_count=1, bucket=700, seed=1, workers=1)
    random = np.random.default_rng(0)
    for rows in (trained.wv.vectors_vocab, trained.wv.vectors_ngrams, trained.syn1neg):
        rows[:] = 2 + random.normal(size=rows.shape) * np.arange(1, 9)
    gensim.fasttext.save_facebook_model(trained, str(tmp_path / "ft.bin"))
    return tmp_path / "ft.bin"


def test_gensim_gives_the_mapped_vector_for_seen_and_unseen_words(model, tmp_path):
    dest, job = tmp_path / "clean.bin", {"to_format": "model", "chunk_rows": 16}
    assert abtt.run(model, dest, 2, **job)["dest_format"] == "model"
    old, new = (
        gensim.fasttext.load_facebook_model(str(model)),
        gensim.fasttext.load_facebook_model(str(dest)),
    )
    expected = all_but_the_top(old.wv.vectors, 2)(old.wv[WORDS + UNSEEN])
    np.testing.assert_allclose(new.wv[WORDS + UNSEEN], expected, atol=1e-4)
    assert new.wv.index_to_key == old.wv.index_to_key
    np.testing.assert_array_equal(new.syn1neg, old.syn1neg)
    assert abtt.run(model, dest, 2, **job)["status"] == "already-done"


def test_convert_gives_the_same_bytes(model, tmp_path):
    result_of("convert", model, tmp_path / "copy.bin", "--to", "model")
    assert (tmp_path / "copy.bin").read_bytes() == model.read_bytes()


@pytest.mark.parametrize(("method", "dim"), [("pca", 3), ("rotate", 21)])
def test_dim_makes_a_model_of_another_width(model, tmp_path, method, dim):
    dest, saved = tmp_path / "small.bin", tmp_path / "t.npz"
    record = abtt.run(model, dest, method=method, dim=dim, to_format="model", save_transform=saved)
    assert "output layer" in record["warnings"][0]
    old, new = (
        gensim.fasttext.load_facebook_vectors(str(model)),
        gensim.fasttext.load_facebook_model(str(dest)),
    )
    expected = abtt.Transform.load(saved).apply(old[UNSEEN])
    np.testing.assert_allclose(new.wv[UNSEEN], expected, atol=1e-4)
    assert new.syn1neg.shape == (len(WORDS), dim)


def test_a_killed_job_leaves_nothing_and_resumes(model, tmp_path):
    dest, flags = tmp_path / "clean.bin", ("--to", "model", "--chunk-rows", 8)
    step = "abtt.engine.assembling:write_range"
    finish(interrupted(step, 6, signal.SIGTERM, "run", model, dest, *flags), code=None)
    assert not dest.exists()
    assert result_of("run", model, dest, *flags)["tasks"]["write"]["reused"] > 0
    result_of("run", model, tmp_path / "whole.bin", *flags)
    assert dest.read_bytes() == (tmp_path / "whole.bin").read_bytes()


def test_without_the_flag_it_is_word2vec_with_a_warning(model, tmp_path):
    [warning] = abtt.run(model, tmp_path / "clean.bin")["warnings"]
    assert "--to model" in warning
    assert len(
        gensim.KeyedVectors.load_word2vec_format(tmp_path / "clean.bin", binary=True)
    ) == len(WORDS)


@pytest.mark.parametrize(
    "option",
    [
        {"normalize": True},
        {"lengths": "sif"},
        {"keep_zero_rows": True},
        {"limit": 5},
        {"skip_bad_rows": True},
        {"dtype": "float16"},
    ],
)
def test_what_does_not_commute_is_refused(model, tmp_path, option):
    with pytest.raises(abtt.UsageError, match=f"{next(iter(option))}="):
        abtt.run(model, tmp_path / "clean.bin", to_format="model", **option)
    assert not (tmp_path / "clean.bin").exists()


def test_a_saved_transform_that_normalises_is_refused(model, tmp_path):
    abtt.fit(model, normalize=True).save(tmp_path / "t.npz")
    with pytest.raises(abtt.UsageError, match="normalize=True"):
        abtt.run(model, tmp_path / "clean.bin", to_format="model", transform=tmp_path / "t.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:36] + struct.pack("<i", 3) + data[40:], "supervised"),
        (lambda data: data[:-4], "truncated"),
    ],
)
def test_supervised_and_cut_models_are_refused(model, tmp_path, change, message):
    model.write_bytes(change(model.read_bytes()))
    with pytest.raises(abtt.AbttError, match=message):
        abtt.run(model, tmp_path / "clean.bin", to_format="model")


@pytest.mark.parametrize("name", ["clean.zarr", "clean.zarr/", "clean.vec", "CLEAN.PARQUET"])
def test_the_name_of_a_table_is_refused(model, tmp_path, name):
    with pytest.raises(abtt.UsageError, match="is named like a"):
        abtt.run(model, f"{tmp_path}/{name}", to_format="model")
    assert list(tmp_path.iterdir()) == [model]


def test_a_plain_table_is_no_model(source, tmp_path):
    with pytest.raises(abtt.UsageError, match="not a model"):
        abtt.run(source, tmp_path / "clean.bin", to_format="model")


def test_neighbours_and_evaluate_compose_unseen_words(model, tmp_path):
    vectors = gensim.fasttext.load_facebook_vectors(str(model))
    [found] = abtt.neighbours(model, "unbings", top=3)["neighbours"]
    words, cosines = zip(*vectors.most_similar("unbings", topn=3), strict=True)
    assert [entry["word"] for entry in found["before"]] == list(words)
    assert [entry["cosine"] for entry in found["before"]] == pytest.approx(cosines, abs=1e-5)

    pairs = [(f"{word}ly", other) for word, other in zip(WORDS, WORDS[::-1], strict=True)]
    lines = (f"{a}\t{b}\t{vectors.similarity(a, b)}\n" for a, b in pairs)
    (tmp_path / "pairs.tsv").write_text("".join(lines), encoding="utf-8")
    [score] = abtt.evaluate(model, files={"similarity": tmp_path / "pairs.tsv"})["scores"]
    assert score["before"] == pytest.approx(100, abs=0.1)


def test_a_cluster_writes_the_same_bytes(model, tmp_path, warm_workers):
    job = {"to_format": "model", "chunk_rows": 16}
    abtt.run(model, tmp_path / "threads.bin", **job)
    abtt.run(model, tmp_path / "cluster.bin", **job, workers=1)
    assert (tmp_path / "cluster.bin").read_bytes() == (tmp_path / "threads.bin").read_bytes()
