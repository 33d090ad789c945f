"""How far new rows lie from those that a transform was fitted on."""

from dataclasses import dataclass

import numpy as np

from abtt.maths.moments import Moments

_MAX_DIRECTIONS, _DIRECTIONS_OF_A_DENSE_MAP = 32, 3
_LARGEST_RATIO = 1e12
_RARE_DEVIANCE = 16  # as rare as four standard deviations
_LEAST_VALUES, _NOTHING = 16, 1e-5  # a share of the usual, which int8's rounding stays under
_MOST_FREEDOM = 8  # real rows differ in length, however many directions they spread over


@dataclass(frozen=True, eq=False)
class Profile:
    """A compact description of rows. The `sums` of other rows around it simply add up."""

    mean: np.ndarray  # (d,)
    directions: np.ndarray  # (k, d): those that are removed, or else the leading ones
    variances: np.ndarray  # (2,): in all, and along the directions

    @classmethod
    def of(cls, moments: Moments, removed: np.ndarray) -> "Profile | None":
        """None for rows that are all the same, which give no unit to measure in."""
        directions = removed[:_MAX_DIRECTIONS]
        if not len(directions):
            directions = moments.leading(min(moments.dim, _DIRECTIONS_OF_A_DENSE_MAP)).vectors
        variances = _variances(moments.covariance, directions)
        return cls(moments.mean, directions, variances) if (variances > 0).all() else None

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The count, both sums of squares, and the (d,) sum, in units of the fitted spread."""
        with np.errstate(all="ignore"):
            centred = rows - self.mean.astype(rows.dtype)
            centred /= rows.dtype.type(np.sqrt(self.variances[0]))
            along = centred @ self.directions.T.astype(rows.dtype)
            squares = [np.einsum("ij,ij->i", x, x).sum(dtype=np.float64) for x in (centred, along)]
            found = np.array([len(rows), *squares, *(np.ones(len(rows), rows.dtype) @ centred)])
        return np.nan_to_num(found, nan=1e100, posinf=1e100, neginf=-1e100)

    def sums_of_moments(self, moments: Moments) -> np.ndarray:
        shift = (moments.mean - self.mean) / np.sqrt(self.variances[0])
        own = _variances(moments.covariance, self.directions) / self.variances[0]
        squares = own + np.array([shift @ shift, np.sum((self.directions @ shift) ** 2)])
        return moments.rows * np.array([1, *squares, *shift])

    def drift(self, sums: np.ndarray) -> dict[str, float] | None:
        """Without drift the shift and the score are 0, and the two ratios are 1."""
        if not (rows := sums[0]):
            return None
        total, along = sums[1:3] / rows
        fitted_share = self.variances[1] / self.variances[0]
        ratios = [total, along / total / fitted_share if total else 1]
        scale, removed = np.clip(ratios, 1 / _LARGEST_RATIO, _LARGEST_RATIO)
        shift = float(np.linalg.norm(sums[3:] / rows))
        return {
            "rows": int(rows),
            "mean_shift": shift,
            "scale": float(np.sqrt(scale)),
            "removed_variance": float(removed),
            "score": max(shift, *(abs(float(np.log(ratio))) / 2 for ratio in (scale, removed))),
        }

    def lacks_directions(self, sums: np.ndarray) -> bool:
        """Whether varied rows, too many for chance, have nothing along its directions."""
        if (rows := sums[0]) * len(self.directions) < _LEAST_VALUES:
            return False
        total, along, shift = sums[1] / rows, sums[2] / rows, sums[3:] / rows
        mean = self.mean / np.sqrt(self.variances[0])
        mean_along, shift_along = self.directions @ mean, self.directions @ shift
        from_origin = along + 2 * mean_along @ shift_along + mean_along @ mean_along
        spread = total - shift @ shift
        usual = spread * self.variances[1] / self.variances[0]
        return bool(spread > 1e-3 * total and abs(from_origin) < _NOTHING * usual)

    def score_beyond_chance(self, drift: dict[str, float]) -> float:
        """The score of only those figures that a random draw of so many fitted rows hardly gives.

        Each figure is a mean square. The fewer directions hold the variance, the more the shift
        varies, so its degrees of freedom are the fewest that this profile allows.
        """
        rows, shift = drift["rows"], drift["mean_shift"]
        share = self.variances[1] / self.variances[0]
        freedom = min(_MOST_FREEDOM, 1 / (share**2 + (1 - share) * share / len(self.directions)))
        ratios = (drift["scale"] ** 2, drift["removed_variance"])
        scores = [abs(float(np.log(ratio))) / 2 for ratio in ratios if _is_rare(ratio, rows)]
        return max([shift if _is_rare(max(1, rows * shift**2), freedom) else 0.0, *scores])


def _is_rare(ratio: float, freedom: float) -> bool:
    """For a mean of that many squared normal values, as a ratio to what is expected of it."""
    return bool(freedom * (ratio - 1 - np.log(ratio)) > _RARE_DEVIANCE)


def _variances(covariance: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.array([np.trace(covariance), np.sum(directions @ covariance * directions)])


def largest_angle(one: np.ndarray, other: np.ndarray) -> float:
    """In degrees, between the spaces that two sets of orthonormal rows span."""
    fewer, more = sorted((one, other), key=len)
    outside = fewer - fewer @ more.T @ more
    return float(np.degrees(np.arcsin(min(1.0, float(np.linalg.norm(outside, 2))))))


def unstable_gap(moments: Moments, count: int) -> float | None:
    """The gap after eigenvalue `count`, as a share of it, if a refit could close it.

    Sampling alone moves an eigenvalue by about √(2/n) of itself.
    """
    if not 0 < count < moments.dim:
        return None
    last, following = moments.leading(count + 1).values[-2:]
    gap = float(1 - following / last) if last else 0.0
    return gap if gap < np.clip(5 / np.sqrt(moments.rows), 0.02, 0.1) else None
