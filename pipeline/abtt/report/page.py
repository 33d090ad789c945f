"""Gathers the results and fills the page."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from abtt.errors import UsageError, printable, require
from abtt.evaluation import glossary, wording
from abtt.evaluation.bench import open_bench
from abtt.evaluation.datasets import asked_for
from abtt.evaluation.evaluate import scores_of
from abtt.evaluation.inspect import diagnose, with_frequencies
from abtt.evaluation.neighbours import examples
from abtt.evaluation.plotting import render
from abtt.evaluation.scores import MIN_ITEMS, headlines
from abtt.evaluation.sizes import sizes_against_score
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, task_named
from abtt.evaluation.tune import curve_over_components
from abtt.files.location import Location
from abtt.files.small import refuse_existing, write_whole
from abtt.report import commands, figures, story
from abtt.report.figures import Result
from abtt.version import __version__

_EXAMPLE_NEIGHBOURS = 6


def _drawn(result: Result, draw: Callable[[Result, Any], None]) -> str:
    return base64.b64encode(render(partial(draw, result))).decode()


def page_of(result: Result) -> bytes:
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
        glossary=glossary,
        story=story,
        task_named=task_named,
        figures=figures,
        drawn=partial(_drawn, result),
        version=__version__,
    ).encode()


def write_report(
    source: str,
    dest: str,
    tasks: str | None = None,
    files: dict[str, Any] | None = None,
    counts: str | None = None,
    overwrite: bool = False,
    queries: Any = None,
    qrels: Any = None,
    **options: Any,
) -> dict[str, Any]:
    place = Location.parse(dest)
    if not place.name.lower().endswith((".html", ".htm")) or place.contains(Location.parse(source)):
        raise UsageError(
            f"{place} is no name for the report", "Choose a new one that ends in .html."
        )
    refuse_existing(place, overwrite)
    for package in ("jinja2", "matplotlib"):
        require(package, "eval")
    checked = with_frequencies(options, counts, "report", "dtype", "rescore")
    datasets = asked_for(tasks, files, queries, qrels, checked)
    with open_bench(source, checked, datasets, SCORED_BY_DEFAULT, tries_sizes=True) as bench:
        session = bench.session
        result = session.describe() | scores_of(bench) | diagnose(session, counts)
        result["curve"] = curve_over_components(bench)
        sets = [group.sets[0] for group in headlines(bench.sets).values()]
        if sets and all(each.task.has_queries and len(each) >= MIN_ITEMS for each in sets):
            result |= sizes_against_score(bench, sets[0])[0]
        has_keys = session.source.has_words
        result["neighbours"] = examples(session, _EXAMPLE_NEIGHBOURS) if has_keys else []
        result["output_dimensions"] = session.affine.output_dim
    settings = result["settings"] | checked.changed(["dtype"])
    call = commands.Call(
        result["source"], settings, tasks, files or {}, counts, queries, qrels, checked.rescore
    )
    result |= {
        "verdict": wording.verdict(wording.as_searched(result)),
        "next_step": story.next_step(result, call),
        "command": call.report(place),
        "created": datetime.now(UTC).isoformat("T", "seconds"),
        "dest": str(place),
    }
    write_whole(place, page_of(result), overwrite)
    return result
