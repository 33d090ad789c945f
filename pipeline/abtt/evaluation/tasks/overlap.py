"""Overlap, which needs no labels: how many of a query's exact top ten are still found."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from abtt.evaluation.data.items import Dataset
from abtt.evaluation.data.queries import check_model, read_unjudged
from abtt.evaluation.lexicon import Lexicon, vectors_among
from abtt.evaluation.search import nearest
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered, SearchTask
from abtt.jobs.session import Session
from abtt.options import Options

NEIGHBOURS, SAMPLE_ROWS = 10, 1000
_MEASURE = f"overlap@{NEIGHBOURS}"
_ROUNDING = 3e-7  # of a cosine in float32
_NO_ROW = -1


class Overlap(SearchTask[np.ndarray]):
    name = "overlap"
    title = "neighbour overlap"
    question = "How many of a search's exact top ten are still found?"
    scoring = "The score is their share. It says how much changed, not whether for the better."
    unit = "queries"
    has_queries = True
    hits_per_query = 16 * NEIGHBOURS
    sets_are_measures = True
    measures_quality = False

    def published(self) -> Iterator[Dataset]:
        yield Dataset(self.name, _MEASURE, [], (_MEASURE,))

    def datasets(self, queries: Any, options: Options) -> list[Dataset]:
        return [Dataset(self.name, _MEASURE, [read_unjudged(queries, options)], (_MEASURE,))]

    def queries_in(self, dataset: Dataset, rows: int) -> int:
        return max((len(vectors) for _, vectors in dataset.items), default=min(rows, SAMPLE_ROWS))

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered[np.ndarray]:
        """The user's queries, or else the same sample of rows on every run."""
        table = session.table
        if dataset.items:
            [(name, vectors)] = dataset.items
            check_model(name, vectors, session)
            count = len(vectors)
            rows = np.full(count, _NO_ROW)
        else:
            count = min(table.rows, SAMPLE_ROWS)
            drawn = np.sort(np.random.default_rng(0).choice(table.rows, count, replace=False))
            rows, vectors = vectors_among(drawn, session)
        kept = vectors.any(axis=1) & (table.rows > NEIGHBOURS)  # zero has no neighbours
        return Covered(self, dataset, count, rows[kept], vectors[kept])

    def remedy(self, sets: list[Covered[np.ndarray]], session: Session) -> str:
        return f"it takes more than {NEIGHBOURS} rows that are not zero"

    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        [covered] = sets
        outcomes, views = [], [Stored(), *views]
        for found in nearest(self.name, session, covered.inputs, views, NEIGHBOURS, covered.gold):
            # A row as near as the tenth is as good, so it does not matter which duplicate is found.
            exact, cosines = found.cosines[0], found.cosines[1:]
            outcomes.append((cosines >= exact.min(axis=1, keepdims=True) - _ROUNDING).mean(axis=-1))
        return np.hstack(outcomes)


TASK = Overlap()
