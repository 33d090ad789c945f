"""The one shape that every method's result takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from abtt.maths.drift import Profile
from abtt.maths.lengths import Lengths
from abtt.maths.moments import Moments
from abtt.maths.signature import Signature

# Rows are mapped in tiles of this many values, which stay in the processor's cache.
_TILE_VALUES = 1 << 17
_MIN_TILE_ROWS = 256


class _ValueType(Protocol):
    @property
    def has_mean_part(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class AffineMap:
    """With c = x − mean:  y = (c − (c Uᵀ · shrink) U) matrix + offset,  U = `components`."""

    method: str
    mean: np.ndarray  # (d,)
    components: np.ndarray  # (k, d)
    shrink: np.ndarray  # (k,): the share of each component to remove
    offset: np.ndarray  # (output_dim,)
    matrix: np.ndarray | None = None  # (d, output_dim); None is the identity
    normalize: bool = False
    keep_zero_rows: bool = False
    profile: Profile | None = None  # of the rows that it was fitted on
    signature: Signature | None = None  # of the model that gave those rows
    # They need the rows' words or places, so a call leaves them to `table.with_lengths`.
    lengths: Lengths | None = None
    dtype: str | None = None  # what its results are stored as, unless a caller says otherwise
    # Those of its two switches that are on by default, and not because someone asked.
    unasked: tuple[str, ...] = ()
    mean_direction: np.ndarray | None = None  # (d,): the unit direction that `rotate` takes out
    adds_mean_part: bool = False  # set by `for_type` alone, and never saved

    def for_type(self, value_type: _ValueType) -> "AffineMap":
        """The map whose results that type encodes, and which queries of such rows go through.

        For bit2 it gives one more column than `output_dim`: the part along `mean_direction`.
        """
        if not value_type.has_mean_part or self.adds_mean_part:
            return self
        return replace(self, adds_mean_part=True)

    def as_asked(self) -> "AffineMap":
        """For a form that can hold nothing but an affine map."""
        switches: dict[str, Any] = dict.fromkeys(self.unasked, False)
        return replace(self, unasked=(), **switches)

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def output_dim(self) -> int:
        return len(self.offset)

    @property
    def changes_nothing(self) -> bool:
        moves = self.mean.any() or self.offset.any() or self.shrink.any() or self.matrix is not None
        return not (moves or self.normalize or self.lengths or self.adds_mean_part)

    @cached_property
    def restores_zero_rows(self) -> bool:
        """Also where the offset only undoes the centring, which would leave rounding noise."""
        bias, offset = map(np.linalg.norm, (self.offset - self.linear(self.mean), self.offset))
        return self.keep_zero_rows or bool(bias < 1e-9 * offset)

    def gave(self, sums: np.ndarray) -> bool:
        """Whether the rows with these sums around its profile are plainly its own result."""
        removes = self.matrix is None and len(self.shrink) and (self.shrink == 1).all()
        return bool(removes and self.profile and self.profile.lacks_directions(sums))

    def linear(self, rows: np.ndarray) -> np.ndarray:
        """The linear part alone, in float64."""
        if self.matrix is None or len(self.components):
            rows = rows - (rows @ self.components.T * self.shrink) @ self.components
        return rows if self.matrix is None else rows @ self.matrix

    def map_moments(self, moments: Moments) -> Moments:
        """The moments that a table has after the map, before any normalising or lengths."""
        mean = self.linear(moments.mean - self.mean) + self.offset
        covariance = self.linear(moments.covariance)
        # The same from the left. Transposing a wide matrix would take longer than the products.
        covariance -= (self.components.T * self.shrink) @ (self.components @ covariance)
        if self.matrix is not None:
            covariance = self.matrix.T @ covariance
        return Moments(moments.rows, moments.weight, mean, covariance)

    def __call__(self, rows: np.ndarray, overwrite: bool = False) -> np.ndarray:
        """Map (n, d) rows. float64 rows stay float64; all others become float32.

        With `overwrite`, the result may take the place of the rows, which are contiguous floats.
        """
        if self.adds_mean_part:
            return self._with_mean_part(rows)
        dtype = np.float64 if rows.dtype == np.float64 else np.float32
        terms = self._float64_terms if dtype is np.float64 else self._float32_terms
        mean, take, put, matrix, offset = terms
        zero_rows = zero_rows_of(rows) if self.restores_zero_rows else slice(0)
        fits = overwrite and rows.flags.writeable and self.output_dim <= self.dim
        result = np.ndarray((len(rows), self.output_dim), dtype, buffer=rows.data if fits else None)
        step = max(_MIN_TILE_ROWS, _TILE_VALUES // self.dim)
        # The column of ones brings the offset in with the product, which saves a pass.
        coefficients = np.ones((min(step, len(rows)), len(put)), dtype)
        removed = np.empty((len(coefficients), self.dim), dtype)
        # Between arrays of one shape NumPy runs one long loop, not one for each row.
        means = np.tile(mean, (len(coefficients), 1))
        for start in range(0, len(rows), step):
            tile, out = rows[start : start + step], result[start : start + step]
            # Centring comes first: xW − μW would cancel away the digits that matter.
            centred = np.subtract(
                tile, means[: len(tile)], out=out if matrix is None else None, dtype=dtype
            )
            if len(self.components):
                coefficients[: len(tile), :-1] = centred @ take
                centred -= np.matmul(coefficients[: len(tile)], put, out=removed[: len(tile)])
            if matrix is not None:
                np.matmul(centred, matrix, out=out)
            if offset is not None:
                out += offset
            if self.normalize:
                unit_rows(out, out)
        result[zero_rows] = 0
        return result

    def _with_mean_part(self, rows: np.ndarray) -> np.ndarray:
        """Not one wider product, whose rounding could turn a sign that `bit` stores."""
        mapped = self._unscaled(rows)
        parts = np.zeros(len(rows), mapped.dtype)
        if self.mean_direction is not None:
            parts = rows @ self.mean_direction.astype(mapped.dtype)
        return np.column_stack([mapped, parts.astype(mapped.dtype)])

    @cached_property
    def _unscaled(self) -> "AffineMap":
        return replace(self, normalize=False, adds_mean_part=False)

    @cached_property
    def _float32_terms(self) -> tuple:
        return self._terms(np.float32)

    @cached_property
    def _float64_terms(self) -> tuple:
        return self._terms(np.float64)

    def _terms(self, dtype: type) -> tuple:
        mean: np.ndarray = self.mean.astype(dtype)
        # The offset makes up for the rounding of the mean.
        offset = self.offset + self.linear(mean - self.mean)
        in_product = self.matrix is None and len(self.components)
        put = np.vstack([self.components, -offset if in_product else np.zeros(self.dim)])
        return (
            mean,
            np.ascontiguousarray(self.components.T * self.shrink, dtype),
            put.astype(dtype),
            None if self.matrix is None else np.ascontiguousarray(self.matrix, dtype),
            # Adding a zero would turn −0.0 into 0.0.
            None if in_product or not offset.any() else offset.astype(dtype),
        )


def row_norms(rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
    norms = np.sqrt(squares)
    extreme = ~((squares > 1e-30) & (squares < 1e30))
    if extreme.any():
        norms[extreme] = np.linalg.norm(rows[extreme].astype(np.float64), axis=1)
    return norms


def unit_rows(rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Rows scaled to length 1. A zero row stays zero."""
    norms = row_norms(rows)
    return np.divide(rows, np.where(norms > 0, norms, 1)[:, None], out=out)


def zero_rows_of(rows: np.ndarray) -> np.ndarray:
    """Their numbers. Most rows are ruled out by their first value, which saves a pass."""
    possible = np.flatnonzero(rows[:, 0] == 0)
    return possible[~rows[possible].any(axis=1)]


def viewed(affine: Callable[[np.ndarray], np.ndarray] | None, vectors: np.ndarray) -> np.ndarray:
    return vectors if affine is None else affine(vectors)
