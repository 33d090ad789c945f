"""spaCy itself runs in the environment that tests/glove-slice makes."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import abtt
from support.cli import result_of
from support.models import all_but_the_top, contents

pytestmark = pytest.mark.xdist_group("spacy")
WORDS = ["King", "number", "X", "naïve", "eightchr", "a word of over sixteen bytes"]
WORDS += [f"w{n}" for n in range(34)]
FURTHER = {"king": 0, "KING": 0, "Number": 1}
TABLE = np.float32(2 + np.random.default_rng(0).normal(size=(len(WORDS), 6)) * np.arange(1, 7))

MAKE = """
words, further, table = json.load(sys.stdin)
nlp = spacy.blank("en")
nlp.vocab.vectors = spacy.vectors.Vectors(strings=nlp.vocab.strings, shape=(len(words) + 3, 6))
for row, word in enumerate(words):
    nlp.vocab.vectors.add(nlp.vocab.strings.add(word), vector=numpy.float32(table[row]), row=row)
for word, row in further.items():
    nlp.vocab.vectors.add(nlp.vocab.strings.add(word), row=row)
nlp.to_disk(sys.argv[1] + "/plain")
nlp.add_pipe("tok2vec", config={"model": {"pretrained_vectors": True}})
listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 96}
nlp.add_pipe("tagger", config={"model": {"tok2vec": listener}}).add_label("N")
nlp.add_pipe("senter")
nlp.initialize()
nlp.to_disk(sys.argv[1] + "/trained")
"""
LOOK_UP = """
words = json.load(sys.stdin)
pipelines = [spacy.load(folder) for folder in sys.argv[1:]]
assert all(len(nlp("King of the hill")) == 4 for nlp in pipelines)
print(json.dumps([[nlp.vocab[word].vector.tolist() for word in words] for nlp in pipelines]))
"""


def in_spacy(glove, code, given, *arguments):
    command = [glove / "env/bin/python", "-I", "-c", f"import json, sys, numpy, spacy\n{code}"]
    done = subprocess.run(
        [*command, *arguments], input=json.dumps(given), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


@pytest.fixture(scope="module")
def pipelines(glove, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spacy")
    in_spacy(glove, MAKE, [WORDS, FURTHER, TABLE.tolist()], folder)
    return folder


def test_every_key_is_a_word_and_a_row_is_fitted_once(pipelines, tmp_path):
    rows = {word: row for row, word in enumerate(WORDS)} | FURTHER
    abtt.run(pipelines / "plain", tmp_path / "clean.zarr", 1, chunk_rows=7)
    clean, expected = abtt.open(tmp_path / "clean.zarr"), all_but_the_top(TABLE, 1)(TABLE)
    assert sorted(clean.words.to_pylist()) == sorted(rows)
    for word, row in rows.items():
        np.testing.assert_allclose(clean[word], expected[row], atol=1e-4)
    np.testing.assert_allclose(abtt.fit(pipelines / "plain", 1).apply(TABLE), expected, atol=1e-4)


def test_words_that_share_a_row_are_found_but_are_not_each_others_neighbours(pipelines):
    result = abtt.neighbours(pipelines / "plain", ["KING", "king"], top=3)
    shouted, plain = result["neighbours"]
    assert shouted["before"] == plain["before"] and plain["before"][0]["cosine"] < 0.9999
    assert (result["words"], result["warnings"]) == (len(WORDS), [])


def test_spacy_loads_the_result(glove, pipelines, tmp_path):
    source, clean, small = pipelines / "trained", tmp_path / "clean", tmp_path / "small"
    [warning] = abtt.run(source, clean, 1, to_format="model", chunk_rows=7)["warnings"]
    assert "'tok2vec', 'tagger';" in warning
    before, after = contents(source), contents(clean)
    assert {name for name in before | after if before[name] != after[name]} == {"vocab/vectors"}
    assert result_of("verify", clean)["status"] == "ok"

    narrow = {"method": "pca", "dim": 3}
    with pytest.raises(abtt.UsageError, match="need 6 dimensions"):
        abtt.run(source, small, to_format="model", **narrow)
    assert not abtt.run(pipelines / "plain", small, to_format="model", **narrow)["warnings"]

    rows = TABLE[[*range(len(WORDS)), *FURTHER.values()]]
    mapped, reduced = in_spacy(glove, LOOK_UP, [*WORDS, *FURTHER], clean, small)
    np.testing.assert_allclose(mapped, all_but_the_top(TABLE, 1)(rows), atol=1e-4)
    np.testing.assert_allclose(reduced, abtt.fit(TABLE, **narrow).apply(rows), atol=1e-4)


def test_a_folder_is_written_once_and_never_over_a_foreign_one(pipelines, tmp_path):
    source, clean, foreign = pipelines / "plain", tmp_path / "clean", tmp_path / "foreign"
    statuses = [abtt.run(source, clean, 1, to_format="model")["status"] for _ in range(2)]
    assert statuses == ["done", "already-done"]
    with pytest.raises(abtt.DestinationExistsError, match="other settings"):
        abtt.run(source, clean, 2, to_format="model")
    assert abtt.run(source, clean, 2, to_format="model", overwrite=True)["status"] == "done"
    shutil.copytree(source, foreign)
    with pytest.raises(abtt.DestinationExistsError, match="not a model that abtt wrote"):
        abtt.run(source, foreign, to_format="model", overwrite=True)
    assert contents(foreign) == contents(source)


def test_s3_and_versions_get_the_same_files(pipelines, tmp_path, bucket):
    source, flags = pipelines / "plain", ("--to", "model", "--chunk-rows", 16)
    result_of("run", source, tmp_path / "clean", *flags)
    url, env = bucket.url("clean"), bucket.env
    statuses = [result_of("run", source, url, *flags, env=env)["status"] for _ in range(2)]
    assert statuses == ["done", "already-done"]
    result_of("convert", url, tmp_path / "kept", *flags, "--keep-versions", 2, env=env)
    [version] = (tmp_path / "kept").glob("v*/result")
    assert contents(version) == contents(tmp_path / "clean")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("key2row", b"\x81\x01\x7f", "key2row is missing, damaged"),
        ("key2row", b"\x85", "key2row is missing, damaged"),
        ("strings.json", b"[1]", "strings.json is missing, damaged"),
        ("vectors.cfg", b'{"mode": "floret"}', "floret"),
    ],
)
def test_what_cannot_be_read_is_named(pipelines, tmp_path, name, content, message):
    shutil.copytree(pipelines / "plain", tmp_path / "bad")
    (tmp_path / "bad/vocab" / name).write_bytes(content)
    with pytest.raises(abtt.InputError, match=message):
        abtt.open(tmp_path / "bad")


@pytest.mark.exhaustive
def test_en_core_web_lg(glove, tmp_path):
    package = next(glove.glob("env/lib/python*/site-packages/en_core_web_lg"))
    warnings = result_of("run", package, tmp_path / "clean", "--to", "model")["warnings"]
    assert len(warnings) == 1 and "'ner', 'senter', 'tok2vec', 'parser', 'tagger'" in warnings[0]
    words = ["king", "King", "number", "root", "café", "X", ","]
    [inner] = package.glob("en_core_web_lg-*")
    old, new = np.array(in_spacy(glove, LOOK_UP, words, inner, tmp_path / "clean"))
    table = np.load(inner / "vocab/vectors")
    oracle = all_but_the_top(table, 3)
    np.testing.assert_allclose(new, oracle(old), atol=1e-4)
    written = np.load(tmp_path / "clean/vocab/vectors", mmap_mode="r")
    np.testing.assert_allclose(written[::17], oracle(table[::17]), atol=1e-4)
    opened = abtt.open(package)
    np.testing.assert_array_equal([opened[word] for word in words], np.float32(old))
    shutil.rmtree(tmp_path / "clean")
