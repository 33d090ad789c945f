"""The drift score of real vectors, on either side of a threshold."""

import numpy as np
import pytest

import abtt
from abtt.maths.drift import Profile
from support.lakes import documents, read_lake
from support.tables import make_table

THRESHOLD = 0.5


def score(fitted_on, rows, folder):
    abtt.fit(fitted_on, method="abtt").save(folder / "t.npz")
    np.save(folder / "rows.npy", rows)
    given = {"transform": folder / "t.npz", "model_check": False}
    record = abtt.run(folder / "rows.npy", folder / "out.npy", **given)
    for name in ("rows.npy", "out.npy"):
        (folder / name).unlink()
    return record["drift"]["score"]


@pytest.mark.exhaustive
def test_a_random_half_of_glove_has_not_drifted_from_the_other(glove, tmp_path):
    vectors = np.asarray(abtt.open(glove / "glove.bin").vectors)
    one, other = np.array_split(np.random.default_rng(0).permutation(len(vectors)), 2)
    assert score(vectors[one], vectors[other], tmp_path) < THRESHOLD / 20


def test_another_models_vectors_of_the_same_texts_have(data, tmp_path):
    minilm, e5 = (data / f"retrieval/cranfield/docs-{name}.parquet" for name in ("minilm", "e5"))
    assert score(minilm, np.asarray(abtt.open(e5).vectors), tmp_path) > 2 * THRESHOLD


@pytest.mark.parametrize(("fitted", "other", "rows"), [("minilm", "e5", 4), ("e5", "minilm", 1)])
def test_a_few_rows_of_another_model_are_refused(fitted, other, rows, data, tmp_path):
    own, others = (
        np.asarray(abtt.open(data / f"retrieval/cranfield/docs-{name}.parquet").vectors)
        for name in (fitted, other)
    )
    abtt.fit(own, method="abtt").save(tmp_path / "t.npz")
    gate = {"transform": tmp_path / "t.npz", "max_drift": THRESHOLD, "model_check": False}
    np.save(tmp_path / "own.npy", own[:rows])
    np.save(tmp_path / "other.npy", others[:rows])
    assert abtt.run(tmp_path / "own.npy", tmp_path / "a.npy", **gate)["status"] == "done"
    with pytest.raises(abtt.InputError, match=f"drift score of {rows} row"):
        abtt.run(tmp_path / "other.npy", tmp_path / "b.npy", **gate)


@pytest.mark.parametrize("rows", [1, 3, 10, 100])
@pytest.mark.parametrize("leading", [1, 30], ids=["even", "one direction holds most"])
def test_chance_alone_hardly_ever_counts_and_a_change_does(rows, leading):
    spreads = np.array([leading, *[1] * 31])
    profile = Profile(np.zeros(32), np.eye(32)[:1], np.array([spreads @ spreads, leading**2]))
    draws = np.random.default_rng(0).normal(size=(1000, rows, 32)) * spreads

    def counted(draws):
        return sum(profile.score_beyond_chance(profile.drift(profile.sums(x))) > 0 for x in draws)

    assert counted(draws) <= 2
    assert counted(draws[:50] + 8 * np.linalg.norm(spreads) / np.sqrt(32 * rows)) == 50


@pytest.mark.parametrize("last", [810, 801])
def test_a_delete_that_leaves_a_file_of_few_rows_is_published(last, tmp_path):
    from deltalake import DeltaTable, write_deltalake

    vectors, source = make_table(1000, 12)[1], tmp_path / "delta"
    vectors[800:810] += vectors.mean(0) - vectors[800:810].mean(0) + 0.6 * vectors.std(0)
    table = documents(vectors).set_column(0, "id", [np.arange(1, 1001)])
    for start in range(0, 1000, 200):
        write_deltalake(source, table.slice(start, 200), mode="append")
    abtt.fit(source, method="abtt").save(tmp_path / "t.npz")
    job = {"transform": tmp_path / "t.npz", "incremental": True, "max_drift": THRESHOLD}
    abtt.run(source, f"{tmp_path}/out/", keep_columns=True, **job)
    DeltaTable(source).delete(f"id > {last}")
    record = abtt.run(source, f"{tmp_path}/out/", keep_columns=True, **job)
    assert record["drift"]["rows"] == last - 800 and record["drift"]["score"] > THRESHOLD
    assert any("chance" in warning for warning in record["warnings"])
    assert read_lake(tmp_path / "out")["id"].to_pylist() == list(range(1, last + 1))
