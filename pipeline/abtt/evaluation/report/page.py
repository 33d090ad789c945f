"""Gathers the results and fills the page."""

import base64
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Unpack

from abtt import keywords
from abtt.api.embeddings import places_of
from abtt.errors import UsageError, printable, require
from abtt.evaluation import findings, glossary, wording
from abtt.evaluation.bench import Bench
from abtt.evaluation.check import findings_of
from abtt.evaluation.comparison import Comparison, open_scored
from abtt.evaluation.data.datasets import Benchmark, task_names
from abtt.evaluation.evaluate import asked_view, scores_of
from abtt.evaluation.inspect import diagnose, with_frequencies
from abtt.evaluation.neighbours import examples
from abtt.evaluation.plotting import render
from abtt.evaluation.report import commands, figures, story
from abtt.evaluation.report.figures import Figures
from abtt.evaluation.room import to_report
from abtt.evaluation.scores import MIN_ITEMS, headlines, task_scores
from abtt.evaluation.tasks import TUNED_BY_DEFAULT, task_named
from abtt.evaluation.tune import size_table
from abtt.evaluation.tune.candidates import RAW, fitted
from abtt.evaluation.tune.recommend import recommend, with_other_tasks
from abtt.evaluation.tune.sql import is_database
from abtt.evaluation.tune.stores import ANY_STORE, PGVECTOR
from abtt.evaluation.tune.target import Target
from abtt.maths.methods import component_grid
from abtt.options import METHOD, READING
from abtt.sources.input import is_path
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.storage.small import refuse_existing, write_whole
from abtt.version import __version__

_EXAMPLE_NEIGHBOURS = 6
_OF_SIZES = ("sizes", "smallest", "rescored_depth", "rows_as_queries", "tried")
_OF_A_SETTING = [name for name in (*METHOD, "transform", "dtype") if name != "fit_rows"]


def _drawn(result: Figures, draw: Callable[[Figures, Any], None]) -> str:
    return base64.b64encode(render(partial(draw, result))).decode()


def page_of(result: Figures) -> bytes:
    jinja = require("jinja2", "eval")
    # A macro's output is a subclass of str that is already safe.
    environment = jinja.Environment(
        loader=jinja.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.get_template("page.html")
    return template.render(
        result=result,
        wording=wording,
        size_table=size_table,
        findings=findings,
        glossary=glossary,
        story=story,
        task_named=task_named,
        figures=figures,
        drawn=partial(_drawn, result),
        version=__version__,
    ).encode()


def _curve_over_components(bench: Bench) -> Figures:
    """All-but-the-Top's score at each D, on all items of the tasks that are quick to score."""
    groups = [group for task, group in headlines(bench.sets).items() if task in TUNED_BY_DEFAULT]
    counts = component_grid(bench.session.table.dim)
    tried = ({"method": "abtt", "components": count} for count in counts)
    candidates = list(fitted(bench.session, tried))
    sets = [covered for group in groups for covered in group.sets]
    outcomes = bench.outcomes(sets, [c.view for c in (RAW, *candidates)])
    raw, *scores = (task_scores(groups, found) for found in outcomes)
    points = [
        {"components": c.settings["components"], "scores": s}
        for c, s in zip(candidates, scores, strict=True)
    ]
    return {"raw": raw, "points": points}


def _recommendation(bench: Bench, target: Target, names_tasks: bool, source: Any) -> Figures | None:
    """Where it can, it chooses by the tasks that are quick, and only keeps the others from harm."""
    groups = headlines(bench.sets).items()
    scored = {task for task, group in groups if sum(map(len, group.sets)) >= MIN_ITEMS}
    if not (tasks := scored & {*TUNED_BY_DEFAULT, "retrieval"} or scored - {"overlap"} or scored):
        return None
    datasets = with_other_tasks([covered.dataset for covered in bench.sets], names_tasks)
    is_pgvector = is_database(source) and any(task_named(task).has_queries for task in tasks)
    store = replace(PGVECTOR, own_ways={}) if is_pgvector else ANY_STORE
    # The page's own setting is scored later, and can share the pass that analogies take.
    along = [asked_view(bench.session)] if "analogy" in dict(groups) else []
    if len(datasets) > len(bench.sets):
        bench, along = Bench(target.session, datasets), []
    return recommend(bench.on(target.session), tasks, target.holds, store=store, along=along)[0]


@takes_storage_options
def write_report(
    source: Any,
    dest: Any = None,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    counts: Any = None,
    overwrite: bool = False,
    queries: Any = None,
    qrels: Any = None,
    after: Any = None,
    after_queries: Any = None,
    **options: Unpack[keywords.Report],
) -> dict[str, Any]:
    """`evaluate`, `inspect` and the choice of `tune` in one result, and as the HTML page `dest`."""
    if place := dest and Location.parse(dest):
        is_source = is_path(source) and place.contains(Location.parse(source))
        if is_source or not place.name.lower().endswith((".html", ".htm")):
            raise UsageError(
                f"{place} is no name for the report", "Choose a new one that ends in .html."
            )
        refuse_existing(place, overwrite)
    for package in ("jinja2", "matplotlib"):
        require(package, "eval")
    checked = with_frequencies(dict(options), counts, "report", "rescore", "model_check")
    tasks = None if tasks is None else task_names(tasks)
    benchmark = Benchmark(tasks, files, queries, qrels, after, after_queries)
    with open_scored(source, checked, benchmark, to_report) as bench:
        second = bench.second.session if isinstance(bench, Comparison) else None
        target = Target.of(bench.session.with_options(counts=counts and os.fspath(counts)))
        found = None if second else _recommendation(bench, target, bool(tasks), source)
        sizes = {key: found[key] for key in _OF_SIZES} if found and "sizes" in found else {}
        # A search has no usual method, so the page explains its advice, unless one was asked for.
        is_open = sizes and not checked.changed(_OF_A_SETTING)
        if advice := story.advised(found) if is_open else None:
            bench = bench.on(bench.session.with_options(**advice))
        session = bench.session
        result = bench.describe() | scores_of(bench) | diagnose(session, counts) | sizes
        result |= {"recommendation": found, "details_advice": bool(advice)}
        # Word vectors are trained together, so none of them is another model's.
        mixes = session.holds == "documents" or bool(sizes)
        result["findings"] = findings_of(session, seeks_models=mixes)["findings"]
        if second:
            result["after"] = diagnose(second, None)["before"]
            result["curve"] = {"raw": {}, "points": []}
            del result["settings"]["method"]
        else:
            result["curve"] = _curve_over_components(bench)
        has_keys = session.source.has_words
        result["neighbours"] = examples(session, _EXAMPLE_NEIGHBOURS, second) if has_keys else []
    settings = checked.changed((*READING, "fit_rows")) if advice else result["settings"]
    settings = settings | target.session.options.changed(("counts", "rescore"))
    name = session.source.address or "SOURCE"
    call = commands.Call(name, settings, benchmark)
    result |= {
        "verdict": wording.verdict(result["summary"]),
        "next_step": story.next_step(result, call, target),
        "command": call.command("report", str(place or "report.html")),
        "created": datetime.now(UTC).isoformat("T", "seconds"),
        "dest": str(place) if place else None,
    }
    if place:
        write_whole(place, page_of(result), overwrite, places_of(source, queries, after))
    return result
