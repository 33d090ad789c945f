"""Measures of how evenly vectors spread over their directions."""

import numpy as np


def isoscore(covariance: np.ndarray) -> float:
    """IsoScore (Rudman et al., 2022): 0 when one direction has all variance, 1 when all share it.

    Its definition reduces to ((Σλ)² / Σλ² − 1) / (d − 1), and both sums are there without an
    eigendecomposition: the trace and the squared Frobenius norm.
    """
    dim, total = len(covariance), np.trace(covariance)
    if dim < 2 or total <= 0:
        return 0.0
    return float(((total / np.linalg.norm(covariance)) ** 2 - 1) / (dim - 1))
