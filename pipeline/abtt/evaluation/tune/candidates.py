"""The settings that compete, each fitted on the session's table."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from abtt.errors import UsageError
from abtt.evaluation.stored import Stored
from abtt.evaluation.wording import weighted_by
from abtt.jobs.session import Session
from abtt.maths.methods import METHODS, Settings
from abtt.options.records import FittingOptions


@dataclass(frozen=True, eq=False)
class Candidate:
    settings: Settings
    view: Stored

    @property
    def is_weighted(self) -> bool:
        return "weights" in self.settings or "counts" in self.settings

    def width(self, dim: int) -> int:
        return self.view.affine.output_dim if self.view.affine else dim


RAW = Candidate({"method": "none"}, Stored())


def fitted(session: Session, tried: Iterable[Settings]) -> Iterator[Candidate]:
    """Settings that a run would refuse for this table are passed over."""
    counts = session.options.fitting.counts
    for settings in map(dict, tried):
        weighting = replace(session.weighting, by_rank=False, counts=None)
        if settings.get("weights") or METHODS[settings["method"]].by_frequency:
            if counts:
                settings.pop("weights", None)
                settings["counts"] = counts
            weighting = replace(session.weighting, by_rank=not counts)
        fitting = FittingOptions(**settings)
        with suppress(UsageError):
            yield Candidate(settings, Stored(session.fit(weighting, fitting)))


def with_lengths(session: Session, candidate: Candidate) -> Candidate:
    assert candidate.view.affine
    settings = candidate.settings | {"lengths": "sif"}
    if "counts" in settings and not METHODS[settings["method"]].by_frequency:
        settings["weights"] = "counts"
    if session.options.fitting.counts:
        settings["counts"] = session.options.fitting.counts
    return Candidate(settings, Stored(replace(candidate.view.affine, lengths=session.lengths)))


def known_cost(task: str, settings: Settings) -> str | None:
    """What a setting has cost on a task elsewhere. The figures are in docs/methods.md."""
    method = settings["method"]
    if task == "sts" and method in ("whiten", "conceptor", "cap") and "lengths" not in settings:
        return f"{method} has scored below the raw vectors on a sub-word table"
    if task != "analogy":
        return None
    if weighted_by(settings):
        return "a fit weighted by frequency has cost several points on GloVe"
    return {
        "ppa-pca": "ppa-pca has cost several points on GloVe",
        "cap": "cap has cost nothing on GloVe, and many points on a sub-word table",
        "abtt": "abtt has cost little or nothing on GloVe, and two points on a sub-word table",
    }.get(method)
