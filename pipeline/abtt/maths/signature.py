"""What tells one model's vectors from another's, whatever their topic.

A final layer norm leaves a model's rows a few directions in which they do not vary. Some are
single values, which are then zero in every row.
"""

from dataclasses import dataclass, replace

import numpy as np

from abtt.maths.drift import Profile
from abtt.maths.moments import Moments

_LEAST_DIM, _WIDEST_SPECTRUM = 64, 2048  # a wider one would take longer than the fit
_LEAST_ROWS, _LEAST_RANK = 32, 5  # so that rounding leaves no value zero in all by chance
_MOST_DIRECTIONS = 8  # more are a sign of too few different rows
_EMPTY = 1e-4  # of the median eigenvalue
_ZERO = 1e-6  # of a row's length
_SPREADS = 30
_FLOOR = 1e-3  # of a row's length; half precision stays under it
_ROUNDING_STEPS = 2  # seven times the error of rounding
_LENGTH_RATIO = 3


@dataclass(frozen=True, eq=False)
class Signature:
    """The directions in which a model's rows are constant. There may be none."""

    directions: np.ndarray  # (k, d), orthonormal
    # The next two are shares of `length`.
    offsets: np.ndarray  # (k,): the constants, which come of the layer norm's bias
    spreads: np.ndarray  # (k,): the standard deviations
    length: float  # the rows' root mean square
    ordinary: np.ndarray  # (d,) bool: the values that vary about as much as most do
    is_whole: bool  # the directions are all that there are, and not only the zero values

    @classmethod
    def of(cls, moments: Moments) -> "Signature | None":
        """None for rows that cannot tell, such as counts, whose unused values a new topic uses."""
        variances = moments.covariance.diagonal()
        usual = np.median(variances)
        if moments.rows < _LEAST_ROWS or not _is_dense(moments.mean) or usual <= 0:
            return None
        if variances.sum() ** 2 < _LEAST_RANK * np.vdot(moments.covariance, moments.covariance):
            return None
        length = float(np.sqrt(variances.sum() + moments.mean @ moments.mean))
        directions = _empty_directions(moments)
        is_whole = directions is not None
        if directions is None:
            directions = _axes(variances + moments.mean**2 < (_ZERO * length) ** 2)
        # Products in float32 can leave a variance just under zero.
        spreads = np.sqrt(np.abs(np.sum(directions @ moments.covariance * directions, axis=1)))
        ordinary = (variances > usual / 16) & (variances < usual * 4)
        offsets = directions @ moments.mean
        return cls(directions, offsets / length, spreads / length, length, ordinary, is_whole)

    @classmethod
    def of_profile(cls, profile: Profile) -> "Signature | None":
        """For a transform that kept none: the values that are zero in all that it did keep."""
        length = float(np.sqrt(profile.variances[0] + profile.mean @ profile.mean))
        largest = np.abs([profile.mean / length, *profile.directions]).max(axis=0)
        directions = _axes(largest < _ZERO)
        count, (total, along) = len(profile.directions), profile.variances
        is_varied = along / total < count / (count + _LEAST_RANK)
        if not (len(directions) and is_varied and _is_dense(profile.mean)):
            return None
        zeros = np.zeros(len(directions))
        return cls(directions, zeros, zeros, length, np.zeros(len(profile.mean), bool), False)

    def allowing_zeros_of(self, rows: np.ndarray) -> "Signature":
        """For some of the fitted rows: a zero that is common in those is no sign of a stranger."""
        rows = rows[rows.any(axis=1)]
        is_rare = (np.abs(rows) <= _ZERO).sum(axis=0) <= 0.05 * len(rows)
        return replace(self, ordinary=self.ordinary & is_rare)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """How far each of (n, d) rows lies, where 1 is the limit for the model's own.

        A row's scale does not count. One that is zero or not finite lies at 0.
        """
        if not len(self.directions):
            return np.zeros(len(rows))
        rows = rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            along = rows @ self.directions.T.astype(rows.dtype) / lengths
            # Scaling a row to another length scales its constants too.
            one = self.offsets * np.minimum(1 / _LENGTH_RATIO, self.length / lengths)
            other = self.offsets * np.maximum(_LENGTH_RATIO, self.length / lengths)
            along -= np.clip(along, np.minimum(one, other), np.maximum(one, other))
            limits = np.maximum(_SPREADS * self.spreads, _FLOOR)
            distances = np.nan_to_num(np.linalg.norm(along / limits, axis=1), posinf=0)
            if len(far := np.flatnonzero(distances > 1)):
                rounding = _ROUNDING_STEPS * _steps(rows[far])[1][:, None] / lengths[far]
                distances[far] = np.linalg.norm(along[far] / np.maximum(limits, rounding), axis=1)
        return distances

    def strangers(self, rows: np.ndarray) -> np.ndarray:
        """Which of (n, d) rows seem to be another model's."""
        return (self.distances(rows) > 1) | self.with_foreign_zeros(rows)

    def with_foreign_zeros(self, rows: np.ndarray) -> np.ndarray:
        """Which unit rows share a zero where this model has an ordinary value. It takes several.

        That tells a sibling model, which is empty wherever this one is, and somewhere else too.
        """
        found = np.zeros(len(rows), bool)
        least = max(8, len(rows) // 200)
        if len(rows) < least or not self.ordinary.any():
            return found
        # A sample names the columns, which saves a pass.
        sample = np.abs(rows[:: 1 if len(rows) < 512 else 7], dtype=np.float32)
        sample_rows, columns = np.divmod(np.flatnonzero(sample <= _ZERO / 4), rows.shape[1])
        columns = columns[np.bincount(sample_rows)[sample_rows] <= _MOST_DIRECTIONS]
        if len(columns) < 3:
            return found
        counts = np.bincount(columns, minlength=rows.shape[1]) * self.ordinary
        for column in np.flatnonzero(counts > 2 + 4 * np.median(counts))[:_MOST_DIRECTIONS]:
            if len(at := np.flatnonzero(np.abs(rows[:, column]) <= _ZERO / 4)) < least:
                continue
            finest, usual = _steps(suspects := rows[at].astype(np.float32))
            # Rounded or sparse rows have zeros of their own, and copies of a row count once.
            is_dense = (np.abs(suspects) <= _ZERO / 4).sum(axis=1) <= _MOST_DIRECTIONS
            is_unit = np.abs(np.linalg.norm(suspects, axis=1) - 1) < 0.01
            telling = (usual > 8 * finest) & is_dense & is_unit
            if len(np.unique(suspects[telling].sum(axis=1))) >= least:
                found[at[is_dense & is_unit]] = True
        return found


def _is_dense(mean: np.ndarray) -> bool:
    """Whether the rows are wide and signed, as a model's are."""
    return len(mean) >= _LEAST_DIM and bool(np.mean(mean < 0) > 0.1)


def _axes(chosen: np.ndarray) -> np.ndarray:
    columns = np.flatnonzero(chosen) if chosen.sum() <= _MOST_DIRECTIONS else np.zeros(0, int)
    return (columns[:, None] == np.arange(len(chosen))).astype(np.float64)


def _empty_directions(moments: Moments) -> np.ndarray | None:
    """None where the rows are too few, or too much alike, to fill all the other directions."""
    if moments.dim > _WIDEST_SPECTRUM or moments.rows < 1.5 * moments.dim:
        return None
    values, vectors = moments.spectrum.values[::-1], moments.spectrum.vectors[::-1]
    median = np.median(values)
    count = int((values <= _EMPTY * median).sum())
    # With as many different rows as dimensions, the eighth of the rest is about (16 / d)² of it.
    if count > _MOST_DIRECTIONS or values[count + 7] < 5 * (16 / moments.dim) ** 2 * median:
        return None
    return vectors[:count].copy()


def _steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the median gap between each row's different values: its rounding, if any."""
    gaps = np.diff(np.sort(rows, axis=1), axis=1)
    count = (gaps > 0).sum(axis=1)
    gaps = np.sort(np.where(gaps > 0, gaps, np.inf), axis=1)
    return gaps[:, 0], gaps[np.arange(len(rows)), count // 2]
