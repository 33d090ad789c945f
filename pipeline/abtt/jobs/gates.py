"""Limits that stop a job on bad data before anything is written, and the drift that they judge."""

import numpy as np

from abtt.engine.drift import Drift
from abtt.engine.statistics import Statistic
from abtt.engine.strangers import Strangers
from abtt.errors import InputError, UsageError, quoted
from abtt.jobs.cautions import own_result
from abtt.jobs.session import Session
from abtt.maths.affine import AffineMap
from abtt.maths.drift import Profile, largest_angle
from abtt.options.records import GateOptions
from abtt.publish.destination import Record
from abtt.sources.source import Loaded
from abtt.table.request import Request

_NOTABLE_DEGREES = 10
_LARGE_TABLE_ROWS = 100
_REMEDY = "The destination was left as it was. Check the source, or change the limit."
_CHECK_THE_TOPIC = (
    "The destination was left as it was. If the topic has changed, fit again or raise the limit."
)


def statistics_against(
    earlier: AffineMap | None, request: Request, limits: GateOptions
) -> list[Statistic]:
    """What the first pass takes for the gates, of rows that are compared with an earlier fit."""
    statistics: list[Statistic] = []
    if earlier and earlier.profile:
        statistics.append(Drift(earlier.profile, request.skips_zero_rows))
    if earlier and earlier.signature and limits.model_check:
        statistics.append(Strangers(earlier.signature))
    return statistics


def require_profile(frozen: AffineMap | None, limits: GateOptions) -> None:
    if frozen and not frozen.profile and limits.max_drift is not None:
        raise UsageError(
            "the transform does not describe the rows that it was fitted on, so drift is unknown",
            "Leave out --max-drift, or use a transform that abtt fit of this release made.",
        )


def _require_half(dropped: int, kept: int, limits: GateOptions) -> None:
    if limits.max_dropped is None and dropped > kept and dropped + kept >= _LARGE_TABLE_ROWS:
        raise InputError(
            f"--skip-bad-rows would drop {dropped:,} of the {dropped + kept:,} rows",
            "Check the source. If that is expected, allow a share of up to 1 with --max-dropped.",
        ).with_figures(gate="max_dropped", limit=0.5, dropped_rows=dropped, rows=dropped + kept)


def check_rows(record: Record, limits: GateOptions) -> None:
    """Of the whole result, with the parts that an update keeps."""
    _require_half(record["dropped_rows"], record["words"], limits)
    rows = record["words"] - record["null_vectors"]
    if limits.min_rows is not None and rows < limits.min_rows:
        raise InputError(
            f"the result would have {rows:,} vector(s), and --min-rows is {limits.min_rows:,}",
            _REMEDY,
        ).with_figures(gate="min_rows", limit=limits.min_rows, rows=rows)


def check_dropped(sources: list[Loaded], limits: GateOptions) -> None:
    """Rows that a header declares and a cut-off file lacks count as dropped."""
    ingested = [source.ingested for source in sources if source.ingested]
    dropped = sum(each.dropped_rows + each.missing_rows for each in ingested)
    total = dropped + sum(source.rows for source in sources)
    if any(each.missing_rows for each in ingested):  # which the record does not count
        _require_half(dropped, total - dropped, limits)
    if limits.max_dropped is not None and dropped > limits.max_dropped * total:
        raise InputError(
            f"{dropped:,} of the {total:,} rows read were dropped, a share of "
            f"{dropped / total:.3g}, and --max-dropped is {limits.max_dropped:g}",
            _REMEDY,
        ).with_figures(
            gate="max_dropped", limit=limits.max_dropped, dropped_rows=dropped, rows=total
        )


def _drifting_files(
    session: Session, sources: list[Loaded], profile: Profile, limit: float
) -> list[Record]:
    """The worst first, and each once, though a large file is scored in pieces."""
    statistic = Drift(profile, session.opened.request.skips_zero_rows)
    known = (source.known(statistic) for source in sources)
    scored = sorted(statistic.combine(filter(None, known)).scores)
    worst = {name: score for score, name in scored if score > limit}
    return [{"name": n, "score": worst[n]} for n in sorted(worst, key=lambda n: -worst[n])]


def check_drift_of_files(
    session: Session, sources: list[Loaded], earlier: AffineMap | None, are_additions: bool
) -> None:
    """Good files can hide a bad one, so a part that was refused alone would pass a week later.

    A whole table gets only a warning: its files may be sorted by topic, and each lie far out.
    """
    limit = session.options.gates.max_drift
    if limit is None or not (earlier and earlier.profile):
        return
    if not (over := _drifting_files(session, sources, earlier.profile, limit)):
        return
    problem = (
        f"the rows together pass --max-drift {limit:g}, but {len(over):,} file(s) alone do not, "
        f"such as {quoted(over[0]['name'], whole=True)} with a drift score of "
        f"{over[0]['score']:.3g}"
    )
    if are_additions:
        raise InputError(problem, _CHECK_THE_TOPIC).with_figures(
            gate="max_drift", limit=limit, files=over
        )
    session.runner.monitor.warn(f"{problem}; their topic may differ")


def _check_drift(
    drift: dict[str, float], profile: Profile, limit: float, sources: list[Loaded], session: Session
) -> None:
    problem = (
        f"the drift score of {drift['rows']:,} row(s) is {drift['score']:.3g}, and --max-drift "
        f"is {limit:g}"
    )
    if profile.score_beyond_chance(drift) > limit:
        files = _drifting_files(session, sources, profile, limit)
        worst = f" {quoted(files[0]['name'], whole=True)} drifts most." if files else ""
        raise InputError(
            f"{problem}: the mean moved by {drift['mean_shift']:.3g} of the spread, "
            f"the scale is {drift['scale']:.3g} times as large, and the share of variance along "
            f"the removed directions {drift['removed_variance']:.3g} times",
            _CHECK_THE_TOPIC + worst,
        ).with_figures(gate="max_drift", limit=limit, drift=drift, files=files)
    if drift["score"] > limit:
        session.runner.monitor.warn(
            f"{problem}, but they pass, since chance can give so few rows that score"
        )


def _drift(session: Session, sources: list[Loaded], earlier: AffineMap) -> dict[str, float] | None:
    if not (profile := earlier.profile) or not sources:
        return None
    has_their_moments = not session.given and sources is session.loaded
    if has_their_moments and not session.weighting.fit_rows:
        return profile.drift(profile.sums_of_moments(session.unweighted_moments()))
    statistic = Drift(profile, session.opened.request.skips_zero_rows)
    summaries = (source.summary(statistic) for source in sources)
    sums = np.array(statistic.combine(summaries).sums)
    if session.given and earlier.gave(sums):
        raise own_result(sources[0].source.name)
    return profile.drift(sums)


def _directions(affine: AffineMap) -> np.ndarray:
    if affine.profile and affine.matrix is not None:
        return affine.profile.directions
    return affine.components


def compare_with_earlier_rows(
    session: Session, sources: list[Loaded], affine: AffineMap | None, earlier: AffineMap | None
) -> Record:
    """`earlier` is the frozen transform, or the one that a refit replaces. Drift stops the job."""
    limits, monitor = session.options.gates, session.runner.monitor
    found: Record = {"drift": None, "angle_to_previous": None}
    if earlier and affine and earlier.dim != affine.dim:
        if limits.max_drift is not None:
            raise InputError(
                f"the vectors have {affine.dim} dimensions, and the last fit's had {earlier.dim}",
                "If the model was changed on purpose, run once without --max-drift.",
            ).with_figures(
                gate="max_drift",
                limit=limits.max_drift,
                dimensions=affine.dim,
                fitted_dimensions=earlier.dim,
            )
        return found
    if limits.max_drift is not None and not (earlier and earlier.profile):
        monitor.warn("--max-drift checked nothing, since there is no earlier fit to compare with")
    if not (earlier and affine):
        return found
    found["drift"] = drift = _drift(session, sources, earlier)
    if drift and earlier.profile and limits.max_drift is not None:
        _check_drift(drift, earlier.profile, limits.max_drift, sources, session)
    if not session.given and len(_directions(affine)) and len(_directions(earlier)):
        found["angle_to_previous"] = angle = largest_angle(*map(_directions, (affine, earlier)))
        if angle > _NOTABLE_DEGREES:
            monitor.warn(
                f"this fit's directions are {angle:.0f}° from the last one's, so vectors from the "
                "two are not comparable; --transform keeps one in use"
            )
    return found
