"""Each method is a function from moments, and its own parameters, to an affine map."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError
from abtt.maths.affine import AffineMap, unit_rows
from abtt.maths.blas import single_threaded
from abtt.maths.methods import METHODS, parameters_of
from abtt.maths.moments import Moments
from abtt.maths.spectrum import decompose

_CONCEPTOR_APERTURE = 2.0
_ROTATION_SEED = 0
_ROWS_A_WHITENED_DIRECTION = 2


def _low_rank(moments: Moments, components: np.ndarray, shrink: np.ndarray) -> AffineMap:
    return AffineMap("", moments.mean, components, shrink, np.zeros(moments.dim))


def _dense(mean: np.ndarray, matrix: np.ndarray) -> AffineMap:
    nothing = np.empty((0, len(mean)))
    return AffineMap("", mean, nothing, np.empty(0), np.zeros(matrix.shape[1]), matrix)


def all_but_the_top(moments: Moments, components: int) -> AffineMap:
    top = moments.leading(components).vectors if components else np.empty((0, moments.dim))
    return _low_rank(moments, top, np.ones(components))


def uncentred(moments: Moments, components: int) -> AffineMap:
    centred = all_but_the_top(moments, components)
    return replace(centred, offset=-(centred.components @ moments.mean) @ centred.components)


def pvn(moments: Moments, components: int) -> AffineMap:
    values, vectors = moments.leading(components + 1)
    kept = np.divide(values[-1], values[:-1], out=np.ones(components), where=values[:-1] > 0)
    return _low_rank(moments, vectors[:-1], 1 - np.sqrt(kept))


def cap(moments: Moments, components: int) -> AffineMap:
    leading = moments.leading(components + 1)
    # Past the table's rank the next eigenvalue is zero, and a cap at zero would leave nothing.
    ceiling, values = leading.values[max(0, leading.rank - 1)], leading.values[:-1]
    kept = np.divide(ceiling, values, out=np.ones(components), where=values > ceiling)
    return _low_rank(moments, leading.vectors[:-1], 1 - kept)


def pca(moments: Moments, dim: int) -> AffineMap:
    return _dense(moments.mean, moments.spectrum.vectors[:dim].T.copy())


def pca_uncentred(moments: Moments, dim: int) -> AffineMap:
    return _dense(np.zeros(moments.dim), moments.uncentred_spectrum.vectors[:dim].T.copy())


def ppa_pca(moments: Moments, components: int, dim: int) -> AffineMap:
    # The first removal takes components 1..D, PCA keeps the next `dim`, and the second removal
    # zeroes the first D of those.
    matrix = moments.spectrum.vectors[components : components + dim].T.copy()
    matrix[:, :components] = 0
    return _dense(moments.mean, matrix)


def whiten(moments: Moments, dim: int) -> AffineMap:
    values, vectors = moments.spectrum.head(dim)
    # A direction with no variance maps to zero; dividing would blow up its rounding noise.
    live = min(dim, moments.spectrum.rank)
    # Whitening n rows in n − 1 directions puts them all equally far apart.
    if moments.rows < _ROWS_A_WHITENED_DIRECTION * live:
        raise UsageError(
            f"whitening {moments.rows:,} row(s) in {live:,} directions would erase which of them "
            "are alike",
            f"Fit on more rows, or give --dim {max(1, moments.rows // 4)} or less.",
        )
    scale = np.zeros(dim)
    scale[:live] = values[:live] ** -0.5
    return _dense(moments.mean, vectors.T * scale)


def conceptor(moments: Moments) -> AffineMap:
    values, vectors = moments.uncentred_spectrum
    negation = (vectors.T / (1 + values * _CONCEPTOR_APERTURE**2)) @ vectors
    return replace(_dense(moments.mean, negation), offset=moments.mean @ negation)


def rotate(moments: Moments, dim: int) -> AffineMap:
    if moments.dim < 2:
        raise UsageError("rotate would leave nothing of one dimension", "Choose another method.")
    kept = moments.spectrum_beside_mean.vectors[: min(dim, moments.dim - 1)]
    # NumPy promises that this generator, unlike its newer ones, will never change.
    noise = kept @ np.random.RandomState(_ROTATION_SEED).standard_normal((moments.dim, dim))
    # The nearest orthonormal rows to noise are rows of a random orthogonal matrix. Found this way,
    # the map depends on the kept directions' span alone, and not on axes that rounding can turn.
    _make_orthonormal(noise)
    [along] = unit_rows(moments.mean[None])
    return replace(_dense(np.zeros(moments.dim), kept.T @ noise), mean_direction=along)


def _make_orthonormal(rows: np.ndarray) -> None:
    """R becomes (R Rᵀ)^−½ R. An SVD would take twice the time and the memory."""
    values, vectors = decompose(rows @ rows.T, overwrite=True)
    vectors *= np.maximum(values, 1e-15 * values[0])[:, None] ** -0.25
    np.matmul(vectors.T, vectors @ rows, out=rows)


def truncate(moments: Moments, dim: int) -> AffineMap:
    return _dense(np.zeros(moments.dim), np.eye(moments.dim, dim))


def given_map(matrix: Any, offset: Any) -> AffineMap:
    """x @ matrix + offset, from a user's own arrays, which are copied."""
    remedy = "Give a (d, K) matrix A and a (K,) vector b of finite numbers, for x @ A + b."
    try:
        matrix = np.asarray(matrix).astype("f8", casting="same_kind")
        offset = np.zeros(matrix.shape[-1:]) if offset is None else np.asarray(offset)
        offset = offset.astype("f8", casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError("A or b is not an array of real numbers", remedy) from None
    if matrix.ndim != 2 or not matrix.size or offset.shape != matrix.shape[1:]:
        raise UsageError(f"A has shape {matrix.shape}, and b has {offset.shape}", remedy)
    if not all((np.abs(each) <= np.finfo("f4").max).all() for each in (matrix, offset)):
        raise UsageError("A or b holds NaN, or a value beyond float32", remedy)
    return replace(_dense(np.zeros(len(matrix)), matrix), method="affine", offset=offset)


def identity_map(dim: int) -> AffineMap:
    return AffineMap("none", np.zeros(dim), np.empty((0, dim)), np.empty(0), np.zeros(dim))


def unchanged(moments: Moments) -> AffineMap:
    return identity_map(moments.dim)


def fit_map(moments: Moments, name: str, given: Mapping[str, Any]) -> AffineMap:
    parameters = parameters_of(name, moments.dim, given)
    count = parameters.get("components", 0)
    if not moments.weight:
        raise InputError(
            "no rows are left to fit on",
            "Check that the table has rows that are not zero, and that --counts has its words.",
        )
    # n centred rows span at most n − 1 directions; without them all, every row is zero.
    if count and count >= moments.rows - 1:
        raise UsageError(
            f"D = {count} is too large for {moments.rows} row(s): nothing would be left of them",
            f"Choose -D from 0 to {max(0, moments.rows - 2)}, or fit on more rows.",
        )
    with single_threaded():
        return replace(globals()[METHODS[name].function](moments, **parameters), method=name)
