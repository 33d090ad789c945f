"""Each method is a function from moments to an affine map."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from abtt.errors import InputError, UsageError
from abtt.maths.affine import AffineMap
from abtt.maths.blas import single_threaded
from abtt.maths.moments import Moments
from abtt.maths.spectrum import decompose

_CONCEPTOR_APERTURE = 2.0


def _low_rank(moments: Moments, components: np.ndarray, shrink: np.ndarray) -> AffineMap:
    return AffineMap("", moments.mean, components, shrink, np.zeros(moments.dim))


def _dense(mean: np.ndarray, matrix: np.ndarray) -> AffineMap:
    nothing = np.empty((0, len(mean)))
    return AffineMap("", mean, nothing, np.empty(0), np.zeros(matrix.shape[1]), matrix)


def _abtt(moments: Moments, count: int, dim: int) -> AffineMap:
    top = moments.leading(count).vectors if count else np.empty((0, moments.dim))
    return _low_rank(moments, top, np.ones(count))


def _abtt_uncentred(moments: Moments, count: int, dim: int) -> AffineMap:
    centred = _abtt(moments, count, dim)
    return replace(centred, offset=-(centred.components @ moments.mean) @ centred.components)


def _pvn(moments: Moments, count: int, dim: int) -> AffineMap:
    values, vectors = moments.leading(count + 1)
    kept = np.divide(values[count], values[:count], out=np.ones(count), where=values[:count] > 0)
    return _low_rank(moments, vectors[:count], 1 - np.sqrt(kept))


def _ppa_pca(moments: Moments, count: int, dim: int) -> AffineMap:
    # The first removal takes components 1..D, PCA keeps the next `dim`, and the second removal
    # zeroes the first D of those.
    matrix = moments.spectrum.vectors[count : count + dim].T.copy()
    matrix[:, :count] = 0
    return _dense(moments.mean, matrix)


def _whiten(moments: Moments, count: int, dim: int) -> AffineMap:
    values, vectors = moments.spectrum.head(dim)
    # A direction with no variance maps to zero; dividing would blow up its rounding noise.
    live = min(dim, moments.spectrum.rank)
    scale = np.zeros(dim)
    scale[:live] = values[:live] ** -0.5
    return _dense(moments.mean, vectors.T * scale)


def _conceptor(moments: Moments, count: int, dim: int) -> AffineMap:
    values, vectors = decompose(moments.uncentred)
    negation = (vectors.T / (1 + values * _CONCEPTOR_APERTURE**2)) @ vectors
    return replace(_dense(moments.mean, negation), offset=moments.mean @ negation)


def _rule_of_thumb(dim: int) -> int:
    return max(1, round(dim / 100))


@dataclass(frozen=True)
class Method:
    build: Callable[[Moments, int, int], AffineMap]
    default_components: Callable[[int], int] | None = None  # None: the method has no D
    default_dim: Callable[[int], int] | None = None  # None: it cannot reduce the dimension
    by_frequency: bool = False  # weights rows by rank unless told otherwise
    rescales: bool = False  # a share of variance removed would mean nothing


METHODS = {
    "abtt": Method(_abtt, _rule_of_thumb),
    "abtt-uncentred": Method(_abtt_uncentred, _rule_of_thumb),
    "pvn": Method(_pvn, lambda d: max(1, round(11 * d / 300))),
    "ppa-pca": Method(_ppa_pca, lambda d: max(1, round(7 * d / 300)), lambda d: max(1, d // 2)),
    "whiten": Method(_whiten, None, lambda d: d, rescales=True),
    "zipf-whiten": Method(_whiten, None, lambda d: d, by_frequency=True, rescales=True),
    "conceptor": Method(_conceptor),
}


def check_method(name: str, components: int | None, dim: int | None) -> Method:
    """The method of that name, if it takes the given settings."""
    if name not in METHODS:
        raise UsageError(f"there is no method {name!r}", f"Choose from {', '.join(METHODS)}.")
    method = METHODS[name]
    if components is not None and not method.default_components:
        raise UsageError(f"the method {name} removes no set number of components", "Leave out -D.")
    if dim is not None and not method.default_dim:
        able = ", ".join(other for other, m in METHODS.items() if m.default_dim)
        raise UsageError(
            f"the method {name} cannot reduce the dimension", f"--dim goes with {able}."
        )
    return method


def resolve(name: str, width: int, components: int | None, dim: int | None) -> tuple[int, int]:
    """D and the output dimension for vectors of `width` numbers, with defaults filled in."""
    method = check_method(name, components, dim)
    if components is None:
        components = method.default_components(width) if method.default_components else 0
    if dim is None:
        dim = method.default_dim(width) if method.default_dim else width
    if components >= width:
        raise UsageError(
            f"D = {components} is too large for vectors of {width} dimensions",
            f"Choose -D from 0 to {width - 1}.",
        )
    widest = width - components if method.default_dim else width
    if dim > widest:
        raise UsageError(
            f"--dim {dim} is more than the {widest} dimensions that {name} has to choose from",
            f"Choose --dim up to {widest}.",
        )
    if components >= dim:
        raise UsageError(
            f"D = {components} is too large for an output of {dim} dimensions",
            "Choose a smaller -D or a larger --dim.",
        )
    return components, dim


def fit_map(
    moments: Moments, name: str, components: int | None = None, dim: int | None = None
) -> AffineMap:
    count, output_dim = resolve(name, moments.dim, components, dim)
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
        return replace(METHODS[name].build(moments, count, output_dim), method=name)
