"""Measures of how evenly vectors spread over their directions."""

import numpy as np

# Past this, the float32 sum of a tile may overflow, and its small terms are slow denormals.
_SAFE_EXPONENT = 80


def isoscore(covariance: np.ndarray) -> float:
    """IsoScore (Rudman et al., 2022): 0 when one direction has all variance, 1 when all share it.

    Its definition reduces to ((Σλ)² / Σλ² − 1) / (d − 1), and both sums are there without an
    eigendecomposition: the trace and the squared Frobenius norm.
    """
    dim, total = len(covariance), np.trace(covariance)
    if dim < 2 or total <= 0:
        return 0.0
    return float(((total / np.linalg.norm(covariance)) ** 2 - 1) / (dim - 1))


def log_partition(projections: np.ndarray, most: float, both_signs: bool = False) -> np.ndarray:
    """log Z(c) = log Σ exp(c·v) for each column of (rows, directions), and then for each −c.

    No projection is further than `most` from zero. They are overwritten.
    """
    if most > _SAFE_EXPONENT:
        return np.concatenate([_shifted(sign * projections) for sign in (1, -1)[: 1 + both_signs]])
    ones = np.ones(len(projections), projections.dtype)
    sums = [ones @ np.exp(projections, out=projections)]
    if both_signs:
        sums.append(ones @ np.divide(1, projections, out=projections))
    return np.log(np.concatenate(sums), dtype=np.float64)


def _shifted(projections: np.ndarray) -> np.ndarray:
    """log Σ exp of each column, with no overflow."""
    top = projections.max(axis=0)
    terms = projections - top
    np.maximum(terms, -_SAFE_EXPONENT, out=terms)
    np.exp(terms, out=terms)
    return top + np.log(np.ones(len(terms), terms.dtype) @ terms, dtype=np.float64)


def approximations(mean: np.ndarray, uncentred_eigenvalues: np.ndarray) -> tuple[float, float]:
    """The first- and second-order expansions of min Z / max Z, with each term divided by n."""
    norm = float(np.linalg.norm(mean))
    low, high = float(uncentred_eigenvalues.min()), float(uncentred_eigenvalues.max())
    return (1 - norm) / (1 + norm), (1 - norm + low / 2) / (1 + norm + high / 2)


def gaussian_singular_values(rows: int, dim: int) -> np.ndarray:
    """Those of one standard normal (rows, dim) matrix, divided by √rows, without making it.

    Householder reflections take such a matrix to a bidiagonal one of independent χ variables.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    rng, short, long = np.random.default_rng(0), min(rows, dim), max(rows, dim)
    diagonal = rng.chisquare(long - np.arange(short))
    beside = rng.chisquare(np.arange(short - 1, 0, -1))
    squares = eigvalsh_tridiagonal(diagonal + np.append(0, beside), np.sqrt(diagonal[:-1] * beside))
    return np.pad(np.sqrt(np.maximum(squares[::-1], 0) / rows), (0, dim - short))
