"""Scores a table before and after its transform."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from abtt import keywords
from abtt.evaluation.bench import Bench, open_bench
from abtt.evaluation.datasets import gather, own_searches
from abtt.evaluation.scores import NO_VERDICT, Scores, groups_of, headlines, paired, pooled, row
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TASKS, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered
from abtt.files.location import takes_storage_options
from abtt.job.session import ANALYSIS
from abtt.maths.value_types import FLOAT32
from abtt.options import Options

_LOW_COVERAGE = 0.5
Entry = dict[str, Any]


@takes_storage_options
def evaluate(
    source: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    queries: Any = None,
    qrels: Any = None,
    **options: Unpack[keywords.Evaluate],
) -> dict[str, Any]:
    """Score a path or `Embeddings` before and after the method, or `transform=` a saved one.

    `tasks` picks from similarity, categorization, analogy, sts and overlap. `files` maps a task to
    a file of your own, or several. A table of `queries` and a file of `qrels` add retrieval.
    Without `tasks`, only your own items are scored. With `dtype`, "after" is what would be stored.
    """
    checked = Options.of(options, (*ANALYSIS, "dtype"), "abtt.evaluate")
    datasets = gather(tasks, files, SCORED_BY_DEFAULT, own_searches(queries, qrels, checked))
    with open_bench(source, checked, datasets) as bench:
        return bench.session.describe() | scores_of(bench)


def _packed_searches(
    bench: Bench, searches: list[Covered], view: Stored
) -> tuple[Scores, list[Entry]]:
    """The samples with float queries, and the scores with those and with packed ones, in one pass.

    Each score also tells what the unprocessed vectors would reach when packed.
    """
    packed = view.row_type
    views = [Stored(m, packed, asked) for asked in (FLOAT32, packed) for m in (view.affine, None)]
    before, *found = bench.outcomes(searches, [Stored(), *views])
    samples, entries = [], []
    for suffix, (after, plain) in (("", found[:2]), (f", {packed.name} queries", found[2:])):
        samples.append(pairs := paired(before, after))
        for covered in searches:
            entry = row(covered.dataset.name + suffix, [covered], pairs.get(covered))
            entry["unprocessed_bits"] = 100 * float(plain[covered].mean()) if plain else None
            entries.append(entry)
    return samples[0], entries


def scores_of(bench: Bench) -> dict[str, Any]:
    session, monitor = bench.session, bench.session.runner.monitor
    view = Stored(session.affine, session.options.value_type)
    packed = [c for c in bench.sets if view.row_type.is_packed and c.task.name == "retrieval"]
    others = [covered for covered in bench.sets if covered not in packed]
    before, after = bench.outcomes(others, [Stored(), view])
    pairs, scores = _packed_searches(bench, packed, view)
    pairs |= paired(before, after)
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
        summary.append(row(group.name, group.sets, pooled(group.sets, pairs)))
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
        "dtype": session.options.dtype,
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
