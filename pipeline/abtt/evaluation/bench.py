"""Finds the outcomes of data sets on a table, under any number of maps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from abtt.evaluation.items import Dataset
from abtt.evaluation.lexicon import look_up
from abtt.evaluation.stored import Stored, View
from abtt.evaluation.tasks import task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, SearchTask
from abtt.job.session import Session
from abtt.maths.blas import single_threaded

TASK_BYTES = 30_000_000  # what a task of a scan holds beside its block


def task_bytes(datasets: list[Dataset]) -> int:
    return TASK_BYTES + max(task_named(each.task).task_bytes(each) for each in datasets)


class Bench:
    """Data sets with the rows that they need, ready to be scored under any map."""

    def __init__(self, session: Session, datasets: list[Dataset]) -> None:
        self._session = session
        paired = [(task_named(dataset.task), dataset) for dataset in datasets]
        words = {w for task, dataset in paired for item in dataset.items for w in task.words(item)}
        self.lexicon = look_up(session.table, words, session.runner, session.model)
        in_table = self.lexicon.in_table()  # a search cannot find a word that has no row
        self.sets = [
            task.cover(dataset, in_table if isinstance(task, SearchTask) else self.lexicon, session)
            for task, dataset in paired
        ]

    def outcomes(
        self, sets: list[Covered], maps: Sequence[View], seeds: int = 10
    ) -> list[dict[Covered, np.ndarray]]:
        """For each map (None: the raw vectors), the outcomes of each set that can be scored."""
        sets = [covered for covered in sets if covered.task.is_scorable(covered)]
        results: list[dict[Covered, np.ndarray]] = [{} for _ in maps]
        if looked_up := [(c.task, c) for c in sets if isinstance(c.task, LookUpTask)]:
            stage = self._session.runner.monitor.stage("score", len(maps), "maps")
            with stage as advance, single_threaded():
                for result, view in zip(results, map(Stored.of, maps), strict=True):
                    vectors = replace(view, affine=None)(self.lexicon.under(view.affine))
                    result |= {c: task.outcomes(c, vectors, seeds) for task, c in looked_up}
                    advance(1)
        for task in dict.fromkeys(c.task for c in sets if isinstance(c.task, SearchTask)):
            searched = [covered for covered in sets if covered.task is task]
            found = task.search(searched, maps, self.lexicon, self._session)
            cuts = np.cumsum([len(covered) for covered in searched])[:-1]
            for result, row in zip(results, found, strict=True):
                result |= dict(zip(searched, np.split(row[None], cuts, axis=1), strict=True))
        return results
