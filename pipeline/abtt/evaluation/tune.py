"""Tries the methods, chooses on half of the items, and reports on the other half."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from abtt import keywords
from abtt.errors import InputError, UsageError
from abtt.evaluation.bench import Bench, open_bench
from abtt.evaluation.candidates import RAW, Candidate, Settings, fitted, known_cost, with_lengths
from abtt.evaluation.datasets import asked_for, gather, task_names
from abtt.evaluation.evaluate import unscored_tasks
from abtt.evaluation.scores import (
    MIN_ITEMS,
    Group,
    change,
    headlines,
    held_out_half,
    paired,
    pooled,
    task_scores,
    tuning_half,
)
from abtt.evaluation.sizes import sizes_against_score
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TUNED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered, LookUpTask, Outcomes
from abtt.evaluation.wording import flags_of
from abtt.files.location import Location, takes_storage_options
from abtt.files.small import refuse_existing, write_whole
from abtt.formats.npz import transform_to_bytes
from abtt.job.config import job_text
from abtt.job.session import OPENING, Session
from abtt.maths.drift import Profile
from abtt.maths.maps import identity_map
from abtt.maths.methods import METHODS, component_grid
from abtt.options import METHOD, PATHS, READING, SCORING, Options

_CLUSTERING_SEEDS = 3
_SEE_LENGTHS = {"sts"}  # the other tasks see only directions


def _sets(groups: Iterable[Group]) -> list[Covered]:
    return [covered for group in groups for covered in group.sets]


def curve_over_components(bench: Bench) -> dict[str, Any]:
    """All-but-the-Top's score at each D, on all items of the tasks that are quick to score."""
    groups = [group for task, group in headlines(bench.sets).items() if task in TUNED_BY_DEFAULT]
    counts = component_grid(bench.session.table.dim)
    tried = ({"method": Options.method, "components": count} for count in counts)
    candidates = list(fitted(bench.session, tried))
    outcomes = bench.outcomes(_sets(groups), [c.view for c in (RAW, *candidates)])
    raw, *scores = (task_scores(groups, found) for found in outcomes)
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

    A search also gets `sizes`, a row's bytes against quality. With `bytes`, the choice is the best
    of those within so many, and has a `dtype`, which `abtt.fit` does not take.
    """
    checked = Options.of(options, (*OPENING, "counts", "fit_rows", "dtype", *SCORING), "abtt.tune")
    output = output and re.sub(r"\.(npz|toml)$", "", os.fspath(output))
    ends = (".npz", ".toml") if output else ()
    written = [Location(Location.parse(output).url + end) for end in ends]
    for place in written:
        refuse_existing(place, overwrite)
        if isinstance(source, str) and place.contains(Location.parse(source)):
            raise UsageError(f"{place} is the source", "Choose another --output.")
    targets = asked_for(tasks, files, queries, qrels, checked)
    targets = targets or gather(TUNED_BY_DEFAULT if also else None)
    chosen = {dataset.task for dataset in targets}
    quick = [task for task in SCORED_BY_DEFAULT if isinstance(task_named(task), LookUpTask)]
    others = task_names(also) if also else quick if tasks and chosen != {"overlap"} else []
    datasets = targets + gather([task for task in others if task not in chosen] or None)

    with open_bench(source, checked, datasets, quick, tries_sizes=True) as bench:
        chosen = chosen or {c.task.name for c in bench.sets} & {*TUNED_BY_DEFAULT, "overlap"}
        session, groups = bench.session, _groups_to_tune(bench, chosen)
        result: dict[str, Any] = {}
        best = None
        if searches := [c for c in bench.sets if c.task.has_queries and c.task.name in chosen]:
            result, best = sizes_against_score(bench, searches[0], checked.dtype)
        elif checked.dtype:
            raise UsageError("--dtype is for tuning a search", "Leave it out, or give --queries.")
        # By overlap, nothing of the same size can beat the raw vectors.
        if best or chosen == {"overlap"}:
            contest, best = _size_as_choice(result), best or RAW
        else:
            contest, best = _contest(bench, groups, chosen)
        affine = best.view.affine or identity_map(session.table.dim)
        profile = Profile.of(session.unweighted_moments(), affine.components)
    result |= contest | {
        "source": session.source.name,
        "words": session.table.rows,
        "dimensions": session.table.dim,
        "choice": None if best is RAW else best.settings | checked.changed(["fit_rows"]),
        "warnings": session.runner.monitor.warnings,
        "written": [],
        "command": None,
    }
    if not written:
        return result
    if best is RAW:
        if session.source.place and searches and result["smallest"] is not result["sizes"][0]:
            job = _job(session, source, output, result["smallest"]["settings"])
            places = job.pop("source"), job.pop("dest")
            flags = flags_of(job | checked.changed(["fit_rows"]) | {"save_transform": written[0]})
            result["command"] = shlex.join(["abtt", "run", *places, *flags])
        return result
    job = _job(session, source, Location.parse(output).name, result["choice"])
    if "dtype" in job:
        # Queries go through the saved transform, and a refit on any other rows would not match it.
        job = {key: value for key, value in job.items() if key not in METHOD}
        job["transform"] = written[0].name
    text = job_text(job | checked.changed(SCORING))
    write_whole(written[0], transform_to_bytes(replace(affine, profile=profile)), overwrite)
    write_whole(written[1], text.encode(errors="surrogateescape"), overwrite)
    command = shlex.join(["abtt", "run", "--config", str(written[1])])
    return result | {"written": list(map(str, written)), "command": command}


def _groups_to_tune(bench: Bench, tasks: set[str]) -> dict[str, Group]:
    groups = headlines(bench.sets)
    for entry in unscored_tasks(bench):
        if entry["task"] in tasks and entry["coverage"] < MIN_COVERAGE:
            cause, _, remedy = entry["reason"].partition("; ")
            remedy = f"{remedy[0].upper()}{remedy[1:]}."
            raise InputError(f"{entry['task']} cannot be scored: {cause}", remedy)
    for task in sorted(tasks):
        if task not in groups or sum(map(len, groups[task].sets)) < MIN_ITEMS:
            raise InputError(
                f"{bench.session.source.name} covers fewer than {MIN_ITEMS} {task} items",
                "Tune on another task, or on a larger file of your own.",
            )
    return groups


def _job(session: Session, source: Any, name: str, settings: Settings) -> Settings:
    """A size goes to Parquet, which holds every type, and leaves the originals to rescore by."""
    options, reading = session.options, session.source.reading
    suffix = ".parquet" if "dtype" in settings else ".zarr"
    job: Settings = {"source": str(Location.parse(source)), "dest": name + suffix}
    job |= options.changed(READING) | settings
    if "dtype" in settings:
        job.pop("limit", None)  # a size is chosen on a sample, but is for the whole table
    if "dtype" in settings and reading and reading.columns:
        job["keep_columns"] = True
        if options.rescore or len(reading.columns.vector) > 1:  # those could not be replaced
            job["output_column"] = "small"
    return job | {key: str(Location.parse(job[key])) for key in PATHS if key in job}


def _size_as_choice(sizes: dict[str, Any]) -> dict[str, Any]:
    """What a contest of methods would tell, from the table of sizes."""
    best = sizes.get("best", sizes["sizes"][0])
    return {
        "tasks": [best["task"]],
        "held_out": [best],
        "candidates": [
            {
                "settings": entry["settings"],
                "is_default": False,
                "tuning": entry["tuning"],
                "held_out": {entry["task"]: entry["after"]},
            }
            for entry in sizes["sizes"]
        ],
        "unscored": [],
    }


def _contest(
    bench: Bench, groups: dict[str, Group], tasks: set[str]
) -> tuple[dict[str, Any], Candidate]:
    session, dim = bench.session, bench.session.table.dim
    only_searches = tasks == {"retrieval"}
    has_frequencies = bool(session.options.counts) or not only_searches  # documents have no rank
    tried = (
        {"method": name, **settings}
        for name, method in METHODS.items()
        for settings in method.to_try(dim)
        if has_frequencies or not (method.by_frequency or settings.get("weights"))
    )
    candidates = [RAW, *fitted(session, tried)]
    targets = [group for task, group in groups.items() if task in tasks]
    outcomes: dict[Candidate, Outcomes] = {}
    merit: dict[Candidate, float] = {}

    def enter(entrants: list[Candidate]) -> tuple[list[Candidate], dict[str, Candidate]]:
        """All so far, the best first, and each method's best."""
        found = bench.outcomes(_sets(targets), [c.view for c in entrants], _CLUSTERING_SEEDS)
        outcomes.update(zip(entrants, found, strict=True))
        for c in entrants:
            merit[c] = float(np.mean([*task_scores(targets, outcomes[c], tuning_half).values()]))
        ranked = sorted(merit, key=lambda candidate: -merit[candidate])
        return ranked, {c.settings["method"]: c for c in reversed(ranked)}

    ranked, best_of_method = enter(candidates)
    if tasks & _SEE_LENGTHS:
        # Lengths do some of the work of weights, so the best unweighted fits get them too.
        plain = {c.settings["method"]: c for c in reversed(ranked) if not c.is_weighted}
        finalists = [c for c in candidates[1:] if c in (*best_of_method.values(), *plain.values())]
        ranked, best_of_method = enter([with_lengths(session, c) for c in finalists])
    usual = {"method": Options.method, **METHODS[Options.method].defaults(dim)}
    shown = [c for c in ranked if c in best_of_method.values() or c.settings == usual]
    others = [group for task, group in groups.items() if task not in tasks]
    more = bench.outcomes(_sets(others), [c.view for c in shown], _CLUSTERING_SEEDS)
    for candidate, extra in zip(shown, more, strict=True):
        outcomes[candidate] |= extra

    best = ranked[0]
    pairs = paired(outcomes[RAW], outcomes[best], held_out_half)
    # Among many settings one wins by luck, and that is no reason to rebuild an index.
    if only_searches and change(pooled(targets[0].sets, pairs))["verdict"] != "better":
        best, pairs = RAW, paired(outcomes[RAW], outcomes[RAW], held_out_half)
    return {
        "tasks": [group.task for group in targets],
        "held_out": [{"task": t, **change(pooled(g.sets, pairs))} for t, g in groups.items()],
        "candidates": [
            {
                "settings": c.settings,
                "is_default": c.settings == usual,
                "tuning": merit[c],
                "held_out": task_scores(groups.values(), outcomes[c], held_out_half),
            }
            for c in shown
        ],
        "unscored": [
            {"task": task, "known_cost": None if best is RAW else known_cost(task, best.settings)}
            for task in SCORED_BY_DEFAULT
            if task not in groups
        ],
        "tried": len(ranked),
    }, best
