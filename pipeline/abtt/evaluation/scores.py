"""Scores before and after, with a paired bootstrap interval for each change."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abtt.engine.runner import Runner
from abtt.evaluation.data.datasets import OWN
from abtt.evaluation.tasks.task import MIN_COVERAGE, Covered, Outcomes

RESAMPLES = 1000
MIN_ITEMS = 20
NO_VERDICT = {"low": None, "high": None, "verdict": None}
_VALUES_AT_ONCE = 1 << 17
Scores = dict[Covered, np.ndarray]
Among = Callable[[Covered], np.ndarray]  # which of a set's items count


def _every_item(covered: Covered) -> np.ndarray:
    return np.ones(len(covered), bool)


def _seed(covered: Covered) -> int:
    return zlib.crc32(covered.dataset.name.encode(errors="replace"))


def tuning_half(covered: Covered) -> np.ndarray:
    """The same half on every run, so that the other is never chosen on."""
    return np.random.default_rng(_seed(covered) + 1).permutation(len(covered)) % 2 == 0


def held_out_half(covered: Covered) -> np.ndarray:
    return ~tuning_half(covered)


def _samples(covered: Covered, outcomes: list[np.ndarray], among: np.ndarray) -> np.ndarray:
    """(len(outcomes), 1 + RESAMPLES): the score on the items `among`, then on resamples of them.

    Every row sees the same resamples, which is what makes an interval paired.
    """
    rng = np.random.default_rng(_seed(covered))
    covered, outcomes = replace(covered, gold=covered.gold[among]), [o[:, among] for o in outcomes]
    size = len(covered)
    columns = [[covered.score(each, np.ones((1, size))) for each in outcomes]]
    step = max(1, _VALUES_AT_ONCE // size)
    for start in range(0, RESAMPLES, step):
        count = min(step, RESAMPLES - start)
        picks = rng.integers(0, size, (count, size))
        picks += size * np.arange(count)[:, None]
        counts = np.bincount(picks.ravel(), minlength=count * size).reshape(count, size)
        counts = counts.astype(np.float64)
        columns.append([covered.score(each, counts) for each in outcomes])
    return np.concatenate(columns, axis=1)


class Bootstrap:
    """Over the items `among`. It resamples equal outcomes only once."""

    def __init__(self, runner: Runner, among: Among = _every_item) -> None:
        self._runner, self._among = runner, among
        self._known: dict[tuple[Covered, bytes], np.ndarray] = {}

    def paired(self, before: Outcomes, after: Outcomes) -> Scores:
        """For each set that has such items, the samples of its score before and after."""

        def of_set(covered: Covered) -> np.ndarray:
            both = [before[covered], after[covered]]
            keys = [(covered, outcomes.tobytes()) for outcomes in both]
            if new := {k: each for k, each in zip(keys, both, strict=True) if k not in self._known}:
                samples = _samples(covered, list(new.values()), self._among(covered))
                self._known.update(zip(new, samples, strict=True))
            return np.array([self._known[key] for key in keys])

        sets = [covered for covered in before if self._among(covered).any()]
        return dict(zip(sets, self._runner.here(of_set, sets), strict=True))


def pooled(sets: list[Covered], scores: Scores) -> np.ndarray | None:
    """A group's score, in which each item or each data set counts once, as its task says."""
    scored = [covered for covered in sets if covered in scores]
    if not scored:
        return None
    weights = [len(covered) if covered.task.pools_by_item else 1 for covered in scored]
    return np.average([scores[covered] for covered in scored], axis=0, weights=weights)


@dataclass(frozen=True, eq=False)
class Group:
    task: str
    name: str
    sets: list[Covered]

    @property
    def coverage(self) -> float:
        return self.sets[0].task.coverage(self.sets)


def task_scores(
    groups: Iterable[Group], found: Outcomes, among: Among = _every_item
) -> dict[str, float]:
    by_set = {c: c.score(found[c], among(c)[None].astype(np.float64)) for c in found}
    scores = {group.task: pooled(group.sets, by_set) for group in groups}
    return {task: float(score[0]) for task, score in scores.items() if score is not None}


def groups_of(sets: list[Covered]) -> list[Group]:
    members = defaultdict(list)
    for covered in sets:
        for name in covered.dataset.groups:
            members[covered.dataset.task, name].append(covered)
    groups = [Group(task, name, found) for (task, name), found in members.items()]
    return sorted(groups, key=lambda group: group.name in ("all", OWN))


def headlines(sets: list[Covered]) -> dict[str, Group]:
    """What stands for each task: the user's own files, else the whole, else a language.

    A task that the table covers too little of has none.
    """

    def rank(group: Group) -> tuple:
        # Big English tables hold many foreign words, so another language must be clearly ahead.
        coverage = group.coverage + 0.1 * (group.name == "english")
        return group.name == OWN, group.name == "all", coverage

    groups = [group for group in groups_of(sets) if any(c.task.is_scorable(c) for c in group.sets)]
    tasks = dict.fromkeys(covered.dataset.task for covered in sets)
    found = {task: [group for group in groups if group.task == task] for task in tasks}
    best = {task: max(options, key=rank) for task, options in found.items() if options}
    return {task: group for task, group in best.items() if group.coverage >= MIN_COVERAGE}


def change(pair: np.ndarray | None) -> dict[str, Any]:
    """From the samples of two maps."""
    if pair is None:
        return dict.fromkeys(("before", "after", "low", "high", "verdict"))
    low, high = np.percentile(pair[1, 1:] - pair[0, 1:], [2.5, 97.5]).tolist()
    verdict = "better" if low > 0 else "worse" if high < 0 else "no clear change"
    before, after = pair[:, 0].tolist()
    return {"before": before, "after": after, "low": low, "high": high, "verdict": verdict}


def row(name: str, sets: list[Covered], pair: np.ndarray | None) -> dict[str, Any]:
    task, found = sets[0].task, change(pair)
    covered, total = sum(map(len, sets)), sum(each.total for each in sets)
    # A bootstrap over a handful of items gives narrow intervals that mean nothing.
    if covered < MIN_ITEMS or task.coverage(sets) < MIN_COVERAGE:
        found |= NO_VERDICT
    elif found["verdict"] in ("better", "worse") and not task.measures_quality:
        found["verdict"] = "changed"
    return {"task": task.name, "dataset": name, **found, "covered": covered, "total": total}
