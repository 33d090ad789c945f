import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.decomposition import PCA

import abtt
from abtt.maths.isotropy import gaussian_singular_values
from support.cli import cli, result_of
from support.planted import unit
from support.tables import all_but_the_top


def log_isotropy(vectors):
    axes = np.linalg.eigh(vectors.T @ vectors)[1]
    log_z = logsumexp(vectors @ np.hstack([axes, -axes]), axis=0)
    return log_z.min() - log_z.max()


@pytest.mark.parametrize("scale", [0.05, 100])
def test_inspect_matches_numpy(planted, scale):
    words, vectors = planted[0], planted[1].astype(np.float64) * scale
    result = abtt.inspect(abtt.Embeddings(words, vectors), components=2, chunk_rows=16)
    for when, table in (("before", vectors), ("after", all_but_the_top(vectors, 2))):
        found, total = result[when], np.linalg.norm(table.sum(axis=0))
        assert found["log_isotropy"] == pytest.approx(log_isotropy(table), rel=1e-3)
        assert found["average_norm"] == pytest.approx(np.linalg.norm(table, axis=1).mean())
        singular = np.linalg.svd(table, compute_uv=False)
        second = (400 - total + singular[-1] ** 2 / 2) / (400 + total + singular[0] ** 2 / 2)
        assert found["isotropy_first_order"] == pytest.approx(
            (400 - total) / (400 + total), abs=1e-3
        )
        assert found["isotropy_second_order"] == pytest.approx(second, abs=1e-4)
        assert (len(found["z"]), np.mean(found["z"])) == (1000, pytest.approx(1))

    coefficients = PCA(2).fit_transform(vectors)
    assert result["remainder"]["d_a_squared"] == pytest.approx(
        2 * np.abs(coefficients).max() ** 2, 1e-5
    )
    for direction, column in zip(result["directions"], coefficients.T, strict=True):
        assert direction["positive"] == [words[row] for row in np.argsort(-column)[:8]]
        assert direction["negative"] == [words[row] for row in np.argsort(column)[:8]]
        expected = np.corrcoef(column, -np.log(np.arange(1, 401)))[0, 1]
        assert direction["pearson"] == pytest.approx(expected, abs=1e-5)


def test_a_long_table_has_fewer_random_directions_and_says_so():
    vectors = np.random.default_rng(1).normal(size=(100_001, 4))
    vectors[77] = 9  # one row rules Z, and a sample of rows would miss it
    result = abtt.inspect(vectors, components=1)
    directions = unit(np.random.default_rng(0).standard_normal((len(result["before"]["z"]), 4)))
    z = np.exp(vectors @ directions[:5].T).sum(axis=0)
    found = np.array(result["before"]["z"][:5])
    np.testing.assert_allclose(found / found[0], z / z[0], rtol=1e-4)
    assert f"a sample of {len(directions)} random directions" in repr(result)


@pytest.mark.parametrize("method", ["abtt", "abtt-uncentred", "pvn", "conceptor", "none"])
def test_z_before_is_the_same_under_any_transform(planted, method):
    vectors = planted[1] / 3
    transform = abtt.fit(vectors[:100] + 1, method=method)
    directions = unit(np.random.default_rng(0).standard_normal((1000, 16)))
    z = np.exp(vectors @ directions.T).sum(axis=0)
    found = abtt.inspect(vectors, transform=transform)["before"]["z"]
    np.testing.assert_allclose(found, z / z.mean(), rtol=1e-4)


def test_planted_frequency_is_found(planted, tmp_path):
    words, vectors = planted
    lines = (
        f"{word} {np.exp(9 + row[0] / 5):.3f}\n"
        for word, row in zip(words[:300], vectors, strict=False)
    )
    (tmp_path / "counts").write_text("".join(lines))
    result = result_of(
        "inspect", tmp_path / "table.zarr", "--counts", tmp_path / "counts", "--normalize"
    )
    assert result["directions"][0]["pearson"] > 0.99
    assert result["frequency"]["words"] == 300
    assert result["after"]["average_norm"] == pytest.approx(1)


@pytest.mark.parametrize("shape", [(5000, 100), (60, 100)])
def test_the_gaussian_spectrum_is_a_gaussian_matrixs(shape):
    drawn = np.linalg.svd(np.random.default_rng(5).normal(size=shape), compute_uv=False)
    found = gaussian_singular_values(*shape)[: min(shape)]
    np.testing.assert_allclose(found, drawn / np.sqrt(shape[0]), atol=1 / np.sqrt(shape[0]))


def test_neighbours_are_exact(planted, tmp_path):
    words, vectors = planted
    result = result_of("neighbours", tmp_path / "table.zarr", "W7", "absent", "--top", 5, "-D", 2)
    [found] = result["neighbours"]
    for when, table in (("before", unit(vectors)), ("after", unit(all_but_the_top(vectors, 2)))):
        nearest = np.argsort(-table @ table[words.index("w7")])[1:6]
        assert [entry["word"] for entry in found[when]] == [words[row] for row in nearest]
    assert "absent" in result["warnings"][0]
    cli("neighbours", tmp_path / "table.zarr", "absent", code=65)


def test_tokens_cannot_drive_the_terminal(planted, tmp_path):
    words = ["w", *(f"\x1b[2J\n{word}" for word in planted[0][1:])]
    abtt.save(abtt.Embeddings(words, planted[1]), tmp_path / "odd.zarr")
    for command in (("inspect", tmp_path / "odd.zarr"), ("neighbours", tmp_path / "odd.zarr", "w")):
        said = cli(*command).stdout
        assert "\x1b" not in said
        assert r"\x1b[2J\n" in said
