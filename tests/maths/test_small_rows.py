"""The means to a smaller table: rotate, none and int8, against plain NumPy."""

import numpy as np
import pytest
from safetensors import safe_open

import abtt
from abtt.maths.value_types import INT8
from abtt.sklearn import AllButTheTop
from support.cli import cli

RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(300, 12)) * np.linspace(3, 0.5, 12) + 2).astype(np.float32)


def as_int8(rows):
    rows = np.asarray(rows, np.float64)
    return np.rint(127 * rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300))


@pytest.mark.parametrize("dim", [1, 5, 11, 12, 30])
def test_rotate_keeps_the_top_directions_beside_the_mean(dim):
    rows = ROWS.astype(np.float64)
    along = rows.mean(axis=0) / np.linalg.norm(rows.mean(axis=0))
    top = np.linalg.svd(rows - np.outer(rows @ along, along))[2][: min(dim, 11)]
    matrix, bias = abtt.fit(rows, method="rotate", dim=dim).to_affine()
    assert matrix.shape == (12, dim) and not bias.any()
    np.testing.assert_allclose(matrix @ matrix.T, top.T @ top, atol=1e-10)


def test_rotate_does_not_turn_with_axes_of_equal_variance():
    even = np.vstack([np.eye(12), -np.eye(12)]) + 1
    first, second = (
        abtt.fit(even + 1e-9 * RNG.normal(size=even.shape), method="rotate").to_affine()[0]
        for _ in range(2)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_wide_rows_are_rotated_to_the_nearest_orthonormal_rows():
    rows = RNG.normal(size=(1100, 1030)) * np.linspace(1, 3, 1030) + 1
    along = rows.mean(axis=0) / np.linalg.norm(rows.mean(axis=0))
    without = rows - np.outer(rows @ along, along)
    kept = np.linalg.eigh(np.cov(without.T))[1][:, :-41:-1].T
    left, _, right = np.linalg.svd(kept @ np.random.RandomState(0).standard_normal((1030, 40)))
    matrix, _ = abtt.fit(rows, method="rotate", dim=40).to_affine()
    np.testing.assert_allclose(matrix, kept.T @ left @ right, atol=1e-8)


def test_rotate_has_limits():
    with pytest.raises(abtt.UsageError, match="dim= up to 4096"):
        abtt.fit(ROWS, method="rotate", dim=4097)
    with pytest.raises(abtt.UsageError, match="one dimension"):
        abtt.fit(ROWS[:, :1], method="rotate")


def test_none_changes_no_bit():
    rows = np.float32([[-0.0, 0.0, 1e-45], [1e30, -1.1, 7]])
    assert abtt.fit(rows, method="none").apply(rows).tobytes() == rows.tobytes()


def test_none_changes_no_bit_of_a_store_which_holds_its_transform(tmp_path):
    np.save(tmp_path / "x.npy", rows := np.float32([[-0.0, 0.0, 1e-45], [1e30, -1.1, 7]]))
    abtt.run(tmp_path / "x.npy", tmp_path / "o.zarr", method="none")
    assert np.asarray(abtt.open(tmp_path / "o.zarr").vectors).tobytes() == rows.tobytes()
    assert abtt.Transform.load(tmp_path / "o.zarr/transform.npz").method == "none"


@pytest.mark.parametrize("scale", [0, 1e-44, 1, 3e37])
def test_int8_fills_its_range_at_any_scale(scale):
    rows = ROWS[:20] * np.float32(scale)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        stored = INT8.encode(rows)
    assert stored.dtype == np.int8 and np.array_equal(stored, as_int8(rows))


@pytest.mark.parametrize("name", ["o.zarr", "o.npy", "o.safetensors", "o.parquet", "o/"])
def test_int8_wider_than_its_source_reads_back_as_numbers(source, table, tmp_path, name):
    dest, saved = f"{tmp_path}/{name}", tmp_path / "t.npz"
    abtt.run(source, dest, method="rotate", dim=45, dtype="int8", save_transform=saved)
    expected = as_int8(abtt.Transform.load(saved).apply(table[1]))
    difference = np.asarray(abtt.open(dest).vectors) - expected
    assert np.abs(difference).max() <= 1 and np.count_nonzero(difference) < 5  # ties in rounding


def test_the_safetensors_library_reads_int8_and_its_mark(source, table, tmp_path):
    cli("convert", source, tmp_path / "o.safetensors", "--dtype", "int8")
    with safe_open(tmp_path / "o.safetensors", "np") as file:
        assert file.metadata() == {"abtt.int8": str(table[1].shape[1])}
        assert np.abs(file.get_tensor("vectors") - as_int8(table[1])).max() <= 1


@pytest.mark.parametrize("name", ["o.bin", "o.vec", "o.txt"])
def test_int8_is_refused_by_formats_of_floats(source, tmp_path, name):
    with pytest.raises(abtt.UsageError, match="has no int8"):
        abtt.run(source, tmp_path / name, dtype="int8")


def test_a_wider_result_gets_shorter_blocks(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((70_000, 4), np.float32))
    wide = {"method": "rotate", "dim": 4096, "dry_run": True}
    plan = abtt.run(tmp_path / "x.npy", tmp_path / "o.npy", **wide)["plan"]
    assert plan["chunk_rows"] == 512 and plan["disk_bytes"] > 70_000 * 4096 * 4


def test_the_transformer_can_widen():
    fitted = AllButTheTop(method="rotate", dim=30).fit(ROWS)
    assert len(fitted.get_feature_names_out()) == 30
    assert np.array_equal(
        fitted.transform(ROWS), abtt.fit(ROWS, method="rotate", dim=30).apply(ROWS)
    )


def test_the_rotation_is_the_same_everywhere():
    matrix, _ = abtt.fit(np.float32([[1, 0, 0], [1, 2, 1], [3, 1, 0]]), method="rotate").to_affine()
    np.testing.assert_allclose(matrix[0], [-0.33269, -0.24351, 0.3402], atol=1e-5)


@pytest.mark.parametrize("method", ["conceptor", "pca-uncentred", "rotate", "none"])
def test_a_zero_row_stays_zero_under_a_linear_map(method):
    assert not abtt.fit(ROWS, method=method, normalize=True).apply(0 * ROWS[:2]).any()


@pytest.mark.parametrize("dtype", ["bit", "int8"])
def test_options_for_lengths_are_said_to_be_idle(source, tmp_path, dtype):
    record = abtt.run(source, tmp_path / "o.npy", dtype=dtype, normalize=True, lengths="sif")
    idle = [each.split()[0] for each in record["warnings"] if "cannot change" in each]
    assert idle == ["--normalize", "--lengths"]
