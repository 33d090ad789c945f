import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

import abtt
from abtt.maths.isotropy import isoscore
from abtt.maths.moments import merge, moments_of
from abtt.maths.spectrum import decompose, decompose_leading
from support.tables import all_but_the_top, make_table


@given(
    rows=st.integers(30, 300),
    dim=st.integers(4, 20),
    chunk_rows=st.integers(3, 400),
    count=st.integers(0, 3),
    offset=st.sampled_from([0, 1, 1000]),
)
def test_any_chunking_matches_numpy(rows, dim, chunk_rows, count, offset):
    _, vectors = make_table(rows, dim, seed=rows, offset=offset)
    lazy = da.from_array(vectors, (max(7, rows // 4), 3))
    result = abtt.fit(lazy, count, chunk_rows=chunk_rows).apply(lazy).compute()
    expected = all_but_the_top(vectors, count)
    assert result.dtype == np.float32
    assert np.abs(result - expected).max() < 1e-5 * np.linalg.norm(expected, axis=1).mean()


@given(cuts=st.lists(st.integers(0, 200), max_size=6), weighted=st.booleans())
def test_merged_moments_are_those_of_the_whole(cuts, weighted):
    _, vectors = make_table(200, 6, offset=1000)
    weights = np.random.default_rng(0).integers(0, 50, 200) / 7 if weighted else np.ones(200)
    pieces = zip(np.split(vectors, sorted(cuts)), np.split(weights, sorted(cuts)), strict=True)
    merged = merge((moments_of(rows, w if weighted else None) for rows, w in pieces), 6)
    exact = vectors.astype(np.float64)
    np.testing.assert_allclose(merged.mean, np.average(exact, 0, weights), atol=1e-6, rtol=0)
    expected = np.cov(exact.T, aweights=weights, bias=True)
    np.testing.assert_allclose(merged.covariance, expected, atol=3e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dim", [512, 513, 1100])
def test_a_wide_covariance_is_whole(dim, weighted):
    vectors, weights = make_table(60, dim, offset=1000)[1], np.arange(1, 61) if weighted else None
    expected = np.cov(vectors.astype(np.float64).T, aweights=weights, bias=True)
    found = moments_of(vectors, weights).covariance
    np.testing.assert_allclose(found, expected, atol=1e-6 * expected.max(), rtol=0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_values_whose_squares_leave_float32(scale):
    vectors = make_table(100, 5)[1] * np.float32(scale)
    result = abtt.fit(vectors, 1).apply(vectors)
    np.testing.assert_allclose(result / scale, all_but_the_top(vectors, 1) / scale, atol=1e-5)


def test_components_and_signs_are_scikit_learns(table):
    transform = abtt.fit(table[1], 3)
    reference = PCA(3, svd_solver="full").fit(table[1].astype(np.float64))
    np.testing.assert_allclose(transform.components, reference.components_, atol=1e-6)
    np.testing.assert_allclose(transform.mean, reference.mean_, atol=1e-6)


def test_uncentred_is_algorithm_one(table):
    vectors = table[1].astype(np.float64)
    top = PCA(2).fit(vectors).components_
    expected = vectors - vectors.mean(axis=0) - vectors @ top.T @ top
    result = abtt.fit(vectors, 2, method="abtt-uncentred").apply(vectors)
    np.testing.assert_allclose(result, expected, atol=1e-10)


@pytest.mark.parametrize(("dim", "count"), [(5, 1), (149, 1), (300, 3), (768, 8)])
def test_default_number_of_components(dim, count):
    assert len(abtt.fit(make_table(20, dim)[1], method="abtt").components) == count


def test_lanczos_agrees_with_the_full_decomposition():
    covariance = moments_of(make_table(400, 200)[1]).covariance
    leading, full = decompose_leading(covariance, 6), decompose(covariance).head(6)
    np.testing.assert_allclose(leading.values, full.values, rtol=1e-12)
    np.testing.assert_allclose(leading.vectors, full.vectors, atol=1e-10)


@given(exponent=st.integers(-70, 70), count=st.integers(1, 6), seed=st.integers(0, 9))
def test_lanczos_is_free_of_scale(exponent, count, seed):
    covariance = np.cov(make_table(300, 100, seed)[1].T)
    values, vectors = np.linalg.eigh(covariance)
    leading = decompose_leading(covariance * 10.0**exponent, count)
    np.testing.assert_allclose(leading.values / 10.0**exponent, values[::-1][:count], rtol=1e-10)
    np.testing.assert_allclose(abs(leading.vectors), abs(vectors.T[::-1][:count]), atol=1e-8)


def test_a_wide_table_of_tiny_values():
    vectors = make_table(200, 1100)[1]
    tiny = vectors * np.float32(1e-15)
    found = abtt.fit(tiny, 3).apply(tiny) / 1e-15
    np.testing.assert_allclose(found, all_but_the_top(vectors, 3), atol=1e-4)


def test_a_wrong_answer_from_lanczos_is_not_used(monkeypatch):
    covariance = np.cov(make_table(300, 20)[1].T)
    wrong = (np.array([1.0, 2.0]), np.eye(20, 2))
    monkeypatch.setattr("scipy.sparse.linalg.eigsh", lambda *_, **__: wrong)
    top = np.linalg.eigvalsh(covariance)[::-1][:2]
    np.testing.assert_allclose(decompose_leading(covariance, 2).values, top)


def test_isoscore_follows_its_published_steps(table):
    variances = PCA().fit(table[1].astype(np.float64)).explained_variance_
    n = len(variances)
    normalised = np.sqrt(n) * variances / np.linalg.norm(variances)
    defect = np.linalg.norm(normalised - 1) / np.sqrt(2 * (n - np.sqrt(n)))
    used = (n - defect**2 * (n - np.sqrt(n))) ** 2 / n**2
    assert isoscore(np.cov(table[1].T)) == pytest.approx((n * used - 1) / (n - 1))


@given(chunks=st.tuples(st.integers(20, 600), st.integers(3, 12)))
def test_apply_computes_nothing(chunks):
    words, vectors = make_table(500, 12)
    transform, lazy, computes = abtt.fit(vectors, 1), da.from_array(vectors, chunks), []
    with Callback(start=computes.append):
        result = transform.apply(lazy)
        wrapped = transform.apply(abtt.Embeddings(words, lazy))
        assert wrapped.shape == result.shape == vectors.shape
        assert not computes
        result.compute()
        assert len(computes) == 1
