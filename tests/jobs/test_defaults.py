"""The plainest command gives the right result, or refuses."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.lakes import documents, read_lake, write_lake
from support.tables import all_but_the_top, make_table, read, word2vec_binary

WORDS, VECTORS = make_table(400, 12)
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
TEXT = [word.decode() for word in WORDS]
LISTS = VECTORS.tolist()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def vectors_in(path):
    return np.array(read_lake(path)["embedding"].to_pylist())


@pytest.fixture
def docs(tmp_path):
    pq.write_table(documents(UNIT), tmp_path / "docs.parquet")
    return tmp_path / "docs.parquet"


@pytest.mark.parametrize(
    ("columns", "holds"),
    [
        ({"word": TEXT}, "words"),
        ({"id": range(400), "token": TEXT, "note": ["a b"] * 400}, "words"),
        ({"lemma": TEXT, "count": range(400)}, "words"),
        ({"token": range(400)}, "words"),
        ({}, "documents"),
        ({"id": range(400), "tokens": range(400)}, "documents"),
        ({"docId": TEXT}, "documents"),
        ({"id": range(400), "title": TEXT}, "documents"),
        ({"genre": ["drama", "comedy"] * 200}, "documents"),
        ({"key": [str(uuid.UUID(int=7919**9 * n)) for n in range(400)]}, "documents"),
        ({"name": [f"{word}.jpg" for word in TEXT]}, "documents"),
        ({"word": [f"passage number {n}" for n in range(400)]}, "documents"),
        ({"word": [f"MED-{n}" for n in range(400)]}, "documents"),
    ],
)
def test_keys_tell_words_from_documents(tmp_path, columns, holds):
    pq.write_table(pa.table(columns | {"vector": LISTS}), source := tmp_path / "t.parquet")
    pd.DataFrame(columns | {"vector": LISTS}).to_csv(tmp_path / "t.csv", index=False)
    for each in (source, tmp_path / "t.csv")[: 1 + bool(columns)]:
        plan = abtt.run(each, tmp_path / "out.jsonl", method="none", dry_run=True)
        assert plan["holds"] == holds


def test_documents_need_a_method(docs, tmp_path):
    np.save(tmp_path / "bare.npy", VECTORS)
    cli("convert", docs, tmp_path / "docs.zarr")
    before = set(tmp_path.iterdir())
    for source in (docs, tmp_path / "bare.npy", tmp_path / "docs.zarr"):
        for command, dest in (("run", "out/"), ("fit", "t.npz")):
            error = cli(command, source, f"{tmp_path}/{dest}", code=2).stderr
            assert all(each in error for each in ("abtt tune", "--dtype int8", "--method abtt"))
    assert set(tmp_path.iterdir()) == before
    for source in (docs, VECTORS, pd.read_parquet(docs), abtt.open(docs)):
        with pytest.raises(abtt.UsageError, match="method=abtt"):
            abtt.fit(source)


def test_words_keep_the_papers_method_at_any_width(tmp_path):
    words, vectors = make_table(450, 384)
    np.save(tmp_path / "v.npy", vectors)
    (tmp_path / "v.npy.vocab.txt").write_bytes(b"\n".join(words))
    record = result_of("run", tmp_path / "v.npy", tmp_path / "out.zarr")
    assert (record["holds"], record["method"], record["components"]) == ("words", "abtt", 4)
    assert abtt.fit(abtt.Embeddings(words, vectors)).method == "abtt"


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("-D 2", "abtt"),
        ("--dtype float16", "none"),
        ("--dtype int8", "none"),
        ("--dtype bit", "rotate"),
        ("--dtype bit --dim 16", "rotate"),
        ("--dim 4", "pca-uncentred"),
        ("--dim 4 --dtype int8", "pca-uncentred"),
    ],
)
def test_other_flags_imply_a_method_for_documents(docs, tmp_path, flags, method):
    assert result_of("run", docs, f"{tmp_path}/out/", *flags.split())["method"] == method


def test_a_nightly_job_cannot_flip(tmp_path):
    job = ("run", tmp_path / "t.parquet", tmp_path / "out.parquet", "--dtype=int8", "--overwrite")
    for keys in ([f"a b {word}" for word in TEXT], TEXT):
        pq.write_table(pa.table({"text": keys, "vector": LISTS}), tmp_path / "t.parquet")
        assert result_of(*job)["method"] == "none"


def test_unit_rows_stay_unit(docs, tmp_path):
    expected = all_but_the_top(UNIT, 2)
    cli("run", docs, f"{tmp_path}/unit/", "-D", 2)
    np.testing.assert_allclose(vectors_in(tmp_path / "unit"), unit(expected), atol=1e-4)
    cli("run", docs, f"{tmp_path}/free/", "-D", 2, "--no-normalize")
    np.testing.assert_allclose(vectors_in(tmp_path / "free"), expected, atol=1e-5)
    rounded = UNIT.astype(np.float16)
    assert np.linalg.norm(abtt.fit(rounded, dim=4).apply(rounded), axis=1) == pytest.approx(1)


def test_rows_that_are_unit_only_on_average_keep_their_lengths():
    rows = VECTORS / np.sqrt(np.mean(np.sum(VECTORS**2, axis=1)))
    np.testing.assert_allclose(abtt.fit(rows, 2).apply(rows), all_but_the_top(rows, 2), atol=1e-5)


@pytest.mark.parametrize("through_a_store", [False, True])
def test_zero_rows_stay_zero_and_out_of_the_fit(tmp_path, through_a_store):
    padded = np.vstack([np.zeros((1, 12), "f4"), VECTORS])
    (source := tmp_path / "v.bin").write_bytes(word2vec_binary([b"<pad>", *WORDS], padded))
    if through_a_store:
        cli("convert", source, source := tmp_path / "v.zarr")
    cli("run", source, tmp_path / "out.bin")
    found = read(tmp_path / "out.bin")[1]
    assert not found[0].any()
    np.testing.assert_allclose(found[1:], all_but_the_top(VECTORS, 1), atol=1e-5)
    cli("run", source, tmp_path / "all.bin", "--no-keep-zero-rows")
    np.testing.assert_allclose(read(tmp_path / "all.bin")[1], all_but_the_top(padded, 1), atol=1e-5)


def test_the_defaults_leave_a_transform_its_matrix(tmp_path):
    abtt.fit(UNIT, 2).save(tmp_path / "t.npz")
    matrix, bias = (transform := abtt.Transform.load(tmp_path / "t.npz")).to_affine()
    np.testing.assert_allclose(unit(UNIT @ matrix + bias), transform.apply(UNIT), atol=1e-4)


def test_whitening_too_few_rows_is_refused():
    rows = np.random.default_rng(0).normal(size=(200, 384))
    with pytest.raises(abtt.UsageError, match="whitening 200 row"):
        abtt.fit(rows, method="whiten")
    white = abtt.fit(rows, method="whiten", dim=50).apply(rows)
    np.testing.assert_allclose(white.T @ white / 200, np.eye(50), atol=1e-8)


@pytest.mark.parametrize(
    "flags", ["--method zipf-whiten", "-D 1 --weights rank", "-D 1 --lengths sif"]
)
def test_ranks_are_refused_on_ids_and_sorted_words(docs, tmp_path, flags):
    pq.write_table(pa.table({"word": sorted(TEXT), "vector": LISTS}), tmp_path / "abc.parquet")
    cli("convert", docs, ids := tmp_path / "ids.bin", "--word-column", "id")
    causes = {docs: "no words", ids: "no words", tmp_path / "abc.parquet": "alphabetically"}
    for source, cause in causes.items():
        assert cause in cli("run", source, f"{tmp_path}/out/", *flags.split(), code=2).stderr
    assert not (tmp_path / "out").exists()


def test_rare_words_that_tie_may_be_sorted():
    words, vectors = make_table(5000, 4)
    table = abtt.Embeddings(words[:2000] + sorted(words[2000:]), vectors)
    mean = np.average(vectors, axis=0, weights=1 / np.arange(1, 5001))
    np.testing.assert_allclose(abtt.fit(table, weights="rank").mean, mean, atol=1e-5)


def test_a_transform_holds_its_value_type(docs, tmp_path):
    (fitted := abtt.fit(UNIT, dtype="bit")).save(file := tmp_path / "t.npz")
    assert np.load(file)["format_version"] == 3
    codes = abtt.Transform.load(file).apply(UNIT)
    assert codes.dtype == np.uint8
    np.testing.assert_array_equal(codes, fitted.apply(UNIT))
    cli("apply", file, docs, tmp_path / "bits.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "bits.npy"), codes)
    cli("apply", file, docs, tmp_path / "floats.npy", "--dtype", "float32")
    np.testing.assert_array_equal(np.packbits(np.load(tmp_path / "floats.npy") > 0, 1), codes)
    cli("fit", docs, file, "--dtype", "int8", "--overwrite")
    assert abtt.Transform.load(file).dtype == "int8"


def test_a_transform_is_not_saved_under_an_exports_name(source, tmp_path):
    file = tmp_path / "t.onnx"
    assert "abtt export" in cli("fit", source, file, code=2).stderr
    cli("run", source, tmp_path / "out.bin", "--save-transform", file, code=2)
    with pytest.raises(abtt.UsageError, match="abtt export"):
        abtt.fit(source).save(file)
    assert not file.exists()


def test_an_incremental_job_keeps_its_first_fit(tmp_path):
    lake, out = write_lake(tmp_path / "lake", documents(VECTORS[:300])), tmp_path / "out"
    job = ("run", lake, f"{out}/", "--incremental", "-D")
    first, before = result_of(*job, 2), vectors_in(out)
    pq.write_table(documents(VECTORS[300:] + 1, 300), lake / "day=3/part-1.parquet")
    assert "--refit" in cli(*job, 3, code=2).stderr
    second = result_of(*job, 2)
    assert second["transform"]["id"] == first["transform"]["id"]
    assert second["parts"] == {"read": 1, "written": 1, "kept": 3, "removed": 0}
    np.testing.assert_array_equal(vectors_in(out)[:300], before)

    cli("run", lake, f"{out}/", "-D", 2, code=73)  # a job that fits on all rows is not done
    cli(*job, 2, "--refit")
    whole = np.vstack([VECTORS[:300], VECTORS[300:] + 1])
    np.testing.assert_allclose(vectors_in(out), all_but_the_top(whole, 2), atol=1e-4)


@pytest.mark.parametrize("method", ["abtt", "rotate"])
def test_a_transform_is_refused_its_own_result(source, tmp_path, method):
    file, out = tmp_path / "t.npz", tmp_path / "out.bin"
    cli("run", source, out, "--method", method, "--save-transform", file)
    assert "already the result" in cli("apply", file, out, tmp_path / "again.bin", code=65).stderr
    transform = abtt.Transform.load(file)
    with pytest.raises(abtt.InputError, match="already the result"):
        transform.apply(transform.apply(abtt.open(source)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_the_rows_alone_can_show_a_transforms_own_result(tmp_path, dtype):
    rows = unit(make_table(400, 64)[1])
    (transform := abtt.fit(rows, 2)).save(tmp_path / "t.npz")
    np.save(tmp_path / "copy.npy", result := transform.apply(rows, dtype=dtype).astype("f4"))
    cli("apply", tmp_path / "t.npz", tmp_path / "copy.npy", tmp_path / "again.npy", code=65)
    with pytest.raises(abtt.InputError, match="already the result"):
        transform.apply(result)


def test_a_saved_copy_describes_the_rows_of_its_own_run(tmp_path):
    for rows in (VECTORS, VECTORS + 1):
        how = {"method": "none", "save_transform": tmp_path / "t.npz", "overwrite": True}
        abtt.run(rows, tmp_path / "out.npy", **how)
        mean = np.load(tmp_path / "t.npz")["profile_mean"]
        np.testing.assert_allclose(mean, rows.mean(axis=0), atol=1e-4)
