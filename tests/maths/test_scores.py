"""bit2 rows and Transform.scores, against plain NumPy."""

import numpy as np
import pytest

import abtt

RNG = np.random.default_rng(0)
ROWS = ((RNG.normal(size=(300, 24)) + 1) * RNG.uniform(0.1, 9, (300, 1))).astype("f4")
QUERIES = (RNG.normal(size=(5, 24)) + 1).astype("f4")


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def widened(transform, rows):
    matrix, offset = transform.to_affine()
    along = unit(ROWS.mean(axis=0, dtype="f8")) * (transform.method == "rotate")
    return unit(np.column_stack([rows @ matrix + offset, rows @ along]))


@pytest.mark.parametrize(("method", "dim"), [("rotate", 13), ("rotate", 40), ("pca", 12)])
def test_bit2_is_two_planes_and_two_numbers(method, dim):
    transform = abtt.fit(ROWS, method=method, dim=dim)
    wide = widened(transform, ROWS)
    y, m = wide[:, :-1], wide[:, -1]
    c = np.clip(2 * np.floor(y / (0.996 * np.sqrt((y**2).mean(1, keepdims=True)))) + 1, -3, 3)
    s = (y * y).sum(1) / (y * c).sum(1)

    stored = transform.apply(ROWS, dtype="bit2")
    first, second = np.hsplit(stored[:, :-8], 2)
    np.testing.assert_array_equal(first, transform.apply(ROWS, dtype="bit"))
    np.testing.assert_array_equal(second, np.packbits(c - 2 * np.sign(c) > 0, axis=1))
    np.testing.assert_allclose(stored[:, -8:].copy().view(">f4").T, [s, m], atol=1e-6)
    expected = widened(transform, QUERIES) @ np.column_stack([s[:, None] * c, m]).T
    np.testing.assert_allclose(transform.scores(QUERIES, stored), expected, atol=1e-5)
    zero = transform.apply(np.zeros((1, 24)), dtype="bit2")
    assert not zero.any()
    assert not transform.scores(QUERIES, zero).any()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bit"])
def test_other_types_score_the_cosine_with_a_query_of_floats(dtype):
    transform = abtt.fit(ROWS, method="rotate", dim=12, dtype=dtype)  # as wide as bit2 would be
    stored = transform.apply(ROWS)
    values = np.unpackbits(stored, axis=1)[:, :12] * 2.0 - 1 if dtype == "bit" else stored
    expected = unit(QUERIES @ transform.to_affine()[0]) @ unit(values.astype("f8")).T
    np.testing.assert_allclose(transform.scores(QUERIES, stored), expected, atol=1e-5)
    np.testing.assert_allclose(
        transform.scores(QUERIES[0], stored.tolist()), expected[0], atol=1e-5
    )


@pytest.mark.parametrize(
    "stored",
    [ROWS, np.zeros((3, 16), "u1"), np.zeros((3, 2), "i1"), ROWS[0, :16], [101, 11], ["a"], 5],
)
def test_rows_of_another_shape_are_refused(stored):
    with pytest.raises(abtt.InputError, match="the stored rows"):
        abtt.fit(ROWS, method="rotate", dim=16).scores(QUERIES, stored)


def test_bit2_alone_means_rotate_and_survives_saving(tmp_path):
    transform = abtt.fit(ROWS, dtype="bit2")
    transform.save(tmp_path / "t.npz")
    assert transform.method == "rotate"
    loaded = abtt.Transform.load(tmp_path / "t.npz")
    np.testing.assert_array_equal(loaded.apply(ROWS), transform.apply(ROWS))

    with np.load(tmp_path / "t.npz") as file:  # 0.3 kept the mean only in the profile
        np.savez(tmp_path / "old.npz", **{k: file[k] for k in file if k != "mean_direction"})
    old = abtt.Transform.load(tmp_path / "old.npz")
    expected = transform.scores(QUERIES, transform.apply(ROWS))
    np.testing.assert_allclose(old.scores(QUERIES, old.apply(ROWS)), expected, atol=1e-5)


def test_truncate_keeps_the_first_values_and_unit_lengths():
    for rows, expected in ((ROWS, ROWS[:, :7]), (unit(ROWS), unit(ROWS[:, :7]))):
        found = abtt.fit(rows, method="truncate", dim=7).apply(rows)
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "given",
    [([1, 2],), ([[1, 2]], [1]), ([[np.nan]],), ([[1]], [np.inf]), ([["a"]],), ([[1j]],), ([[]],)],
)
def test_from_affine_refuses_what_is_no_map(given):
    with pytest.raises(abtt.UsageError, match=r"x @ A \+ b"):
        abtt.Transform.from_affine(*given)
