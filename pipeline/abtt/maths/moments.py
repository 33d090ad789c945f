"""Mean and covariance as a summary that merges exactly."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from abtt.maths.spectrum import Spectrum, decompose, decompose_leading, suits_lanczos

# A float32 sum of squares outside this range has overflowed or lost digits to underflow.
_FLOAT32_SAFE = (1e-20, 1e36)
# Longer float32 sums lose accuracy.
_ROWS_PER_PRODUCT = 1 << 16
# NumPy mirrors each symmetric product, slowly for a wide one. So only panels of this many columns
# on and above the diagonal are multiplied, and the sum is mirrored once.
_PANEL = 512


@dataclass(frozen=True, eq=False)
class Moments:
    """What the methods need to know of a table, in float64."""

    rows: int
    weight: float  # equals `rows` unless rows are weighted
    mean: np.ndarray  # (d,)
    covariance: np.ndarray  # (d, d), divided by `weight`
    _leading: dict[int, Spectrum] = field(default_factory=dict, repr=False)

    @property
    def dim(self) -> int:
        return len(self.mean)

    @cached_property
    def spectrum(self) -> Spectrum:
        return decompose(self.covariance)

    @cached_property
    def uncentred_spectrum(self) -> Spectrum:
        """Of XᵀX / n."""
        return decompose(self.covariance + np.outer(self.mean, self.mean), overwrite=True)

    @cached_property
    def spectrum_beside_mean(self) -> Spectrum:
        """Of the rows with the mean's direction taken out."""
        along = self.mean / (np.linalg.norm(self.mean) or 1)
        without = self.covariance - np.outer(along, along @ self.covariance)
        # That direction gets a negative variance, so it comes last even in a table of low rank.
        without -= np.outer(without @ along + (np.trace(self.covariance) or 1) * along, along)
        return decompose(without, overwrite=True)

    def leading(self, count: int) -> Spectrum:
        if suits_lanczos(self.dim, count):
            if count not in self._leading:
                self._leading[count] = decompose_leading(self.covariance, count)
            return self._leading[count]
        return self.spectrum.head(count)


class Accumulator:
    """Gathers blocks of rows, or moments, in the order given.

    Each block is centred on its own mean before it is multiplied, so float32 products stay
    accurate however far the table lies from the origin. The scatter between the blocks' means
    is added once, in `finish`.
    """

    def __init__(self, dim: int) -> None:
        self._rows = 0
        self._scatter = np.zeros((dim, dim))
        self._panels = [slice(start, start + _PANEL) for start in range(0, dim, _PANEL)]
        self._groups: list[tuple[float, np.ndarray]] = []
        self._residuals: list[np.ndarray] = []

    def add_rows(
        self, vectors: np.ndarray, weights: np.ndarray | None = None, overwrite: bool = False
    ) -> None:
        """Add (n, d) rows, with an optional (n,) weight each. Rows of weight 0 do not count."""
        if weights is not None and not weights.all():
            vectors, weights = vectors[weights > 0], weights[weights > 0]
        for start in range(0, len(vectors), _ROWS_PER_PRODUCT):
            rows = slice(start, start + _ROWS_PER_PRODUCT)
            own = None if weights is None else weights[rows].astype(np.float64)
            self._add_block(vectors[rows], own, overwrite and weights is None)

    def _add_block(self, vectors: np.ndarray, weights: np.ndarray | None, overwrite: bool) -> None:
        weight = float(len(vectors) if weights is None else weights.sum())
        scale = weight / len(vectors)
        relative = np.ones(len(vectors)) if weights is None else weights / scale
        shares = (relative / len(vectors)).astype(vectors.dtype)
        with np.errstate(all="ignore"):
            centre = np.dot(shares, vectors)  # for so few results, `@` keeps Python's lock
            in_place = overwrite and _is_surely_safe(vectors)
            centred = np.subtract(vectors, centre, out=vectors if in_place else None)
            # The centre is rounded; this is what it lacks of the true mean.
            residual = np.dot(shares, centred).astype(np.float64)
            if weights is not None:
                centred *= np.sqrt(relative).astype(vectors.dtype)[:, None]
            squares = [centred[:, panel].T @ centred[:, panel] for panel in self._panels]
        low, high = _FLOAT32_SAFE
        largest = np.max([square.diagonal().max() for square in squares])
        if vectors.dtype == np.float32 and not low < largest < high:
            self._add_block(vectors.astype(np.float64), weights, overwrite=False)
            return
        for panel, square in zip(self._panels, squares, strict=True):
            right = slice(panel.stop, None)
            beside = centred[:, panel].T @ centred[:, right]
            for columns, product in ((panel, square), (right, beside)):
                weighted = product if weights is None else product * np.float64(scale)
                self._scatter[panel, columns] += weighted
        self._rows += len(vectors)
        self._groups.append((weight, centre + residual))
        self._residuals.append(residual * np.sqrt(weight))

    def add_moments(self, moments: Moments) -> None:
        if moments.weight:
            self._scatter += moments.covariance * moments.weight
            self._rows += moments.rows
            self._groups.append((moments.weight, moments.mean))

    def finish(self) -> Moments:
        """The moments of all that was added. The accumulator is spent afterwards."""
        scatter = self._scatter
        if not self._groups:
            return Moments(0, 0.0, np.zeros(len(scatter)), scatter)
        if self._residuals:  # rows were added
            for upper, lower in combinations(self._panels, 2):
                scatter[lower, upper] = scatter[upper, lower].T
        weights = np.array([weight for weight, _ in self._groups])
        means = np.array([mean for _, mean in self._groups])
        total = float(weights.sum())
        mean = means[0] + weights @ (means - means[0]) / total
        between = (means - mean) * np.sqrt(weights)[:, None]
        plus = np.vstack([between, *self._residuals])
        minus = np.vstack([between, *(-residual for residual in self._residuals)])
        scatter += plus.T @ minus
        scatter /= total
        return Moments(self._rows, total, mean, scatter)


def _is_surely_safe(vectors: np.ndarray) -> bool:
    """Whether the centred squares must lie in `_FLOAT32_SAFE`, so that no second try is needed."""
    low, high = _FLOAT32_SAFE
    apart = np.abs(vectors[0] - vectors[-1]).max()
    return bool(apart**2 > 4 * low and np.vdot(vectors, vectors) < high / 4)


def merge(parts: Iterable[Moments], dim: int) -> Moments:
    """The moments of the parts' rows taken together."""
    accumulator = Accumulator(dim)
    for part in parts:
        accumulator.add_moments(part)
    return accumulator.finish()


def moments_of(vectors: np.ndarray, weights: np.ndarray | None = None) -> Moments:
    accumulator = Accumulator(vectors.shape[1])
    accumulator.add_rows(vectors, weights)
    return accumulator.finish()
