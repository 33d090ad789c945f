"""For `tune` on retrieval: the bytes that a row takes against the score that it keeps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from abtt.evaluation.bench import Bench
from abtt.evaluation.candidates import RAW, Candidate, fitted
from abtt.evaluation.scores import change, held_out_half, paired, tuning_half
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered
from abtt.job.session import Session
from abtt.maths.value_types import VALUE_TYPES

_DIVISORS = (2, 3, 4, 8)
_REDUCTIONS = ("pca", "pca-uncentred")
# With few queries even a large loss is not clear, so a size is advised only within this.
_MOST_POINTS_LOST = 1.0


def _to_try(session: Session) -> Iterator[tuple[int, Candidate]]:
    """Each map in each type that suits it, with a row's bytes. The raw vectors come first."""
    dim = session.table.dim
    widths = dict.fromkeys(dim // divisor for divisor in _DIVISORS if dim >= divisor)
    shorter = [{"method": method, "dim": width} for width in widths for method in _REDUCTIONS]
    for plain in [RAW, *fitted(session, [{"method": "abtt", "components": 0}, *shorter])]:
        for kept_as in VALUE_TYPES.values():
            # Packed rows are tried centred, and the others with fewer dimensions.
            if plain is RAW or kept_as.is_packed != ("dim" in plain.settings):
                settings = plain.settings | {"dtype": kept_as.name}
                size = kept_as.row_bytes(plain.settings.get("dim", dim))
                yield size, Candidate(settings, Stored(plain.view.affine, kept_as))


def sizes_against_score(bench: Bench, covered: Covered) -> dict[str, Any]:
    """Each size's best map on half of the queries, against the raw vectors on the others."""
    tried = list(_to_try(bench.session))
    found = bench.outcomes([covered], [candidate.view for _, candidate in tried])
    by_size, tuning = defaultdict(list), tuning_half(covered)
    for (size, candidate), outcomes in zip(tried, found, strict=True):
        by_size[size, candidate.view.row_type].append((candidate.settings, outcomes))
    sizes = []
    for (size, _), rivals in sorted(by_size.items(), key=lambda entry: -entry[0][0]):
        settings, best = max(rivals, key=lambda rival: rival[1][covered][:, tuning].mean())
        pair = paired(found[0], best, held_out_half)[covered]
        sizes.append({"bytes": size, "settings": settings, **change(pair)})
    safe = [
        entry
        for entry in sizes
        if entry["verdict"] != "worse" and entry["before"] - entry["after"] <= _MOST_POINTS_LOST
    ]
    return {"sizes": sizes, "smallest": safe[-1]}
