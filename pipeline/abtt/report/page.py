"""Gathers the results and fills the page."""

import base64
from functools import partial
from importlib import resources
from typing import Any

from abtt.errors import UsageError, printable, require
from abtt.evaluation import wording
from abtt.evaluation.bench import TASK_BYTES, Bench
from abtt.evaluation.datasets import gather
from abtt.evaluation.evaluate import scores_of
from abtt.evaluation.inspect import diagnose, with_frequencies
from abtt.evaluation.plotting import render
from abtt.evaluation.tasks import SCORED_BY_DEFAULT
from abtt.evaluation.tune import curve_over_components
from abtt.files.location import Location
from abtt.job.session import open_session
from abtt.job.transform import refuse_existing, write_whole
from abtt.report import figures
from abtt.version import __version__

_FIGURES = (
    (figures.spectrum, "Spectrum", "The share of variance in each principal direction."),
    (
        figures.frequency,
        "The top two directions",
        "A sample of words, coloured by frequency. A gradient means that they encode it.",
    ),
    (
        figures.partition,
        "Z(c) over 1,000 random directions",
        "Z(c) sums exp(c·v) over all words. The narrower it is, the more isotropic the vectors.",
    ),
    (figures.remainder, "What remains", "Noise with no preferred direction would be nearly flat."),
    (figures.curve, "Score against D", "All-but-the-Top at each D. Dashed lines: the raw vectors."),
)


def page_of(result: dict[str, Any]) -> bytes:
    drawn = [
        {
            "title": title,
            "caption": caption,
            "svg": base64.b64encode(render(partial(draw, result))).decode(),
        }
        for draw, title, caption in _FIGURES
        if draw is not figures.curve or result["curve"]["raw"]
    ]
    jinja = require("jinja2", "eval")
    # A macro's output is a subclass of str that is already safe.
    environment = jinja.Environment(
        autoescape=True, finalize=lambda value: printable(value) if type(value) is str else value
    )
    template = environment.from_string(
        resources.files(__package__).joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        result=result, wording=wording, figures=drawn, version=__version__
    ).encode()


def write_report(
    source: str,
    dest: str,
    tasks: str | None = None,
    files: dict[str, Any] | None = None,
    counts: str | None = None,
    overwrite: bool = False,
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
    checked = with_frequencies(options, counts, "report")
    datasets = gather(tasks, files, SCORED_BY_DEFAULT)
    with open_session(source, checked, task_bytes=TASK_BYTES) as session:
        bench = Bench(session, datasets)
        result = session.describe() | scores_of(session, bench) | diagnose(session, counts)
        result["curve"] = curve_over_components(session, bench)
    result |= {"verdict": wording.verdict(result["summary"]), "dest": str(place)}
    write_whole(place, page_of(result), overwrite)
    return result
