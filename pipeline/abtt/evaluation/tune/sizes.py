"""The bytes that a row takes against the quality of search that it keeps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abtt.errors import UsageError
from abtt.evaluation.bench import Bench
from abtt.evaluation.scores import Bootstrap, held_out_half, row, tuning_half
from abtt.evaluation.stored import RangeError, Stored
from abtt.evaluation.tasks.task import Covered, SearchTask
from abtt.evaluation.tune.candidates import RAW, Candidate, Settings, fitted
from abtt.evaluation.tune.race import clearly_loses, on_a_sample
from abtt.evaluation.tune.stores import SearchStore
from abtt.jobs.session import Session
from abtt.maths.value_types import BIT, BIT2, FLOAT16, FLOAT32, INT8, VALUE_TYPES, ValueType

USUAL_RESCORE = 40
# Overlap flatters fewer numbers than this: they search worse than as many bytes of bits.
_FEWEST_NUMBERS = 32
# With few queries even a large loss is not clear, so a size is advised only within this.
_MOST_POINTS_LOST = {"retrieval": 1.0, "overlap": 5.0}
_LEAST_SHARE_KEPT = 0.25  # of the score; the best size within --bytes is warned of under this
_LEAST_SHARE_IN_A_RACE = 0.75  # of the leader's score, for a size of another type to stay in
_AS_GOOD = 1.0  # points; a smaller gain on a store's own way is not worth a transform


def _types(store: SearchStore, only: str | None, rescores: bool) -> dict[ValueType, list[float]]:
    """The types worth trying, each with its widths as shares of the source's."""
    if only:
        kept_as = VALUE_TYPES[only]
        return {kept_as: [2, 1, 1 / 2, 1 / 4] if kept_as.is_packed else [1, 1 / 2, 1 / 4, 1 / 8]}
    # Of plain numbers, the narrowest type keeps the most directions in the same bytes.
    narrowest = INT8 if INT8.name in store.widest else FLOAT16
    types: dict[ValueType, list[float]] = {FLOAT16: [1], narrowest: [1, 1 / 2, 1 / 4]}
    # Where the floats order the shortlist, a second plane has nothing to add.
    if rescores or BIT2.name not in store.widest:
        return types | {BIT: [2, 1, 1 / 2, 1 / 4]}
    return types | {BIT2: [1, 1 / 2, 1 / 4], BIT: [1 / 2, 1 / 4]}


def _methods(kept_as: ValueType, width: int, dim: int) -> list[Settings]:
    """The rivals for one width and type. The simplest comes first, as it wins a tie."""
    if kept_as.is_packed:
        plain = [RAW.settings, {"method": "abtt", "components": 0}]
        return [*plain * (kept_as is BIT and width == dim), {"method": "rotate", "dim": width}]
    if width == dim:
        return [RAW.settings]
    # Where the mean is best removed, rotate has done as well as pca, and often better.
    return [{"method": method, "dim": width} for method in ("truncate", "pca-uncentred", "rotate")]


def _settings(session: Session, only: str | None, store: SearchStore) -> Iterator[Settings]:
    dim, scoring = session.table.dim, session.options.scoring
    yield RAW.settings | {"dtype": FLOAT32.name}
    types = _types(store, only, bool(scoring.rescore))
    for kept_as, shares in types.items():
        widest = int(min(dim * (2 if kept_as.is_packed else 1), store.widest[kept_as.name]))
        widths = [min(int(dim * share), widest) for share in shares]
        fitting = bisect_right(range(1, widest + 1), scoring.bytes or 0, key=kept_as.row_bytes)
        if kept_as is BIT and BIT2 in types:  # which has beaten any wider row of plain bits
            fitting = min(fitting, widths[0])
        is_enough = fitting >= min(_FEWEST_NUMBERS, dim // 8) and len(shares) > 1
        widths += [fitting] * bool(is_enough or only or kept_as.is_packed)
        for width in filter(None, widths):
            yield from (each | {"dtype": kept_as.name} for each in _methods(kept_as, width, dim))


def _candidates(
    session: Session, tried: Iterable[Settings], orders_bits: bool = False
) -> Iterator[tuple[int, Candidate]]:
    """Each candidate with its row's bytes. Those that share a map come together, the raw first."""
    types = defaultdict[tuple, dict[str, None]](dict)
    for settings in tried:
        method = tuple(item for item in settings.items() if item[0] != "dtype")
        types[method][settings["dtype"]] = None
    for method, names in types.items():
        for plain in [RAW] if dict(method) == RAW.settings else fitted(session, [dict(method)]):
            for kept_as in map(VALUE_TYPES.__getitem__, names):
                view = Stored.as_searched(plain.view.affine, kept_as, orders_bits)
                candidate = Candidate(plain.settings | {"dtype": kept_as.name}, view)
                yield kept_as.row_bytes(plain.width(session.table.dim)), candidate


@dataclass(frozen=True, eq=False)
class _Trial:
    size: int
    candidate: Candidate
    plain: np.ndarray  # (1, queries)
    rescored: np.ndarray
    decisive: np.ndarray  # the rescored outcomes if --rescore is given, and else the plain ones
    sampled_rows: int | None  # None: it was scored on every row


def _trials(
    bench: Bench,
    covered: Covered,
    tried: list[tuple[int, Candidate]],
    only: str | None,
    sample: Session | None = None,
) -> list[_Trial]:
    assert isinstance(covered.task, SearchTask)
    rescore = bench.session.options.scoring.rescore
    views = [replace(c.view, rescore=n) for _, c in tried for n in (0, rescore or USUAL_RESCORE)]
    try:
        found = covered.task.search([covered], views, bench.lexicon, sample or bench.session)
    except RangeError as error:
        others = [each for each in tried if each[1].view.row_type is not FLOAT16]
        if only == FLOAT16.name or others == tried:
            raise
        bench.session.runner.monitor.warn(f"{error.cause}, so that type is left out")
        return _trials(bench, covered, others, only, sample) if others else []
    rows = sample.table.rows if sample else None
    return [
        _Trial(*each, plain, rescored, rescored if rescore else plain, rows)
        for each, (plain, rescored) in zip(tried, found.reshape(len(tried), 2, 1, -1), strict=True)
    ]


def _finalists(
    trials: list[_Trial], half: np.ndarray, most_bytes: int, floor: float
) -> set[_Trial]:
    """After a race: those that may be the best within `most_bytes`, or the smallest above `floor`.

    More rows cost each type differently, so a trial must be far behind to lose to another type.
    """
    outcomes = {trial: trial.decisive[0, half] for trial in trials}

    least = min(t.size for t in trials if outcomes[t].mean() >= floor)
    found = {t for t in trials if t.size <= least and not clearly_loses(outcomes[t], floor)}
    within = [trial for trial in trials if trial.size <= most_bytes]

    def beats(leader: _Trial, trial: _Trial) -> bool:
        is_alike = leader.candidate.view.row_type is trial.candidate.view.row_type
        share = 1 if is_alike else _LEAST_SHARE_IN_A_RACE
        return clearly_loses(outcomes[trial], share * outcomes[leader])

    return found | {trial for trial in within if not any(beats(each, trial) for each in within)}


def sizes_against_score(
    bench: Bench, covered: Covered, only: str | None, store: SearchStore
) -> tuple[dict[str, Any], Candidate | None]:
    """The table of sizes, and the best candidate within --bytes. `only` is a value type.

    Every choice is made on half of the queries, and every figure is of the others. On a large table
    all sizes race on a sample of the rows, but whatever is advised has been scored on every row.
    """
    session, scoring = bench.session, bench.session.options.scoring
    dim, monitor = session.table.dim, session.runner.monitor
    ours = list(_candidates(session, _settings(session, only, store), store.orders_bits))
    own_ways = {
        name: each
        for name, settings in store.own_ways.items()
        if store.searches(settings["dtype"], dim)
        for each in _candidates(session, [settings])
    }
    tried, names = [*ours, *own_ways.values()], {c: name for name, (_, c) in own_ways.items()}
    sample, asked = on_a_sample(session, covered) or (None, covered)
    trials = _trials(bench, asked, tried, only, sample)
    del sample
    raw, held_out = trials[0], Bootstrap(session.runner, held_out_half)

    def score(outcomes: np.ndarray, half: Any = held_out_half) -> float:
        return 100 * float(outcomes[:, half(covered)].mean())

    def merit(trial: _Trial) -> tuple[float, float, int]:
        return score(trial.decisive, tuning_half), score(trial.plain, tuning_half), -trial.size

    def described(trial: _Trial) -> dict[str, Any]:
        pair = held_out.paired({covered: raw.plain}, {covered: trial.decisive})[covered]
        stored = trial.size + raw.size * bool(scoring.rescore and trial is not raw)
        return {
            "bytes": trial.size,
            "stored_bytes": stored,
            "table_bytes": stored * session.table.rows,
            "settings": trial.candidate.settings,
            "query_dtype": trial.candidate.view.query_type.name,
            "shortlist": trial.candidate.view.shortlist,
            **row(covered.dataset.name, [covered], pair),
            "sampled_rows": trial.sampled_rows,
            "tuning": merit(trial)[0],
            "without_rescoring": score(trial.plain),
            "with_rescoring": score(trial.rescored),
        }

    floor = score(raw.plain, tuning_half) - _MOST_POINTS_LOST[covered.task.name]
    finalists = set()
    if raw.sampled_rows:
        ours_raced = [trial for trial in trials if trial.candidate not in names]
        finalists = _finalists(ours_raced, tuning_half(covered), scoring.bytes or 0, floor / 100)
        finalists |= {trial for trial in trials if trial is raw or trial.candidate in names}
    while True:
        if again := [(t.size, t.candidate) for t in trials if t in finalists]:
            exact = {t.candidate: t for t in _trials(bench, covered, again, only)}
            kept = (t for t in trials if t not in finalists or t.candidate in exact)
            trials = [exact.get(trial.candidate, trial) for trial in kept]
            raw = trials[0]
        rivals = defaultdict(list)
        for trial in sorted(trials, key=lambda trial: -trial.size):
            if trial.candidate not in names:
                rivals[trial.size, trial.candidate.view.row_type].append(trial)
        winners = (
            max(own, key=lambda t: (not t.sampled_rows, merit(t))) for own in rivals.values()
        )
        sizes = {trial: described(trial) for trial in winners}
        safe = [t for t, e in sizes.items() if e["tuning"] >= floor and e["verdict"] != "worse"]
        smallest = max(safe, key=lambda trial: (-trial.size, merit(trial)))
        best, allowed = (
            None,
            [t for t in sizes if t is not raw or store.searches(FLOAT32.name, dim)],
        )
        if scoring.bytes:
            within = [t for t in allowed if t.size <= scoring.bytes]
            best = max(within, key=lambda t: (not t.sampled_rows, merit(t)), default=None)
        elif store.own_ways:  # they need a choice to stand beside
            best = smallest if smallest in allowed else max(allowed, key=merit)
        # Where a finalist fell short on every row, the next in line takes its place.
        unsure = [t for t in (smallest, best) if t and t.sampled_rows]
        if not (
            finalists := {r for t in unsure for r in rivals[t.size, t.candidate.view.row_type]}
        ):
            break
    result = {
        "sizes": list(sizes.values()),
        "smallest": sizes[smallest],
        "rescore": scoring.rescore,
        "rescored_depth": scoring.rescore or USUAL_RESCORE,
        "rows_as_queries": not covered.dataset.items,
        "tried": len(trials),
    }
    if scoring.bytes:
        if not best:
            least = session.options.writing.value_type.row_bytes(1)
            raise UsageError(f"no row fits in {scoring.bytes} byte(s)", f"Allow at least {least}.")
        if score(best.decisive) < _LEAST_SHARE_KEPT * score(raw.plain):
            monitor.warn(
                f"the best setting within {scoring.bytes:,} byte(s) scores only "
                f"{score(best.decisive):.1f} against {score(raw.plain):.1f}; allow more bytes, or "
                "try another --dtype"
            )
    if not best:
        return result, None
    room, enough = max(best.size, scoring.bytes or 0), score(best.decisive) - _AS_GOOD
    result["own_ways"] = [
        {"name": name, "is_as_good": t.size <= room and score(t.decisive) >= enough, **described(t)}
        for t in trials
        if (name := names.get(t.candidate))
    ]
    return result | {"best": sizes[best]}, best.candidate
