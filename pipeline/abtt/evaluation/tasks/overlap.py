"""Overlap, which needs no labels: how many of a row's ten nearest rows stay so."""

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np

from abtt.evaluation.items import Dataset
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.search import held_bytes, nearest
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered, SearchTask
from abtt.job.session import Session
from abtt.passes.runner import interruptible
from abtt.passes.scan import scan_parts
from abtt.table import word_arrays
from abtt.table.table import Table

NEIGHBOURS, SAMPLE_ROWS = 10, 1000
_MEASURE = f"overlap@{NEIGHBOURS}"
_USUAL_VIEWS = 16


def _vectors_at(rows: np.ndarray, part: Table) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for one in interruptible(part.each_block()):
        if len(own := rows[(rows >= one.first_row) & (rows < one.first_row + one.rows)]):
            [block] = one.blocks()
            found.extend(block.vectors[own - one.first_row])
    return found


class Overlap(SearchTask[np.ndarray]):
    name = "overlap"
    title = "neighbour overlap"
    question = "How many of a row's ten nearest rows stay the same?"
    scoring = (
        "The score is the share that stay. It says how much changed, not whether for the better."
    )
    unit = "rows"
    sets_are_measures = True
    measures_quality = False

    def published(self) -> Iterator[Dataset]:
        yield Dataset(self.name, _MEASURE, [], (_MEASURE,))

    def task_bytes(self, dataset: Dataset) -> int:
        return held_bytes(_USUAL_VIEWS * SAMPLE_ROWS * NEIGHBOURS)

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered[np.ndarray]:
        """The same sample on every run. A zero row has no neighbours, and is left out."""
        table = session.table
        count = min(table.rows, SAMPLE_ROWS)
        rows = np.sort(np.random.default_rng(0).choice(table.rows, count, replace=False))
        vectors = np.array(
            scan_parts("sample", table, session.runner, partial(_vectors_at, rows), add)
        )
        kept = vectors.any(axis=1) & (table.rows > NEIGHBOURS)
        return Covered(self, dataset, count, rows[kept], vectors[kept])

    def remedy(self, sets: list[Covered[np.ndarray]], session: Session) -> str:
        return f"it takes more than {NEIGHBOURS} rows that are not zero"

    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        [covered] = sets
        distinct = list(dict.fromkeys([Stored(), *views]))
        outcomes = np.empty((len(distinct), len(covered)))
        found = nearest(self.name, session, covered.inputs, distinct, NEIGHBOURS + 1, by_row=True)
        for batch, rankings in found:
            rows = word_arrays.offsets_and_data(rankings.ids)[1].view(">u8")[rankings.places()]
            # A row is not its own neighbour. Where it is not among the hits, the last one goes.
            order = np.argsort(rows == covered.gold[batch, None], kind="stable")
            others = np.take_along_axis(rows, order[..., :NEIGHBOURS], axis=-1)
            stays = (others[..., None] == others[0, :, None, :]).any(axis=-1)
            outcomes[:, batch] = stays.mean(axis=-1)
        return outcomes[[distinct.index(view) for view in views]]


TASK = Overlap()
