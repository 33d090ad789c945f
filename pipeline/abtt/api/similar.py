"""The rows that are nearest to a sum of directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from abtt.errors import UsageError
from abtt.maths.affine import unit_rows
from abtt.sources.arrays import cosines


def _direction(positive: Sequence[Any], negative: Sequence[Any], dim: int) -> np.ndarray:
    terms = [*positive, *negative]
    if not terms or any(np.shape(term) != (dim,) for term in terms):
        raise UsageError(
            "most_similar was not given words or vectors",
            f"Give a word, a vector of {dim} values, or a list of those.",
        )
    signs = np.repeat([1, -1], [len(positive), len(negative)])
    total = signs @ unit_rows(np.array(terms, np.float64))
    if not (np.isfinite(total).all() and total.any()):
        raise UsageError("the query is zero or not finite, so it has no direction", "Give another.")
    return total / np.linalg.norm(total)


def nearest(
    vectors: Any, positive: Sequence[Any], negative: Sequence[Any], count: int, skipped: list[int]
) -> list[tuple[int, float]]:
    """Rows with their cosines, the best first. Equal ones come in row order."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise UsageError(f"topn is {count!r}", "It must be 1 or more; len(emb) gives every word.")
    scores = cosines(vectors, _direction(positive, negative, vectors.shape[1]))
    scores[skipped] = np.nan
    scored = scores[~np.isnan(scores)]
    worst = np.partition(scored, -count)[-count] if count < len(scored) else -np.inf
    rows = np.flatnonzero(scores >= worst)
    best = rows[np.argsort(-scores[rows], kind="stable")[:count]]
    return [(int(row), float(scores[row])) for row in best]
