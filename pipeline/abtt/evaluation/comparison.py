"""Scores two tables as they are, on the items that both cover."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from abtt.errors import InputError, UsageError
from abtt.evaluation.bench import Bench, open_bench
from abtt.evaluation.data.datasets import Benchmark
from abtt.evaluation.data.queries import with_columns_of
from abtt.evaluation.room import RoomFor, to_score
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered, Outcomes
from abtt.options import METHOD, RESOURCES, Options, flag_of

_FOR_BOTH = (*RESOURCES, "scratch", "limit", "keep_zero_rows")


class Comparison(Bench):
    """The first table's bench, on which any view but the raw one stands for the second table."""

    def __init__(self, first: Bench, second: Bench) -> None:
        vars(self).update(vars(first))
        self.second = second
        pairs = zip(first.sets, second.sets, strict=True)
        self._twins = dict(self._in_common(own, other) for own, other in pairs)
        self.sets = list(self._twins)
        self.session.runner.monitor.warnings += second.session.runner.monitor.warnings

    def _in_common(self, own: Covered, other: Covered) -> tuple[Covered, Covered]:
        if own.task.has_queries and list(own.inputs.vectors) != list(other.inputs.vectors):
            raise InputError(
                f"{own.inputs.name} and {other.inputs.name} do not hold the same judged queries",
                "Give both tables the same queries, in the same order.",
            )
        if own.items != other.items:
            shared = set(other.items)
            dataset = replace(own.dataset, items=[item for item in own.items if item in shared])
            own = replace(self.cover(dataset), total=own.total)
            other = self.second.cover(dataset)
        return own, other

    def outcomes(self, sets: list[Covered], views: list[Stored], seeds: int = 10) -> list[Outcomes]:
        [before] = super().outcomes(sets, [Stored()], seeds)
        [theirs] = self.second.outcomes([self._twins[c] for c in before], [Stored()], seeds)
        if lacking := [c for c in before if self._twins[c] not in theirs]:
            remedy = lacking[0].task.remedy([self._twins[lacking[0]]], self.second.session)
            raise InputError(f"{self.second.session.source.name} cannot be scored: {remedy}", "")
        after = {covered: theirs[self._twins[covered]] for covered in before}
        return [before if view == Stored() else after for view in views]

    def describe(self) -> dict[str, Any]:
        second = self.second.session
        return super().describe() | {
            "after_source": second.source.name,
            "output_dimensions": second.table.dim,
        }


@contextmanager
def open_scored(
    source: Any, options: Options, benchmark: Benchmark, room: RoomFor = to_score
) -> Iterator[Bench]:
    """The bench of a table before and after its transform, or of it and the table `after`."""
    datasets, after = benchmark.datasets(options), benchmark.after
    if (benchmark.after_queries is not None) != (after is not None and benchmark.qrels is not None):
        raise UsageError(
            "--after-queries is for two tables' searches, and those need it",
            "Give --after, --queries, --after-queries and --qrels. The queries of each table "
            "must have been through what it has.",
        )
    if after is None:
        with open_bench(source, options, datasets, room) as bench:
            yield bench
        return
    for name in options.changed((*METHOD, "transform", "dtype", "rescore")):
        raise UsageError(
            f"--after compares two tables as they are, so {flag_of(name)} has no use",
            "Leave out one or the other.",
        )
    options = options.but(method="none")
    with ExitStack() as stack:
        first = stack.enter_context(open_bench(source, options, datasets))
        if any(covered.task.name == "overlap" for covered in first.sets):
            raise UsageError(
                "two tables cannot be compared by overlap",
                "Leave out --after, and give the --transform and --dtype that made the second. Or "
                "give --queries, --after-queries and --qrels, or for words, --tasks.",
            )
        theirs = [covered.dataset for covered in first.sets if not covered.task.has_queries]
        searches = Benchmark(queries=benchmark.after_queries, qrels=benchmark.qrels)
        theirs += searches.datasets(options)

        def second(attempt: Options) -> Bench:
            return stack.enter_context(open_bench(after, attempt, theirs))

        # How to read the first table says little of the second, which may be in another format.
        plain = Options().but(method="none", **{key: options[key] for key in _FOR_BOTH})
        yield Comparison(first, with_columns_of(options, plain, second))
