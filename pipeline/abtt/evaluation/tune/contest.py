"""Methods compete on half of the items. A tie goes to one that harms no other task."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.evaluation.bench import Bench
from abtt.evaluation.scores import (
    Bootstrap,
    Group,
    change,
    headlines,
    held_out_half,
    pooled,
    row,
    task_scores,
    tuning_half,
)
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import Covered, LookUpTask, Outcomes
from abtt.evaluation.tune.candidates import RAW, Candidate, fitted, known_cost, with_lengths
from abtt.maths.methods import METHODS

_FEW_SEEDS, _ALL_SEEDS = 3, 10  # of clustering
HEAD_ROWS, _LONGER_HEAD_SHARE = 30_000, 0.08
_SEE_LENGTHS = {"sts"}  # the other tasks see only directions
CanHold = Callable[[Candidate], bool]  # whether the destination can hold a candidate's result


class Contest:
    def __init__(
        self, bench: Bench, tasks: set[str], holds: CanHold, along: Sequence[Stored]
    ) -> None:
        self._bench, self._tasks, self._holds, self._along = bench, tasks, holds, along
        self._tuning = Bootstrap(bench.session.runner, tuning_half)
        self._groups = headlines(bench.sets)
        self._targets = [group for task, group in self._groups.items() if task in tasks]
        self._outcomes: dict[Candidate, Outcomes] = {}
        self._merit: dict[Candidate, float] = {}

    def _score(self, candidates: list[Candidate], sets: list[Covered], seeds: int) -> None:
        more = self._bench.outcomes(sets, [candidate.view for candidate in candidates], seeds)
        for candidate, found in zip(candidates, more, strict=True):
            self._outcomes.setdefault(candidate, {}).update(found)

    def _enter(self, entrants: Iterable[Candidate]) -> list[Candidate]:
        """All so far, the best first."""
        entrants = list(filter(self._holds, entrants))
        self._score(entrants, _sets(self._targets), _FEW_SEEDS)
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
        pairs = self._tuning.paired(own, self._outcomes[top])
        samples = [pooled(group.sets, pairs) for group in self._targets]
        return change(np.mean(np.array(samples), axis=0))["verdict"] != "better"

    def _verdict(self, group: Group, raw: Outcomes, after: Outcomes) -> str | None:
        before = {covered: raw[covered] for covered in group.sets if covered in raw}
        pairs = self._tuning.paired(before, after)
        return row(group.task, group.sets, pooled(group.sets, pairs))["verdict"]

    def _harms_beside_analogy(self, candidate: Candidate) -> list[str]:
        """With all the seeds: with a few, chance would pass for harm."""
        groups = [group for task, group in self._groups.items() if task != "analogy"]
        self._score([RAW, candidate], _sets(groups), _ALL_SEEDS)
        raw, after = self._outcomes[RAW], self._outcomes[candidate]
        return [group.task for group in groups if self._verdict(group, raw, after) == "worse"]

    def _heads(self) -> Iterator[Bench]:
        """On the table's first rows, and then on more of them, if it is several times as long."""
        session, rows = self._bench.session, self._bench.session.table.rows
        for head in sorted({HEAD_ROWS, max(HEAD_ROWS, int(_LONGER_HEAD_SHARE * rows))}):
            if 4 * head <= rows:
                yield self._bench.on(replace(session, table=session.table.head(head)))

    def _seems_to_harm_analogy(self, candidate: Candidate) -> bool:
        group = self._groups["analogy"]
        for head in self._heads():
            found = head.outcomes(group.sets, [RAW.view, candidate.view])
            raw, after = (task_scores([group], each, tuning_half)["analogy"] for each in found)
            if after < raw or self._verdict(group, *found) == "better":
                return after < raw
        return False

    def _harms_analogy(self, candidate: Candidate) -> bool:
        """Further rows are only further rivals, so they cannot make up for harm among the first."""
        group, raw = self._groups["analogy"], self._outcomes[RAW]
        if not self._outcomes[candidate].keys() & group.sets:
            for head in self._heads():
                [bound] = head.outcomes(group.sets, [candidate.view])
                if self._verdict(group, raw, bound) == "worse":
                    return True
            self._score([candidate], group.sets, 1)
        return self._verdict(group, raw, self._outcomes[candidate]) == "worse"

    def _harms_of_ties(self, ranked: list[Candidate]) -> dict[Candidate, list[str]]:
        """What those that tie with the best harm, as far as the first that harms nothing."""

        def harms_by(harms_analogy: Callable[[Candidate], bool]) -> dict[Candidate, list[str]]:
            harms = {}
            for candidate in (c for c in ranked if c is ranked[0] or self._ties(c, ranked[0])):
                harmed = self._harms_beside_analogy(candidate)
                harmed += ["analogy"] * harms_analogy(candidate)
                harms[candidate] = [task for task in self._groups if task in harmed]
                if not harmed:
                    break
            return harms

        if "analogy" not in self._groups:
            return harms_by(lambda candidate: False)
        # The first rows only pick which candidate shares the raw vectors' pass over all of them.
        likely = _gentlest(harms_by(self._seems_to_harm_analogy))
        sets = self._groups["analogy"].sets
        self._bench.outcomes(sets, [RAW.view, likely.view, *self._along])
        self._score([RAW, likely], sets, 1)
        return harms_by(self._harms_analogy)

    def _held_out(self, candidate: Candidate) -> dict[str, dict[str, Any]]:
        held_out = Bootstrap(self._bench.session.runner, held_out_half)
        pairs = held_out.paired(self._outcomes[RAW], self._outcomes[candidate])
        return {t: {"task": t, **change(pooled(g.sets, pairs))} for t, g in self._groups.items()}

    def decide(self, also: Collection[str]) -> tuple[dict[str, Any], Candidate]:
        ranked, groups, dim = self._ranked(), self._groups, self._bench.session.table.dim
        usual = {"method": "abtt", **METHODS["abtt"].defaults(dim)}
        shown = [c for c in ranked if c in _best_of_each(ranked) or c.settings == usual]
        # A task that searches the table is spent only on ties, unless it was asked for.
        quick = (t for t in groups if t in also or isinstance(task_named(t), LookUpTask))
        self._score(shown, _sets(groups[t] for t in quick if t not in self._tasks), _FEW_SEEDS)
        harms = self._harms_of_ties(shown)
        best = _gentlest(harms)
        self._score([best], _sets(groups.values()), _ALL_SEEDS)
        held_out = self._held_out(best)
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
                    "harms": harms.get(c),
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


def _gentlest(harms: dict[Candidate, list[str]]) -> Candidate:
    return min(harms, key=lambda candidate: len(harms[candidate]))


def _sets(groups: Iterable[Group]) -> list[Covered]:
    return [covered for group in groups for covered in group.sets]


def _best_of_each(ranked: list[Candidate]) -> set[Candidate]:
    return set({c.settings["method"]: c for c in reversed(ranked)}.values())
