"""The commands that say whether it helped."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import click

import abtt
from abtt.cli import flags
from abtt.cli.check import describe_findings
from abtt.cli.console import Json, command, table
from abtt.errors import UsageError
from abtt.evaluation import wording
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TASKS, TUNED_BY_DEFAULT, task_named
from abtt.evaluation.tune import size_table
from abtt.evaluation.tune.stores import STORES

_own_files = flags.together(
    *(
        flags.own(f"{own[0]} FILE", own[1], f"{task}_file", multiple=True)
        for task, own in TASKS.items()
        if own
    ),
    flags.own("--queries TABLE", "Your queries' unprocessed vectors; alone, for overlap."),
    flags.own(
        "--qrels FILE",
        "Which documents are relevant to each query: BEIR's TSV, or TREC's four columns.",
    ),
)
_tasks = flags.own(
    "--tasks A,B",
    f"Any of {', '.join(TASKS)}. Default: the tasks of any files that you give, or else "
    f"{', '.join(SCORED_BY_DEFAULT)} for words, and overlap for documents.",
)
_second_table = flags.together(
    flags.own("--after TABLE", "Process nothing, and compare SOURCE with TABLE as they are."),
    flags.own("--after-queries TABLE", "The queries' vectors for the --after table."),
)


def _configured(*also: str, config: str | None = None, **given: Any) -> dict[str, Any]:
    """With a job file's source, its settings that shape the values, and those named `also`."""
    from abtt.jobs.config import KEYS, read_job
    from abtt.jobs.session import ANALYSIS

    if config is not None:
        job = read_job(config, {key: given[key] for key in given if key in (*KEYS, *also)})
        if job.get("counts") and not (job.get("weights") or job.get("lengths")):
            job["weights"] = "counts"  # as in a run, though inspect only compares with --counts
        given |= {key: value for key, value in job.items() if key in ("source", *ANALYSIS, *also)}
    if "source" not in given:
        raise UsageError("no source was given", "Give SOURCE, or a --config file that sets it.")
    return given


def _files(settings: dict[str, Any]) -> dict[str, Any]:
    return {task: settings.pop(f"{task}_file") for task, own in TASKS.items() if own}


def _describe_geometry(result: Json) -> Iterator[str]:
    if "transform_id" in result:
        yield f"{result['source']} is a transform."
        yield from (f"  {line}" for line in table(wording.transform_rows(result), left=2))
        return
    yield from (wording.title(result), "")
    yield from table([("", "before", "after", "good is"), *wording.geometry_rows(result)])
    yield from ("", wording.directions_note(result), *wording.remainder_text(result))
    for index in range(len(result["directions"])):
        if ends := wording.direction_ends(result, index):
            yield from ("", wording.direction_label(result, index))
            yield from (f"  {sign} {'  '.join(end)}" for sign, end in zip("+-", ends, strict=True))


@command(_describe_geometry)
@click.argument("source", required=False)
@flags.analysis
def inspect(**settings: Any) -> Json:
    """Show the geometry of SOURCE before and after, or describe a transform file.

    For words, the top directions are compared with frequency, from --counts or else from row
    order. Here --counts weights the fit only with --weights counts or --method zipf-whiten.
    """
    return abtt.inspect(**_configured(**settings))


def _describe_scores(result: Json) -> Iterator[str]:
    yield wording.title(result)
    for task, entries in wording.shown_scores(result).items():
        rows = [wording.score_cells(entry, name) for name, entry in entries]
        yield from ("", *table([(task_named(task).title, *wording.SCORE_COLUMNS[1:]), *rows]))
    yield from ("", "Scores are out of 100, and higher is better.")
    yield "A change is unclear if its interval includes zero."
    yield from wording.languages_note(result)
    yield from wording.search_notes(result)
    yield from ("", wording.verdict(result["summary"]), *wording.second_time(result))


@command(_describe_scores)
@click.argument("source", required=False)
@flags.together(
    _tasks, _own_files, _second_table, flags.of("rescore", "model_check"), flags.analysis
)
def evaluate(**settings: Any) -> Json:
    """Score SOURCE on test sets, before and after.

    Each change has a 95% interval. The sets are downloaded on first use, or read from the folder
    that the variable ABTT_DATA names.
    """
    return abtt.evaluate(
        files=_files(settings), **_configured("rescore", "model_check", **settings)
    )


def _describe_neighbours(result: Json) -> Iterator[str]:
    def cells(entry: dict[str, Any] | None) -> tuple[str, str]:
        return (f"{entry['cosine']:z.3f}", entry["word"]) if entry else ("", "")

    yield wording.title(result)
    for found in result["neighbours"]:
        pairs = zip_longest(found["before"], found["after"])
        rows = [("before", "", "after", ""), *((*cells(a), *cells(b)) for a, b in pairs)]
        yield from ("", found["word"], *table(rows, left=4, indent="  "))


@command(_describe_neighbours)
@click.argument("source")
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@flags.own("--top N", "How many neighbours. Default: 10.", type=int)
@flags.analysis
def neighbours(**settings: Any) -> Json:
    """List the nearest words or rows, before and after."""
    return abtt.neighbours(**_configured(**settings))


def _describe_report(result: Json) -> list[str]:
    step = result["next_step"]
    subject = "" if "after_source" in result else f"With {wording.setting(result)}: "
    lines = [subject + result["verdict"]]
    if "sizes" in result:
        lines.insert(0, f"{size_table.verdict(result)}.")
    lines = [*describe_findings(result["findings"]), *lines]
    lines += [*wording.second_time(result), step["advice"], f"  {step['command']}"]
    return lines + [f"Wrote {result['dest']}"] * bool(result["dest"])


@command(_describe_report)
@click.argument("source", required=False)
@click.argument("dest", metavar="REPORT.html", required=False)
@flags.together(
    _tasks,
    _own_files,
    _second_table,
    flags.of("rescore", "model_check", "overwrite"),
    flags.analysis,
)
def report(**settings: Any) -> Json:
    """Write an HTML page that says whether it helped.

    For documents it opens with the size of a row against quality. --counts works as it does
    for inspect.
    """
    if "dest" not in settings:
        if not {"source", "config"} <= settings.keys():
            raise UsageError("the report has no name", "Give SOURCE and REPORT.html.")
        settings["dest"] = settings.pop("source")
    return abtt.report(files=_files(settings), **_configured("rescore", "model_check", **settings))


def _describe_contest(result: Json) -> Iterator[str]:
    tasks = [entry["task"] for entry in result["held_out"]]
    yield from ("The best of each method, by its tuning score; the other columns are held out.", "")
    rows = [("", "width", "tuning", *tasks)]
    for candidate in result["candidates"]:
        name = wording.setting_name(candidate) + " (default)" * candidate["is_default"]
        scores = (candidate["tuning"], *map(candidate["held_out"].get, tasks))
        cells = ("" if score is None else f"{score:z.2f}" for score in scores)
        rows.append((name, f"{candidate['output_dimensions']:,}", *cells))
    yield from table(rows)
    if any("" in row[1:] for row in rows):
        yield "A blank is a task that was not searched in full, as the choice did not need it."


def _describe_tuning(result: Json) -> Iterator[str]:
    yield f"{result['source']}: tried {result['tried']} settings for {', '.join(result['tasks'])}."
    only_searches = result["tasks"] in (["retrieval"], ["overlap"])
    choice, best = result["choice"], result.get("best")
    if not best and (choice or not only_searches):
        yield from _describe_contest(result)
    if "sizes" in result:
        yield from ("", *table(size_table.rows(result)), "", size_table.legend(result))
    yield ""
    if best:
        yield from (f"Choice: {wording.as_flags(choice)}", size_table.outcome(result, best))
        yield from size_table.own_ways_verdict(result)
    elif choice:
        yield f"Choice: {wording.as_flags(choice)}"
        yield from wording.choice_notes(result)
        yield f"The choice was checked on the held-out items. {wording.verdict(result['held_out'])}"
        # The unscored tasks are of words, which a table of documents does not have.
        for entry in () if only_searches else result["unscored"]:
            cost = entry["known_cost"] or "no cost is known"
            yield f"Not scored: {entry['task']}; {cost}. To see, add --also {entry['task']}."
    elif size_table.can_shrink(result):
        yield f"Smallest that loses little: {wording.as_flags(result['smallest']['settings'])}"
        yield f"{size_table.outcome(result, result['smallest'])} For another size, add --bytes N."
    elif only_searches:
        yield "Every smaller row loses quality. To choose one all the same, add --bytes N."
        return
    else:
        yield "Leave them as they are: no method beat the raw vectors."
        return
    if result["written"]:
        yield f"Wrote {' and '.join(result['written'])}"
    if result["command"]:
        yield from ("To process the table:", f"  {result['command']}")
    if result["model_command"]:
        yield from ("To write it back as a model:", f"  {result['model_command']}")
    if result["sql"]:
        yield from ("Or to do it inside PostgreSQL:", f"  {result['sql_command']}")
        if not result["rescore"]:
            yield "The table is smaller only once you drop its floats, which this SQL does not do."
        yield "Then add the column and its index, and search with a raw query as $1:"
        yield from (f"  {line}" for line in result["sql"].splitlines())


@command(_describe_tuning)
@click.argument("source")
@flags.own(
    "--tasks A,B",
    "The tasks that decide the choice. Default: those of any files that you give, or else "
    f"{', '.join(TUNED_BY_DEFAULT)} for words, and overlap for documents.",
)
@flags.own(
    "--also A,B", "More tasks to show for every method, and to keep from harm where settings tie."
)
@flags.own("--output NAME", "Write NAME.npz and NAME.toml. Default: tuned.", default="tuned")
@flags.own("--dtype TYPE", "For a search, try only this type, such as bit2.")
@flags.own(f"--for [{'|'.join(STORES)}]", "Try only what this store can search.", "for_")
@flags.own(
    "--to [model|zarr]", "For a model, zarr also tries what only a table can hold.", "to_format"
)
@flags.of("bytes", "rescore", "model_check", "overwrite", "counts", "fit_rows")
@flags.together(_own_files, flags.opening)
def tune(source: str, **settings: Any) -> Json:
    """Pick the method for your tasks, or the size of a row for a search.

    It chooses on half of the test items, reports on the other half, and writes the choice as a
    transform and a job file.
    """
    return abtt.tune(source, files=_files(settings), **settings)
