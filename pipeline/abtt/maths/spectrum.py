"""Eigendecomposition of a covariance matrix, the same on every run."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from abtt.maths.blas import single_threaded

# Above this width a full decomposition takes seconds, and Lanczos wins for a few vectors.
_WIDE = 1024
# Products are taken in float32, so smaller eigenvalues than this share of the top are noise.
RANK_TOLERANCE = 1e-7
_RESIDUAL_TOLERANCE = 1e-12


class Spectrum(NamedTuple):
    values: np.ndarray  # (k,), largest first, never negative
    vectors: np.ndarray  # (k, d), unit rows whose largest entry is positive

    def head(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.vectors[:count])

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.values > RANK_TOLERANCE * self.values[0]))


def decompose(matrix: np.ndarray, overwrite: bool = False) -> Spectrum:
    """Every eigenpair of a symmetric (d, d) matrix."""
    eigh: Callable[[np.ndarray], Any] = np.linalg.eigh
    if len(matrix) > _WIDE:  # SciPy takes time to import, but holds fewer copies
        import scipy.linalg

        eigh = partial(scipy.linalg.eigh, overwrite_a=overwrite, check_finite=False, driver="evd")
    with single_threaded():
        return _canonical(*eigh(matrix.T))


def suits_lanczos(dim: int, count: int) -> bool:
    return dim > _WIDE and 0 < count <= dim // 16


def decompose_leading(matrix: np.ndarray, count: int) -> Spectrum:
    """The `count` largest eigenpairs, by Lanczos iteration to machine precision."""
    from scipy.linalg.blas import dsymv
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    # ARPACK's test of convergence has an absolute floor, so it gets a matrix of size about 1. A
    # power of two changes no digit.
    scale = 2.0 ** -np.frexp(matrix.diagonal().max())[1]
    # dsymv reads half the matrix; the transpose is the Fortran view that it takes uncopied.
    product = LinearOperator(matrix.shape, lambda v: dsymv(scale, matrix.T, v), dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(len(matrix))
    with single_threaded(), suppress(ArpackError):
        values, columns = eigsh(product, count, which="LA", v0=start, tol=0, maxiter=100)
        residual = np.abs(product.matmat(columns) - columns * values).max()
        found = _canonical(values / scale, columns)
        # Past the matrix's rank ARPACK restarts from a random vector of its own.
        if residual <= _RESIDUAL_TOLERANCE * values.max() and found.rank == count:
            return found
    return decompose(matrix).head(count)


def _canonical(values: np.ndarray, columns: np.ndarray) -> Spectrum:
    order = np.argsort(values, kind="stable")[::-1]
    vectors = columns.T[order]
    for vector in vectors:
        vector *= np.sign(vector[np.abs(vector).argmax()])
    return Spectrum(np.maximum(values[order], 0), vectors)
