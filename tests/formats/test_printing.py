"""Printed floats, against NumPy's Dragon4."""

import numpy as np
import pytest

from abtt import kernel
from abtt.formats.text.printing import format_rows


@pytest.fixture(autouse=True, params=["as installed", "plain"])
def path(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(kernel, "compiled", None)


def shortest(value):
    mantissa, exponent = np.format_float_scientific(value, trim="-").split("e")
    if -6 <= int(exponent) < 10:
        return np.format_float_positional(value, trim="0")
    return f"{mantissa}e{int(exponent):+}"


def check(values, dim, separator=" "):
    rows = np.resize(np.asarray(values, np.float32), (-(-len(values) // dim), dim))
    printed = format_rows(rows, separator)
    printed.validate(full=True)
    for row, text in zip(rows, printed.to_pylist(), strict=True):
        assert text.decode() == "".join(separator + shortest(value) for value in row)


def with_neighbours(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    near = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    return np.concatenate([near, -near])


@pytest.mark.parametrize("dim", [1, 7])
def test_powers_of_two_and_ten(dim):
    check(with_neighbours([*2.0 ** np.arange(-149, 128), *10.0 ** np.arange(-45, 39)]), dim, ",")


def test_short_decimals_and_ties():
    digits = np.arange(1, 2000, 7)[:, None]
    check((digits * 10.0 ** np.arange(-9, 14)).ravel(), 1)
    check((digits * 2.0 ** np.arange(-24, 0)).ravel(), 1)


@pytest.mark.parametrize("count", [20_000, pytest.param(500_000, marks=pytest.mark.exhaustive)])
def test_random_values(count):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, count // 4, np.uint32).view(np.float32)
    usual = rng.normal(size=count) * 10 ** rng.uniform(-6, 6, count)
    check(rng.permutation([*any_bits[np.isfinite(any_bits)], *usual]), 3)


def test_no_rows_and_rows_that_are_not_contiguous():
    assert format_rows(np.empty((0, 3), np.float32), " ").to_pylist() == []
    columns = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert format_rows(columns, " ").to_pylist() == [b" 0.0 3.0", b" 1.0 4.0", b" 2.0 5.0"]
