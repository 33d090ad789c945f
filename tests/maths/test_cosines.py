"""Cosines found from those before a map are the mapped rows' own."""

from dataclasses import replace

import numpy as np
import pytest

import abtt
from abtt.maths.cosines import CosinesAfter


def unit(rows):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


@pytest.mark.parametrize("method", ["abtt", "abtt-uncentred", "pvn", "cap"])
@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (0.5, 1), (300, 1), (0.5, 1e-15), (0.5, 1e15)])
def test_they_are_those_of_the_mapped_rows(method, mean, scale):
    rows = np.random.default_rng(0).normal(size=(500, 40)) / np.arange(1, 41) ** 0.5
    rows = (scale * (rows + mean)).astype("f4")
    transform = abtt.fit(rows, 5, method=method)
    # A zero row, a tiny one, and one that the map nearly removes.
    rows[:3] = 0 * rows[0], 1e-6 * rows[1], transform.mean + 1e-2 * (rows[2] - transform.mean)
    mapped = unit(transform.apply(rows).astype("f8"))
    before = unit(rows.astype("f8")).astype("f4")
    found = CosinesAfter(transform._affine, rows[:30])(rows, before[:30] @ before.T)
    np.testing.assert_allclose(found, mapped[:30] @ mapped.T, atol=2e-5)


def test_a_map_whose_components_are_not_orthonormal_is_applied_itself():
    affine = abtt.fit(np.random.default_rng(0).normal(size=(50, 8)), 2)._affine
    assert CosinesAfter.pay_for(affine)
    assert not CosinesAfter.pay_for(replace(affine, components=2 * affine.components))
