"""Retrieval: nDCG@10 and recall@100 of an exact search by cosine, as trec_eval defines them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, quoted
from abtt.evaluation.items import Dataset
from abtt.evaluation.judgements import Grades, Queries, read_qrels, read_queries
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.search import held_bytes, nearest
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered, SearchTask
from abtt.job.session import Session
from abtt.options import Options
from abtt.passes.scan import scan_parts
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

NDCG, RECALL = "ndcg@10", "recall@100"
_HITS_PER_QUERY = 600  # in all views: five of 100 for `evaluate`, sixty of 10 for `tune`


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


@dataclass(frozen=True, eq=False)
class _Searches:
    """What both measures share."""

    queries: Queries
    judged: int  # queries, with a vector or without
    missing_queries: list[bytes]
    relevant: list[Grades]  # for each query that has a vector
    # How often the table holds each relevant document. The first `cover` finds that out.
    copies: dict[bytes, int] = field(default_factory=dict)

    @property
    def found_share(self) -> float:
        return sum(map(bool, self.copies.values())) / max(1, len(self.copies))


def _count_among(wanted: Words, part: Table) -> Counter[bytes]:
    return Counter(
        words[int(row)].as_py()
        for words, _ in part.word_groups()
        for row in word_arrays.rows_among(words, wanted)
    )


def _find_documents(searches: _Searches, session: Session) -> None:
    wanted = sorted({document for grades in searches.relevant for document in grades})
    count = partial(_count_among, word_arrays.from_list(wanted))
    found = scan_parts("look-up", session.table, session.runner, count, add)
    searches.copies.update({document: found[document] for document in wanted})


def _tell_of_gaps(searches: _Searches, session: Session) -> None:
    queries, table, monitor = searches.queries, session.source.name, session.runner.monitor

    def tell(ids: list[bytes], what: str, consequence: str) -> None:
        if ids:
            monitor.warn(f"{len(ids):,} {what}, such as {quoted(ids[0])}; {consequence}")

    for warning in queries.warnings:
        monitor.warn(warning)
    tell(
        searches.missing_queries,
        f"of {searches.judged:,} judged queries are not in {queries.name}",
        "they are left out",
    )
    if unjudged := queries.rows - len(queries.vectors):
        monitor.warn(
            f"{unjudged:,} of the {queries.rows:,} rows of {queries.name} are left out, for lack "
            "of judgements of their own"
        )
    tell(
        [
            query
            for query, grades in zip(queries.vectors, searches.relevant, strict=True)
            if not grades
        ],
        "judged queries have no relevant document",
        "they score 0",
    )
    tell(
        [document for document, copies in searches.copies.items() if not copies],
        f"of {len(searches.copies):,} relevant documents are not in {table}",
        "they count as not found, which lowers the scores before and after",
    )
    tell(
        [document for document, copies in searches.copies.items() if copies > 1],
        f"relevant documents have several rows in {table}",
        "every row is ranked, and only a document's best row gains",
    )


def _gains(ranked: Iterable[bytes], relevant: Grades) -> list[int]:
    unseen = dict(relevant)
    return [unseen.pop(document, 0) for document in ranked]


class Retrieval(SearchTask[_Searches]):
    name = title = "retrieval"
    question = "Does a search put the right documents first?"
    scoring = (
        "Each query's results are compared with the answers that were supplied for it. The verdict "
        "goes by ndcg@10."
    )
    unit = "queries"
    sets_are_measures = True

    def published(self) -> Iterable[Dataset]:
        raise UsageError(
            "retrieval is scored on your own searches", "Pass --queries TABLE and --qrels FILE."
        )

    def read(self, path: Any) -> dict[str, list[tuple]]:
        raise UsageError("retrieval takes two files", "Pass them as queries= and qrels=.")

    def datasets(self, queries: Any, qrels: Any, options: Options) -> list[Dataset]:
        """One for each measure. Only nDCG stands for the task."""
        judged = read_qrels(qrels)
        found = read_queries(queries, judged, options)
        relevant = [{d: g for d, g in judged[query].items() if g > 0} for query in found.vectors]
        missing = [query for query in judged if query not in found.vectors]
        items = [(_Searches(found, len(judged), missing, relevant),)]
        return [Dataset(self.name, NDCG, items, (NDCG,)), Dataset(self.name, RECALL, items)]

    def task_bytes(self, dataset: Dataset) -> int:
        queries = dataset.items[0][0].queries
        count = len(queries.vectors)
        return held_bytes(_HITS_PER_QUERY * count) + 3 * 4 * queries.dim * count

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered[_Searches]:
        [(searches,)] = dataset.items
        if searches.queries.dim != session.table.dim:
            raise InputError(
                f"{searches.queries.name} has {searches.queries.dim} dimensions, and "
                f"{session.source.name} has {session.table.dim}",
                "Embed the queries with the documents' model, and leave them unprocessed.",
            )
        if not searches.copies and any(searches.relevant):
            _find_documents(searches, session)
        _tell_of_gaps(searches, session)
        return Covered(self, dataset, searches.judged, np.ones(len(searches.relevant)), searches)

    def coverage(self, sets: list[Covered[_Searches]]) -> float:
        """Queries may be a sample of the judged ones, and judgements of the queries."""
        searches = sets[0].inputs
        matched = len(sets[0]) / min(searches.judged, searches.queries.rows)
        return min(matched, searches.found_share)

    def is_scorable(self, covered: Covered[_Searches]) -> bool:
        return self.coverage([covered]) >= MIN_COVERAGE

    def remedy(self, sets: list[Covered[_Searches]], session: Session) -> str:
        document = session.table.stored[0].words()[0].as_py()
        return (
            f"the first document's id is {quoted(document)} and the first query's is "
            f"{quoted(sets[0].inputs.queries.first_id)}, so pass --word-column with the column of "
            "the ids that the judgements use"
        )

    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        searches, measures = sets[0].inputs, [_MEASURES[c.dataset.name] for c in sets]
        vectors = np.array(list(searches.queries.vectors.values()))
        outcomes = np.zeros((len(views), len(sets), len(vectors)))
        deepest = max(depth for depth, _ in measures)
        for batch, rankings in nearest(self.name, session, vectors, views, deepest):
            ids, places = rankings.ids.to_pylist(), rankings.places()
            for view, query in np.ndindex(places.shape[:2]):
                if relevant := searches.relevant[batch.start + query]:
                    ranked = (ids[place] for place in places[view, query].tolist() if place >= 0)
                    gains = _gains(ranked, relevant)
                    values = [measure(gains[:depth], relevant) for depth, measure in measures]
                    outcomes[view, :, batch.start + query] = values
        return outcomes.reshape(len(views), -1)


TASK = Retrieval()
