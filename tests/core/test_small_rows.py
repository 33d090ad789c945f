"""The means to a smaller table: rotate, none and int8, against plain NumPy."""

import numpy as np
import pytest

import abtt
from abtt.maths.value_types import INT8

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


def test_rotate_has_limits():
    with pytest.raises(abtt.UsageError, match="--dim up to 4096"):
        abtt.fit(ROWS, method="rotate", dim=4097)
    with pytest.raises(abtt.UsageError, match="one dimension"):
        abtt.fit(ROWS[:, :1], method="rotate")


def test_none_changes_no_bit():
    rows = np.float32([[-0.0, 0.0, 1e-45], [1e30, -1.1, 7]])
    assert abtt.fit(rows, method="none").apply(rows).tobytes() == rows.tobytes()


@pytest.mark.parametrize("scale", [0, 1e-44, 1, 3e37])
def test_int8_fills_its_range_at_any_scale(scale):
    rows = ROWS[:20] * np.float32(scale)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        stored = INT8.encode(rows)
    assert stored.dtype == np.int8 and np.array_equal(stored, as_int8(rows))
