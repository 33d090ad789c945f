"""Scores a table before and after its transform."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from abtt import keywords
from abtt.evaluation.bench import Bench, task_bytes
from abtt.evaluation.datasets import gather, own_searches
from abtt.evaluation.scores import NO_VERDICT, groups_of, headlines, pooled, row, samples
from abtt.evaluation.stored import Stored, View
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TASKS, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered
from abtt.files.location import takes_storage_options
from abtt.job.session import ANALYSIS, Session, open_session
from abtt.options import Options

_LOW_COVERAGE = 0.5
Entry = dict[str, Any]
Outcomes = dict[Covered, np.ndarray]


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
    with open_session(source, checked, task_bytes=task_bytes(datasets)) as session:
        return session.describe() | scores_of(session, Bench(session, datasets))


def _paired(before: Outcomes, after: Outcomes) -> dict[Covered, np.ndarray]:
    return {c: samples(c, [before[c], after[c]], np.ones(len(c), bool)) for c in before}


def _searches_in_bits(
    bench: Bench, searches: list[Covered], stored: Stored
) -> tuple[Outcomes, Outcomes, list[Entry]]:
    """Before, after, and the scores with float and with bit queries, all from one pass.

    Each score also tells what the unprocessed vectors would reach as bits.
    """
    views = [Stored(m, "bit", bits) for bits in (False, True) for m in (stored.affine, None)]
    before, *found = bench.outcomes(searches, [None, *views])
    entries = []
    for suffix, (after, plain) in (("", found[:2]), (", bit queries", found[2:])):
        pairs = _paired(before, after)
        for covered in searches:
            entry = row("retrieval", covered.dataset.name + suffix, [covered], pairs.get(covered))
            entry["unprocessed_bits"] = 100 * float(plain[covered].mean()) if plain else None
            entries.append(entry)
    return before, found[0], entries


def scores_of(session: Session, bench: Bench) -> dict[str, Any]:
    dtype = session.options.dtype
    view: View = Stored(session.affine, dtype) if dtype else session.affine
    in_bits = [c for c in bench.sets if dtype == "bit" and c.dataset.task == "retrieval"]
    others = [covered for covered in bench.sets if covered not in in_bits]
    before, after = bench.outcomes(others, [None, view])
    more_before, more_after, scores = _searches_in_bits(bench, in_bits, Stored.of(view))
    pairs = _paired(before | more_before, after | more_after)
    for covered in others:
        entry = row(covered.dataset.task, covered.dataset.name, [covered], pairs.get(covered))
        if covered.task.shows_spread and covered in pairs:
            for key, outcomes in (("before_spread", before), ("after_spread", after)):
                entry[key] = 100 * float(outcomes[covered].mean(axis=1).std())
        scores.append(entry)
    means: list[Entry] = []
    for group in groups_of([c for c in bench.sets if not c.task.sets_are_measures]):
        entry = row(group.task, group.name, group.sets, pooled(group.sets, pairs))
        # A total over items is a score in its own right, not a mean over data sets.
        (scores if task_named(group.task).pools_by_item else means).append(entry)

    summary = []
    for task, group in headlines(bench.sets).items():
        summary.append(row(task, group.name, group.sets, pooled(group.sets, pairs)))
        if group.coverage < _LOW_COVERAGE:
            session.runner.monitor.warn(
                f"the table has the words of only {group.coverage:.0%} of the {task} items"
            )
    unscored = unscored_tasks(session, bench)
    for reason in dict.fromkeys(entry["reason"] for entry in unscored):
        names = ", ".join(entry["task"] for entry in unscored if entry["reason"] == reason)
        session.runner.monitor.warn(f"{names} cannot be scored: {reason}")
    for entry in scores + means:
        if any(entry["task"] == each["task"] for each in unscored):
            entry |= NO_VERDICT
    scores.sort(key=lambda entry: list(TASKS).index(entry["task"]))
    return {
        "scores": scores,
        "means": means,
        "summary": summary,
        "unscored": unscored,
        "dtype": dtype,
    }


def unscored_tasks(session: Session, bench: Bench) -> list[Entry]:
    """The tasks that the table covers too little of, each with what to do about it."""
    scored, entries = headlines(bench.sets), []
    for task in dict.fromkeys(c.task for c in bench.sets if c.dataset.task not in scored):
        sets = [covered for covered in bench.sets if covered.task is task]
        share = f" (under {MIN_COVERAGE:.0%})" * (task.coverage(sets) < MIN_COVERAGE)
        reason = f"the table covers too few of the items{share}; {task.remedy(sets, session)}"
        entries.append({"task": task.name, "coverage": task.coverage(sets), "reason": reason})
    return entries
