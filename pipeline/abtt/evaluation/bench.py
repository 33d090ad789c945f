"""Finds the outcomes of data sets on a table, under any number of maps."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from abtt.engine.plan import make_plan
from abtt.evaluation.data.datasets import gather
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.lexicon import look_up
from abtt.evaluation.search import HITS_PER_PASS, held_bytes
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, Outcomes, SearchTask
from abtt.evaluation.tune.race import sample_rows
from abtt.jobs.session import Session, open_session
from abtt.options import Options
from abtt.options.records import ScoringOptions
from abtt.store.npz import transform_id
from abtt.table.request import VECTORS_ONLY, Needs

TASK_BYTES = 30_000_000  # what a task of a scan holds beside its block
# Of d × d doubles: the maps that compete, and what fitting them takes beyond one fit.
_SQUARES_TO_TUNE, _SQUARES_TO_RESCORE = 12, 20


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


def _make_room(session: Session, task_bytes: int, kept_bytes: int) -> None:
    """For tasks that hold more than was planned. The blocks are already cut, so fewer must run."""
    runner, work = session.runner, session.source.workload(True)
    work = replace(work, task_overhead=work.task_overhead + task_bytes, kept_bytes=kept_bytes)
    work = replace(work, overhead_advice=None)  # the source itself had room
    plan, limit = runner.plan, session.options.resources.memory_limit
    rows = plan.sizes.block_rows
    runner.plan = make_plan(work, plan.threads, sys.maxsize, limit, rows, runner.is_cluster)


def _search_bytes(datasets: list[Dataset], scoring: ScoringOptions, tries_sizes: bool) -> int:
    tasks = [task_named(each.task) for each in datasets]
    held = max((t.task_bytes(d) for t, d in zip(tasks, datasets, strict=True)), default=0)
    if scoring.rescore or (tries_sizes and any(task.has_queries for task in tasks)):
        return max(held, held_bytes(HITS_PER_PASS))
    return held


def _kept_bytes(options: Options, tunes: bool, dim: int) -> int:
    """Bits are also tried at twice the width, where the floats rescore or the type is given."""
    doubles = options.scoring.rescore or options.writing.value_type.is_packed
    squares = _SQUARES_TO_RESCORE if doubles else _SQUARES_TO_TUNE
    return tunes * (8 * squares * dim**2 + 4 * dim * sample_rows(dim))


@contextmanager
def open_bench(
    source: Any, options: Options, datasets: list[Dataset], tries_sizes: bool = False
) -> Iterator[Bench]:
    """With no `datasets`, words are scored on the usual tasks, and documents on overlap."""
    tasks = [task_named(each.task) for each in datasets]
    held = _search_bytes(datasets, options.scoring, tries_sizes)
    needs = Needs()
    # A table of documents may have null vectors, and needs keys only for judgements.
    if all(t.name == "overlap" or t.has_queries for t in tasks):
        is_judged = any(t.name != "overlap" for t in tasks)
        needs = replace(VECTORS_ONLY, needs_words=is_judged, wants_words=not is_judged)
    kept = partial(_kept_bytes, options, tries_sizes)
    with open_session(
        source, options, task_bytes=TASK_BYTES + held, needs=needs, kept_bytes=kept
    ) as session:
        if not datasets and session.holds == "documents":
            datasets = gather("overlap")
            held = _search_bytes(datasets, options.scoring, tries_sizes)
            _make_room(session, TASK_BYTES + held, kept(session.table.dim))
            session.runner.monitor.note(
                "no column of words was found, so the rows are scored as documents; if they are "
                "words, give --tasks, and perhaps --word-column"
            )
        yield Bench(session, datasets or gather(SCORED_BY_DEFAULT))
