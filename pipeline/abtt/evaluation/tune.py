"""Tries the methods, chooses on half of the items, and reports on the other half."""

import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from abtt import keywords
from abtt.errors import InputError, UsageError
from abtt.evaluation.bench import Bench, task_bytes
from abtt.evaluation.datasets import gather, own_searches, task_names
from abtt.evaluation.evaluate import unscored_tasks
from abtt.evaluation.known_costs import known_cost
from abtt.evaluation.scores import MIN_ITEMS, Group, change, headlines, pooled, samples
from abtt.evaluation.sizes import sizes_against_score
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TUNED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered, LookUpTask
from abtt.files.location import Location, takes_storage_options
from abtt.files.small import refuse_existing, write_whole
from abtt.formats.npz import transform_to_bytes
from abtt.job.config import job_text
from abtt.job.fitting import fit_with
from abtt.job.session import OPENING, Session, open_session
from abtt.maths.affine import AffineMap
from abtt.maths.methods import METHODS, component_grid
from abtt.options import PATHS, READING, Options

NONE = "none"
_CLUSTERING_SEEDS = 3
_SEE_LENGTHS = {"sts"}  # the other tasks see only directions


@dataclass(frozen=True, eq=False)
class _Candidate:
    settings: dict[str, Any]
    affine: AffineMap | None  # None: leave the vectors as they are


def tuning_half(covered: Covered) -> np.ndarray:
    """The same half on every run, so that the other is never chosen on."""
    seed = zlib.crc32(covered.dataset.name.encode(errors="replace")) + 1
    return np.random.default_rng(seed).permutation(len(covered)) % 2 == 0


def _fitted(session: Session, settings: dict[str, Any]) -> _Candidate | None:
    """None if the table is too small for these settings."""
    base, weighting = session.options, session.weighting
    settings = dict(settings)
    if settings.get("weights") or METHODS[settings["method"]].by_frequency:
        if base.counts:
            settings.pop("weights", None)
            settings["counts"] = base.counts
        weighting = replace(weighting, by_rank=not base.counts)
        session.source.warn_about(weighting, session.runner)
    else:
        weighting = replace(weighting, by_rank=False, counts=None)
    options = Options(keep_zero_rows=base.keep_zero_rows, **settings)
    try:
        return _Candidate(settings, fit_with(session.moments(weighting), options))
    except UsageError:
        return None


def _is_weighted(candidate: _Candidate) -> bool:
    return "weights" in candidate.settings or "counts" in candidate.settings


def _with_lengths(session: Session, candidate: _Candidate) -> _Candidate:
    assert candidate.affine
    settings = candidate.settings | {"lengths": "sif"}
    if "counts" in settings and not METHODS[settings["method"]].by_frequency:
        settings["weights"] = "counts"
    if session.options.counts:
        settings["counts"] = session.options.counts
    return _Candidate(settings, replace(candidate.affine, lengths=session.lengths))


def _scores(
    groups: Iterable[Group], outcomes: dict[Covered, np.ndarray], among: Any
) -> dict[str, float]:
    """`among` gives a set's items to count."""
    by_set = {
        covered: covered.score(found, among(covered)[None]) for covered, found in outcomes.items()
    }
    return {
        g.task: float(score[0]) for g in groups if (score := pooled(g.sets, by_set)) is not None
    }


def _sets(groups: Iterable[Group]) -> list[Covered]:
    return [covered for group in groups for covered in group.sets]


def curve_over_components(session: Session, bench: Bench) -> dict[str, Any]:
    """All-but-the-Top's score at each D, on all items of the tasks that are quick to score."""
    groups = [group for task, group in headlines(bench.sets).items() if task in TUNED_BY_DEFAULT]
    tried = (
        _fitted(session, {"method": Options.method, "components": n})
        for n in component_grid(session.table.dim)
    )
    candidates = [candidate for candidate in tried if candidate]
    outcomes = bench.outcomes(_sets(groups), [None, *(c.affine for c in candidates)])
    raw, *scores = (_scores(groups, found, lambda c: np.ones(len(c), bool)) for found in outcomes)
    points = [
        {"components": c.settings["components"], "scores": s}
        for c, s in zip(candidates, scores, strict=True)
    ]
    return {"raw": raw, "points": points}


@takes_storage_options
def tune(
    source: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    queries: Any = None,
    qrels: Any = None,
    also: str | Iterable[str] | None = None,
    output: Any = None,
    overwrite: bool = False,
    **options: Unpack[keywords.Tune],
) -> dict[str, Any]:
    """Choose the method and D that score best on `tasks`, or on your own `files`.

    `also` names tasks to report on without choosing by them. With `output`, writes OUTPUT.npz and
    OUTPUT.toml. The result's `choice` holds keywords for `abtt.fit` and `abtt.run`, or is None.
    """
    checked = Options.of(options, (*OPENING, "counts", "fit_rows"), "abtt.tune")
    output = output and re.sub(r"\.(npz|toml)$", "", os.fspath(output))
    written = (
        [Location(Location.parse(output).url + end) for end in (".npz", ".toml")] if output else []
    )
    for place in written:
        refuse_existing(place, overwrite)
        if isinstance(source, str) and place.contains(Location.parse(source)):
            raise UsageError(f"{place} is the source", "Choose another --output.")
    targets = gather(tasks, files, TUNED_BY_DEFAULT, own_searches(queries, qrels, checked))
    chosen_tasks = {dataset.task for dataset in targets}
    quick = [task for task in SCORED_BY_DEFAULT if isinstance(task_named(task), LookUpTask)]
    if (qrels or (files and any(files.values()))) and tasks is None:
        quick = []
    others = [task for task in (task_names(also) if also else quick) if task not in chosen_tasks]
    datasets = targets + gather(None, None, others)

    with open_session(source, checked, task_bytes=task_bytes(datasets)) as session:
        bench = Bench(session, datasets)
        groups = headlines(bench.sets)
        for entry in unscored_tasks(session, bench):
            if entry["task"] in chosen_tasks and entry["coverage"] < MIN_COVERAGE:
                cause, _, remedy = entry["reason"].partition("; ")
                raise InputError(
                    f"{entry['task']} cannot be scored: {cause}",
                    f"{remedy[0].upper()}{remedy[1:]}.",
                )
        for task in sorted(chosen_tasks):
            if task not in groups or sum(map(len, groups[task].sets)) < MIN_ITEMS:
                raise InputError(
                    f"{session.source.name} covers fewer than {MIN_ITEMS} {task} items",
                    "Tune on another task, or on a larger file of your own.",
                )
        result, best = _contest(session, bench, groups, chosen_tasks)
        if "retrieval" in chosen_tasks:
            result |= _sizes(session, bench, *groups["retrieval"].sets)
    if best.affine is None or not written:
        return result | {"written": []}
    job = {"source": str(Location.parse(source)), "dest": f"{Location.parse(output).name}.zarr"}
    job |= checked.changed(READING) | result["choice"]
    job |= {key: str(Location.parse(job[key])) for key in PATHS if key in job}
    write_whole(written[0], transform_to_bytes(best.affine), overwrite)
    write_whole(written[1], job_text(job).encode(errors="surrogateescape"), overwrite)
    return result | {"written": list(map(str, written))}


def _sizes(session: Session, bench: Bench, covered: Covered) -> dict[str, Any]:
    def fit(settings: dict[str, Any]) -> AffineMap | None:
        candidate = _fitted(session, settings)
        return candidate.affine if candidate else None

    return sizes_against_score(bench, covered, tuning_half(covered), session.table.dim, fit)


def _contest(
    session: Session, bench: Bench, groups: dict[str, Group], tasks: set[str]
) -> tuple[dict[str, Any], _Candidate]:
    dim = session.table.dim
    only_searches = tasks == {"retrieval"}
    has_frequencies = bool(session.options.counts) or not only_searches  # documents have no rank
    tried = (
        _fitted(session, {"method": name, **settings})
        for name, method in METHODS.items()
        for settings in method.to_try(dim)
        if has_frequencies or not (method.by_frequency or settings.get("weights"))
    )
    raw = _Candidate({"method": NONE}, None)
    candidates = [raw, *filter(None, tried)]
    targets = [group for task, group in groups.items() if task in tasks]
    outcomes: dict[_Candidate, dict[Covered, np.ndarray]] = {}
    merit: dict[_Candidate, float] = {}

    def enter(entrants: list[_Candidate]) -> tuple[list[_Candidate], dict[str, _Candidate]]:
        """All so far, the best first, and each method's best."""
        found = bench.outcomes(_sets(targets), [c.affine for c in entrants], _CLUSTERING_SEEDS)
        outcomes.update(zip(entrants, found, strict=True))
        for c in entrants:
            merit[c] = float(np.mean([*_scores(targets, outcomes[c], tuning_half).values()]))
        ranked = sorted(merit, key=lambda candidate: -merit[candidate])
        return ranked, {c.settings["method"]: c for c in reversed(ranked)}

    ranked, best_of_method = enter(candidates)
    if tasks & _SEE_LENGTHS:
        # Lengths do some of the work of weights, so the best unweighted fits get them too.
        plain = {c.settings["method"]: c for c in reversed(ranked) if not _is_weighted(c)}
        finalists = [c for c in candidates[1:] if c in (*best_of_method.values(), *plain.values())]
        ranked, best_of_method = enter([_with_lengths(session, c) for c in finalists])
    usual = {"method": Options.method, **METHODS[Options.method].defaults(dim)}
    shown = [c for c in ranked if c in best_of_method.values() or c.settings == usual]
    others = [group for task, group in groups.items() if task not in tasks]
    more = bench.outcomes(_sets(others), [c.affine for c in shown], _CLUSTERING_SEEDS)
    for candidate, extra in zip(shown, more, strict=True):
        outcomes[candidate] |= extra

    def held_out(candidate: _Candidate) -> dict[Covered, np.ndarray]:
        return {
            c: samples(c, [outcomes[raw][c], outcomes[candidate][c]], ~tuning_half(c))
            for c in outcomes[raw]
            if len(c) > 1
        }

    best, pairs = ranked[0], held_out(ranked[0])
    # Among many settings one wins by luck, and that is no reason to rebuild an index.
    if only_searches and change(pooled(targets[0].sets, pairs))["verdict"] != "better":
        best, pairs = raw, held_out(raw)
    return {
        "source": session.source.name,
        "words": session.table.rows,
        "dimensions": dim,
        "tasks": [group.task for group in targets],
        "choice": None if best is raw else best.settings | session.options.changed(["fit_rows"]),
        "held_out": [{"task": t, **change(pooled(g.sets, pairs))} for t, g in groups.items()],
        "candidates": [
            {
                "settings": c.settings,
                "is_default": c.settings == usual,
                "tuning": merit[c],
                "held_out": _scores(groups.values(), outcomes[c], lambda s: ~tuning_half(s)),
            }
            for c in shown
        ],
        "unscored": [
            {"task": task, "known_cost": None if best is raw else known_cost(task, best.settings)}
            for task in SCORED_BY_DEFAULT
            if task not in groups
        ],
        "tried": len(ranked),
        "warnings": session.runner.monitor.warnings,
    }, best
