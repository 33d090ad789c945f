"""k-means from many starts at once. On a few hundred words, a call for each start is all overhead.

The starts are greedy k-means++, from the same random numbers as scikit-learn's.
"""

import numpy as np
from scipy import sparse

_STARTS, _MOST_STEPS = 10, 300
_VALUES_AT_ONCE = 1 << 20


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Squared, from (runs, k, d) centres: (runs, k, points)."""
    flat = centres.reshape(-1, points.shape[1])
    found = flat @ (-2 * points.T)
    found += np.einsum("ij,ij->i", flat, flat)[:, None]
    found += np.einsum("ij,ij->i", points, points)
    return np.maximum(found, 0, out=found).reshape(*centres.shape[:2], -1)


def _first_centres(points: np.ndarray, count: int, draws: np.ndarray) -> np.ndarray:
    """Each is the best of a few points, drawn by their distance from the centres so far."""
    runs, chosen = np.arange(len(draws)), [(draws[:, 0] * len(points)).astype(int)]
    closest = _distances(points, points[chosen[0][:, None]])[:, 0]
    for own in np.array_split(draws[:, 1:], count - 1, axis=1):
        sums = closest.cumsum(axis=1, dtype=np.float64)
        tried = (sums[:, None, :-1] < (own * sums[:, -1:])[..., None]).sum(axis=2)
        after = np.minimum(_distances(points, points[tried]), closest[:, None])
        best = after.sum(axis=2).argmin(axis=1)
        closest = after[runs, best]
        chosen.append(tried[runs, best])
    return points[np.transpose(chosen)]


def _settled(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's steps: each run's clusters, and its sum of squared distances."""
    (runs, count, dim), size = centres.shape, len(points)
    clusters, costs, moving = np.full((runs, size), -1), np.empty(runs), np.arange(runs)
    for _ in range(_MOST_STEPS):
        distances = _distances(points, centres)
        found, costs[moving] = distances.argmin(axis=1), distances.min(axis=1).sum(axis=1)
        has_moved = (found != clusters[moving]).any(axis=1)
        clusters[moving] = found
        moving, centres, found = moving[has_moved], centres[has_moved], found[has_moved]
        if not len(moving):
            break
        places = (found + count * np.arange(len(moving))[:, None]).T.ravel()
        sizes = np.bincount(places, minlength=count * len(moving))
        shares = (1 / sizes[places]).astype(points.dtype)
        members = (shares, places, len(moving) * np.arange(size + 1))
        means = sparse.csc_array(members, (len(sizes), size)) @ points
        centres.reshape(-1, dim)[sizes > 0] = means[sizes > 0]  # an empty cluster stays put
    return clusters, costs


def clusterings(points: np.ndarray, count: int, seeds: int) -> np.ndarray:
    """(seeds, points): for each seed, the tightest `count` clusters of ten starts."""
    points = points - points.mean(axis=0)
    shape = _STARTS, 1 + (count - 1) * (2 + int(np.log(count)))
    draws = np.vstack([np.random.RandomState(seed).random_sample(shape) for seed in range(seeds)])
    step = max(1, _VALUES_AT_ONCE // (count * max(points.shape)))
    batches = np.split(draws, range(step, len(draws), step))
    runs = [_settled(points, _first_centres(points, count, own)) for own in batches]
    clusters, costs = map(np.concatenate, zip(*runs, strict=True))
    return clusters[_STARTS * np.arange(seeds) + costs.reshape(seeds, -1).argmin(axis=1)]
