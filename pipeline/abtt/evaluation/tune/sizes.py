"""The bytes that a row takes against the quality of search that it keeps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abtt.errors import UsageError
from abtt.evaluation.bench import Bench
from abtt.evaluation.scores import held_out_half, paired, row, tuning_half
from abtt.evaluation.stored import RangeError, Stored
from abtt.evaluation.tasks.task import Covered
from abtt.evaluation.tune.candidates import RAW, Candidate, Settings, fitted
from abtt.jobs.session import Session
from abtt.maths.value_types import FLOAT16, FLOAT32, VALUE_TYPES, ValueType

USUAL_RESCORE = 40
# The widths that each type is tried at, as shares of the source's. Bits can use a wider row.
_SHARES = {
    "float32": (1, 1 / 2, 1 / 4),
    "float16": (1, 1 / 2, 1 / 4, 1 / 8),
    "int8": (1, 1 / 2, 1 / 4, 1 / 8),
    "bit": (2, 1, 1 / 2, 1 / 4),
}
# Overlap flatters fewer numbers than this: they search worse than as many bytes of bits.
_FEWEST_NUMBERS = 32
# With few queries even a large loss is not clear, so a size is advised only within this.
_MOST_POINTS_LOST = {"retrieval": 1.0, "overlap": 5.0}
_LEAST_SHARE_KEPT = 0.25  # of the score; the best size within --bytes is warned of under this


def _methods(kept_as: ValueType, width: int, dim: int) -> list[Settings]:
    """The rivals for one width and type. The simplest comes first, as it wins a tie."""
    plain: list[Settings] = [RAW.settings] if width == dim else []
    if kept_as.is_packed:
        centred = [{"method": "abtt", "components": 0}] if plain else []
        return [*plain, *centred, {"method": "rotate", "dim": width}]
    # Where the mean is best removed, rotate has done as well as pca, and often better.
    return plain or [{"method": method, "dim": width} for method in ("pca-uncentred", "rotate")]


def _to_try(session: Session, only: str | None) -> Iterator[tuple[int, Candidate]]:
    """Each candidate with its row's bytes. Those that share a map come together, the raw first."""
    dim, most = session.table.dim, session.options.scoring.bytes
    types = defaultdict[tuple, dict[ValueType, int]](dict, {(("method", "none"),): {FLOAT32: dim}})
    for kept_as in (VALUE_TYPES[name] for name in ([only] if only else _SHARES)):
        widths = [int(dim * share) for share in _SHARES[kept_as.name]]
        fitting = min(8 * (most or 0) // kept_as.bits, widths[0])
        if fitting >= min(_FEWEST_NUMBERS, dim // 8) or only or kept_as.is_packed:
            widths.append(fitting)
        for width in filter(None, widths):
            for settings in _methods(kept_as, width, dim):
                types[tuple(settings.items())][kept_as] = width
    for key, widths_by_type in types.items():
        for plain in [RAW] if dict(key) == RAW.settings else fitted(session, [dict(key)]):
            for kept_as, width in widths_by_type.items():
                # A database compares bits with bits, in a Hamming search.
                view = Stored(plain.view.affine, kept_as, kept_as if kept_as.is_packed else FLOAT32)
                candidate = Candidate(plain.settings | {"dtype": kept_as.name}, view)
                yield kept_as.row_bytes(width), candidate


@dataclass(frozen=True, eq=False)
class _Trial:
    size: int
    candidate: Candidate
    plain: np.ndarray  # (1, queries)
    rescored: np.ndarray
    decisive: np.ndarray  # the rescored outcomes if --rescore is given, and else the plain ones


def _trials(bench: Bench, covered: Covered, tried: list[tuple[int, Candidate]]) -> list[_Trial]:
    rescore = bench.session.options.scoring.rescore
    depths = (0, rescore or USUAL_RESCORE)
    views = [replace(c.view, rescore=depth) for _, c in tried for depth in depths]
    found = [outcomes[covered] for outcomes in bench.outcomes([covered], views)]
    return [
        _Trial(size, candidate, plain, rescored, rescored if rescore else plain)
        for (size, candidate), plain, rescored in zip(tried, found[::2], found[1::2], strict=True)
    ]


def sizes_against_score(
    bench: Bench, covered: Covered, only: str | None = None
) -> tuple[dict[str, Any], Candidate | None]:
    """The table of sizes, and the best candidate within --bytes. `only` is a value type.

    Every choice is made on half of the queries, and every figure is of the others.
    """
    session, scoring = bench.session, bench.session.options.scoring
    tried, monitor = list(_to_try(session, only)), session.runner.monitor
    try:
        trials = _trials(bench, covered, tried)
    except RangeError as error:
        if only:
            raise
        monitor.warn(f"{error.cause}, so that type is left out")
        trials = _trials(bench, covered, [t for t in tried if t[1].view.row_type is not FLOAT16])
    raw = trials[0]

    def score(outcomes: np.ndarray, half: Any = held_out_half) -> float:
        return 100 * float(outcomes[:, half(covered)].mean())

    def merit(trial: _Trial) -> tuple[float, float, int]:
        return score(trial.decisive, tuning_half), score(trial.plain, tuning_half), -trial.size

    def described(trial: _Trial) -> dict[str, Any]:
        pair = paired({covered: raw.plain}, {covered: trial.decisive}, held_out_half)[covered]
        return {
            "bytes": trial.size,
            "table_bytes": trial.size * session.table.rows,
            "settings": trial.candidate.settings,
            "query_dtype": trial.candidate.view.query_type.name,
            **row(covered.dataset.name, [covered], pair),
            "tuning": merit(trial)[0],
            "without_rescoring": score(trial.plain),
            "with_rescoring": score(trial.rescored),
        }

    rivals = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: -trial.size):
        rivals[trial.size, trial.candidate.view.row_type].append(trial)
    sizes = {best: described(best) for best in (max(own, key=merit) for own in rivals.values())}
    floor = score(raw.plain, tuning_half) - _MOST_POINTS_LOST[covered.task.name]
    safe = [
        t for t, entry in sizes.items() if entry["tuning"] >= floor and entry["verdict"] != "worse"
    ]
    smallest = max(safe, key=lambda trial: (-trial.size, merit(trial)))
    result = {
        "sizes": list(sizes.values()),
        "smallest": sizes[smallest],
        "rescore": scoring.rescore,
        "rescored_depth": scoring.rescore or USUAL_RESCORE,
        "tried": len(trials),
    }
    if not scoring.bytes:
        return result, None
    if not (within := [trial for trial in sizes if trial.size <= scoring.bytes]):
        least = session.options.writing.value_type.row_bytes(1)
        raise UsageError(f"no row fits in {scoring.bytes} byte(s)", f"Allow at least {least}.")
    best = max(within, key=merit)
    if score(best.decisive) < _LEAST_SHARE_KEPT * score(raw.plain):
        monitor.warn(
            f"the best setting within {scoring.bytes:,} byte(s) scores only "
            f"{score(best.decisive):.1f} against {score(raw.plain):.1f}; allow more bytes, or try "
            "another --dtype"
        )
    return result | {"best": sizes[best]}, best.candidate
