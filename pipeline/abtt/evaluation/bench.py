"""Finds the outcomes of data sets on a table, under any number of maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.evaluation.items import Dataset
from abtt.evaluation.lexicon import look_up
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, Outcomes, SearchTask
from abtt.job.session import Session, open_session
from abtt.maths.blas import single_threaded
from abtt.options import Options

TASK_BYTES = 30_000_000  # what a task of a scan holds beside its block


class Bench:
    """Data sets with the rows that they need, ready to be scored under any map."""

    def __init__(self, session: Session, datasets: list[Dataset]) -> None:
        self.session = session
        paired = [(task_named(dataset.task), dataset) for dataset in datasets]
        words = {w for task, dataset in paired for item in dataset.items for w in task.words(item)}
        self.lexicon = look_up(session.table, words, session.runner, session.model)
        in_table = self.lexicon.in_table()  # a search cannot find a word that has no row
        self.sets = [
            task.cover(dataset, in_table if isinstance(task, SearchTask) else self.lexicon, session)
            for task, dataset in paired
        ]

    def outcomes(self, sets: list[Covered], views: list[Stored], seeds: int = 10) -> list[Outcomes]:
        """For each view, the outcomes of each set that can be scored."""
        sets = [covered for covered in sets if covered.task.is_scorable(covered)]
        results: list[Outcomes] = [{} for _ in views]
        if looked_up := [(c.task, c) for c in sets if isinstance(c.task, LookUpTask)]:
            stage = self.session.runner.monitor.stage("score", len(views), "maps")
            with stage as advance, single_threaded():
                for result, view in zip(results, views, strict=True):
                    vectors = replace(view, affine=None)(self.lexicon.under(view.affine))
                    result |= {c: task.outcomes(c, vectors, seeds) for task, c in looked_up}
                    advance(1)
        for task in dict.fromkeys(c.task for c in sets if isinstance(c.task, SearchTask)):
            searched = [covered for covered in sets if covered.task is task]
            found = task.search(searched, views, self.lexicon, self.session)
            cuts = np.cumsum([len(covered) for covered in searched])[:-1]
            for result, row in zip(results, found, strict=True):
                result |= dict(zip(searched, np.split(row[None], cuts, axis=1), strict=True))
        return results


@contextmanager
def open_bench(source: Any, options: Options, datasets: list[Dataset]) -> Iterator[Bench]:
    held = TASK_BYTES + max(task_named(each.task).task_bytes(each) for each in datasets)
    with open_session(source, options, task_bytes=held) as session:
        yield Bench(session, datasets)
