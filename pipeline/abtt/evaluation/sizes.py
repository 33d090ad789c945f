"""For `tune` on retrieval: the bytes that a row takes against the score that it keeps."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from abtt.evaluation.bench import Bench
from abtt.evaluation.scores import change, samples
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered
from abtt.maths.affine import AffineMap
from abtt.table.block import row_bytes

Settings = dict[str, Any]
_DIVISORS = (2, 3, 4, 8)
_REDUCTIONS = ("pca", "pca-uncentred")
# With few queries even a large loss is not clear, so a size is advised only within this.
_MOST_POINTS_LOST = 1.0


def _to_try(dim: int) -> Iterator[tuple[Settings | None, tuple[str, ...]]]:
    """Each map's settings, and the types to store its output in. The raw vectors come first."""
    yield None, ("float32", "float16", "bit")
    yield {"method": "abtt", "components": 0}, ("bit",)
    for kept in dict.fromkeys(dim // divisor for divisor in _DIVISORS if dim >= divisor):
        for method in _REDUCTIONS:
            yield {"method": method, "dim": kept}, ("float32", "float16")


def sizes_against_score(
    bench: Bench,
    covered: Covered,
    tuning: np.ndarray,
    dim: int,
    fit: Callable[[Settings], AffineMap | None],
) -> dict[str, Any]:
    """Each size's best map on the `tuning` queries, against the raw vectors on the others.

    `fit` gives None where the table is too small for the settings.
    """
    tried: dict[Stored, Settings] = {}
    by_size = defaultdict(list)
    for settings, dtypes in _to_try(dim):
        affine = fit(settings) if settings else None
        for dtype in dtypes if affine or not settings else ():
            view = Stored(affine, dtype)
            tried[view] = (settings or {"method": "none"}) | {"dtype": dtype}
            by_size[row_bytes(affine.output_dim if affine else dim, dtype), dtype].append(view)
    found = bench.outcomes([covered], list(tried))
    outcomes = {view: each[covered] for view, each in zip(tried, found, strict=True)}
    sizes = []
    for (size, _), views in sorted(by_size.items(), key=lambda entry: -entry[0][0]):
        best = max(views, key=lambda view: outcomes[view][:, tuning].mean())
        pair = samples(covered, [found[0][covered], outcomes[best]], ~tuning)
        sizes.append({"bytes": size, "settings": tried[best], **change(pair)})
    safe = [
        entry
        for entry in sizes
        if entry["verdict"] != "worse" and entry["before"] - entry["after"] <= _MOST_POINTS_LOST
    ]
    return {"sizes": sizes, "smallest": safe[-1]}
