"""Scores a table before and after its transform."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from abtt import keywords
from abtt.evaluation.bench import Bench
from abtt.evaluation.comparison import open_scored
from abtt.evaluation.data.datasets import Benchmark
from abtt.evaluation.scores import NO_VERDICT, Bootstrap, Scores, groups_of, headlines, pooled, row
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import TASKS, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered
from abtt.evaluation.wording import Entry
from abtt.jobs.session import ANALYSIS, Session
from abtt.maths.value_types import BIT, FLOAT32, SHORTLIST
from abtt.options import Options
from abtt.storage.address import takes_storage_options

_LOW_COVERAGE = 0.5


@takes_storage_options
def evaluate(
    source: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    queries: Any = None,
    qrels: Any = None,
    after: Any = None,
    after_queries: Any = None,
    **options: Unpack[keywords.Evaluate],
) -> dict[str, Any]:
    """Score a table before and after the method, or `transform=` a `Transform` or its file.

    `tasks` picks from similarity, categorization, analogy, sts and overlap. `files` maps a task to
    a file of your own, or several. A table of `queries` adds overlap, or retrieval if there are
    `qrels`: a file, a data frame or `{query: {document: grade}}`. Without `tasks`, only your own
    items are scored. "After" is what `dtype` would store, and with `rescore` it is rescored.

    With a second table as `after`, the two are scored as they are. For retrieval, its own queries
    are `after_queries`.
    """
    checked = Options.of(options, (*ANALYSIS, "rescore", "model_check"), "abtt.evaluate")
    benchmark = Benchmark(tasks, files, queries, qrels, after, after_queries)
    with open_scored(source, checked, benchmark) as bench:
        return bench.describe() | scores_of(bench)


def _searches(bench: Bench, searches: list[Covered], view: Stored) -> tuple[Scores, list[Entry]]:
    """The samples of the search that the user will run, and the scores, in one pass.

    Plain bits are searched with bits, so that comes first, and float queries after it.
    A score also tells what it is without rescoring, and what the unprocessed vectors' bits reach.
    """
    ways, asides = {"": view}, dict[str, dict[str, Any]]()
    if view.rescore:
        asides["without_rescoring"] = {"rescore": 0}
    if view.row_type is BIT:
        ways = {", bit queries": view, "": replace(view, query_type=FLOAT32)}
        asides["unprocessed_bits"] = {"affine": None}
        asides["ordered_shortlist"] = {"query_type": BIT, "shortlist": SHORTLIST, "rescore": 0}
    views = [replace(way, **other) for other in ({}, *asides.values()) for way in ways.values()]
    views = list(dict.fromkeys(views))
    before, *rest = bench.outcomes(searches, [Stored(), *views])
    found, samples, entries = dict(zip(views, rest, strict=True)), [], []
    for suffix, way in ways.items():
        samples.append(pairs := Bootstrap(bench.session.runner).paired(before, found[way]))
        for covered in searches:
            entry = row(covered.dataset.name + suffix, [covered], pairs.get(covered))
            for key, other in asides.items():
                outcomes = found[replace(way, **other)].get(covered)
                entry[key] = None if outcomes is None else 100 * float(outcomes.mean())
            entries.append(entry)
    return samples[0], entries


def asked_view(session: Session) -> Stored:
    view = Stored.as_searched(session.affine, session.options.writing.value_type)
    return replace(view, rescore=session.options.scoring.rescore or 0)


def scores_of(bench: Bench) -> dict[str, Any]:
    session, monitor = bench.session, bench.session.runner.monitor
    options, view = session.options, asked_view(session)
    others = [covered for covered in bench.sets if not covered.task.has_queries]
    before, after = bench.outcomes(others, [Stored(), view])
    pairs, scores = _searches(bench, [c for c in bench.sets if c.task.has_queries], view)
    pairs |= Bootstrap(session.runner).paired(before, after)
    for covered in others:
        entry = row(covered.dataset.name, [covered], pairs.get(covered))
        if covered.task.shows_spread and covered in pairs:
            for key, outcomes in (("before_spread", before), ("after_spread", after)):
                entry[key] = 100 * float(outcomes[covered].mean(axis=1).std())
        scores.append(entry)
    means: list[Entry] = []
    for group in groups_of([c for c in bench.sets if not c.task.sets_are_measures]):
        entry = row(group.name, group.sets, pooled(group.sets, pairs))
        # A total over items is a score in its own right, not a mean over data sets.
        (scores if task_named(group.task).pools_by_item else means).append(entry)

    summary = []
    for task, group in headlines(bench.sets).items():
        own = (e for e in scores if e["task"] == task and task_named(task).has_queries)
        summary.append(next(own, row(group.name, group.sets, pooled(group.sets, pairs))))
        if group.coverage < _LOW_COVERAGE:
            monitor.warn(
                f"the table has the words of only {group.coverage:.0%} of the {task} items"
            )
    unscored = unscored_tasks(bench)
    for reason in dict.fromkeys(entry["reason"] for entry in unscored):
        names = ", ".join(entry["task"] for entry in unscored if entry["reason"] == reason)
        monitor.warn(f"{names} cannot be scored: {reason}")
    for entry in scores + means:
        if any(entry["task"] == each["task"] for each in unscored):
            entry |= NO_VERDICT
    scores.sort(key=lambda entry: list(TASKS).index(entry["task"]))
    return {
        "scores": scores,
        "means": means,
        "summary": summary,
        "unscored": unscored,
        "dtype": options.writing.dtype,
        "rescore": options.scoring.rescore,
    }


def unscored_tasks(bench: Bench) -> list[Entry]:
    """The tasks that the table covers too little of, each with what to do about it."""
    scored, entries = headlines(bench.sets), []
    for task in dict.fromkeys(c.task for c in bench.sets if c.dataset.task not in scored):
        sets = [covered for covered in bench.sets if covered.task is task]
        share = f" (under {MIN_COVERAGE:.0%})" * (task.coverage(sets) < MIN_COVERAGE)
        reason = f"the table covers too few of the items{share}; {task.remedy(sets, bench.session)}"
        entries.append({"task": task.name, "coverage": task.coverage(sets), "reason": reason})
    return entries
