"""What `abtt export` writes, run by the libraries that it is for."""

import faiss
import numpy as np
import onnx
import onnxruntime
import pytest

import abtt
from abtt.export.export import export
from abtt.maths.methods import METHODS
from abtt.storage.location import Location
from support.cli import cli, result_of


def settings(method):
    dim = 45 if method == "rotate" else 7  # more than the table has, and fewer
    return {"method": method} | ({"dim": dim} if "dim" in METHODS[method].parameters else {})


def exported(transform, dest):
    transform.save(dest.with_suffix(".npz"))
    export(Location.parse(dest.with_suffix(".npz")), Location.parse(dest), None, False)
    return str(dest)


def run_onnx(path, rows):
    onnx.checker.check_model(path, full_check=True)
    [result] = onnxruntime.InferenceSession(path).run(["mapped"], {"vectors": rows})
    return result


def test_onnx_keeps_a_zero_row_zero_under_a_linear_map(table, tmp_path):
    path = exported(abtt.fit(table[1], method="conceptor", normalize=True), tmp_path / "a.onnx")
    assert not run_onnx(path, 0 * table[1][:2]).any()


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_what_apply_gives(method, table, tmp_path):
    rows = table[1]
    transform = abtt.fit(rows, **settings(method))
    expected = transform.apply(rows)
    path = exported(transform, tmp_path / "a.onnx")
    for count in (0, 1, 500):
        result = run_onnx(path, rows[:count])
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected[:count], rtol=0, atol=1e-5)
    linear = faiss.read_VectorTransform(exported(transform, tmp_path / "b.faiss"))
    np.testing.assert_allclose(linear.apply(rows), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("switches", ["normalize", "keep_zero_rows", "normalize keep_zero_rows"])
def test_what_is_not_affine_goes_to_onnx_and_not_to_faiss(switches, table, tmp_path):
    rows = table[1]
    rows[3] = 0
    transform = abtt.fit(rows, 1, **dict.fromkeys(switches.split(), True))
    result = run_onnx(exported(transform, tmp_path / "a.onnx"), rows)
    np.testing.assert_allclose(result, transform.apply(rows), rtol=0, atol=1e-5)
    with pytest.raises(abtt.UsageError, match=r"faiss VectorTransform cannot .* export to \.onnx"):
        exported(transform, tmp_path / "b.faiss")
    assert not (tmp_path / "b.faiss").exists()


def test_a_default_fit_of_unit_rows_goes_to_faiss_and_onnx(table, tmp_path):
    rows = table[1] / np.linalg.norm(table[1], axis=1, keepdims=True)
    expected = (transform := abtt.fit(rows, 1)).apply(rows)
    result = run_onnx(exported(transform, tmp_path / "a.onnx"), rows)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
    (tmp_path / "a.npz").chmod(0o600)
    abtt.export(tmp_path / "a.npz", tmp_path / "b.faiss")
    assert (tmp_path / "b.faiss").stat().st_mode == (tmp_path / "a.npz").stat().st_mode
    linear = faiss.read_VectorTransform(str(tmp_path / "b.faiss"))
    result = faiss.NormalizationTransform(12).apply(linear.apply(rows))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


def test_onnx_loses_no_digits_to_a_large_mean(table, tmp_path):
    rows = table[1] + np.float32(1000)
    transform = abtt.fit(rows, 2)
    result = run_onnx(exported(transform, tmp_path / "a.onnx"), rows)
    np.testing.assert_allclose(result, transform.apply(rows.astype(float)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["a.onnx", "a.faiss"])
def test_lengths_are_refused(name, table, tmp_path):
    with pytest.raises(abtt.UsageError, match="each word its length"):
        exported(abtt.fit(abtt.Embeddings(*table), lengths="sif"), tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == ["a.npz"]


def test_a_faiss_index_maps_its_own_queries(table, tmp_path):
    rows = table[1]
    transform = abtt.fit(rows, method="whiten", dim=7)
    linear = faiss.read_VectorTransform(exported(transform, tmp_path / "a.faiss"))
    index = faiss.IndexPreTransform(linear, faiss.IndexFlatL2(linear.d_out))
    index.add(rows)
    mapped = transform.apply(rows)
    nearest = np.argsort(np.linalg.norm(mapped - mapped[5], axis=1))[:4]
    assert index.search(rows[5:6], 4)[1][0].tolist() == nearest.tolist()


def test_the_command(source, tmp_path):
    cli("fit", source, "t.npz", cwd=tmp_path)
    (tmp_path / "t.npz").rename(tmp_path / "t.onnx")
    cli("export", "t.onnx", "t.onnx", "--overwrite", cwd=tmp_path, code=73)
    result = result_of("export", "t.onnx", "real.onnx", cwd=tmp_path)
    assert (result["format"], result["output_dimensions"]) == ("onnx", 12)
    [noted] = onnx.load(tmp_path / "real.onnx").metadata_props
    assert noted.value == result["transform"]["id"]
    cli("export", "t.onnx", "real.onnx", cwd=tmp_path, code=73)
    assert "Wrote" in cli("export", "t.onnx", "real.onnx", "--overwrite", cwd=tmp_path).stdout
    assert ".faiss" in cli("export", "t.onnx", "a.pt", cwd=tmp_path, code=2).stderr
    cli("export", source, "a.onnx", cwd=tmp_path, code=65)
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.parametrize("method", METHODS)
def test_the_plain_matrix_and_vector(method, table):
    rows = table[1].astype(np.float64)
    transform = abtt.fit(rows, **settings(method))
    matrix, bias = transform.to_affine()
    np.testing.assert_allclose(rows @ matrix + bias, transform.apply(rows), rtol=0, atol=1e-10)
    with pytest.raises(abtt.UsageError, match="length 1"):
        abtt.fit(rows, **settings(method), normalize=True).to_affine()
