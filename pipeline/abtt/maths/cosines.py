"""Cosines after a map of low rank, found from those before it.

Such a map is f(x) = x L + t, where L = I − Uᵀ diag(shrink) U and U has k rows. So f(w)·f(x) differs
from w·x by k + 2 terms, where a product of the mapped rows would take d.
"""

import numpy as np

from abtt.maths.affine import AffineMap, row_norms, unit_rows

# A row that keeps less of its squared length would lose too many digits in a difference.
_LEAST_KEPT = 0.01
_LENGTHS = (1e-9, 1e9)  # beyond these, the terms may leave float32's range


class CosinesAfter:
    """Between some fixed (m, d) words and any rows."""

    def __init__(self, affine: AffineMap, words: np.ndarray) -> None:
        self._affine, self._mapped = affine, unit_rows(affine(words))
        shift = affine.offset - affine.linear(affine.mean)
        with np.errstate(all="ignore"):
            self._shift_squared = np.float32(shift @ shift)
            self._directions = np.vstack([affine.components, affine.linear(shift)]).T.astype("f4")
            # L² = I − Uᵀ diag(lost) U
            self._lost = (affine.shrink * (2 - affine.shrink)).astype(np.float32)
            terms, self._word_scales = self._terms_of(words)
            along, along_shift, inverse_lengths = terms[:, :-2], terms[:, -2], terms[:, -1]
            with_shift = along_shift + inverse_lengths * self._shift_squared
            self._weights = np.column_stack([-along * self._lost, inverse_lengths, with_shift])

    @staticmethod
    def pay_for(affine: AffineMap) -> bool:
        rows = affine.components
        is_low_rank = affine.matrix is None and 2 * len(rows) <= affine.dim
        return is_low_rank and np.allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-6)

    def _terms_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k + 2 terms over |x|, and |x| / |f(x)| or NaN where that would be inexact."""
        with np.errstate(all="ignore"):
            lengths = row_norms(rows)
            inverse_lengths = 1 / lengths
            terms = np.column_stack([rows @ self._directions, np.ones(len(rows), np.float32)])
            terms *= inverse_lengths[:, None]
            whole = 1 + inverse_lengths**2 * self._shift_squared
            kept = whole - terms[:, :-2] ** 2 @ self._lost + 2 * inverse_lengths * terms[:, -2]
            is_exact = (kept > _LEAST_KEPT * whole) & (lengths == lengths.clip(*_LENGTHS))
            return terms, np.where(is_exact, kept**-0.5, np.nan)

    def __call__(self, rows: np.ndarray, before: np.ndarray) -> np.ndarray:
        """(m, n), from (n, d) rows and their (m, n) cosines before the map."""
        terms, scales = self._terms_of(rows)
        with np.errstate(all="ignore"):
            cosines = self._weights @ terms.T
            cosines += before
            cosines *= scales
            cosines *= self._word_scales[:, None]
        if (inexact := np.isnan(self._word_scales)).any():
            cosines[inexact] = self._mapped[inexact] @ unit_rows(self._affine(rows)).T
        if (inexact := np.isnan(scales)).any():
            cosines[:, inexact] = self._mapped @ unit_rows(self._affine(rows[inexact])).T
        return cosines
