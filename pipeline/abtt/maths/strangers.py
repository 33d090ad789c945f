"""Tells two models' rows apart in a sample that may hold both.

A model's last layer leaves its rows empty in a few directions. A mixed table has no such
direction, but one side of it does, and the other side lies far from zero there.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from abtt.maths.affine import row_norms, unit_rows

Reach = Literal["full", "partial", "none"]
# As shares of a typical value, which in a row of length 1 is 1/√d.
_DEAD = 2e-4  # a coordinate that a model never uses
_ROUNDING = 4e-3  # what float16 or four decimals can put in an empty direction
_FAR = 0.05  # the least for a typical stranger
_COARSE = 0.25  # a step of rounding that leaves nothing to tell by, as in bits

_EMPTY = 1e-4  # of the median eigenvalue
_MOST_EMPTY = 8  # rows with more empty directions are just few, or alike
_GAP = 50  # a typical stranger, in multiples of the other rows' noise
_LEAST_ROWS = _LEAST_DIM = 32
_MOST_PATTERNS = 4  # of zero coordinates; a table with more is sparse
_ROWS_PER_DIM = 1.2  # any d - 1 rows have an empty direction
_STEPS = 8


@dataclass(frozen=True, eq=False)
class Divide:
    """One side's rows lie within `limit` of zero in these directions, and the other's do not."""

    directions: np.ndarray  # (d, k)
    limit: float  # as a share of a row's length
    strangers_are_empty: bool = False

    def strangers(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        is_empty = row_norms(rows @ self.directions.astype(rows.dtype)) <= self.limit * lengths
        return is_empty == self.strangers_are_empty


def find_divides(sample: np.ndarray) -> tuple[list[Divide], Reach]:
    """The tests for a table's strangers, and how much they can tell. No row may be zero."""
    dim = sample.shape[1]
    if len(sample) < _LEAST_ROWS or dim < _LEAST_DIM:
        return [], "none"
    # Rows that are all but equal would agree on a zero by chance, so one stands for them.
    signs = np.packbits(sample > np.median(sample[:256], axis=0), axis=1)
    sample = sample[np.sort(np.unique(signs, axis=0, return_index=True)[1])]
    rows = unit_rows(sample.astype(np.float64))
    sizes = np.abs(rows)
    step = float(np.median(sizes.min(axis=0, where=sizes > 0, initial=1)))  # of rounded values
    patterns = _zero_patterns(sample, sizes, step)
    if len(patterns) > _MOST_PATTERNS or len(rows) < _LEAST_ROWS or step > _COARSE / dim**0.5:
        return [], "none"
    if patterns:
        return [_by_coordinates(rows, columns) for columns in patterns], "full"
    if len(rows) < 2 * dim:
        return [], "partial" if (sizes.max(axis=0) < _DEAD / dim**0.5).any() else "none"
    del sample, sizes
    values, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    is_shared = values < _EMPTY * np.median(values[values > 1e-12])
    rest = vectors[:, ~is_shared]
    divides = []
    if 0 < is_shared.sum() <= _MOST_EMPTY:  # for strangers so few that the sample has hardly any
        noise = _noise(row_norms(rows @ vectors[:, is_shared]))
        divides.append(Divide(vectors[:, is_shared], max(2 * _GAP * noise, _FAR / dim**0.5)))
    rows = rows @ rest
    if rest.shape[1] >= _LEAST_DIM and (found := _by_direction(rows)):
        divides.append(Divide(rest @ found.directions, found.limit, found.strangers_are_empty))
    return divides, "full" if divides else "none"


def _noise(distances: np.ndarray) -> float:
    """Their root mean square if they are normal, whatever a few strangers add."""
    return 1.5 * float(np.median(distances))


def _zero_patterns(sample: np.ndarray, sizes: np.ndarray, step: float) -> list[list[int]]:
    """The coordinates that are zero in some rows beyond chance, grouped by those rows."""
    typical = sizes.shape[1] ** -0.5
    is_zero, near = sizes < _DEAD * typical, max(_FAR * typical, 2 * step)
    zeros = is_zero.sum(axis=0)
    nearly = (sizes < near).sum(axis=0) - zeros
    # Where only some rows were rounded, the ordinary coordinates show how many zeros that makes.
    ordinary = zeros < nearly
    seen = zeros[ordinary].sum() / max(1, nearly[ordinary].sum())
    by_chance = nearly * max(seen, max(_DEAD * typical, step / 2) / near)
    groups: list[tuple[np.ndarray, list[int]]] = []
    for column in np.flatnonzero((zeros > 7 + 4 * by_chance) & (zeros < len(sizes))).tolist():
        others = ~is_zero[:, column]
        is_flag = 2 * len(np.unique(sample[others, column])) < min(others.sum(), 16)
        if is_flag or np.median(sizes[others, column]) < near:
            continue
        minority = others if 2 * others.sum() < len(others) else ~others
        for first, columns in groups:
            both, either = (first & minority).sum(), (first | minority).sum()
            if 4 * both > 3 * either and 2 * abs(zeros[column] - zeros[columns[0]]) < len(others):
                columns.append(column)
                break
        else:
            groups.append((minority, [column]))
        if len(groups) > _MOST_PATTERNS:
            break
    return [columns for _, columns in groups]


def _by_coordinates(rows: np.ndarray, columns: list[int]) -> Divide:
    dim = rows.shape[1]
    dead = _DEAD / dim**0.5
    is_empty = (np.abs(rows[:, columns]) < dead).all(axis=1)
    noise = _noise(row_norms(rows[is_empty][:, columns]))
    are_few = bool(2 * is_empty.sum() < len(rows))
    # The limit leans towards the strangers, so that doubt names no row.
    limit = max(10 * noise, dead / 20) if are_few else max(30 * noise, dead)
    return Divide(np.eye(dim)[:, columns], limit, are_few)


def _emptiest(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvalues, the last direction, and each row's distance in it if fitted without it."""
    weighted = rows[weights > 0]
    weighted *= np.sqrt(weights[weights > 0])[:, None]
    values, vectors = np.linalg.eigh(weighted.T @ weighted)
    weighted = weighted.astype(np.float32)
    scaled = vectors[:, 1:] / np.sqrt(np.maximum(values[1:], 1e-12 * values[-1]))
    leverage = row_norms(weighted @ scaled.astype(np.float32)) ** 2
    distances = np.abs(rows @ vectors[:, 0])
    distances[weights > 0] /= np.maximum(1 - leverage, 1e-3)
    return values, vectors[:, :1], distances


def _starts(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Weights that may favour one model: all rows, then each half along the top directions."""
    yield np.ones(len(rows))
    for scores in rows[:, :-4:-1].T:
        yield from ((side * (scores - np.median(scores)) > 0) * 1.0 for side in (1, -1))


def _by_direction(rows: np.ndarray) -> Divide | None:
    """Weighs down the rows that are far out in the emptiest direction, until the rest are empty.

    The rows are given along their eigenvectors, the strongest last.
    """
    for weights in _starts(rows):
        before = np.inf
        for _ in range(_STEPS):
            values, _, distances = _emptiest(rows, weights)
            is_thin = values[0] < _EMPTY * np.median(values)
            if is_thin and (found := _if_real_gap(rows, distances)):
                return found
            if (middle := np.median(distances)) > 0.9 * before or not middle:
                break
            weights, before = 1 / (1 + (distances / middle) ** 2) ** 2, middle
    return None


def _if_real_gap(rows: np.ndarray, distances: np.ndarray) -> Divide | None:
    dim = rows.shape[1]
    noise = 1.5 * _noise(distances[distances <= np.median(distances)])
    for _ in range(2 * _STEPS):
        if (is_empty := distances <= 8 * noise).sum() < _ROWS_PER_DIM * dim or not noise:
            return None
        # Strangers just inside the limit would tilt the direction their way.
        weights = is_empty / (1 + (distances / (2 * noise)) ** 2) ** 2
        values, direction, distances = _emptiest(rows, weights)
        before, noise = noise, _noise(distances[is_empty])
        if 0.98 < noise / before < 1.02:
            break
    limit = max(8 * noise, _ROUNDING / dim**0.5)
    others = distances[distances > limit]
    is_thin = values[0] < _EMPTY * np.median(values) < values[_MOST_EMPTY]
    if not (is_thin and len(others) and np.median(others) > max(_GAP * noise, _FAR / dim**0.5)):
        return None
    return Divide(direction, limit, 2 * len(others) > len(rows))
