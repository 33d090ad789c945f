"""Limits that stop a job on bad data, before anything is written."""

from abtt.errors import InputError, UsageError, quoted
from abtt.job.source import Source
from abtt.maths.affine import AffineMap
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.publish.commit import Record

_REMEDY = "The destination was left as it was. Check the source, or change the limit."
_CHECK_THE_MODEL = (
    "The destination was left as it was. Check that the vectors are from the same model."
)


def require_profile(frozen: AffineMap | None, options: Options) -> None:
    if frozen and not frozen.profile and options.max_drift is not None:
        raise UsageError(
            "the transform does not describe the rows that it was fitted on, so drift is unknown",
            "Fit it again with this release, or leave out --max-drift.",
        )


def check_rows(record: Record, options: Options) -> None:
    rows = record["words"] - record["null_vectors"]
    if options.min_rows is not None and rows < options.min_rows:
        raise InputError(
            f"the result would have {rows:,} vector(s), and --min-rows is {options.min_rows:,}",
            _REMEDY,
        )


def check_dropped(sources: list[Source], options: Options) -> None:
    """Rows that a header declares and a cut-off file lacks count as dropped."""
    dropped = sum(source.dropped_rows + source.missing_rows for source in sources)
    total = dropped + sum(source.rows for source in sources)
    if options.max_dropped is not None and dropped > options.max_dropped * total:
        raise InputError(
            f"{dropped:,} of the {total:,} rows read were dropped, a share of "
            f"{dropped / total:.3g}, and --max-dropped is {options.max_dropped:g}",
            _REMEDY,
        )


def check_drift_of_files(
    sources: list[Source], limit: float | None, are_additions: bool, monitor: Monitor
) -> None:
    """Good files can hide a bad one, so a part that was refused alone would pass a week later.

    A whole table gets only a warning: its files may be sorted by topic, and each lie far out.
    """
    scored = [each for source in sources for each in source.drift_of_files]
    if limit is None or not (over := {name for score, name in scored if score > limit}):
        return
    score, name = max(scored)
    problem = (
        f"the rows together pass --max-drift {limit:g}, but {len(over):,} file(s) alone do not, "
        f"such as {quoted(name)} with a drift score of {score:.3g}"
    )
    if are_additions:
        raise InputError(problem, _CHECK_THE_MODEL)
    monitor.warn(f"{problem}; check that they are from the same model")


def check_drift(drift: dict[str, float] | None, options: Options) -> None:
    if drift and options.max_drift is not None and drift["score"] > options.max_drift:
        raise InputError(
            f"the drift score of {drift['rows']:,} row(s) is {drift['score']:.3g}, and --max-drift "
            f"is {options.max_drift:g}: the mean moved by {drift['mean_shift']:.3g} of the spread, "
            f"the scale is {drift['scale']:.3g} times as large, and the share of variance along "
            f"the removed directions {drift['removed_variance']:.3g} times",
            _CHECK_THE_MODEL,
        )
