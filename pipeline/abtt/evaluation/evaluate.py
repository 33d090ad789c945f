"""Scores a table before and after its transform."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from abtt.evaluation.bench import TASK_BYTES, Bench
from abtt.evaluation.datasets import gather
from abtt.evaluation.scores import groups_of, headlines, pooled, row, samples
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, TASKS, task_named
from abtt.files.location import takes_storage_options
from abtt.job.session import ANALYSIS, Session, open_session
from abtt.options import Options

_LOW_COVERAGE = 0.5


@takes_storage_options
def evaluate(
    source: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a path or `Embeddings` before and after the method, or `transform=` a saved one.

    `tasks` picks from similarity, categorization, analogy and sts. `files` maps a task to a file
    of your own, or several; without `tasks`, only those are scored.
    """
    checked = Options.of(options, ANALYSIS, "abtt.evaluate")
    datasets = gather(tasks, files, SCORED_BY_DEFAULT)
    with open_session(source, checked, task_bytes=TASK_BYTES) as session:
        return session.describe() | scores_of(session, Bench(session, datasets))


def scores_of(session: Session, bench: Bench) -> dict[str, Any]:
    before, after = bench.outcomes(bench.sets, [None, session.affine])
    pairs = {c: samples(c, [before[c], after[c]], np.ones(len(c), bool)) for c in before}
    scores = []
    for covered in bench.sets:
        entry = row(covered.dataset.task, covered.dataset.name, [covered], pairs.get(covered))
        if covered.task.shows_spread and covered in pairs:
            for key, outcomes in (("before_spread", before), ("after_spread", after)):
                entry[key] = 100 * float(outcomes[covered].mean(axis=1).std())
        scores.append(entry)
    means: list[dict[str, Any]] = []
    for group in groups_of(bench.sets):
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
    if not summary:
        session.runner.monitor.warn("the table has too few of the data sets' words to be scored")
    scores.sort(key=lambda entry: list(TASKS).index(entry["task"]))
    return {"scores": scores, "means": means, "summary": summary}
