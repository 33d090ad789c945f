"""The one answer to "which setting?". It chooses on half of the items, and reports on the other."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.errors import UsageError
from abtt.evaluation.bench import Bench
from abtt.evaluation.data.datasets import gather
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.scores import (
    Group,
    change,
    headlines,
    held_out_half,
    paired,
    pooled,
    row,
    task_scores,
    tuning_half,
)
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, Outcomes
from abtt.evaluation.tune.candidates import RAW, Candidate, fitted, known_cost, with_lengths
from abtt.evaluation.tune.sizes import sizes_against_score
from abtt.evaluation.tune.stores import ANY_STORE, SearchStore
from abtt.maths.methods import METHODS

_FEW_SEEDS, _ALL_SEEDS = 3, 10  # of clustering
_HEAD_SHARE, _LEAST_HEAD_ROWS = 0.08, 30_000
_SEE_LENGTHS = {"sts"}  # the other tasks see only directions
CanHold = Callable[[Candidate], bool]  # whether the destination can hold a candidate's result


def with_other_tasks(
    datasets: list[Dataset], names_tasks: bool, also: Iterable[str] = ()
) -> list[Dataset]:
    """Adds the published sets that a choice must not harm. One's own files alone bring none."""
    given = {dataset.task for dataset in datasets}
    usual = SCORED_BY_DEFAULT if names_tasks and given & {*SCORED_BY_DEFAULT} else ()
    return datasets + gather([task for task in (*also, *usual) if task not in given] or None)


def recommend(
    bench: Bench,
    tasks: set[str],
    holds: CanHold,
    also: Collection[str] = (),
    only: str | None = None,
    store: SearchStore = ANY_STORE,
) -> tuple[dict[str, Any], Candidate]:
    """The best setting for `tasks`, which may be RAW. `only` is a value type for a search."""
    session, best = bench.session, None
    result: dict[str, Any] = {}
    if searches := [c for c in bench.sets if c.task.has_queries and c.task.name in tasks]:
        result, best = sizes_against_score(bench, searches[0], only, store)
    elif only or store.name:
        flag = "--dtype" if only else "--for"
        raise UsageError(f"{flag} is for tuning a search", "Leave it out, or give --queries.")
    # By overlap, nothing of the same size can beat the raw vectors.
    if best or tasks == {"overlap"}:
        contest, best = _size_as_choice(result), best or RAW
    else:
        contest, best = _Contest(bench, tasks, holds).decide(also)
    of_the_fit = session.options.changed(("fit_rows", "keep_zero_rows"))
    return result | contest | {
        "choice": None if best is RAW else best.settings | of_the_fit,
        "dimensions": session.table.dim,
        "output_dimensions": best.width(session.table.dim),
    }, best


def _size_as_choice(sizes: dict[str, Any]) -> dict[str, Any]:
    """What a contest of methods would tell, from the table of sizes."""
    best = sizes.get("best", sizes["sizes"][0])
    return {
        "tasks": [best["task"]],
        "held_out": [best],
        "candidates": [
            {
                "settings": entry["settings"],
                "is_default": False,
                "sampled_rows": entry["sampled_rows"],
                "tuning": entry["tuning"],
                "held_out": {entry["task"]: entry["after"]},
            }
            for entry in sizes["sizes"]
        ],
        "unscored": [],
    }


class _Contest:
    def __init__(self, bench: Bench, tasks: set[str], holds: CanHold) -> None:
        self._bench, self._tasks, self._holds = bench, tasks, holds
        self._groups = headlines(bench.sets)
        self._targets = [group for task, group in self._groups.items() if task in tasks]
        self._outcomes: dict[Candidate, Outcomes] = {}
        self._merit: dict[Candidate, float] = {}
        self._harms: dict[Candidate, list[str]] = {}

    def _score(self, candidates: list[Candidate], sets: list[Covered], seeds: int) -> None:
        more = self._bench.outcomes(sets, [candidate.view for candidate in candidates], seeds)
        for candidate, found in zip(candidates, more, strict=True):
            self._outcomes.setdefault(candidate, {}).update(found)

    def _score_in_full(self, candidate: Candidate, but: Collection[Covered] = ()) -> None:
        """On every task, and with all the seeds: with a few, chance would pass for harm."""
        known, sets = self._outcomes[candidate], _sets(self._groups.values())
        sets = [s for s in sets if s not in but and (s.task.shows_spread or s not in known)]
        self._score([candidate], sets, _ALL_SEEDS)

    def _lost_early(self, candidate: Candidate) -> Outcomes:
        """Its analogies among the first rows, if even those are worse than RAW's among all.

        Further rows are only further rivals, so they could not make up for it.
        """
        table, group = self._bench.session.table, self._groups.get("analogy")
        head = max(_LEAST_HEAD_ROWS, int(_HEAD_SHARE * table.rows))
        if not group or 4 * head > table.rows or self._outcomes[candidate].keys() & group.sets:
            return {}
        first = self._bench.on(replace(self._bench.session, table=table.head(head)))
        [bound] = first.outcomes(group.sets, [candidate.view])
        pairs = paired({c: self._outcomes[RAW][c] for c in bound}, bound, tuning_half)
        return bound if change(pooled(group.sets, pairs))["verdict"] == "worse" else {}

    def _harmed(self, candidate: Candidate) -> list[str]:
        lost = self._lost_early(candidate)
        if candidate is not RAW:
            self._score_in_full(candidate, but=lost)
        pairs = paired(self._outcomes[RAW], self._outcomes[candidate] | lost, tuning_half)
        found = (row(t, g.sets, pooled(g.sets, pairs)) for t, g in self._groups.items())
        return [entry["task"] for entry in found if entry["verdict"] == "worse"]

    def _enter(self, entrants: Iterable[Candidate]) -> list[Candidate]:
        """All so far, the best first."""
        self._score(
            entrants := list(filter(self._holds, entrants)), _sets(self._targets), _FEW_SEEDS
        )
        for c in entrants:
            scores = task_scores(self._targets, self._outcomes[c], tuning_half)
            self._merit[c] = float(np.mean([*scores.values()]))
        return sorted(self._merit, key=lambda candidate: -self._merit[candidate])

    def _ranked(self) -> list[Candidate]:
        session = self._bench.session
        has_counts = bool(session.options.fitting.counts)
        has_frequencies = has_counts or not session.loaded[0].why_not_by_frequency()
        tried = (
            {"method": name, **settings}
            for name, method in METHODS.items()
            for settings in method.to_try(session.table.dim)
            if has_frequencies or not (method.by_frequency or settings.get("weights"))
        )
        ranked = self._enter([RAW, *fitted(session, tried)])
        if not (self._tasks & _SEE_LENGTHS and has_frequencies):
            return ranked
        # Lengths do some of the work of weights, so the best unweighted fits get them too.
        finalists = _best_of_each(ranked) | _best_of_each([c for c in ranked if not c.is_weighted])
        return self._enter(with_lengths(session, c) for c in self._merit if c in finalists - {RAW})

    def _ties(self, candidate: Candidate, top: Candidate) -> bool:
        own = {
            c: found for c, found in self._outcomes[candidate].items() if c.task.name in self._tasks
        }
        pairs = paired(own, self._outcomes[top], tuning_half)
        samples = [pooled(group.sets, pairs) for group in self._targets]
        return change(np.mean(np.array(samples), axis=0))["verdict"] != "better"

    def _gentlest(self, ranked: list[Candidate]) -> Candidate:
        """Of those that tie with the best, the first that harms no task, or else the fewest."""
        self._score_in_full(RAW)
        for candidate in ranked:
            if candidate is ranked[0] or self._ties(candidate, ranked[0]):
                self._harms[candidate] = self._harmed(candidate)
                if not self._harms[candidate]:
                    break
        best = min(self._harms, key=lambda candidate: len(self._harms[candidate]))
        self._score([best], [s for s in self._outcomes[RAW] if s not in self._outcomes[best]], 1)
        return best

    def _held_out(self, candidate: Candidate) -> dict[str, dict[str, Any]]:
        pairs = paired(self._outcomes[RAW], self._outcomes[candidate], held_out_half)
        return {t: {"task": t, **change(pooled(g.sets, pairs))} for t, g in self._groups.items()}

    def decide(self, also: Collection[str]) -> tuple[dict[str, Any], Candidate]:
        ranked, groups, dim = self._ranked(), self._groups, self._bench.session.table.dim
        usual = {"method": "abtt", **METHODS["abtt"].defaults(dim)}
        shown = [c for c in ranked if c in _best_of_each(ranked) or c.settings == usual]
        # A task that searches the table is spent only on ties, unless it was asked for.
        quick = (t for t in groups if t in also or isinstance(task_named(t), LookUpTask))
        self._score(shown, _sets(groups[t] for t in quick if t not in self._tasks), _FEW_SEEDS)
        held_out = self._held_out(best := self._gentlest(shown))
        # Among many settings one wins by luck, and that is no reason to rebuild an index.
        if self._tasks == {"retrieval"} and held_out["retrieval"]["verdict"] != "better":
            held_out = self._held_out(best := RAW)
        return {
            "tasks": [group.task for group in self._targets],
            "held_out": list(held_out.values()),
            "candidates": [
                {
                    "settings": c.settings,
                    "is_default": c.settings == usual and self._bench.session.holds == "words",
                    "output_dimensions": c.width(dim),
                    "tuning": self._merit[c],
                    "held_out": task_scores(groups.values(), self._outcomes[c], held_out_half),
                    "harms": self._harms.get(c),
                }
                for c in sorted(shown, key=lambda candidate: candidate is not best)
            ],
            "unscored": [
                {"task": t, "known_cost": None if best is RAW else known_cost(t, best.settings)}
                for t in SCORED_BY_DEFAULT
                if t not in groups
            ],
            "tried": len(ranked),
        }, best


def _sets(groups: Iterable[Group]) -> list[Covered]:
    return [covered for group in groups for covered in group.sets]


def _best_of_each(ranked: list[Candidate]) -> set[Candidate]:
    return set({c.settings["method"]: c for c in reversed(ranked)}.values())
