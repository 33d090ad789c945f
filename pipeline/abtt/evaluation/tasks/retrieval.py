"""Retrieval: nDCG@10 and recall@100 of an exact search by cosine, as trec_eval defines them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import add
from typing import Any

import numpy as np

from abtt.errors import UsageError, quoted
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.data.judgements import Grades, read_qrels
from abtt.evaluation.data.queries import Queries, check_model, read_queries
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.search import nearest
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered, SearchTask
from abtt.jobs.session import Session
from abtt.options import Options
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

NDCG, RECALL = "ndcg@10", "recall@100"


def _dcg(gains: Sequence[int]) -> float:
    return float(np.sum(np.array(gains) / np.log2(2 + np.arange(len(gains)))))


def _ndcg(gains: list[int], relevant: Grades) -> float:
    return _dcg(gains) / _dcg(sorted(relevant.values(), reverse=True)[:10])


def _recall(gains: list[int], relevant: Grades) -> float:
    return np.count_nonzero(gains) / len(relevant)


# Each measure's depth, and its value from the gains down to that depth.
_MEASURES: dict[str, tuple[int, Callable[[list[int], Grades], float]]] = {
    NDCG: (10, _ndcg),
    RECALL: (100, _recall),
}


def _count_among(wanted: Words, part: Table) -> Counter[bytes]:
    return Counter(
        words[int(row)].as_py()
        for words, _ in part.word_groups()
        for row in word_arrays.rows_among(words, wanted)
    )


def _find_documents(queries: Queries, session: Session) -> None:
    wanted = sorted({document for grades in queries.relevant.values() for document in grades})
    count = partial(_count_among, word_arrays.from_list(wanted))
    found = session.runner.scan_splits("look-up", session.table, count, add)
    queries.copies.update({document: found[document] for document in wanted})


def _tell_of_gaps(queries: Queries, session: Session) -> None:
    copies, table, monitor = queries.copies, session.source.name, session.runner.monitor

    def tell(ids: list[bytes], what: str, consequence: str) -> None:
        if ids:
            monitor.warn(f"{len(ids):,} {what}, such as {quoted(ids[0])}; {consequence}")

    for warning in queries.warnings:
        monitor.warn(warning)
    tell(
        queries.missing,
        f"of {queries.judged:,} judged queries are not in {queries.name}",
        "they are left out",
    )
    tell(
        [query for query, grades in queries.relevant.items() if not grades],
        "judged queries have no relevant document",
        "they score 0",
    )
    tell(
        [document for document, count in copies.items() if not count],
        f"of {len(copies):,} relevant documents are not in {table}",
        "they count as not found, which lowers the scores before and after",
    )
    tell(
        [document for document, count in copies.items() if count > 1],
        f"relevant documents have several rows in {table}",
        "every row is ranked, and only a document's best row gains",
    )


def _gains(ranked: Iterable[bytes], relevant: Grades) -> list[int]:
    unseen = dict(relevant)
    return [unseen.pop(document, 0) for document in ranked]


class Retrieval(SearchTask[Queries]):
    name = title = "retrieval"
    question = "Does a search put the right documents first?"
    scoring = (
        "Each query's results are compared with the answers that were supplied for it. The verdict "
        "goes by ndcg@10."
    )
    unit = "queries"
    sets_are_measures = True
    has_queries = True
    hits_per_query = 600

    def published(self) -> Iterable[Dataset]:
        raise UsageError(
            "retrieval is scored on your own searches", "Pass --queries TABLE and --qrels FILE."
        )

    def read(self, path: Any) -> dict[str, list[tuple]]:
        raise UsageError("retrieval takes two files", "Pass them as queries= and qrels=.")

    def datasets(self, queries: Any, qrels: Any, options: Options) -> list[Dataset]:
        """One for each measure. Only nDCG stands for the task."""
        items = [(read_queries(queries, read_qrels(qrels), options),)]
        return [Dataset(self.name, NDCG, items, (NDCG,)), Dataset(self.name, RECALL, items)]

    def queries_in(self, dataset: Dataset, rows: int) -> int:
        [(queries,)] = dataset.items
        return len(queries.vectors)

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered[Queries]:
        [(queries,)] = dataset.items
        vectors = np.reshape(list(queries.vectors.values()), (-1, queries.dim))
        check_model(queries.name, vectors, session)
        if not queries.copies and any(queries.relevant.values()):
            _find_documents(queries, session)
        _tell_of_gaps(queries, session)
        return Covered(self, dataset, queries.judged, np.ones(len(queries.relevant)), queries)

    def coverage(self, sets: list[Covered[Queries]]) -> float:
        """Queries may be a sample of the judged ones, and judgements of the queries."""
        queries = sets[0].inputs
        matched = len(sets[0]) / min(queries.judged, queries.rows)
        found = sum(map(bool, queries.copies.values())) / max(1, len(queries.copies))
        return min(matched, found)

    def is_scorable(self, covered: Covered[Queries]) -> bool:
        return self.coverage([covered]) >= MIN_COVERAGE

    def remedy(self, sets: list[Covered[Queries]], session: Session) -> str:
        document = session.table.stored[0].words()[0].as_py()
        return (
            f"the first document's id is {quoted(document)} and the first query's is "
            f"{quoted(sets[0].inputs.first_id)}, so pass --word-column with the column of "
            "the ids that the judgements use"
        )

    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        queries, measures = sets[0].inputs, [_MEASURES[c.dataset.name] for c in sets]
        vectors = np.array(list(queries.vectors.values()))
        answers = list(queries.relevant.values())
        outcomes = np.zeros((len(views), len(sets), len(vectors)))
        deepest = max(depth for depth, _ in measures)
        for found in nearest(self.name, session, vectors, views, deepest):
            batch, ids, places = found.queries, found.ids.to_pylist(), found.places
            for view, query in np.ndindex(places.shape[:2]):
                if relevant := answers[batch.start + query]:
                    ranked = (ids[place] for place in places[view, query].tolist() if place >= 0)
                    gains = _gains(ranked, relevant)
                    values = [measure(gains[:depth], relevant) for depth, measure in measures]
                    outcomes[view, :, batch.start + query] = values
        return outcomes.reshape(len(views), -1)


TASK = Retrieval()
