"""Each method against its definition, carried out step by step in memory."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from sklearn.utils.estimator_checks import check_estimator

import abtt
from abtt.formats.side.counts import read_counts
from abtt.maths.methods import METHODS
from abtt.sklearn import AllButTheTop
from abtt.storage.location import Location
from abtt.table import word_arrays as words
from support.cli import cli, result_of
from support.tables import all_but_the_top, make_table, read

RANK = 1 / np.arange(1, 501)


def principal(x, weights=None):
    centred = x - np.average(x, axis=0, weights=weights)
    values, columns = np.linalg.eigh(np.cov(x.T, aweights=weights, bias=True))
    columns = columns[:, ::-1]
    signs = np.sign(columns[np.abs(columns).argmax(axis=0), range(len(values))])
    return centred, values[::-1], columns * signs


def whiten(x, weights=None):
    centred, values, axes = principal(x, weights)
    return centred @ axes / np.sqrt(values)


@pytest.fixture
def table(table):
    """With evenly spaced spreads: the axes of two close ones turn with each BLAS's rounding."""
    tokens, vectors = table[0], table[1].astype(np.float64)
    spread = whiten(vectors) * np.linspace(2.3, 0.3, 12) @ principal(vectors)[2].T
    return tokens, (spread + vectors.mean(axis=0)).astype(np.float32)


def remove_top(x, count, weights=None):
    centred, _, axes = principal(x, weights)
    return centred - centred @ axes[:, :count] @ axes[:, :count].T


def pvn(x, count):
    centred, values, axes = principal(x)
    return centred @ axes * np.sqrt(np.minimum(1, values[count] / values)) @ axes.T


def cap(x, count):
    centred, values, axes = principal(x)
    return centred @ axes * np.minimum(1, values[count] / values) @ axes.T


def pca(x, dim):
    centred, _, axes = principal(x)
    return centred @ axes[:, :dim]


def pca_uncentred(x, dim):
    # With its negative beside it, a table has no mean and the same directions.
    return x @ principal(np.vstack([x, -x]))[2][:, :dim]


def ppa_pca(x, count, dim):
    centred, _, axes = principal(all_but_the_top(x, count))
    return all_but_the_top(centred @ axes[:, :dim], count)


def conceptor(x):
    gram, identity = x.T @ x / len(x), np.eye(x.shape[1])
    return x @ (identity - gram @ np.linalg.inv(gram + identity / 4))


CASES = [
    ({"method": "whiten"}, whiten),
    ({"method": "whiten", "dim": 4}, lambda x: whiten(x)[:, :4]),
    ({"method": "zipf-whiten"}, lambda x: whiten(x, RANK)),
    ({"method": "pvn", "components": 3}, lambda x: pvn(x, 3)),
    ({"method": "ppa-pca", "components": 2, "dim": 5}, lambda x: ppa_pca(x, 2, 5)),
    ({"method": "cap"}, lambda x: cap(x, 4)),
    ({"method": "pca"}, lambda x: pca(x, 6)),
    ({"method": "pca-uncentred", "dim": 4}, lambda x: pca_uncentred(x, 4)),
    ({"method": "conceptor"}, conceptor),
    ({"components": 2, "weights": "rank"}, lambda x: remove_top(x, 2, RANK)),
    ({"components": 2, "fit_rows": 100}, lambda x: remove_top(x, 2, np.arange(500) < 100)),
    ({"normalize": True}, lambda x: (y := remove_top(x, 1)) / np.linalg.norm(y, axis=1)[:, None]),
]


@pytest.mark.parametrize(("options", "oracle"), CASES, ids=[str(case[0]) for case in CASES])
def test_against_the_oracle(source, table, tmp_path, options, oracle):
    expected = oracle(table[1].astype(np.float64))
    abtt.run(source, tmp_path / "out.zarr", chunk_rows=16, **options)
    np.testing.assert_allclose(read(tmp_path / "out.zarr")[1], expected, atol=3e-4)

    # The recipe in the manual, as it is printed there.
    manual = (Path(__file__).parents[2] / "docs/guides/libraries.md").read_text(encoding="utf-8")
    exec(re.findall(r"## NumPy.*?```python\n(.*?)```", manual, re.DOTALL)[0], recipe := {})
    served = recipe["apply"](tmp_path / "out.zarr/transform.npz", table[1])
    np.testing.assert_allclose(served, expected, atol=3e-4)


def test_counts(source, table, tmp_path):
    counts = np.random.default_rng(0).integers(0, 90, 500)
    lines = [b"%s\t%d" % pair for pair in zip(table[0], counts, strict=True) if pair[1]]
    (tmp_path / "counts").write_bytes(b"\n".join([b"word\tcount", b"other\t5", *lines[::-1]]))
    transform = abtt.fit(source, method="zipf-whiten", counts=tmp_path / "counts")
    np.testing.assert_allclose(
        transform.apply(table[1]), whiten(table[1].astype("f8"), counts), atol=3e-4
    )
    (tmp_path / "counts").write_bytes(b"other 5\n")
    with pytest.raises(abtt.InputError, match="counts="):
        abtt.fit(source, counts=tmp_path / "counts")


@pytest.mark.parametrize(
    "text",
    [
        "the\t333,333\nof\t12\n",
        "the 333,333\r\nof 12",
        '"word","n"\n"the",333333\n"of",12\n',
        ",word,count\n0,the,333333\n1,of,12\n",
        "the;333333\nof;1.2e1\n",
    ],
)
def test_counts_as_people_save_them(tmp_path, text):
    (tmp_path / "counts").write_text(text)
    counts = read_counts(Location.parse(tmp_path / "counts"))
    assert counts.of(words.from_list([b"of", b"the", b"a"])).tolist() == [12, 333333, 0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rank", [0, 3])
def test_rank_deficient_data(method, rank):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(200, rank)) @ rng.normal(size=(rank, 10)) + 1).astype(np.float32)
    result = abtt.fit(vectors, method=method).apply(vectors)
    assert np.abs(result).max() < 100
    assert np.linalg.matrix_rank(result - result.mean(axis=0), tol=1e-2) <= rank


def test_a_cap_past_the_rank_leaves_the_table_its_directions():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 12))
    result = abtt.fit(vectors, 5, method="cap").apply(vectors)
    variances = principal(vectors)[1][:3]
    np.testing.assert_allclose(principal(result)[1][2::-1], variances[2] ** 2 / variances)


@pytest.mark.parametrize("method", ["abtt", "zipf-whiten"])
def test_a_store_is_fitted_without_its_rows(source, table, tmp_path, method):
    cli("convert", source, tmp_path / "a.zarr")
    (tmp_path / "a.zarr/vectors/c/0/0").unlink()
    found, expected = (abtt.fit(x, method=method) for x in (tmp_path / "a.zarr", table[1]))
    np.testing.assert_allclose(found.apply(table[1]), expected.apply(table[1]), atol=3e-4)


@pytest.mark.parametrize("options", [{}, {"method": "zipf-whiten", "fit_rows": 400}], ids=str)
def test_parts_merge(table, tmp_path, options):
    parts = {"a.bin": slice(0, 90), "b.zarr": slice(90, 300), "c.vec": slice(300, 500)}
    for name, rows in parts.items():
        abtt.save(abtt.Embeddings(table[0][rows], table[1][rows]), tmp_path / name)
    flags = [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)
    ]
    assert result_of("fit", *parts, "t.npz", *flags, cwd=tmp_path)["words"] == 500
    expected = abtt.fit(table[1], **{"method": "abtt"} | options).apply(table[1])
    for found in (
        abtt.Transform.load(tmp_path / "t.npz"),
        abtt.fit([tmp_path / n for n in parts], **options),
    ):
        np.testing.assert_allclose(found.apply(table[1]), expected, atol=3e-4)


def test_options_that_a_method_has_no_use_for(table):
    for options in (
        {"method": "abtt", "dim": 3},
        {"method": "whiten", "components": 1},
        {"method": "whiten", "dim": 13},
    ):
        with pytest.raises(abtt.UsageError):
            abtt.fit(table[1], **options)


@pytest.mark.parametrize("options", [{}, {"method": "whiten"}], ids=str)
def test_scikit_learns_checks(options):
    results = check_estimator(AllButTheTop(**options), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_partial_fit_on_dask_arrays():
    _, vectors = make_table(500, 12)
    lazy, estimator, computes = da.from_array(vectors, 70), AllButTheTop(2, weights="rank"), []
    estimator.partial_fit(lazy[:200]).partial_fit(vectors[200:])
    with Callback(start=computes.append):
        result = estimator.transform(lazy)
    assert not computes
    np.testing.assert_allclose(result, remove_top(vectors.astype("f8"), 2, RANK), atol=1e-4)
