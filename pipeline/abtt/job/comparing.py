"""Compares a run's rows, and any new fit, with the transform that was in use before."""

from typing import Any

import numpy as np

from abtt.errors import InputError
from abtt.job.session import Session
from abtt.job.source import Source
from abtt.maths.affine import AffineMap
from abtt.maths.drift import largest_angle

_NOTABLE_DEGREES = 10


def _drift(session: Session, sources: list[Source], earlier: AffineMap) -> dict[str, float] | None:
    if not (profile := earlier.profile) or not sources:
        return None
    has_their_moments = not session.given and sources is session.sources
    if has_their_moments and not session.options.fit_rows:
        return profile.drift(profile.sums_of_moments(session.unweighted_moments()))
    return profile.drift(np.sum([each.drift_sums(profile, session.runner) for each in sources], 0))


def _directions(affine: AffineMap) -> np.ndarray:
    if affine.profile and affine.matrix is not None:
        return affine.profile.directions
    return affine.components


def compare_with_earlier_rows(
    session: Session, sources: list[Source], affine: AffineMap | None, earlier: AffineMap | None
) -> dict[str, Any]:
    """`earlier` is the frozen transform, or the one that a refit replaces."""
    options, monitor = session.options, session.runner.monitor
    found: dict[str, Any] = {"drift": None, "angle_to_previous": None}
    if earlier and affine and earlier.dim != affine.dim:
        if options.max_drift is not None:
            raise InputError(
                f"the vectors have {affine.dim} dimensions, and the last fit's had {earlier.dim}",
                "If the model was changed on purpose, run once without --max-drift.",
            )
        return found
    if options.max_drift is not None and not (earlier and earlier.profile):
        monitor.warn(
            "--max-drift checked nothing: no earlier transform describes its rows; "
            "--save-transform keeps one for the next run"
        )
    if not (earlier and affine):
        return found
    found["drift"] = _drift(session, sources, earlier)
    if not session.given and len(_directions(affine)) and len(_directions(earlier)):
        found["angle_to_previous"] = angle = largest_angle(*map(_directions, (affine, earlier)))
        if angle > _NOTABLE_DEGREES:
            monitor.warn(
                f"this fit's directions are {angle:.0f}° from the last one's, so vectors from the "
                "two are not comparable; --transform keeps one in use"
            )
    return found
