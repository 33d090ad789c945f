"""Finds the outcomes of data sets on a table, under any number of maps."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from abtt.engine.plan import Room
from abtt.evaluation.data.datasets import gather
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.lexicon import look_up
from abtt.evaluation.room import RoomFor, to_score
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, Outcomes, SearchTask
from abtt.jobs.defaults import Holds
from abtt.jobs.opening import Opened
from abtt.jobs.session import Session, open_session
from abtt.options import Options
from abtt.store.npz import transform_id
from abtt.table.request import VECTORS_ONLY, Needs


class Bench:
    """Data sets with the rows that they need, ready to be scored under any map."""

    def __init__(self, session: Session, datasets: list[Dataset]) -> None:
        self.session = session
        paired = [(task_named(dataset.task), dataset) for dataset in datasets]
        words = {w for task, dataset in paired for item in dataset.items for w in task.words(item)}
        tokens = {token for task, dataset in paired for token in task.tokens(dataset, session)}
        self.lexicon = look_up(session.table, words, session.runner, session.model, tokens)
        self.sets = list(map(self.cover, datasets))
        self._known: dict[Hashable, np.ndarray] = {}

    def cover(self, dataset: Dataset) -> Covered:
        task = task_named(dataset.task)
        # A search cannot find a word that has no row.
        lexicon = self.lexicon.in_table() if isinstance(task, SearchTask) else self.lexicon
        return task.cover(dataset, lexicon, self.session)

    def on(self, session: Session) -> "Bench":
        """The same items, for other options or fewer of the same rows."""
        other = copy(self)
        other.session = session
        return other

    def describe(self) -> dict[str, Any]:
        return self.session.describe() | {"output_dimensions": self.session.affine.output_dim}

    def outcomes(self, sets: list[Covered], views: list[Stored], seeds: int = 10) -> list[Outcomes]:
        """For each view, the outcomes of each set that can be scored. None is found twice."""
        sets = [covered for covered in sets if covered.task.is_scorable(covered)]
        identities, rows = list(map(_identity, views)), self.session.table.rows

        def key(identity: Hashable, covered: Covered) -> Hashable:
            return identity, covered, rows, seeds if covered.task.shows_spread else None

        # The views that lack the same sets are scored together, in one pass.
        lacking = defaultdict[tuple[Covered, ...], dict[Hashable, Stored]](dict)
        for identity, view in zip(identities, views, strict=True):
            lacking[tuple(c for c in sets if key(identity, c) not in self._known)][identity] = view
        for missing, new in lacking.items():
            scored = self._score(missing, list(new.values()), seeds)
            for identity, found in zip(new, scored, strict=True):
                self._known |= {key(identity, c): outcomes for c, outcomes in found.items()}
        return [{c: self._known[key(identity, c)] for c in sets} for identity in identities]

    def _score(self, sets: Sequence[Covered], views: list[Stored], seeds: int) -> list[Outcomes]:
        runner, results = self.session.runner, list[Outcomes]({} for _ in views)
        if looked_up := [(c.task, c) for c in sets if isinstance(c.task, LookUpTask)]:
            with runner.monitor.stage("score", len(views), "maps") as advance:

                def look_up_under(view: Stored) -> Outcomes:
                    vectors = replace(view, affine=None)(self.lexicon.under(view.map))
                    found = {c: task.outcomes(c, vectors, seeds) for task, c in looked_up}
                    advance(1)
                    return found

                results = runner.here(look_up_under, views)
        for task in dict.fromkeys(c.task for c in sets if isinstance(c.task, SearchTask)):
            searched = [covered for covered in sets if covered.task is task]
            found = task.search(searched, views, self.lexicon, self.session)
            cuts = np.cumsum([len(covered) for covered in searched])[:-1]
            for result, row in zip(results, found, strict=True):
                result |= dict(zip(searched, np.split(row[None], cuts, axis=1), strict=True))
        return results


def _identity(view: Stored) -> Hashable:
    """By value, since the parts of a report each fit their own maps."""
    return transform_id(view.affine) if view.affine else None, replace(view, affine=None)


@contextmanager
def open_bench(
    source: Any, options: Options, datasets: list[Dataset], room: RoomFor = to_score
) -> Iterator[Bench]:
    """With no `datasets`, words are scored on the usual tasks, and documents on overlap."""
    tasks, needs = [task_named(each.task) for each in datasets], Needs()
    # A table of documents may have null vectors, and needs keys only for judgements.
    if all(t.name == "overlap" or t.has_queries for t in tasks):
        is_judged = any(t.name != "overlap" for t in tasks)
        needs = replace(VECTORS_ONLY, needs_words=is_judged, wants_words=not is_judged)

    @cache
    def scored(holds: Holds) -> list[Dataset]:
        return datasets or gather("overlap" if holds == "documents" else SCORED_BY_DEFAULT)

    def room_for(opened: Opened) -> Room:
        return room(opened, scored(opened.holds))

    with open_session(source, options, needs=needs, room=room_for) as session:
        if not datasets and session.holds == "documents":
            session.runner.monitor.note(
                "no column of words was found, so the rows are scored as documents; if they are "
                "words, give --tasks, and perhaps --word-column"
            )
        yield Bench(session, scored(session.holds))
